"""Subjects, envelopes, tokens and the one NATS connection adapter."""
