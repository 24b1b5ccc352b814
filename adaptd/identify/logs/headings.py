"""Splits a CSV file's headings into words and units, and finds the column of the time."""

import re
from collections.abc import Mapping, Sequence

from adaptd.protocol.errors import Invalid, listing, quoted

SECONDS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3, "milliseconds": 1e-3}
SECONDS |= {"us": 1e-6, "μs": 1e-6, "usec": 1e-6, "ns": 1e-9}
_LONG_UNITS = {"min": 60.0, "h": 3600.0}  # only in brackets, since "T_min" is no time
_TIME_WORDS = {"t", "time", "timestamp", "stamp", "datetime"}
_WHOLE_SECONDS, _NANOSECONDS = {"sec", "secs", "seconds"}, {"nanosec", "nsec", "nsecs", "nanoseconds"}
_ROSTOPIC_TIMES = ("field.header.stamp", "%time")  # as `rostopic echo -p` names them, both in nanoseconds
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]\s*$")  # "(deg)" is a unit, and "[3]" is not
_RANGE = re.compile(r"(\D*)(\d{1,3})\.\.\1?(\d{1,3})(.*)")


def words(text: str) -> list[str]:
    """Its words and numbers in lower case, however they were joined."""
    return re.findall(r"[^\W\d_]+|\d{1,9}|°", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).casefold())


def name_and_unit(heading: str) -> tuple[str, str]:
    """Splits off a unit in brackets at the end."""
    bracketed = _BRACKETED.search(heading[-200:])
    return (heading.removesuffix(bracketed[0]).strip(), bracketed[1]) if bracketed else (heading, "")


def factor(heading: str, unit: str, known: Mapping[str, float]) -> float:
    """What turns the column's numbers into SI units."""
    if (unit := "".join(words(unit))) and unit not in known:
        raise Invalid(f"column {quoted(heading)} has a unit that is not known; the known ones are {listing(known)}")
    return known.get(unit, 1.0)


def name_list(text: str | None) -> list[str]:
    """The names in an option's text, between commas. "q1..q3" stands for "q1,q2,q3", and a unit may follow it."""
    names = []
    for name in map(str.strip, text.split(",") if text else ()):
        if found := _RANGE.fullmatch(name):
            names += [f"{found[1]}{number}{found[4]}" for number in range(int(found[2]), int(found[3]) + 1)]
        else:
            names.append(name)
    return names


def place_of(name: str, headings: Sequence[str]) -> int:
    """The column that a user means by `name`, which may leave out the unit, and differ in case and punctuation."""
    exact = [place for place, heading in enumerate(headings) if heading == name]
    alike = [
        place
        for place, heading in enumerate(headings)
        if words(name) in (words(heading), words(name_and_unit(heading)[0]))
    ]
    if len(places := exact or alike) != 1:
        problem = f"{len(places)} columns are" if places else "no column is"
        raise Invalid(f"{problem} named {quoted(name)}; it has {listing(filter(None, headings))}")
    return places[0]


def renamed(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    """`columns` is --columns: names for the columns in order, where "" keeps a heading, or pairs of "NAME=HEADING"."""
    result, pairs = list(headings), [name.partition("=") for name in columns if "=" in name]
    if pairs and len(pairs) < len(columns):
        raise Invalid("--columns takes either names in order or pairs of NAME=HEADING, not both")
    if len(columns) > len(headings):
        raise Invalid(f"--columns has {len(columns)} names, but the file has {len(headings)} columns")
    if not pairs:
        result[: len(columns)] = [name or heading for name, heading in zip(columns, headings, strict=False)]
    for name, _, heading in pairs:
        place = place_of(heading.strip(), headings)
        unit = "" if name_and_unit(name)[1] else name_and_unit(headings[place])[1]
        result[place] = f"{name.strip()} ({unit})" if unit else name.strip()
    return result


def clocks(headings: Sequence[str]) -> list[dict[int, float]]:
    """The ways to tell a row's time, best first: each has the columns to add up, and their seconds per unit."""
    found = [{headings.index(name): 1e-9} for name in _ROSTOPIC_TIMES if name in headings and "%time" in headings]
    parts = [name_and_unit(heading) for heading in headings]
    spelled = [words(name) for name, _ in parts]
    for place, (*start, last) in ((place, each) for place, each in enumerate(spelled) if each):
        if last in _WHOLE_SECONDS:
            fractions = [spelled.index([*start, word]) for word in _NANOSECONDS if [*start, word] in spelled]
            found += [{place: 1.0, fraction: 1e-9} for fraction in fractions]
    for place, each in enumerate(spelled):
        each = each[each.index("header") + 1 :] if "header" in each else each  # a message's stamp, after its topic
        unit = "".join(word for word in each if word not in _TIME_WORDS)
        is_time = unit in ("", *SECONDS) if _TIME_WORDS & set(each[:1]) else unit in _WHOLE_SECONDS
        if is_time and not any(place in clock for clock in found):
            found.append({place: factor(headings[place], unit or parts[place][1], SECONDS | _LONG_UNITS)})
    return found
