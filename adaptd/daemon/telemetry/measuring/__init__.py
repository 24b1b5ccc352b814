"""What each set did, as numbers: the telemetry stream, and the changes of the plant for the history."""
