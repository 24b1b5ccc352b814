"""What a CSV file's column names mean."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from adaptd.identify.log import POSITION, TORQUE, VELOCITY
from adaptd.protocol.errors import Invalid, listing, quoted

TIME, CURRENT = -1, 3
_QUANTITIES = {
    **dict.fromkeys(("t", "time", "timestamp", "stamp", "seconds"), TIME),
    **dict.fromkeys(("q", "pos", "position", "angle"), POSITION),
    **dict.fromkeys(("dq", "qd", "qdot", "v", "vel", "velocity", "speed"), VELOCITY),
    **dict.fromkeys(("tau", "torque", "effort", "force"), TORQUE),
    **dict.fromkeys(("i", "current"), CURRENT),
}
_LENGTHS = {"rad": 1.0, "radians": 1.0, "m": 1.0, "mm": 1e-3, **dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)}
_UNITS = {
    TIME: {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6, "ns": 1e-9},
    POSITION: _LENGTHS,
    VELOCITY: {"rpm": math.pi / 30, **{unit + per: k for unit, k in _LENGTHS.items() for per in ("s", "sec", "pers")}},
    TORQUE: {"nm": 1.0, "n": 1.0, "mnm": 1e-3},
    CURRENT: {"a": 1.0, "ma": 1e-3},
}
_FILLERS = {"joint", "j", "states", "state", "actual", "measured", "motor", "header"}
_BRACKETED = re.compile(
    r"[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]\s*$"
)  # a unit, as in "(deg)"; "[3]" is a joint's number


class CsvColumn(NamedTuple):
    place: int
    heading: str
    quantity: int
    joint: str | int | None  # its name, or its number as written
    unit: str

    @property
    def factor(self) -> float:
        """What turns the column's numbers into SI units."""
        if self.unit and self.unit not in _UNITS[self.quantity]:
            raise Invalid(f"column {quoted(self.heading)} has a unit that is not known; give it in SI units")
        return _UNITS[self.quantity].get(self.unit, 1.0)


def recognised(headings: Sequence[str], joints: Sequence[str]) -> list[CsvColumn]:
    """The columns that name the time, or a quantity and a joint. Others, such as "target_q_1", are left out."""
    spellings = [(_words(name), name) for name in joints]
    spellings += [(words[:-1], name) for words, name in spellings if words[1:] and words[-1] == "joint"]
    spellings.sort(key=lambda spelling: -len(spelling[0]))
    columns = (_column(place, heading, spellings) for place, heading in enumerate(headings))
    return [column for column in columns if column]


def chosen(columns: list[CsvColumn], joints: Sequence[str], is_scaled: bool) -> dict[tuple[int, str | None], CsvColumn]:
    """The columns to read, by quantity and joint name.

    A number in a heading counts through `joints`. With `is_scaled`, a joint's current stands in for its torque.
    """
    numbers = sorted({column.joint for column in columns if isinstance(column.joint, int)})
    if numbers and numbers not in (list(range(len(joints))), list(range(1, len(joints) + 1))):
        problem = f"its columns number {len(numbers)} joints from {numbers[0]}, but the arm has {listing(joints)}"
        raise Invalid(f"{problem}; name the log's joints in order with --joints")
    found: dict[tuple[int, str | None], CsvColumn] = {}
    for column in columns:
        joint = joints[numbers.index(column.joint)] if isinstance(column.joint, int) else column.joint
        if (first := found.setdefault((column.quantity, joint), column)) != column and column.quantity != TIME:
            raise Invalid(f"columns {quoted(first.heading)} and {quoted(column.heading)} say the same; keep one")
    for joint in [joint for quantity, joint in found if quantity == CURRENT]:
        current = found.pop((CURRENT, joint))
        if is_scaled:
            found[TORQUE, joint] = current
        elif (TORQUE, joint) not in found:
            raise Invalid(f"{quoted(current.heading)} is a current; give each joint's torque per ampere with --scale")
    return found


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d{1,9}|°", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).casefold())


def _column(place: int, heading: str, spellings: list[tuple[list[str], str]]) -> CsvColumn | None:
    bracketed = _BRACKETED.search(heading[-200:])
    words, unit = (
        _words(heading.removesuffix(bracketed[0]) if bracketed else heading),
        bracketed[1] if bracketed else "",
    )
    joint: str | int | None = None
    for spelling, name in spellings:
        starts = [i for i in range(len(words)) if spelling and words[i : i + len(spelling)] == spelling]
        if starts and _QUANTITIES.keys() & (rest := words[: starts[0]] + words[starts[0] + len(spelling) :]):
            words, joint = rest, name
            break
    words = [word for word in words if word not in _FILLERS]
    if joint is None and (number := next(filter(str.isdecimal, words), None)):
        words.remove(number)
        joint = int(number)
    if not words or (quantity := _QUANTITIES.get(words[0])) is None or (quantity == TIME) != (joint is None):
        return None
    suffix = "".join(word for word in words[1:] if word != "stamp")
    if suffix and suffix not in _UNITS[quantity]:
        return None
    return CsvColumn(place, heading.strip(), quantity, joint, suffix or "".join(_words(unit)))
