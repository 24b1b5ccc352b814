"""The telemetry stream and the diagnosis. A thread of their own takes a capture of each set in turn: a look."""
