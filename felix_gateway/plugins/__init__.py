"""Installed plugins' routes and jobs. Their code runs only in child processes, never in the broker's."""
