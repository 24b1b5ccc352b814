"""Importing a module registers its commands. Each imports heavy things only as it runs, so that all start quickly."""

from adaptd.cli.commands import (  # noqa: F401
    demo,
    doctor,
    identify,
    keys,
    manage,
    monitors,
    replay,
    serve,
    snapshots,
    status,
    transfer,
    tune,
)
