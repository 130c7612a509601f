"""Where everything runs that an agent's output can cause to run. Start at `sandbox.py`."""
