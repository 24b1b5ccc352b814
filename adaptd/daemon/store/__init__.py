"""Saved state: one SQLite file, used from one thread."""
