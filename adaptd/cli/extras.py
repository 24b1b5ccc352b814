"""Imports the parts of adaptd that need optional packages."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from adaptd.protocol.errors import AdaptdError


def import_extra(extra: str, module: str, *packages: str) -> ModuleType:
    """Imports `module`, or says how to install the `extra` that brings the `packages` that it needs."""
    if missing := [package for package in packages if find_spec(package) is None]:
        how = f'pip install ".[{extra}]" in its checkout, or "adaptd[{extra}] @ git+URL"'
        raise AdaptdError(f"this needs {', '.join(missing)}; install adaptd again with {how}")
    return import_module(module)


def import_dashboard() -> ModuleType:
    return import_extra("dashboard", "adaptd.monitor.dashboard", "bokeh", "prometheus_client", "tornado")
