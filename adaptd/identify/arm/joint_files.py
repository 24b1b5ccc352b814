"""Reads joint states from a CSV file or a bag."""

from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.arm.joint_messages import message_state
from adaptd.identify.logs.csv_file import CsvFile
from adaptd.identify.logs.joint_columns import NAME, POSITION, chosen, recognised, with_names
from adaptd.protocol.errors import Invalid, listing, quoted

_TYPE, _USUAL_TOPIC = "sensor_msgs/msg/JointState", "/joint_states"


def read_csv(
    path: Path, joints: Sequence[str], numbered: Sequence[str], is_scaled: bool, columns: Sequence[str] = ()
) -> JointLog:
    """A number in a heading, as in "q1", counts through `numbered`. With `is_scaled`, currents are read as torques."""
    try:
        file = CsvFile(path, columns)
        found = recognised(file.headings, ())
        names = {column.joint: column.place for column in found if column.quantity == NAME}
        if not names:
            found = with_names(recognised(file.headings, joints), numbered)
        wanted = chosen([column for column in found if column.quantity != NAME], is_scaled)
        if not any(quantity == POSITION for quantity, _ in wanted):
            example = listing(f"{numbered[0]}.{word}" for word in ("position", "velocity", "effort"))
            problem = f"none of its columns {listing(file.headings)} is named as a joint's position"
            raise Invalid(f'{problem}; use --columns to give names such as {example}, or "q1", "dq1" and "tau1"')
        factors = [column.factor for column in wanted.values()]
        times, numbers, texts = file.read([column.place for column in wanted.values()], list(names.values()))
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None
    # Each signal lies in one piece of memory, which halves the time of checking and averaging a long log.
    states = np.full((times.size, 3, len(joints)), np.nan, order="F")
    named = dict(zip(names, texts.T, strict=True))
    for (quantity, joint), column, factor in zip(wanted, numbers.T, factors, strict=True):
        for index, name in enumerate(joints):
            if np.any(is_its := named.get(joint, joint) == name):
                np.multiply(column, factor, out=states[:, quantity, index], where=is_its)
    if names:
        _check_names(path, np.unique(texts).tolist(), joints)
    return JointLog(path, tuple(joints), times, states)


def read_bag(path: Path, joints: Sequence[str], topic: str | None) -> JointLog:
    from adaptd.identify.logs.bag_file import Bag  # slow to import

    times, states, seen = array("d"), array("d"), dict[str, None]()
    try:
        with ExitStack() as stack:
            bag = Bag(path, stack)
            for _, t, message in bag.messages([_topic(bag.types, topic)]):
                seen.update(dict.fromkeys(message.name))
                times.append(t)
                states.frombytes(message_state(message, joints).tobytes())
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None
    _check_names(path, list(seen), joints)
    return JointLog(path, tuple(joints), np.frombuffer(times), np.frombuffer(states).reshape(-1, 3, len(joints)))


def _topic(types: dict[str, str], wanted: str | None) -> str:
    topics = {"/" + topic.lstrip("/"): topic for topic, kind in sorted(types.items()) if kind == _TYPE}
    wanted = "/" + wanted.lstrip("/") if wanted else next(iter(topics)) if len(topics) == 1 else _USUAL_TOPIC
    if wanted not in topics:
        raise Invalid(f"no JointState on {quoted(wanted)}; the topics for --topic are {listing(topics)}")
    return topics[wanted]


def _check_names(path: Path, seen: list[str], joints: Sequence[str]) -> None:
    if not set(seen) & set(joints):
        raise Invalid(f"{path}: its joints are {listing(seen)}, but the URDF's are {listing(joints)}")
