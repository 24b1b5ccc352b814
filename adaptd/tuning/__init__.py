"""Tuning from a cost: the `Tuner`, and all of `adaptd tune`."""
