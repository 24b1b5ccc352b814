"""What Python packs for a flight recording's entries, and how a replay gets it back. Addresses become names."""

from typing import Any

import numpy as np

from adaptd.native.memory import address_of
from adaptd.optim.commands import COPY, Command
from adaptd.optim.commands.apply import CommandKind
from adaptd.optim.learner import Learner
from adaptd.optim.state.described import described_parts
from adaptd.protocol import wire

Content = np.ndarray  # of bytes


def packed(message: dict[str, Any]) -> Content:
    return np.frombuffer(wire.pack(message), np.uint8)


def packed_settings(learner: Learner) -> Content:
    return packed({"spec": learner.spec.table(), "parts": described_parts(learner.state_layout)})


def packed_command(command: Command, learner: Learner) -> Content:
    """Call it before the command is applied, which may change its arrays."""
    fields: dict[str, Any] = {}
    for name, value in command.fields.items():
        if isinstance(value, np.ndarray) and value.dtype == COPY:
            fields[name] = {"copies": [[_place(learner, to), _place(learner, of), n] for to, of, n in value.tolist()]}
        elif isinstance(value, np.ndarray):
            fields[name] = {"dtype": value.dtype.str, "data": value.tobytes()}
        else:
            fields[name] = value
    return packed({"verb": command.kind.name.lower(), "fields": fields})


def unpacked_command(message: dict[str, Any], learner: Learner) -> Command:
    """Leaves out any copy that does not fit `learner`, whose settings may differ from the recorded ones."""
    fields = dict(message["fields"])
    for name, value in fields.items():
        if isinstance(value, dict) and "copies" in value:
            copies = [(_address(learner, to, n), _address(learner, of, n), n) for to, of, n in value["copies"]]
            fields[name] = np.array([copy for copy in copies if copy[0] and None not in copy], COPY)
        elif isinstance(value, dict):
            fields[name] = np.frombuffer(value["data"], value["dtype"]).copy()
    return Command(CommandKind[message["verb"].upper()], **fields)


def _place(learner: Learner, address: int) -> tuple[str, int] | None:
    """The name of the part of the state that holds `address`, and the offset in it."""
    offset = address - int(learner.record["block"])
    places = learner.state_layout.places.items() if address else ()
    return next(((name, offset - at.start) for name, at in places if at.start <= offset < at.stop), None)


def _address(learner: Learner, place: tuple[str, int] | None, length: int) -> int | None:
    if place is None:
        return 0
    part = learner.state.arrays.get(place[0])
    return (
        address_of(part) + place[1]
        if part is not None and 0 <= place[1] <= part.nbytes - length <= part.nbytes
        else None
    )
