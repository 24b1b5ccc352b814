"""Writes a file completely or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from adaptd.protocol.errors import AdaptdError, Refused


def already_there(path: Path) -> Refused:
    return Refused(f"{path} exists; choose another name, or replace it with --force", "exists")


@contextmanager
def whole_file(path: Path, force: bool) -> Iterator[BinaryIO]:
    """What is written takes the name `path` only once all of it is on disk."""
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    draft = target.with_name(f".adaptd-{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                # Claims the name. A hard link would too, but the FAT on a USB stick has none.
                os.close(os.open(target, os.O_CREAT | os.O_WRONLY | (0 if force else os.O_EXCL), 0o666))
                shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
    except FileExistsError:
        raise already_there(path) from None
    except OSError as error:
        raise AdaptdError(f"cannot write {path}: {error.strerror or error}") from None
