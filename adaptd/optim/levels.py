"""The usual size of something that is measured again and again, and now and then disturbed."""

from adaptd.native.jit import compiled

_MEMORY = 16


@compiled
def next_usual(level: float, power: float, count: int) -> float:
    """Takes in the `count`th mean square. It rises slowly and falls quickly, so that a push hardly counts."""
    if count <= 2 or not level:
        return power
    if power < level / 64:
        return level / 4 if level > 1e-250 else 0.0
    return level + (min(power, 4 * level) - level) / min(count, _MEMORY)
