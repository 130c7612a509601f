"""`lease run`: a command that holds leases for as long as it lives."""
