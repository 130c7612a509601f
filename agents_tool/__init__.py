"""The command line, the demo, and the only place that wires servers together."""
