"""Runs a manifest to its end."""
