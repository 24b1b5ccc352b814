"""Measures timing on this machine, and says what would improve it."""
