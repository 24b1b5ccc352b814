"""Lays out one screen of `adaptd top`, as lines of styled text. Nothing that a user named is read as markup."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from adaptd.client.telemetry import Telemetry
from adaptd.display.values import counted, duration, local_time, number, per_second
from adaptd.monitor.top.rows import Row, rows
from adaptd.monitor.top.sparklines import gauge, sparkline
from adaptd.monitor.top.trends import Trends
from adaptd.monitor.tracks import is_summarised
from adaptd.monitor.wording import held_back, losses, notes, refusals, urgency
from adaptd.protocol.errors import printable

_ACTIVITY_STYLES = {"learning": "green", "idle": "", "frozen": "blue", "tripped": "bold red"}
_CONTEXT = 3  # characters that a shortened name keeps before its first difference from the others
_HELP = "↑↓ set   n next with findings   space more parameters   q quit"

Cell = tuple[str, int] | tuple[str, int, str]  # text, width (negative aligns it right) and style


@dataclass
class Choice:
    """The set, and the page of its parameters, that the user has picked."""

    name: str | None = None
    page: int = 0


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def _line(*cells: Cell, style: str = "") -> Text:
    line = Text(style=style)
    for words, width, *own_style in cells:
        cell = _text(words, *own_style)
        if width > 0:
            cell.truncate(width, overflow="ellipsis", pad=True)
        else:
            cell.pad_left(max(0, -width - cell.cell_len))  # a number is never cut
        line.append(cell).append(" ")
    line.right_crop()
    return line


def _told_apart(names: Sequence[str], width: int) -> list[str]:
    """Names that would look alike when cut to `width` lose the start that they share, instead of their ends."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[set_cell_size(name, width - 1)].append(name)
    shortened: dict[str, str] = {}
    for group in alike.values():
        differences = (at for at, letters in enumerate(zip_longest(*group)) if len(set(letters)) > 1)
        shared = next(differences, 0) - _CONTEXT
        cut = min(shared, max(map(cell_len, group)) - width + 1)
        shortened |= {name: f"…{name[cut:]}" if cut > 1 else name for name in group}
    return [shortened[name] for name in names]


class View:
    def __init__(self, console: Console, telemetry: Telemetry, trends: Trends, choice: Choice) -> None:
        self._console, self._telemetry, self._trends, self._choice = console, telemetry, trends, choice
        self._width, self._spare = console.width, max(0, console.width - 80)
        self._sets = telemetry.sets

    def screen(self) -> list[Text]:
        """As much as fits the terminal. Findings come first, then sets and parameters share the rest."""
        height, head = self._console.height, self._head()
        entry = self._sets.get(self._choice.name or "")
        findings = self._findings(max(3, height // 3))
        events = [_event_line(event) for event in self._trends.events][-1 if height < 36 else 0 :]
        about = self._about(entry) if entry else []
        room = height - len(head) - len(findings) - len(events) - len(about) - 5
        wanted = sum(1 for _ in rows(entry)) if entry else 0
        set_room = max(1, min(len(self._sets), max(room // 2, room - wanted)))
        body = self._set_table(set_room)
        if entry:
            body += [Text(), *about, *self._param_table(entry, max(2, room - set_room))]
        body += [Text(), *findings]
        if self._telemetry.state != "live":
            body = [Text(line.plain, "dim") for line in body]
        lines = [*head, *body][: max(1, height - len(events) - 1)]
        return self._fitted([*lines, *[Text()] * (height - len(lines) - len(events) - 1), *events, Text(_HELP, "dim")])

    def report(self) -> list[Text]:
        """Everything, however long."""
        lines = [*self._head(), *self._set_table(len(self._sets))]
        if entry := self._sets.get(self._choice.name or ""):
            lines += [Text(), *self._about(entry), *self._param_table(entry, math.inf)]
        return self._fitted([*lines, Text(), *self._findings(math.inf)])

    def _fitted(self, lines: list[Text]) -> list[Text]:
        for line in lines:
            line.truncate(self._width, overflow="ellipsis")
        return lines

    def _wrapped(self, text: Text, indent: int = 0) -> Sequence[Text]:
        lines = text.wrap(self._console, max(10, self._width - indent))
        for line in lines[1:]:
            line.pad_left(indent)
        return list(lines)

    def _head(self) -> list[Text]:
        telemetry, daemon = self._telemetry, self._telemetry.daemon
        if telemetry.state != "live":
            word = {"connecting": "WAITING", "gone": "DAEMON GONE" if daemon else "NO DAEMON", "refused": "REFUSED"}
            banner = _text(f" {word[telemetry.state]} ", "bold white on red")
            return [*self._wrapped(Text.assemble(banner, " ", _text(telemetry.problem or "")))]
        ailing = sum(bool(entry["diagnosis"]) for entry in self._sets.values())
        sets = counted(len(self._sets), "set")
        verdict = Text(f"{ailing:,} with findings", "bold yellow") if ailing else Text("no findings", "green")
        if daemon["diagnosis"]:
            verdict = Text("see the findings", "bold red")
        facts = f"  up {timedelta(seconds=int(daemon['uptime']))}  {sets}, "
        return [Text.assemble(("adaptd", "bold"), facts, verdict, "  ", _text(telemetry.endpoint, "dim"))]

    def _set_table(self, room: int) -> list[Text]:
        names = list(self._sets)
        if not names:
            return [Text('no sets yet; "adaptd create" makes one')] if self._telemetry.state == "live" else []
        at = names.index(self._choice.name) if self._choice.name in self._sets else 0
        first = max(0, min(at - room // 2, len(names) - room))
        label, trend = 15 + self._spare // 3, 16 + self._spare // 2
        title = "  set" if room >= len(names) else f"  set {at + 1}/{len(names)}"
        heads: list[Cell] = [
            ("state", 8),
            ("steps/s", -7),
            ("loss", -9),
            ("", trend),
            ("refused/s", -9),
            ("p99 late", -8),
        ]
        lines = [_line((title, label + 2), *heads, style="bold")]
        for name, short in list(zip(names, _told_apart(names, label), strict=True))[first : first + room]:
            entry = self._sets[name]
            mark = ("›" if name == self._choice.name else " ") + ("!" if entry["diagnosis"] else " ")
            style = ("bold " if name == self._choice.name else "") + ("yellow" if entry["diagnosis"] else "")
            # A frozen set refuses every input, which is no fault.
            refused = 0.0 if entry["mode"] == "frozen" else entry["refused_per_s"]
            cells: list[Cell] = [
                (mark + short, label + 2, style),
                (
                    "shadow" if entry["shadow"] and entry["activity"] == "learning" else entry["activity"],
                    8,
                    _ACTIVITY_STYLES.get(entry["activity"], "cyan"),
                ),
                (per_second(entry["steps_per_s"]), -7),
                (number(entry["loss"]), -9),
                (sparkline(self._trends.losses(name), trend, log=True), trend, "cyan"),
                (per_second(refused), -9, "yellow" if refused else ""),
                (duration(entry["lateness"]["p99"]), -8),
            ]
            lines.append(_line(*cells))
        return lines

    def _about(self, entry: dict[str, Any]) -> list[Text]:
        scheduled = "" if entry["scheduled_lr"] == entry["lr"] else f" (now {number(entry['scheduled_lr'])})"
        clock = ("  ON THE STEPS CLOCK", "magenta") if entry["clock"] == "steps" else ""
        rule = f"  {entry['optimizer']}, lr {number(entry['lr'])}{scheduled}, {entry['rate_hz']:g} Hz"
        loss = losses(entry["loss"], entry["candidate_loss"])
        loss += f", mean {losses(entry['mean_loss'], entry['mean_candidate_loss'])}"
        norms = f"loss {loss}, gradient {number(entry['gradient_norm'])}, step {number(entry['step_norm'])}"
        inputs = f"refused: {refusals(entry['refused'])}; held back lately: {held_back(entry)}"
        changes = f"; changes noticed: {entry['changes']:,}" if entry["changes"] else ""
        return [
            Text.assemble(_text(entry["name"], "bold"), rule, f", {entry['steps']:,} steps", clock),
            *self._wrapped(_text(f"{norms}; missed {entry['missed']:,}; {inputs}{changes}")),
            *(line for note in notes(entry) for line in self._wrapped(_text(f"{note.title}: {note.text}", "cyan"), 2)),
        ]

    def _param_table(self, entry: dict[str, Any], room: float) -> list[Text]:
        widths = label, trend, rate_trend = 17 + self._spare // 3, 12 + self._spare // 3, 8 + self._spare // 4
        every_row, title = list(rows(entry)), "parameter"
        shown = list(zip(_told_apart([row.label for row in every_row], label), every_row, strict=True))
        if len(shown) > room:
            pages = math.ceil(len(shown) / room)
            page = self._choice.page % pages
            shown, title = shown[page * int(room) :][: int(room)], f"parameter {page + 1}/{pages}"
        last: Cell = ("std", -rate_trend) if _has_std(entry) else ("", rate_trend)
        heads: list[Cell] = [
            ("value", -10),
            ("candidate" * entry["shadow"], -trend),
            ("min … max", 9),
            ("eff. lr", -8),
            last,
            ("held by", 10),
        ]
        head = _line((title, label), *heads, style="bold")
        return [head, *(self._param_line(entry, name, row, widths) for name, row in shown)]

    def _param_line(self, entry: dict[str, Any], label: str, row: Row, widths: tuple[int, int, int]) -> Text:
        label_width, value_width, lr_width = widths
        values, lrs = (self._trends.of_row(entry["name"], row, key) for key in ("value", "effective_lr"))
        span = row.high - row.low
        drawn = sparkline(values, value_width, least_span=0.02 * span if span < math.inf else 0.0)
        has_finding = any(finding["param"] == row.name for finding in entry["diagnosis"])
        last: Cell = (sparkline(lrs, lr_width, log=True), lr_width, "magenta")
        return _line(
            (label, label_width, "yellow" if has_finding else ""),
            (number(row.value, 5), -10),
            (drawn, value_width, "cyan") if row.candidate is None else (number(row.candidate, 5), -value_width, "cyan"),
            (gauge(row.value, row.low, row.high, 9), 9),
            (number(row.effective_lr), -8),
            last if row.std is None else (number(row.std), -lr_width),
            (_held_by(row), 10, "blue" if row.param["frozen"] else "yellow"),
        )

    def _findings(self, room: float) -> list[Text]:
        chosen = sorted(self._sets.values(), key=lambda entry: entry["name"] != self._choice.name)
        findings = [finding for owner in (self._telemetry.daemon, *chosen) for finding in owner.get("diagnosis", ())]
        findings.sort(key=lambda finding: -urgency([finding]))
        lines: list[Text] = []
        for count, finding in enumerate(findings):
            words = Text.assemble(_text(f"! {finding['set'] or 'daemon'}: ", "bold yellow"), _text(finding["message"]))
            wrapped = self._wrapped(words, 2)
            if lines and len(lines) + len(wrapped) + (count + 1 < len(findings)) > room:
                return [
                    *lines,
                    Text(f'  and {len(findings) - count:,} more; "adaptd top --once" lists them all', "dim"),
                ]
            lines += wrapped
        return lines or (
            [Text("nothing wrong found", "green")] if self._sets and self._telemetry.state == "live" else []
        )


def _event_line(event: dict[str, Any]) -> Text:
    when = local_time(event["time"], with_date=False)
    action = event["action"] + f" ×{event['count']:,}" * (event["count"] > 1)
    return _text(f"{when} {event['set']}: {action} {event['detail']} ({event['who']})", "dim")


def _held_by(row: Row) -> str:
    """What keeps the row's value from moving, if anything does."""
    span, param = row.high - row.low, row.param
    shares = {"bound": param["at_bound"], "rate": param["at_rate"]}
    if param["shape"] and not is_summarised(param):
        # The daemon gives one share for the whole parameter. Here it goes to the elements that are at a bound.
        at_bound = min(row.high - row.value, row.value - row.low) <= (0.01 * span if span < math.inf else 0.0)
        shares["bound"] = min(1.0, shares["bound"] * len(param["value"])) if at_bound else 0.0
    limit = max(shares, key=shares.__getitem__)
    if param["frozen"]:
        return "frozen"
    return f"{limit} {shares[limit]:.0%}" if shares[limit] >= 0.005 else "weak data" if row.unidentified else ""


def _has_std(entry: dict[str, Any]) -> bool:
    return any("std" in param for param in entry["params"].values())
