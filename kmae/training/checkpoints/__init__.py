"""Saving a `fit` as it goes, and continuing it."""
