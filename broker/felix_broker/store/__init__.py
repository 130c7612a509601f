"""Everything kept in JetStream: the log, and the views derived from it."""
