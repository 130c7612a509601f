"""The embedded default: finding, configuring and supervising `nats-server`."""
