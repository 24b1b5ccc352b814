"""Asking a daemon for recorded inputs, and keeping them in MCAP. docs/protocol.md gives the format."""

from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Annotated, Any, BinaryIO

from mcap.exceptions import InvalidMagic
from mcap.records import Channel, Message
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer
from pydantic import Field

from adaptd.protocol import wire
from adaptd.protocol.errors import Invalid
from adaptd.schema.checked import Checked, Name

FORMAT = 1
_FORMAT_KEY = "adaptd_inputs_format"
_SHORTEST_PIECE, _LONGEST_PIECE, _PIECES = 2**10, 2**20, 64
_LONGEST_RECORD = 2**28

# A stretch of one set's entries: "entries", "senders", "clock_offset", "time" and "gap".
Excerpt = dict[str, Any]


class Cursor(Checked):
    set_id: Annotated[int, Field(ge=0, lt=2**63)]
    position: Annotated[int, Field(ge=0, lt=2**63)]


class Inputs(Checked):
    cursors: dict[Name, Cursor] | None = None  # from the last replies; with none, it starts from now
    last: bool = False  # end each excerpt with the set's state


class ExcerptWriter:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._channels: dict[str, int] = {}
        self._pieces: Counter[str] = Counter()

    def write(self, name: str, excerpt: Excerpt) -> None:
        """In pieces, so that a file that is cut short loses little."""
        if name not in self._channels:
            about = {_FORMAT_KEY: str(FORMAT), "set": name}
            # An empty schema, since PlotJuggler 3.9 cannot open a file with a channel that has none.
            schema = self._writer.register_schema("adaptd/inputs", "", b"")
            self._channels[name] = self._writer.register_channel(f"/inputs/{name}", "msgpack", schema, about)
        entries, stamp = memoryview(excerpt["entries"]), round(excerpt["time"] * 1e9)
        piece_bytes = min(max(len(entries) // _PIECES, _SHORTEST_PIECE), _LONGEST_PIECE)
        for start in range(0, len(entries), piece_bytes):
            opening = {} if start else {key: excerpt[key] for key in ("senders", "clock_offset", "gap")}
            data = wire.pack({**opening, "entries": entries[start : start + piece_bytes]})
            self._pieces[name] += 1
            self._writer.add_message(self._channels[name], stamp, data, stamp, self._pieces[name] % 2**32)


def start_file(writer: Writer) -> None:
    writer.start(library=f"adaptd {version('adaptd')}")


def write_dump(file: BinaryIO, name: str, excerpt: Excerpt) -> None:
    writer = Writer(file, chunk_size=_SHORTEST_PIECE, compression=CompressionType.LZ4)
    start_file(writer)
    ExcerptWriter(writer).write(name, excerpt)
    writer.finish()


class PieceReader:
    """Gives each piece with its set's name, as far as the file can be read. `problem` then says why it stopped."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.names: dict[int, str] = {}  # of the sets so far, by channel
        self.problem: str | None = None

    def __iter__(self) -> Iterator[tuple[str, Excerpt]]:
        pieces: Counter[int] = Counter()
        try:
            for record in StreamReader(self._file, validate_crcs=True, record_size_limit=_LONGEST_RECORD).records:
                if isinstance(record, Channel) and _FORMAT_KEY in record.metadata:
                    if (found := record.metadata[_FORMAT_KEY]) != str(FORMAT):
                        raise Invalid(
                            f"its inputs have format {found[:20]}, and this adaptd reads {FORMAT}; upgrade it"
                        )
                    self.names[record.id] = record.metadata["set"]
                elif isinstance(record, Message) and record.channel_id in self.names:
                    # MCAP readers skip a chunk whose opcode is damaged. A sequence of 0 means unnumbered.
                    pieces[record.channel_id] += 1
                    if record.sequence not in (0, pieces[record.channel_id] % 2**32):
                        self.problem = "damaged"
                        return
                    yield self.names[record.channel_id], wire.unpack(record.data)
        except InvalidMagic:
            if not self.names:
                raise Invalid('it is not an MCAP file; "adaptd dump" and "adaptd record --inputs" make those') from None
            self.problem = "damaged"  # MCAP's magic bytes also end a file
        except Invalid:
            raise
        except Exception:  # mcap passes on whatever its decoders raise
            self.problem = "damaged" if self._file.read(1) else "cut short"
