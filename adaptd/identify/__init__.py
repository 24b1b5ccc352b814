"""Fits a model's values to a recorded log. See docs/identify.md."""
