"""The size that a signal has while the robot works, which an element is judged against."""

from adaptd.native.jit import inlined

WORKING = 1 / 8  # a peak below this share of the working level has collapsed
_FIRST_BLOCKS = 4
_FALL_BLOCKS, _RISE_BLOCKS = 32, 256


@inlined
def next_level(level: float, peak: float, blocks: int) -> float:
    """Takes in one block's peak. It rises slowly, or a disturbance would make ordinary work look like a collapse."""
    if not level:
        return peak
    if blocks <= _FIRST_BLOCKS:  # one of them may hold a glitch
        return min(level, peak)
    memory = min(blocks, _RISE_BLOCKS) if peak > level else _FALL_BLOCKS
    return level + (min(peak, level / WORKING) - level) / memory
