"""Rules that descend a gradient, element by element."""
