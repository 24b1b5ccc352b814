"""The Python client. It needs neither Numba nor pydantic."""

from adaptd.client.client import Client, connect
from adaptd.client.opened import OpenedSet
from adaptd.client.trial import Trial
from adaptd.client.values import Values

__all__ = ["Client", "OpenedSet", "Trial", "Values", "connect"]
