"""Reads files of tasks, and says on which line a mistake is."""
