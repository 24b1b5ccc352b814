"""The bounds and `max_rate`, which no step may break."""
