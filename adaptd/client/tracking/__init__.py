"""Learns a model's parameters from raw signals: what `client.track` returns, and what it asks of a model."""
