"""The writer loop, calls that wait, and run administration."""
