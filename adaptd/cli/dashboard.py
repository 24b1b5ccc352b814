"""`dashboard`."""
