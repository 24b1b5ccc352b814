"""Finds damage in SQLite's write-ahead log, where SQLite would silently drop every save from that point on.

The layout is that of "The WAL File Format" in SQLite's documentation, as a little-endian machine writes it.
"""

from pathlib import Path

import numpy as np

_MAGIC = (0x377F0682, 3_007_000)  # with the version of the format
_SUM = ("sum", ">u4", 2)
_HEADER = np.dtype([("magic", ">u4", 2), ("page_bytes", ">u4"), ("cycle", ">u4"), ("salt", "u8"), _SUM])


def log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def is_damaged(log: Path) -> bool:
    """Whether any save but the last is damaged. A crash can tear only the last, since each is synced in turn."""
    if not log.exists() or log.stat().st_size <= _HEADER.itemsize:
        return False
    header = np.fromfile(log, _HEADER, 1)
    # Zeros have a checksum of zero. The header is on disk before any frame, so no crash leaves it blank.
    if (header["magic"] != _MAGIC).any():
        return True
    if (_summed(np.zeros((1, 2)), header.view("<u4")[None, :-2]) != header["sum"]).any():
        return True
    page = ("page", "<u4", header["page_bytes"][0] // 4)
    frames = np.fromfile(log, [("place", "<u4", 2), ("salt", "u8"), _SUM, page], offset=_HEADER.itemsize)
    # A frame that ends a save gives the database's size. Those with another salt are left over from earlier.
    ends = np.flatnonzero((frames["place"][:, 1] != 0) & (frames["salt"] == header["salt"]))
    finished = frames[: ends[-2] + 1 if ends.size > 1 else 0]
    sums = np.concatenate([header["sum"], finished["sum"]])
    expected = _summed(_summed(sums[:-1], finished["place"]), finished["page"])
    return bool((expected != sums[1:]).any() or (finished["salt"] != header["salt"]).any())


def _summed(start: np.ndarray, words: np.ndarray) -> np.ndarray:
    """SQLite's checksum of each row of `words`, carried on from that row of `start`."""
    sums = start.astype(np.uint32)
    for index, column in enumerate(words.T):
        sums[:, index % 2] += column + sums[:, 1 - index % 2]
    return sums
