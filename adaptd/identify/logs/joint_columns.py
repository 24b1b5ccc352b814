"""Which joint and quantity each of a CSV file's headings names."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adaptd.identify.logs.headings import factor, name_and_unit, words
from adaptd.protocol.errors import Invalid, listing, quoted

# The first three are also the rows of a joint state. A NAME column, as "name2", says whose "position2" is.
POSITION, VELOCITY, TORQUE, CURRENT, NAME = range(5)
_QUANTITIES = {
    **dict.fromkeys(("q", "pos", "position", "angle"), POSITION),
    **dict.fromkeys(("dq", "qd", "qdot", "v", "vel", "velocity", "speed"), VELOCITY),
    **dict.fromkeys(("tau", "torque", "effort", "force"), TORQUE),
    **dict.fromkeys(("i", "current"), CURRENT),
    "name": NAME,
}
_LENGTHS = {"rad": 1.0, "radians": 1.0, "m": 1.0, "mm": 1e-3, **dict.fromkeys(("deg", "degrees", "°"), math.pi / 180)}
_UNITS = {
    POSITION: _LENGTHS,
    VELOCITY: {"rpm": math.pi / 30, **{unit + per: k for per in ("s", "sec", "pers") for unit, k in _LENGTHS.items()}},
    TORQUE: {"nm": 1.0, "n": 1.0, "mnm": 1e-3},
    CURRENT: {"a": 1.0, "ma": 1e-3},
    NAME: {},
}
_FILLERS = {"joint", "j", "states", "state", "actual", "measured", "motor", "field"}


class JointColumn(NamedTuple):
    place: int
    heading: str
    quantity: int
    joint: str | int  # its name, or its number as written
    unit: str

    @property
    def factor(self) -> float:
        """What turns the column's numbers into SI units."""
        return factor(self.heading, self.unit, _UNITS[self.quantity])


def recognised(headings: Sequence[str], joints: Sequence[str]) -> list[JointColumn]:
    """The columns that name a quantity and a joint. Others, such as "target_q_1", are left out."""
    spellings = [(words(name), name) for name in joints]
    spellings += [(spelled[:-1], name) for spelled, name in spellings if spelled[1:] and spelled[-1] == "joint"]
    spellings.sort(key=lambda spelling: -len(spelling[0]))
    columns = (_column(place, heading, spellings) for place, heading in enumerate(headings))
    return [column for column in columns if column]


def with_names(columns: list[JointColumn], joints: Sequence[str]) -> list[JointColumn]:
    """Replaces each number by a name, counting through `joints`."""
    numbers = sorted({column.joint for column in columns if isinstance(column.joint, int)})
    if numbers and numbers not in (list(range(len(joints))), list(range(1, len(joints) + 1))):
        problem = f"its columns number {len(numbers)} joints from {numbers[0]}, but the model has {listing(joints)}"
        raise Invalid(f"{problem}; name them with --columns, or an arm's in order with --joints")
    names: dict[str | int, str] = dict(zip(numbers, joints, strict=False))
    return [column._replace(joint=names.get(column.joint, column.joint)) for column in columns]


def chosen(columns: list[JointColumn], is_scaled: bool) -> dict[tuple[int, str | int], JointColumn]:
    """The columns to read, by quantity and joint. With `is_scaled`, a joint's current stands in for its torque."""
    found: dict[tuple[int, str | int], JointColumn] = {}
    for column in columns:
        if (first := found.setdefault((column.quantity, column.joint), column)) != column:
            problem = f"columns {quoted(first.heading)} and {quoted(column.heading)} say the same"
            raise Invalid(f"{problem}; rename one with --columns")
    for joint in [joint for quantity, joint in found if quantity == CURRENT]:
        current = found.pop((CURRENT, joint))
        if is_scaled:
            found[TORQUE, joint] = current
        elif (TORQUE, joint) not in found:
            raise Invalid(f"{quoted(current.heading)} is a current; give each joint's torque per ampere with --scale")
    return found


def _column(place: int, heading: str, spellings: list[tuple[list[str], str]]) -> JointColumn | None:
    name, unit = name_and_unit(heading)
    spelled = words(name)
    joint: str | int | None = None
    for spelling, joint_name in spellings:
        starts = [i for i in range(len(spelled)) if spelling and spelled[i : i + len(spelling)] == spelling]
        if starts and _QUANTITIES.keys() & (rest := spelled[: starts[0]] + spelled[starts[0] + len(spelling) :]):
            spelled, joint = rest, joint_name
            break
    spelled = [word for word in spelled if word not in _FILLERS]
    if joint is None and (number := next(filter(str.isdecimal, spelled), None)):
        spelled.remove(number)
        joint = int(number)
    if joint is None or not spelled or (quantity := _QUANTITIES.get(spelled[0])) is None:
        return None
    if (suffix := "".join(spelled[1:])) and suffix not in _UNITS[quantity]:
        return None
    return JointColumn(place, heading, quantity, joint, suffix or unit)
