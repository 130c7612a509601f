"""`agents-tool demo`: a swarm reviews a folder of code, with no model and no key."""
