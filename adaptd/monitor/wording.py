"""The words in which every view describes a set. An `entry` is a set's telemetry, or its status."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from adaptd.display.values import number
from adaptd.protocol.errors import listing

Entry = Mapping[str, Any]

ACTIVITIES = ("learning", "waiting", "idle", "trial", "settling", "frozen", "tripped")
SCREEN_REASONS = {
    "spike": "as spikes",
    "rest": "at rest",
    "unexcited": "with unexcited elements",
    "empty": "without weight",
}

_GRAVE = ("guard_tripped", "store_failing", "refused", "alarm")
_RECENT_SECONDS, _RECENT_PERIODS = 2.0, 3


class Note(NamedTuple):
    """Something to know about a set that is no fault."""

    title: str
    text: str


_OF_ACTIVITY = {
    "waiting": Note("Waiting for motion", "Inputs arrive, but hold nothing to learn from, so the values stay."),
    "idle": Note("Idle", "No input is being accepted."),
    "settling": Note("Settling", "The output is on its way to values that were given to it."),
    "frozen": Note("Frozen", "Values are published, but not learned."),
}


def urgency(findings: list[dict[str, Any]]) -> int:
    """0 for no finding, 1 for warnings, and 2 where one of them is grave."""
    return max((2 if finding["code"] in _GRAVE else 1 for finding in findings), default=0)


def recent_loss(status: Entry, key: str = "loss") -> float | None:
    """The last loss, or None if it is old. A status would otherwise show it long after the inputs stopped."""
    age = status["since_loss"]
    return status[key] if age is not None and age <= max(_RECENT_SECONDS, _RECENT_PERIODS / status["rate_hz"]) else None


def losses(loss: float | None, candidate_loss: float | None, digits: int = 3) -> str:
    return number(loss, digits) + ("" if candidate_loss is None else f" (candidate {number(candidate_loss, digits)})")


def refusals(counts: Mapping[str, int]) -> str:
    """Such as "3 stale, 20 while frozen". Inputs to a frozen set are no fault of the sender's, hence the "while"."""
    words = {reason: "while frozen" if reason == "frozen" else reason for reason in counts}
    return ", ".join(f"{count:,} {words[reason]}" for reason, count in counts.items()) or "none"


def held_back(entry: Entry) -> str:
    """Such as "12% as spikes", of the recent inputs."""
    shares = entry.get("screened_share", {}).items()
    return ", ".join(f"{_percent(share)} {SCREEN_REASONS[reason]}" for reason, share in shares) or "none"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def trial_losses(trial: Entry) -> str:
    before, during = trial.get("loss_before"), trial.get("loss_during")
    if during is None:
        return ""
    return f"The mean loss is {during:.4g}" + ("." if before is None else f", and was {before:.4g} before.")


def notes(entry: Entry) -> Iterator[Note]:
    explained = entry["activity"] == "idle" and entry["diagnosis"]
    if entry["activity"] in _OF_ACTIVITY and not explained:
        yield _OF_ACTIVITY[entry["activity"]]
    if trial := entry["trial"]:
        way_back = f"The values go back in {trial['seconds_left']:,.0f} s, unless they are kept."
        yield Note("Trial", f"Learning is paused. {way_back} {trial_losses(trial)}".rstrip())
    if entry["shadow"]:
        yield Note("Shadow", "It learns a candidate, which is not published until it is promoted.")
    if entry.get("unidentified"):
        yield Note("Not identified", f"Not yet determined by the data: {listing(entry['unidentified'], 6)}.")
