"""Reads a recording once, and feeds it to the actual replay and to each what-if."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptd.display.values import local_time
from adaptd.engine.precompile import precompile
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import canonical
from adaptd.replay.learners import first_spec
from adaptd.replay.player import CannotGoOn, Player
from adaptd.replay.stretch import WHOLE, Stretch
from adaptd.replay.variants import variants
from adaptd.schema.recordings import PieceReader

_BATCH_BYTES = 4 * 2**20
_GRADIENTS = (
    "it holds gradients, which depended on the values of the time, so it cannot show what other settings would have "
    "done; replay it without settings, or record a set that learns from observe()"
)


@dataclass
class Playback:
    stretch: Stretch
    actual: Player
    name: str = ""  # of the set
    what_ifs: dict[str, Player] = field(default_factory=dict)  # by their settings, in words
    sender_names: dict[int, str] = field(default_factory=dict)
    problem: str | None = None  # why it ended early

    @property
    def players(self) -> list[Player]:
        return [self.actual, *self.what_ifs.values()]


class _Batch(NamedTuple):
    pieces: list[bytes]
    clock_offset: int | None  # only in the first batch, and in the first after each gap


def play(
    path: Path,
    settings: Mapping[str, Any] | None = None,
    set_name: str | None = None,
    on_progress: Callable[[int], object] = lambda bytes_read: None,
    stretch: Stretch = WHOLE,
) -> Playback:
    playback = Playback(stretch, Player(None, stretch))
    with path.open("rb") as file, ThreadPoolExecutor(len(os.sched_getaffinity(0)) + 1) as pool:
        reader = PieceReader(file)
        try:
            batches = _batches(reader, set_name and canonical(set_name), playback)
            _play(playback, _read_ahead(batches, pool), settings or {}, pool, lambda: on_progress(file.tell()))
            if reader.problem and not playback.actual.is_done:
                playback.problem = f"the file is {reader.problem}"
        except CannotGoOn as error:
            playback.problem = str(error)
        except Invalid as error:
            raise Invalid(f"{path}: {error}", error.reason) from None
    if not all(player.has_begun for player in playback.players):
        raise Invalid(f"{path}: {_why_empty(playback, reader, set_name)}")
    if not (actual := playback.actual).is_in_stretch:
        first, last = (local_time((actual.started or 0) * 1e-9 + seconds) for seconds in (0.0, actual.seconds))
        why = f", where {playback.problem}" if playback.problem else ""
        raise Invalid(f"{path}: it runs from {first} to {last}{why}, which is before --from")
    for player in playback.players:
        player.finish()
    return playback


def _play(
    playback: Playback,
    batches: Iterator[_Batch],
    settings: Mapping[str, Any],
    pool: Executor,
    on_batch: Callable[[], object],
) -> None:
    rest, actual, clock_offset = b"", playback.actual, 0
    feeding: list[Future[int]] = []  # the what-ifs, which run one batch behind
    for index, batch in enumerate(batches):
        if not index:
            precompile("the replay")
        if batch.clock_offset is not None:
            _wait_for(feeding)
            rest, clock_offset = b"", batch.clock_offset
            for player in playback.players:
                player.start_at_next_state(clock_offset)
        entries = np.frombuffer(b"".join([rest, *batch.pieces]), np.uint8)
        unscored = np.zeros_like(entries)
        if settings and not playback.what_ifs and (spec := first_spec(entries)):
            playback.what_ifs = {
                variant.label: Player(variant.changes, playback.stretch) for variant in variants(settings, spec)
            }
            for player in playback.what_ifs.values():
                player.start_at_next_state(clock_offset)
        try:
            rest = entries[actual.feed(entries, unscored) :].tobytes()
        finally:  # even if the replay ends early, the what-ifs must reach the same point
            _wait_for(feeding)
            feeding = [pool.submit(player.feed, entries, unscored) for player in playback.what_ifs.values()]
        if settings and actual.gradients:
            raise Invalid(_GRADIENTS)
        on_batch()
        if actual.is_done:
            break
    _wait_for(feeding)


def _wait_for(futures: list[Future[int]]) -> None:
    for future in futures:
        future.result()


def _batches(reader: PieceReader, set_name: str | None, playback: Playback) -> Iterator[_Batch]:
    batch, size = None, 0
    for name, piece in reader:
        if not set_name and len(names := list(dict.fromkeys(reader.names.values()))) > 1:
            raise Invalid(f"it holds the inputs of several sets, such as {listing(names)}; choose one with --set")
        if name != (set_name or name):
            continue
        playback.name = name
        for number, sender in piece.get("senders", ()):
            playback.sender_names.setdefault(number, sender)  # the first wins: a process that has ended has no name
        begins = batch is None or piece.get("gap")
        if batch is None or begins or size >= _BATCH_BYTES:
            yield from [batch] if batch else ()
            batch, size = _Batch([], piece["clock_offset"] if begins else None), 0
        batch.pieces.append(piece["entries"])
        size += len(piece["entries"])
    yield from [batch] if batch else ()


def _read_ahead(batches: Iterator[_Batch], pool: Executor) -> Iterator[_Batch]:
    coming = pool.submit(next, batches, None)
    while batch := coming.result():
        coming = pool.submit(next, batches, None)
        yield batch


def _why_empty(playback: Playback, reader: PieceReader, set_name: str | None) -> str:
    if set_name and reader.names and not playback.name:
        return f"it has no set {quoted(set_name)}, but {listing(dict.fromkeys(reader.names.values()))}"
    return (
        f"{playback.problem} before its first state, so there is nothing to replay"
        if playback.problem
        else 'it holds no inputs; make one with "adaptd dump" or "adaptd record --inputs"'
    )
