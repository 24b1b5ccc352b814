"""Models of common machines, which make a set and its rows for you. They are clients like any other."""

from adaptd.models.arm import Arm

__all__ = ["Arm"]
