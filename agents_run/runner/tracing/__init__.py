"""OpenTelemetry traces, made from the log's records. Start at `traces.py`, which alone loads with tracing off."""
