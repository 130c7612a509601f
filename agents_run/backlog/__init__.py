"""A list of changes in, a green branch out: `pattern: backlog`."""
