"""Using a finished run: prediction, explanation, pruning and export."""
