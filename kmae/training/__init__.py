"""The stages of training, and their callbacks."""
