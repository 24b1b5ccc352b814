"""Identifies a model by simulating it along a log. See docs/identify.md."""
