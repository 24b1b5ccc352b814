"""Least squares as an upper-triangular system.

A system of `n` unknowns is the factor R beside one right-hand side z for each target, so `width` columns in all. It is
in float64, and stored row by row from the diagonal on. For each target it stands for the cost |R x - z|². Its
covariance, the inverse of RᵀR, is symmetric and positive by construction. A system that says nothing of some direction
has a row of zeros.
"""

import math
from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled, disjoint, fused, inlined
from adaptd.native.memory import Address, Floats, location, plus_product, pointer, summed

BUNDLE = 8  # equations that `reflect` adds in one pass over a system
_NEGLIGIBLE = 1e-140  # a smaller entry's square would vanish, or be slow to compute with
_ROUNDING = 1e-24  # of a column's squared length: what is left of it where the other columns explain it wholly
_LARGEST_SCALE = 1e60  # of a scaled equation's square

Four = tuple[Any, Any, Any, Any]
Rotation = tuple[float, float, float]  # two factors for the system's row, and one for the equation


@inlined
def row_of(system: Address, width: int, index: int) -> Floats:
    """Indexed by column, from `index` on."""
    return pointer(system + 4 * index * (2 * width - 1 - index), np.float64)


@inlined
def system_floats(n: int, width: int) -> int:
    return n * (2 * width - n + 1) // 2


@inlined
def equation_of(equations: Address, width: int, index: int) -> Floats:
    """An equation is its slopes, and then its targets."""
    return pointer(equations + 8 * width * index, np.float64)


@inlined
def clear(vector: Floats, count: int) -> None:
    for j in range(count):
        vector[j] = 0.0


@compiled
def information_of(system: Address, width: int, index: int) -> float:
    """The inverse of one unknown's variance, given all the others."""
    total = 0.0
    for above in range(index + 1):
        total += row_of(system, width, above)[index] ** 2
    return total


@compiled
def rank_of(system: Address, n: int, width: int) -> int:
    rank = 0
    for index in range(n):
        rank += row_of(system, width, index)[index] != 0.0
    return rank


@inlined
def _is_information(system: Address, width: int, column: int, square: float) -> bool:
    """Whether new entries with this sum of squares are more than rounding, which must not raise the rank."""
    if square < _NEGLIGIBLE**2:
        return False
    return row_of(system, width, column)[column] != 0.0 or square > _ROUNDING * information_of(system, width, column)


@fused
def _rotate(pivot: Floats, other: Floats, column: int, start: int, width: int) -> tuple[float, float]:
    """Applies the Givens rotation that zeroes `other[column]` to both rows from `start` on. Returns cosine and sine."""
    # The root and the division do not wait for each other, and the next rotation waits for both.
    square = pivot[column] * pivot[column] + other[column] * other[column]
    inverse_length = math.sqrt(square) * (1.0 / square)
    cosine, sine = pivot[column] * inverse_length, other[column] * inverse_length
    for j in range(start, width):
        pivot[j], other[j] = cosine * pivot[j] + sine * other[j], cosine * other[j] - sine * pivot[j]
    return cosine, sine


@fused
def _scaled_rotation(pivot: Floats, other: Floats, column: int, stop: int, part: float, before: float) -> Rotation:
    """For an `other` that is too large by the root of `before`. It is applied to the columns up to `stop`."""
    after = before + part * part
    inverse_mean = 1.0 / math.sqrt(before * after)
    rotation = before * inverse_mean, part * inverse_mean, part
    for j in range(column, stop):
        other[j] = _turn(rotation, pivot, j, other[j])
    other[column] = rotation[1]
    return rotation


@fused
def _turn(rotation: Rotation, pivot: Floats, j: int, other: float) -> float:
    cosine, sine, part = rotation
    old = pivot[j]
    pivot[j] = cosine * old + sine * other
    return other - part * old


@inlined
def _four_rows(system: Address, width: int, first: int) -> Four:
    a, b = row_of(system, width, first), row_of(system, width, first + 1)
    return a, b, row_of(system, width, first + 2), row_of(system, width, first + 3)


@inlined
def _column_of(rows: Four, j: int) -> Four:
    return rows[0][j], rows[1][j], rows[2][j], rows[3][j]


@fused
def _dot(x: Four, y: Four) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]


@fused
def _solve_four(rows: Four, vector: Floats, i: int) -> Four:
    """The unknowns `i` to `i + 3` of Rᵀ w = v, from those rows of R and what the earlier unknowns leave of v."""
    (row_a, row_b, row_c, row_d), j, k, last = rows, i + 1, i + 2, i + 3
    a = vector[i] * (1.0 / row_a[i])
    b = (vector[j] - a * row_a[j]) * (1.0 / row_b[j])
    c = (vector[k] - a * row_a[k] - b * row_b[k]) * (1.0 / row_c[k])
    return a, b, c, (vector[last] - a * row_a[last] - b * row_b[last] - c * row_c[last]) * (1.0 / row_d[last])


@disjoint
def _turn_four(rotations: Four, rows: Four, equation: Floats, start: int, width: int) -> None:
    for j in range(start, width):
        left = _turn(rotations[1], rows[1], j, _turn(rotations[0], rows[0], j, equation[j]))
        equation[j] = _turn(rotations[3], rows[3], j, _turn(rotations[2], rows[2], j, left))


@fused
def _rotate_in_fours(system: Address, n: int, width: int, equation: Floats) -> tuple[int, float]:
    """Does the first of `add_equation`'s rotations, and returns how many, and the product of their cosines.

    Each plain rotation has to wait for the root in the one before. These leave the equation too large by a known
    factor (Gentleman, 1973), so that four can be found at once. They stop at a row that is empty, or nearly so.
    """
    done, square = 0, 1.0  # of that factor
    while done + 4 <= n:
        rows, i = _four_rows(system, width, done), done
        a, b, c, d = _solve_four(rows, equation, i)
        after_a = square + a * a
        after_b = after_a + b * b
        after_c = after_b + c * c
        if not after_c + d * d < _LARGEST_SCALE:
            break
        done += 4
        first = _scaled_rotation(rows[0], equation, i, done, a, square)
        second = _scaled_rotation(rows[1], equation, i + 1, done, b, after_a)
        third = _scaled_rotation(rows[2], equation, i + 2, done, c, after_b)
        fourth, square = _scaled_rotation(rows[3], equation, i + 3, done, d, after_c), after_c + d * d
        _turn_four((first, second, third, fourth), rows, equation, done, width)
    cosines = 1.0 / math.sqrt(square)
    for j in range(done, width):
        equation[j] *= cosines
    return done, cosines


@compiled
def add_equation(system: Address, n: int, width: int, equation: Floats) -> float:
    """Adds one equation, and returns a factor c.

    Each of the equation's targets becomes c times its error at the old solution. Its slopes a become the solution of
    Rᵀ u = a for the new R, so that the solution has moved by R⁻¹ u times that error.
    """
    done, cosines = _rotate_in_fours(system, n, width, equation)
    for column in range(done, n):
        if _is_information(system, width, column, equation[column] ** 2):
            cosine, sine = _rotate(row_of(system, width, column), equation, column, column, width)
            equation[column], cosines = sine * cosines, cosine * cosines
    return cosines


@inlined
def _four_equations(equations: Address, width: int, first: int) -> Four:
    a, b = equation_of(equations, width, first), equation_of(equations, width, first + 1)
    return a, b, equation_of(equations, width, first + 2), equation_of(equations, width, first + 3)


@disjoint
def _reflect_column(pivot: Floats, upper: Four, lower: Four, column: int, square: float, width: int) -> None:
    """Zeroes one column of a bundle, given as its two halves, by a Householder reflection."""
    p, a, b = pivot[column], _column_of(upper, column), _column_of(lower, column)
    length = pivot[column] = math.sqrt(p * p + square)
    inverse_length, inverse_sum = 1.0 / length, 1.0 / (p + length)
    for j in range(column + 1, width):
        old, x, y = pivot[j], _column_of(upper, j), _column_of(lower, j)
        new = pivot[j] = (p * old + _dot(a, x) + _dot(b, y)) * inverse_length
        share = (old + new) * inverse_sum
        for k in range(4):
            upper[k][j], lower[k][j] = x[k] - a[k] * share, y[k] - b[k] * share


@inlined
def column_square(equations: Address, width: int, column: int) -> float:
    """Of a bundle."""
    total = 0.0
    for index in range(BUNDLE):
        total = summed(total, equation_of(equations, width, index)[column] ** 2)
    return total


@compiled
def _fill_empty_row(pivot: Floats, equations: Address, column: int, width: int) -> None:
    """Moves the equation with the largest entry there, so that k equations cannot raise the rank by more than k.

    A reflection would leave rounding errors in its place, which nearly dependent columns magnify.
    """
    largest = equation_of(equations, width, 0)
    for index in range(1, BUNDLE):
        if abs(equation_of(equations, width, index)[column]) > abs(largest[column]):
            largest = equation_of(equations, width, index)
    sign = math.copysign(1.0, largest[column])
    for j in range(column, width):
        pivot[j], largest[j] = sign * largest[j], 0.0


def _reflect(system: Address, n: int, width: int, equations: Address, start: int) -> int:
    """Adds BUNDLE equations, whose columns before `start` count as zeros. Their targets become the residuals."""
    upper, lower = _four_equations(equations, width, 0), _four_equations(equations, width, 4)
    for column in range(start, n):
        pivot, square = row_of(system, width, column), column_square(equations, width, column)
        if _is_information(system, width, column, square):
            if not pivot[column]:
                _fill_empty_row(pivot, equations, column, width)
                square = column_square(equations, width, column)
            _reflect_column(pivot, upper, lower, column, square, width)
    return 0


REFLECT = Kernel("triangular_reflect", types.int64(*[types.int64] * 5), _reflect)


@compiled
def fade(system: Address, n: int, width: int, kept: float) -> None:
    """Multiplies the information by `kept`."""
    entries, factor = pointer(system, np.float64), math.sqrt(kept)
    for j in range(system_floats(n, width)):
        entries[j] = entries[j] * factor if abs(entries[j]) > _NEGLIGIBLE else 0.0


@compiled
def loosen(system: Address, n: int, width: int, index: int, kept: float, spare: Floats) -> None:
    """Keeps the share `kept` of what is known of one unknown given the others, as if it had taken a random step.

    With 0, it keeps just what is known of the others whatever this one was. `spare` has room for two equations.
    """
    _take_out_row(system, width, index, spare)
    for above in range(index - 1, -1, -1):
        row = row_of(system, width, above)
        if abs(row[index]) > _NEGLIGIBLE:
            _rotate(spare, row, index, above, width)
        row[index] = 0.0
        if not row[above] > _NEGLIGIBLE:  # the unknown was all that told this row from the ones below it
            _take_out_row(system, width, above, equation_of(location(spare), width, 1))
            add_equation(system, n, width, equation_of(location(spare), width, 1))
    for j in range(width):
        spare[j] *= math.sqrt(kept)
    add_equation(system, n, width, spare)


@compiled
def _take_out_row(system: Address, width: int, index: int, equation: Floats) -> None:
    row = row_of(system, width, index)
    clear(equation, index)
    for j in range(index, width):
        equation[j], row[j] = row[j], 0.0


@compiled
def fix(system: Address, n: int, index: int, value: float, spare: Floats) -> None:
    """In a system of one target, makes `value` the solution for one unknown. The others are the best fit given that."""
    for above in range(index + 1):
        row = row_of(system, n + 1, above)
        row[n] -= row[index] * value
        row[index] = 0.0
    _take_out_row(system, n + 1, index, spare)
    row_of(system, n + 1, index)[index], row_of(system, n + 1, index)[n] = 1.0, value
    add_equation(system, n, n + 1, spare)


@inlined
def product(system: Address, n: int, width: int, index: int, vector: Floats) -> float:
    """One row of R times a vector."""
    row, total = row_of(system, width, index), 0.0
    for j in range(index, n):
        total = summed(total, row[j] * vector[j])
    return total


@fused
def back_substitute(system: Address, n: int, width: int, vector: Floats) -> None:
    """Replaces the vector v by the solution of R x = v.

    It takes four rows at a time, since one row's sum would have to wait for the unknown just before it.
    """
    for start in range(n - 4, -1, -4):
        i, j, k, last = start, start + 1, start + 2, start + 3
        row_a, row_b, row_c, row_d = _four_rows(system, width, start)
        a = b = c = d = 0.0
        for known in range(start + 8, n):
            a, b = plus_product(a, row_a[known], vector[known]), plus_product(b, row_b[known], vector[known])
            c, d = plus_product(c, row_c[known], vector[known]), plus_product(d, row_d[known], vector[known])
        # The newest four come last and singly, since a load of them all would wait until they have been stored.
        for known in range(start + 7, start + 3, -1):
            if start + 4 < n:
                x = vector[known]
                a, b, c, d = a + row_a[known] * x, b + row_b[known] * x, c + row_c[known] * x, d + row_d[known] * x
        # Written with reciprocals, the divisions wait for nothing.
        d = vector[last] = (vector[last] - d) * (1.0 / row_d[last])
        c = vector[k] = (vector[k] - c - row_c[last] * d) * (1.0 / row_c[k])
        b = vector[j] = (vector[j] - b - row_b[last] * d - row_b[k] * c) * (1.0 / row_b[j])
        vector[i] = (vector[i] - a - row_a[last] * d - row_a[k] * c - row_a[j] * b) * (1.0 / row_a[i])
    for index in range(n % 4 - 1, -1, -1):
        left, vector[index] = vector[index], 0.0
        vector[index] = (left - product(system, n, width, index, vector)) / row_of(system, width, index)[index]


@compiled
def solve(system: Address, n: int, width: int, target: int, solution: Floats) -> None:
    for index in range(n):
        solution[index] = row_of(system, width, index)[n + target]
    back_substitute(system, n, width, solution)


@fused
def variance_along(system: Address, n: int, width: int, vector: Floats, start: int) -> float:
    """Of `vector @ x`, for a vector that is zero before `start`. The vector v becomes the solution of Rᵀ w = v."""
    total, rest = 0.0, n - (n - start) % 4
    for i in range(start, rest, 4):  # four rows at a time, as in `back_substitute`
        rows = _four_rows(system, width, i)
        parts = _solve_four(rows, vector, i)
        vector[i], vector[i + 1], vector[i + 2], vector[i + 3] = parts
        total += _dot(parts, parts)
        for j in range(i + 4, n):
            vector[j] -= _dot(parts, _column_of(rows, j))
    for index in range(rest, n):
        row = row_of(system, width, index)
        part = vector[index] = vector[index] * (1.0 / row[index])
        total += part * part
        for j in range(index + 1, n):
            vector[j] -= part * row[j]
    return total


@compiled
def add_pull(system: Address, n: int, width: int, index: int, error: float, pull: Floats) -> None:
    """Adds one row's part of Rᵀ e."""
    row = row_of(system, width, index)
    for j in range(index, n):
        pull[j] += error * row[j]
