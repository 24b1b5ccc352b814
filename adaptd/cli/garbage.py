"""Keeps Python's garbage collector from visiting the many objects of Numba, SciPy and Matplotlib again and again."""

import atexit
import gc


def skip_collection_at_exit() -> None:
    """The last collection takes up to half a second, and is needless: `with` blocks close what must be closed."""
    atexit.register(gc.freeze)


def collect_rarely() -> None:
    """For a command that imports much and has no deadlines, since each collection then takes longer."""
    gc.set_threshold(100_000)
