"""Runs cases against a swarm, and scores each from its log."""
