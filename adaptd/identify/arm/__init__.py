"""Identifies an arm, or its payload, from its URDF and a log of joint states. See docs/arm.md."""
