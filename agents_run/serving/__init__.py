"""What the gateway and a runner's own HTTP servers have in common. Nothing here loads FastAPI."""
