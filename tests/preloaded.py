"""What the server of `tests.forking` loads once. It must start no thread, since a fork would lose it."""

import gc

import pytest  # noqa: F401  # each child imports the main module, which is pytest's

import adaptd.cli
import adaptd.daemon.daemon
import adaptd.tuning.runs.plot  # noqa: F401
import tests.forking  # noqa: F401
from adaptd.engine.precompile import load_kernels

load_kernels()
gc.freeze()
