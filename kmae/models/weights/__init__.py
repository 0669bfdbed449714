"""Published weights, read without PyTorch: a converter for each family."""
