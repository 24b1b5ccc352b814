"""Finds the move of each parameter that matters most in a replay."""

from typing import Any

import numpy as np

from adaptd.display.values import subscript
from adaptd.replay.player import Player

_SPANS = 50  # moves are measured over spans of 1/_SPANS of the inputs
_SETTLED = 0.1  # an element has settled once a span moves it less than this share of its largest move so far
# A later move matters if it is this share of the element's range, and so many times its usual move.
_OF_RANGE, _OF_USUAL = 0.002, 8.0


def largest_moves(player: Player, senders: list[str]) -> dict[str, dict[str, Any] | None]:
    """For each parameter, the largest move of any of its elements: over a short span of inputs, or in one jump.

    A new set's first approach to its values is nearly always the largest, and tells nothing of the machine. It is given
    only where no later move matters, and is then marked "first_approach".
    """
    segments, spec = player.timeline.segments, player.learner.spec
    width, nothing = max(1, len(segments) // _SPANS), np.zeros(spec.layout.size)
    travelled = np.cumsum([nothing, *(sum(segment.moves.values(), nothing) for segment in segments)], axis=0)
    moves = travelled[width:] - travelled[:-width]  # a row for each span
    is_approach = _first_approach(player, np.abs(moves), width)
    found: dict[str, dict[str, Any] | None] = {}
    for name, field in spec.layout.fields.items():
        part = slice(field.start, field.stop)
        sizes, jumps = np.abs(moves[:, part]), np.abs(player.jumps["move"][part])
        least = np.maximum(_OF_RANGE * spec.params[name].span, _OF_USUAL * np.median(sizes, axis=0))
        later = np.where(is_approach[:, part], 0.0, sizes)
        if (later > least).any() or jumps.any():
            sizes = later
        first, offset = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        if jumped := jumps.max() > sizes.max():
            offset = int(jumps.argmax())
        i, about = field.start + offset, {"element": name + subscript(field.shape, offset), "unit": field.unit}
        if jumped:
            move, time, by = player.jumps[i].tolist()
            found[name] = {
                **about,
                "move": move,
                "from": time,
                "to": time,
                "by": by,
                "sender": None,
                "first_approach": False,
            }
        elif sizes.any():
            span = [one for one in segments[first : first + width] if any(move[i] for move in one.moves.values())]
            shares = [sum(one.moves[key][i] for one in span if key in one.moves) for key in range(len(senders))]
            found[name] = {
                **about,
                "move": moves[first, i],
                "from": span[0].start,
                "to": span[-1].end,
                "by": "inputs",
                "sender": senders[np.argmax(np.array(shares) / moves[first, i])],
                "first_approach": bool(is_approach[first, i]),
            }
        else:
            found[name] = None
    return found


def _first_approach(player: Player, sizes: np.ndarray, width: int) -> np.ndarray:
    """For each span and element, whether the element has yet to settle for the first time."""
    if not player.began_unlearned:
        return np.zeros(sizes.shape, bool)
    segments = player.timeline.segments
    # A span in which a value turns round has a small move too, so the spans that overlap it must agree.
    padded = np.pad(sizes, ((0, width - 1), (0, 0)))
    ahead = np.lib.stride_tricks.sliding_window_view(padded, width, axis=0).max(axis=-1)
    is_still = ahead <= _SETTLED * np.maximum(np.maximum.accumulate(sizes), _SETTLED * sizes.max(axis=0))
    has_inputs = np.array([segment.inputs > 0 for segment in segments[: len(sizes)]])
    return ~np.logical_or.accumulate(is_still & has_inputs[:, None])
