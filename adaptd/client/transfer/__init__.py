"""Moves a set's values to and from files. See docs/operating.md."""

from adaptd.client.transfer.exporting import export_values
from adaptd.client.transfer.importing import import_values
from adaptd.client.transfer.pooling import pool_values

__all__ = ["export_values", "import_values", "pool_values"]
