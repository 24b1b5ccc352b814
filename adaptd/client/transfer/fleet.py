"""The statistics of a fleet: each robot's true value lies around a common mean, and it measures that with its own std.

Arrays have a row for each robot and a column for each element.
"""

import numpy as np

_FALSE_ALARMS = 0.05  # at most this chance that a sound fleet has any robot named
_UNSURE = 10.0  # a robot is unsure if its std is this many times that of the second surest
_BISECTIONS = 40
_ROUNDING = 1e-9  # of a value


def mean_and_spread(values: np.ndarray, std: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the `counted` values, and the std of one more robot's true value around it.

    The variance between robots is the one at which the weighted squares about the mean are as low as chance would leave
    them one time in six. A few robots therefore give a cautious spread. It is never below the surest robot's own std.
    """
    own = _own_variance(values, std)
    # Robots that have not learned a value all sit at the same `init`, which would pass for agreement.
    is_sure = counted & (std <= _UNSURE * np.sort(np.where(counted, std, np.inf), axis=0)[1])
    width = values.max(axis=0, where=is_sure, initial=-np.inf) - values.min(axis=0, where=is_sure, initial=np.inf)
    counted = is_sure | (counted & (std <= width))
    freedom = counted.sum(axis=0) - 1
    low_chi_square = freedom * (1 - 2 / (9 * freedom) - np.sqrt(2 / (9 * freedom))) ** 3  # Wilson and Hilferty
    scale = np.square(np.ptp(values, axis=0)) + own.max(axis=0)
    low, high = np.log(1e-6 * own.min(axis=0)), np.log(100 * scale)
    for _ in range(_BISECTIONS):
        between = np.exp(middle := (low + high) / 2)
        weights = counted / (between + own)
        mean = (weights * values).sum(axis=0) / weights.sum(axis=0)
        is_too_small = (weights * np.square(values - mean)).sum(axis=0) > low_chi_square
        low, high = np.where(is_too_small, middle, low), np.where(is_too_small, high, middle)
    variance = np.maximum(between + 1 / weights.sum(axis=0), own.min(axis=0))
    # Rounding must not take the mean past a bound that all the values lie on.
    return mean.clip(values.min(axis=0), values.max(axis=0)), np.sqrt(variance)


def outliers(values: np.ndarray, std: np.ndarray, elements_in_all: int) -> np.ndarray:
    """Flags the values that are too far from the other robots' for chance, in at most a quarter of the robots.

    The furthest are set aside one by one, and each is tested against those left, so that two faults cannot hide each
    other (Rosner's test).
    """
    from scipy.special import stdtrit  # slow to import, and export and import do without it

    robots, columns = len(values), np.arange(values.shape[1])
    left, flagged = np.ones(values.shape, bool), np.zeros(values.shape, bool)
    own, rounds = _own_variance(values, std), max(1, robots // 4) if robots > 2 else 0
    mean, variance = values.mean(axis=0), values.var(axis=0)
    for others in range(robots - 1, robots - 1 - rounds, -1):
        furthest = np.where(left, np.square(values - mean) / (variance + own), -1.0).argmax(axis=0)
        left[furthest, columns] = False
        mean = (values * left).sum(axis=0) / others
        variance = (np.square(values - mean) * left).sum(axis=0) / others
        distance = np.abs(values[furthest, columns] - mean)
        t = distance / np.sqrt(variance * (others + 1) / (others - 1) + own[furthest, columns])
        flagged |= ~left & (t > -stdtrit(others - 1, _FALSE_ALARMS / (2 * robots * elements_in_all)))
    return flagged


def _own_variance(values: np.ndarray, std: np.ndarray) -> np.ndarray:
    return np.square(std) + np.square(_ROUNDING * np.abs(values).max(axis=0)) + 1e-100
