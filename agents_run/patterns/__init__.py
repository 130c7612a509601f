"""Patterns: the ways in which a swarm divides its work."""
