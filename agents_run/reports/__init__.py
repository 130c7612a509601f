"""Turns what a log holds into text for people."""
