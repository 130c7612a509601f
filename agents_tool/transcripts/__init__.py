"""A task's conversation with its model, read back from the log."""
