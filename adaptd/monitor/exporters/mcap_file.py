"""A file that is a whole MCAP file after every flush, so that a kill leaves nothing to repair."""

import os
from contextlib import suppress
from pathlib import Path

from mcap.data_stream import RecordBuilder
from mcap.records import DataEnd, Footer
from mcap.writer import MCAP0_MAGIC

from adaptd.protocol.errors import AdaptdError, Invalid


def _ending() -> bytes:
    """The shortest ending that MCAP allows: no checksum and no index."""
    builder = RecordBuilder()
    DataEnd(data_section_crc=0).write(builder)
    Footer(summary_start=0, summary_offset_start=0, summary_crc=0).write(builder)
    return bytes(builder.end() + MCAP0_MAGIC)


class SealedFile:
    """A stream for mcap's writer. Each flush adds an ending, and the next one writes over it."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if os.path.lexists(path) and not (overwrite and path.is_file()):
            way_out = "choose another name, or pass --force" if path.is_file() else "name a new file"
            raise Invalid(f"{path} exists; {way_out}")
        self._path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if overwrite else os.O_EXCL), 0o666)
        self._written, self._pending = 0, bytearray()
        self.failed = False

    def write(self, data: bytes) -> None:
        self._pending += data

    def tell(self) -> int:
        return self._written + len(self._pending)

    def flush(self) -> None:
        self._commit(_ending())

    def finish(self) -> None:
        """Call it after the writer has added its own ending. That is longer than ours, so it overwrites all of it."""
        self._commit(b"")

    def close(self) -> None:
        os.close(self._file)

    def _commit(self, ending: bytes) -> None:
        data, done = bytes(self._pending + ending), 0
        try:
            while done < len(data):
                done += os.pwrite(self._file, data[done:], self._written + done)
            os.fdatasync(self._file)
        except OSError as error:
            self.failed = True
            with suppress(OSError):
                os.ftruncate(self._file, self._written)
                os.pwrite(self._file, _ending(), self._written)
            raise AdaptdError(f"{self._path}: {error.strerror}; what was recorded until now is kept") from None
        self._written, self._pending = self.tell(), bytearray()
