"""Least squares as an upper-triangular system.

A system of `n` unknowns is the factor R beside the right-hand side z, in float64, stored row by row from the diagonal
on. It stands for the cost |R x - z|². Its covariance, the inverse of RᵀR, is symmetric and positive by construction.
A system that says nothing of some direction has a row of zeros.
"""

import math

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled, fused, inlined
from adaptd.native.memory import Address, Floats, bits_of, location, plus_product, pointer, summed

BUNDLE = 4  # equations that `reflect` adds in one pass over a system
_NEGLIGIBLE = 1e-140  # a smaller entry's square would vanish, or be slow to compute with
_ROUNDING = 1e-24  # of a column's squared length: what is left of it where the other columns explain it wholly


@inlined
def row_of(system: Address, n: int, index: int) -> Floats:
    """Indexed by column, from `index` to `n`."""
    return pointer(system + 4 * index * (2 * n + 1 - index), np.float64)


@inlined
def system_floats(n: int) -> int:
    return n * (n + 3) // 2


@inlined
def equation_of(equations: Address, n: int, index: int) -> Floats:
    """Equations have `n` slopes and a target each."""
    return pointer(equations + 8 * (n + 1) * index, np.float64)


@inlined
def clear(vector: Floats, count: int) -> None:
    for j in range(count):
        vector[j] = 0.0


@compiled
def information_of(system: Address, n: int, index: int) -> float:
    """The inverse of one unknown's variance, given all the others."""
    total = 0.0
    for above in range(index + 1):
        total += row_of(system, n, above)[index] ** 2
    return total


@compiled
def rank_of(system: Address, n: int) -> int:
    rank = 0
    for index in range(n):
        rank += row_of(system, n, index)[index] != 0.0
    return rank


@inlined
def _is_information(system: Address, n: int, column: int, square: float) -> bool:
    """Whether new entries with this sum of squares are more than rounding, which must not raise the rank."""
    if square < _NEGLIGIBLE**2:
        return False
    return row_of(system, n, column)[column] != 0.0 or square > _ROUNDING * information_of(system, n, column)


@fused
def _rotate(pivot: Floats, other: Floats, column: int, start: int, n: int) -> None:
    """Zeroes `other[column]` by a Givens rotation of the two rows, from the column `start` on."""
    # The root and the division do not wait for each other, and the next rotation waits for both.
    square = pivot[column] * pivot[column] + other[column] * other[column]
    inverse_length = math.sqrt(square) * (1.0 / square)
    cosine, sine = pivot[column] * inverse_length, other[column] * inverse_length
    for j in range(start, n + 1):
        pivot[j], other[j] = cosine * pivot[j] + sine * other[j], cosine * other[j] - sine * pivot[j]
    other[column] = 0.0


@compiled
def add_equation(system: Address, n: int, equation: Floats) -> float:
    """Adds one equation, which is used up. Returns by how much the least cost has risen."""
    for column in range(n):
        if _is_information(system, n, column, equation[column] ** 2):
            _rotate(row_of(system, n, column), equation, column, column, n)
    return equation[n] ** 2


@fused
def _reflect_column(pivot: Floats, equations: Address, column: int, square: float, n: int) -> None:
    """Zeroes one column of a bundle of equations by a Householder reflection."""
    first, second = equation_of(equations, n, 0), equation_of(equations, n, 1)
    third, fourth = equation_of(equations, n, 2), equation_of(equations, n, 3)
    a, b, c, d, p = first[column], second[column], third[column], fourth[column], pivot[column]
    length = pivot[column] = math.sqrt(p * p + square)
    inverse_length, inverse_sum = 1.0 / length, 1.0 / (p + length)
    for j in range(column + 1, n + 1):
        old = pivot[j]
        new = pivot[j] = (p * old + a * first[j] + b * second[j] + c * third[j] + d * fourth[j]) * inverse_length
        share = (old + new) * inverse_sum
        first[j], second[j] = first[j] - a * share, second[j] - b * share
        third[j], fourth[j] = third[j] - c * share, fourth[j] - d * share


@inlined
def _column_square(equations: Address, n: int, column: int) -> float:
    total = 0.0
    for index in range(BUNDLE):
        total += equation_of(equations, n, index)[column] ** 2
    return total


def _reflect(system: Address, n: int, equations: Address, start: int) -> int:
    """As `add_equation`, for BUNDLE equations whose columns before `start` count as zeros. Returns a float's bits."""
    for column in range(start, n):
        square = _column_square(equations, n, column)
        if _is_information(system, n, column, square):
            _reflect_column(row_of(system, n, column), equations, column, square, n)
    return bits_of(_column_square(equations, n, n))


REFLECT = Kernel("triangular_reflect", types.int64(*[types.int64] * 4), _reflect)


@compiled
def fade(system: Address, n: int, kept: float) -> None:
    """Multiplies the information by `kept`."""
    entries, factor = pointer(system, np.float64), math.sqrt(kept)
    for j in range(system_floats(n)):
        entries[j] = entries[j] * factor if abs(entries[j]) > _NEGLIGIBLE else 0.0


@compiled
def loosen(system: Address, n: int, index: int, kept: float, spare: Floats) -> None:
    """Keeps the share `kept` of what is known of one unknown given the others, as if it had taken a random step.

    With 0, it keeps just what is known of the others whatever this one was.
    """
    _take_out_row(system, n, index, spare)
    for above in range(index - 1, -1, -1):
        row = row_of(system, n, above)
        if abs(row[index]) > _NEGLIGIBLE:
            _rotate(spare, row, index, above, n)
        row[index] = 0.0
        if not row[above] > _NEGLIGIBLE:  # the unknown was all that told this row from the ones below it
            _take_out_row(system, n, above, pointer(location(spare) + 8 * (n + 1), np.float64))
            add_equation(system, n, pointer(location(spare) + 8 * (n + 1), np.float64))
    for j in range(n + 1):
        spare[j] *= math.sqrt(kept)
    add_equation(system, n, spare)


@compiled
def _take_out_row(system: Address, n: int, index: int, equation: Floats) -> None:
    row = row_of(system, n, index)
    clear(equation, index)
    for j in range(index, n + 1):
        equation[j], row[j] = row[j], 0.0


@compiled
def fix(system: Address, n: int, index: int, value: float, spare: Floats) -> None:
    """Makes `value` the solution for one unknown, and leaves the others the best fit given that."""
    for above in range(index + 1):
        row = row_of(system, n, above)
        row[n] -= row[index] * value
        row[index] = 0.0
    _take_out_row(system, n, index, spare)
    row_of(system, n, index)[index], row_of(system, n, index)[n] = 1.0, value
    add_equation(system, n, spare)


@inlined
def product(system: Address, n: int, index: int, vector: Floats) -> float:
    """One row of R times a vector."""
    row, total = row_of(system, n, index), 0.0
    for j in range(index, n):
        total = summed(total, row[j] * vector[j])
    return total


@compiled
def back_substitute(system: Address, n: int, targets: Floats, solution: Floats) -> None:
    """Solves R x = `targets`, which may be `solution` itself.

    It takes four rows at a time, since one row's sum would have to wait for the unknown just before it.
    """
    for stop in range(n, 0, -4):
        start = max(stop - 4, 0)
        row_a, row_b = row_of(system, n, start), row_of(system, n, start + 1)
        row_c, row_d = row_of(system, n, start + 2), row_of(system, n, start + 3)
        a = b = c = d = 0.0
        for j in range(stop, n):
            a, b = plus_product(a, row_a[j], solution[j]), plus_product(b, row_b[j], solution[j])
            c, d = plus_product(c, row_c[j], solution[j]), plus_product(d, row_d[j], solution[j])
        for index in range(stop - 1, start - 1, -1):
            row = row_of(system, n, index)
            left = targets[index] - (a, b, c, d)[index - start]
            for j in range(stop - 1, index, -1):
                left -= row[j] * solution[j]
            solution[index] = left * (1.0 / row[index])  # the division need not wait for `left`


@compiled
def solve(system: Address, n: int, solution: Floats) -> None:
    for index in range(n):
        solution[index] = row_of(system, n, index)[n]
    back_substitute(system, n, solution, solution)


@compiled
def shift(system: Address, n: int, move: Floats) -> None:
    """Moves the solution, and leaves the covariance."""
    for index in range(n):
        row_of(system, n, index)[n] += product(system, n, index, move)


@compiled
def variance_along(system: Address, n: int, vector: Floats, start: int) -> float:
    """Of `vector @ x`, for a vector that is zero before `start`. The vector v becomes the solution of Rᵀ w = v."""
    total = 0.0
    for index in range(start, n):
        row = row_of(system, n, index)
        part = vector[index] = vector[index] / row[index]
        total += part * part
        for j in range(index + 1, n):
            vector[j] -= part * row[j]
    return total


@compiled
def add_pull(system: Address, n: int, index: int, error: float, pull: Floats) -> None:
    """Adds one row's part of Rᵀ e."""
    row = row_of(system, n, index)
    for j in range(index, n):
        pull[j] += error * row[j]
