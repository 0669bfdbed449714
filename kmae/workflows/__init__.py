"""What each command does: options and recipes become a plan, whose stages are run in order."""
