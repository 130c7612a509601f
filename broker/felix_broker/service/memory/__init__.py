"""Spaces: what is remembered across runs."""
