"""Reads numbers from a bag by names such as "/odom/twist/twist/linear/x", as PlotJuggler spells them."""

import dataclasses
import math
import re
from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.identify.logs.bag_file import Bag
from adaptd.protocol.errors import Invalid, listing, quoted


def read_fields(path: Path, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The messages' times in order, and a column for each name, with NaN where a message does not have it."""
    rows = array("d")
    with ExitStack() as stack:
        bag = Bag(path, stack)
        if not names:
            problem = 'name the model\'s signals with --inputs and --outputs, as in "/odom/twist/twist/linear/x"'
            raise Invalid(f"{problem}; its topics are {listing(sorted(bag.types))}")
        fields = [_topic_and_steps(name, bag) for name in names]
        for topic, t, message in bag.messages({topic for topic, _ in fields}):
            rows.append(t)
            rows.extend(_number(message, steps) if each == topic else math.nan for each, steps in fields)
    table = np.frombuffer(rows).reshape(-1, 1 + len(names))
    table = table[np.argsort(table[:, 0], kind="stable")]
    return table[:, 0], table[:, 1:]


def _topic_and_steps(name: str, bag: Bag) -> tuple[str, list[str]]:
    for topic in sorted(bag.types, key=len, reverse=True):
        if found := re.fullmatch(rf"/?{re.escape(topic.lstrip('/'))}([/.].*)?", name):
            return topic, re.findall(r"[^/.\[\]]+", found[1] or "")
    raise Invalid(f"{quoted(name)} starts with none of its topics, {listing(sorted(bag.types))}")


def _number(part: Any, steps: list[str]) -> float:
    if isinstance(getattr(part, "name", None), list) and len(steps) == 2 and not hasattr(part, steps[0]):
        # A joint of a JointState, which need not be in every message.
        if steps[0] not in part.name:
            return math.nan
        steps = [steps[1], str(part.name.index(steps[0]))]
    for step in steps:
        if step.isdecimal() and isinstance(part, list | np.ndarray):
            if int(step) >= len(part):
                return math.nan
            part = part[int(step)]
        elif step == "yaw" and hasattr(part, "w"):
            part = math.atan2(2 * (part.w * part.z + part.x * part.y), part.w**2 + part.x**2 - part.y**2 - part.z**2)
        elif step in getattr(part, "__dataclass_fields__", ()):
            part = getattr(part, step)
        else:
            raise Invalid(f"{quoted('/'.join(steps))} has no {quoted(step)}; {_contents(part)}")
    if not isinstance(part, int | float | np.number):
        raise Invalid(f"{quoted('/'.join(steps))} is not one number; {_contents(part)}")
    return float(part)


def _contents(part: Any) -> str:
    if dataclasses.is_dataclass(part):
        names = [field.name for field in dataclasses.fields(part) if not field.name.startswith("_")]
        return f"there, the message has {listing(names + ['yaw'] * hasattr(part, 'w'))}"
    return (
        'there, the message has a list; add an index, as in "/0"'
        if isinstance(part, list | np.ndarray)
        else f"there, the message has {quoted(part)}"
    )
