"""The HTTP app of a broker."""
