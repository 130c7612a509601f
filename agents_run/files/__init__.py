"""Reads the files that people write: task lists and manifests."""
