"""Using a finished run: prediction, explanation and export."""
