"""The folder of recordings that a guard's trips have left."""

import os
import re
import time
from pathlib import Path

from adaptd.schema.recordings import Excerpt, write_dump

FOLDER_NAME = "trips"
MOST_FILES, MOST_BYTES = 20, 256 * 2**20
_OWN_FILE = re.compile(r"(\d+)-.*-\d{8}-\d{6}\.mcap")


def save_trip(folder: Path, name: str, excerpt: Excerpt) -> Path:
    """Files are numbered, since a robot's clock may start in 1970. Files with other names are never deleted."""
    folder.mkdir(mode=0o700, exist_ok=True)
    earlier = sorted((int(found[1]), path) for path in folder.iterdir() if (found := _OWN_FILE.fullmatch(path.name)))
    number, safe_name = earlier[-1][0] + 1 if earlier else 1, re.sub(r"[^\w.-]", "_", name)[:40]
    path = folder / f"{number:04}-{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}.mcap"
    draft = folder / ".draft"
    try:
        with draft.open("wb") as file:
            write_dump(file, name, excerpt)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    total = path.stat().st_size
    for count, (_, old) in enumerate(reversed(earlier), 2):
        total += old.stat().st_size
        if count > MOST_FILES or total > MOST_BYTES:
            old.unlink()
    return path
