"""What a replay found, as data. `adaptd replay --json` prints it, and the text is made from it."""

from collections import Counter
from typing import Any

from adaptd.daemon.hosting.status import mode_of
from adaptd.optim.state.records import Screened
from adaptd.protocol.entries import CONTROL_SOCKET
from adaptd.protocol.frames import Reason
from adaptd.replay.kernel import MOST_SENDERS, REASONS
from adaptd.replay.moves import largest_moves
from adaptd.replay.playback import Playback
from adaptd.replay.player import Player

Report = dict[str, Any]
_WORDS = [reason.name.lower() for reason in (*Reason, *Screened)]


def report(playback: Playback) -> Report:
    actual, names = playback.actual, _sender_names(playback)
    layout = actual.learner.spec.layout
    return {
        "set": playback.name,
        "started": (actual.started or 0) * 1e-9,
        "seconds": actual.seconds,
        "inputs": actual.timeline.inputs,
        "gradients": actual.gradients,
        "exact": actual.is_exact,
        "ended_early": playback.problem,
        "gaps": sum(event.action == "gap" for event in actual.events),
        "start": layout.split(actual.timeline.segments[0].estimate),
        **_outcome(actual),
        "moved_most": largest_moves(actual, names),
        "senders": [
            _sender(actual, index, name) for index, name in enumerate(names) if actual.counts[index]["count"].any()
        ],
        "events": [event._asdict() for event in actual.events],
        "events_left_out": actual.events_left_out,
        "what_if": [
            {"label": label, "settings": player.changes, **_outcome(player)}
            for label, player in playback.what_ifs.items()
        ],
    }


def _outcome(player: Player) -> Report:
    state, layout, segments = player.learner.state, player.learner.spec.layout, player.timeline.segments
    totals, scored = player.counts["count"].sum(axis=0).tolist(), sum(segment.loss_count for segment in segments)
    return {
        "values": layout.split(state.output),
        "estimate": layout.split(state.arrays["estimate"]),
        "mode": mode_of(state),
        "shadow": player.learner.spec.shadow,
        "loss": sum(segment.loss_sum for segment in segments) / scored if scored else None,
        "median_loss": player.median_loss,
        "accepted": totals[Reason.ACCEPTED],
        "refused": {_WORDS[index]: totals[index] for index in range(1, REASONS) if totals[index]},
        "screened": {_WORDS[index]: totals[index] for index in range(REASONS, len(totals)) if totals[index]},
        "trips": [event.time for event in player.events if event.action == "trip"],
    }


def _sender_names(playback: Playback) -> list[str]:
    names, seen = [], Counter[str]()
    for number in playback.actual.senders:
        name = "the control socket" if number == CONTROL_SOCKET else playback.sender_names.get(number, "a sender")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}, connection {seen[name]}")
    return [*names[:-1], "further senders"] if len(names) == MOST_SENDERS else names


def _sender(player: Player, index: int, name: str) -> Report:
    def stretches(start: int, stop: int) -> Report:
        return {
            word: {"count": count, "first": player.seconds_at(first), "last": player.seconds_at(last)}
            for word, (count, first, last) in zip(_WORDS[start:stop], counts[start:stop].tolist(), strict=True)
            if count
        }

    counts = player.counts[index]
    inputs = int(counts["count"][:REASONS].sum())
    return {
        "name": name,
        "inputs": inputs,
        "refused": stretches(1, REASONS),
        "screened": stretches(REASONS, len(counts)),
    }
