"""Read-only views of the telemetry stream."""
