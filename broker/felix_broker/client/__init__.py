"""The Python client: one method per command, with heartbeats and retries."""
