"""The commands of `agents-run`. Only these print."""
