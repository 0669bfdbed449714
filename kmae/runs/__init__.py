"""A run on disk: its plan, its one writer and its one reader."""
