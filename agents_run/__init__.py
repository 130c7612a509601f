"""Workers: a Python function or any program as a member of a swarm."""
