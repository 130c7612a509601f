"""Measurements of felix-agents on this machine. `python -m benchmarks --help` lists them."""
