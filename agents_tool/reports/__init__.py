"""The summary of a run that a person reads in the morning."""
