"""What the labels mean: their spellings, the task, and the checks that they are classes at all."""
