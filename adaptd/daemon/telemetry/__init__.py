"""Watching the sets from a thread of its own: the telemetry stream and the diagnosis."""
