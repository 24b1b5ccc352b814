"""A read-only web page of a daemon's telemetry, and its Prometheus metrics."""

from adaptd.monitor.dashboard.server import Dashboard

__all__ = ["Dashboard"]
