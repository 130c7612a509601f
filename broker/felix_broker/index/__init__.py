"""The search index of a space. It runs in a process of its own, so that no search delays a commit."""
