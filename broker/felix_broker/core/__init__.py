"""Commands, records, state and rules. No I/O, clock, randomness or `await`."""
