"""The files of a dataset: writing them, and reading them back."""
