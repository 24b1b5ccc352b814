"""Simulators in the loop: tuning from a cost, and the demo."""
