"""Tuning from a simulator's cost: the `Tuner`, and all of `adaptd tune`."""
