"""`adaptd top`: the telemetry stream in a terminal."""
