"""Identifies an arm from a recorded log. See docs/arm.md."""
