"""Runs the learner's own code over a flight recording, without a daemon."""
