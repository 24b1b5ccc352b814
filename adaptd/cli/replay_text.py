"""Prints a replay's report in plain words."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from adaptd.display.text import print_table
from adaptd.display.values import counted, local_time, number, short
from adaptd.monitor.wording import SCREEN_REASONS
from adaptd.protocol.errors import printable, quoted
from adaptd.protocol.frames import EXPLANATIONS, Reason

_MOST_LINES = 30  # of parameters, and of events; --json has them all
_VERDICTS = {
    True: "The replay matches the live run bit for bit.",
    False: "The replay's values differ from the live run's: another machine or release recorded it.",
    None: "It ends before the next recorded state, so the replay was not checked against the live run.",
}


def print_report(report: dict[str, Any]) -> None:
    mode = f"{report['mode']}, in shadow" if report["shadow"] else report["mode"]
    length = f"{counted(report['inputs'], 'input')} in {report['seconds']:.3f} s"
    _say(f"Set {quoted(report['set'])}: {length}, from {local_time(report['started'])}. It ended {mode}.")
    if report["ended_early"]:
        _say(f"The replay ends early, because {report['ended_early']}.")
    _say(_VERDICTS[report["exact"]])
    for title, lines in (("Parameters", _params), ("Inputs", _inputs), ("Events", _events)):
        if found := list(lines(report)):
            print(f"\n{title}")
            for line in found:
                _say(f"  {line}")
    if report["what_if"]:
        _compare(report)


def _say(text: str) -> None:
    print(printable(text))


def _when(first: float, last: float) -> str:
    return f"at {last:.3f} s" if f"{first:.3f}" == f"{last:.3f}" else f"from {first:.3f} s to {last:.3f} s"


def _clock(report: dict[str, Any], seconds: float) -> str:
    return local_time(report["started"] + seconds, with_date=False)


def _params(report: dict[str, Any]) -> Iterator[str]:
    by_interest = sorted(report["moved_most"].items(), key=lambda item: not item[1] or item[1]["first_approach"])
    for name, most in by_interest[:_MOST_LINES]:
        start, estimate, value = (short(report[key][name]) for key in ("start", "estimate", "values"))
        published = "" if value == estimate else f" Controllers were getting {value}."
        if not most:
            yield f"{name} {'stayed at' if start == estimate else 'ended at'} {estimate}.{published}"
            continue
        unit = f" {most['unit']}" if most["unit"] else ""
        cause = f"on inputs from {most['sender']}" if most["sender"] else f"through {most['by']}"
        mover = "It" if most["element"] == name else most["element"]
        yield f"{name} went from {start} to {estimate}{unit}.{published}"
        if most["first_approach"]:
            yield "  That was its first approach, and no later move stands out."
        else:
            when = f"{_when(most['from'], most['to'])} ({_clock(report, most['from'])})"
            yield f"  {mover} moved most {when}, by {most['move']:+.4g}, {cause}."
    if (more := len(report["moved_most"]) - _MOST_LINES) > 0:
        yield f"--json has {more:,} more."


def _inputs(report: dict[str, Any]) -> Iterator[str]:
    for sender in report["senders"]:
        fine = "" if sender["refused"] or sender["screened"] else " None was screened or refused."
        yield f"{sender['name']} sent {sender['inputs']:,}.{fine}"
        for word, found in sender["screened"].items():
            what = f"held back {SCREEN_REASONS[word]}"
            yield f"  {found['count']:,} screened {_when(found['first'], found['last'])}: {what}."
        for word, found in sender["refused"].items():
            why = EXPLANATIONS[Reason[word.upper()]].partition(";")[0]
            yield f"  {found['count']:,} refused as {word} {_when(found['first'], found['last'])}: {why}."


def _events(report: dict[str, Any]) -> Iterator[str]:
    lines = [f"{_clock(report, event['time'])} {event['time']:9.3f} s  {_event(event)}" for event in report["events"]]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = [f"--json has {len(lines) - _MOST_LINES:,} more."]
    yield from lines
    if report["events_left_out"]:
        yield f"{report['events_left_out']:,} later ones are left out."


def _event(event: dict[str, Any]) -> str:
    if event["action"] == "trip":
        return f"the guard tripped: {event['detail']}"
    if event["action"] == "end_trial" and event["who"] == "daemon":
        return f"the trial ended: {event['detail']}"
    if event["who"] in ("learner", "recorder"):
        return f"{event['action']}: {event['detail']}"
    return f"{event['action']} {event['detail']}".strip() + f" (by {event['who']})"


def _compare(report: dict[str, Any]) -> None:
    runs = [{**report, "label": "as recorded"}, *report["what_if"]]
    names = list(report["estimate"])[:3]
    print("\nWhat if: the loss is on each row before learning from it, without the recorded run's rests and spikes")
    print_table(
        ["settings", "mean loss", "median loss", "screened", "refused", "guard", *names],
        (
            [
                run["label"],
                number(run["loss"], 4),
                number(run["median_loss"], 2),
                *(f"{sum(run[key].values()):,}" for key in ("screened", "refused")),
                f"trips at {run['trips'][0]:.3f} s" if run["trips"] else "-",
                *(short(run["estimate"][name]) for name in names),
            ]
            for run in runs
        ),
    )
    if any(run["loss"] is None for run in runs):
        print("The recording has no such rows to compare them on.")
        return
    by_mean, by_median = (min(runs, key=itemgetter(key)) for key in ("loss", "median_loss"))
    _say(f"The lowest mean loss: {by_mean['label']}.")
    if by_median["median_loss"] < 0.9 * by_mean["median_loss"]:
        _say(f"The lowest median, which a few wild inputs do not sway: {by_median['label']}.")
