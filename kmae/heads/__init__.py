"""Features and labels to a head, as plain functions of arrays. Needs no Keras."""
