"""Reads the files that people write, and writes those that they ask for."""
