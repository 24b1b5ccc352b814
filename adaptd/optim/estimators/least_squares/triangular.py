"""Least squares as an upper-triangular system, updated by Givens rotations.

A system of `n` unknowns is `n` rows of `n + 1` float64: the factor R, then the right-hand side z. It stands
for the cost |R u - z|². Its covariance, the inverse of RᵀR, is symmetric and positive by construction.
"""

import math

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, plus_product, pointer, summed

_NEGLIGIBLE = 1e-140  # a smaller entry's square would vanish, or be slow to compute with


@inlined
def row_of(system: Address, n: int, index: int) -> Floats:
    return pointer(system + 8 * (n + 1) * index, np.float64)


@inlined
def system_bytes(n: int) -> int:
    return 8 * n * (n + 1)


@compiled
def clear(vector: Floats, count: int) -> None:
    for j in range(count):
        vector[j] = 0.0


@compiled
def _rotate(pivot: Floats, other: Floats, column: int, start: int, n: int) -> None:
    """Zeroes `other[column]` by turning the two rows, both of which are zero before `start`."""
    if abs(other[column]) > _NEGLIGIBLE:
        # The root and the division do not wait for each other, and the next rotation waits for both.
        square = pivot[column] * pivot[column] + other[column] * other[column]
        inverse_length = math.sqrt(square) * (1.0 / square)
        cosine, sine = pivot[column] * inverse_length, other[column] * inverse_length
        for j in range(start, n + 1):
            pivot[j], other[j] = cosine * pivot[j] + sine * other[j], cosine * other[j] - sine * pivot[j]
    other[column] = 0.0


@compiled
def add_equation(system: Address, n: int, equation: Floats) -> None:
    """Adds one equation, which is used up."""
    for column in range(n):
        _rotate(row_of(system, n, column), equation, column, column, n)


@compiled
def fade(system: Address, n: int, factor: float) -> None:
    """Multiplies the information by the square of `factor`."""
    for index in range(n):
        row = row_of(system, n, index)
        for j in range(index, n + 1):
            row[j] = row[j] * factor if abs(row[j]) > _NEGLIGIBLE else 0.0


@compiled
def loosen(system: Address, n: int, index: int, kept: float, spare: Floats) -> None:
    """Keeps the share `kept` of what is known of one unknown given the others, as if it had taken a random step.

    With 0, it keeps just what is known of the others whatever this one was, and the system then needs a prior for it.
    """
    pivot = row_of(system, n, index)
    for above in range(index - 1, -1, -1):
        _rotate(pivot, row_of(system, n, above), index, above, n)
    for j in range(n + 1):
        spare[j], pivot[j] = math.sqrt(kept) * pivot[j], 0.0
    if kept:
        add_equation(system, n, spare)


@compiled
def fix(system: Address, n: int, index: int, value: float, spare: Floats) -> None:
    """Makes `value` the solution for one unknown, and leaves the others the best fit given that."""
    for above in range(index + 1):
        row = row_of(system, n, above)
        row[n] -= row[index] * value
        row[index] = 0.0
    pivot = row_of(system, n, index)
    for j in range(n + 1):
        spare[j], pivot[j] = pivot[j], 0.0
    pivot[index], pivot[n] = 1.0, value
    add_equation(system, n, spare)


@compiled
def unexplained(system: Address, n: int, index: int, solution: Floats, start: int) -> float:
    """One row's z - R u, over the columns from `start`."""
    row, total = row_of(system, n, index), 0.0
    for j in range(start, n):
        total = summed(total, row[j] * solution[j])
    return row[n] - total


@compiled
def back_substitute(system: Address, n: int, solution: Floats) -> None:
    """Takes four rows at a time, since one row's sum would have to wait for the unknown just before it."""
    for stop in range(n, 0, -4):
        start = max(stop - 4, 0)
        row_a, row_b, row_c, row_d = _four_rows(system, n, start)
        a = b = c = d = 0.0
        for j in range(stop, n):
            a, b = plus_product(a, row_a[j], solution[j]), plus_product(b, row_b[j], solution[j])
            c, d = plus_product(c, row_c[j], solution[j]), plus_product(d, row_d[j], solution[j])
        for index in range(stop - 1, start - 1, -1):
            row = row_of(system, n, index)
            left = row[n] - (a, b, c, d)[index - start]
            for j in range(stop - 1, index, -1):
                left -= row[j] * solution[j]
            solution[index] = left * (1.0 / row[index])  # the division need not wait for `left`


@inlined
def _four_rows(system: Address, n: int, start: int) -> tuple[Floats, Floats, Floats, Floats]:
    first, second = row_of(system, n, start), row_of(system, n, start + 1)
    return first, second, row_of(system, n, start + 2), row_of(system, n, start + 3)


@compiled
def shift(system: Address, n: int, move: Floats) -> None:
    """Moves the solution, and leaves the covariance."""
    for index in range(n):
        row = row_of(system, n, index)
        row[n] += row[n] - unexplained(system, n, index, move, index)


@compiled
def information_of(system: Address, n: int, index: int) -> float:
    """The inverse of one unknown's variance, given all the others."""
    total = 0.0
    for above in range(index + 1):
        total += row_of(system, n, above)[index] ** 2
    return total


@compiled
def variance_along(system: Address, n: int, vector: Floats) -> float:
    """Of `vector @ u`. The vector is used up."""
    total = 0.0
    for index in range(n):
        row = row_of(system, n, index)
        part = vector[index] / row[index]
        total += part * part
        for j in range(index + 1, n):
            vector[j] -= part * row[j]
    return total
