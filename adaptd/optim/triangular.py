"""Least squares as an upper-triangular system, updated by Givens rotations.

A system of `n` unknowns is `n` rows of `n + 1` float64: the factor R, then the right-hand side z. It stands
for the cost |R d - z|². Its covariance, the inverse of RᵀR, is symmetric and positive by construction.
"""

import math

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, pointer, summed

PRIOR = 1e-4  # R's diagonal before any data: a standard deviation of 10,000 times `scale`
_NEGLIGIBLE = 1e-150  # a forgotten entry would decay into the slow denormal range


@inlined
def row_of(system: Address, n: int, index: int) -> Floats:
    return pointer(system + 8 * (n + 1) * index, np.float64)


@compiled
def _rotate(pivot: Floats, other: Floats, column: int, start: int, n: int) -> None:
    """Zeroes `other[column]` by turning the two rows, both of which are zero before `start`."""
    # The root and the division do not wait for each other, and the next rotation waits for both.
    square = pivot[column] * pivot[column] + other[column] * other[column]
    inverse_length = math.sqrt(square) * (1.0 / square)
    cosine, sine = pivot[column] * inverse_length, other[column] * inverse_length
    for j in range(start, n + 1):
        pivot[j], other[j] = cosine * pivot[j] + sine * other[j], cosine * other[j] - sine * pivot[j]
    other[column] = 0.0


@compiled
def absorb(system: Address, n: int, equation: Floats) -> float:
    """Adds one equation, which is used up. Returns the part of its right side that nothing explains."""
    for column in range(n):
        if equation[column] != 0.0:
            _rotate(row_of(system, n, column), equation, column, column, n)
    return equation[n]


@compiled
def fade(system: Address, n: int, factor: float) -> None:
    for index in range(n):
        row = row_of(system, n, index)
        for j in range(index, n + 1):
            row[j] = row[j] * factor if abs(row[j]) > _NEGLIGIBLE else 0.0


@compiled
def _isolate(row: Floats, n: int, index: int, diagonal: float, right: float) -> None:
    for j in range(n):
        row[j] = 0.0
    row[index], row[n] = diagonal, right


@compiled
def reopen(system: Address, n: int, index: int) -> None:
    """Forgets all about one unknown, and keeps what is known of the others whatever its value was."""
    pivot = row_of(system, n, index)
    for above in range(index - 1, -1, -1):
        if row_of(system, n, above)[index] != 0.0:
            _rotate(pivot, row_of(system, n, above), index, above, n)
    _isolate(pivot, n, index, PRIOR, 0.0)


@compiled
def fix(system: Address, n: int, index: int, value: float, spare: Floats) -> None:
    """Makes `value` the solution for one unknown, and leaves the others the best fit given that."""
    for above in range(index + 1):
        row = row_of(system, n, above)
        row[n] -= row[index] * value
        row[index] = 0.0
    pivot = row_of(system, n, index)
    for j in range(n + 1):
        spare[j] = pivot[j]
    _isolate(pivot, n, index, 1.0, value)
    absorb(system, n, spare)


@compiled
def unexplained(system: Address, n: int, index: int, solution: Floats, start: int) -> float:
    """One row's z - R d, over the columns from `start`."""
    row, total = row_of(system, n, index), 0.0
    for j in range(start, n):
        total = summed(total, row[j] * solution[j])
    return row[n] - total


@compiled
def back_substitute(system: Address, n: int, solution: Floats) -> None:
    for index in range(n - 1, -1, -1):
        inverse = 1.0 / row_of(system, n, index)[index]  # off the chain that each unknown waits on
        solution[index] = unexplained(system, n, index, solution, index + 1) * inverse
