"""What users may write, as pydantic models: the config file, a set's settings, and the bodies of requests."""
