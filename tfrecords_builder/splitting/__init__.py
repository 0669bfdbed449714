"""Which images belong together, and the split of each group."""
