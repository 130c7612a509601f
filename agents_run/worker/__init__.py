"""A Python function as a member of a swarm, and what it takes to run a program."""
