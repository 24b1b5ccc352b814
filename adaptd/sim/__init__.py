"""A simulated arm, and the demo that runs on it."""
