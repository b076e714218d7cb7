"""The jitted steps of a batch with many outputs. They lie between its two matrix products, which BLAS makes.

A row of the table holds one feature's weights for all the outputs, padded to `width`, and then each of their two
numbers of state likewise. So the dense rows are a matrix, and one look-up of a slot serves every class.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.memory import any_set, load, load_scaled, mask_first, prefetch, splat, store, total
from fastsgd.core.simd.vector import WIDTH, exp, maximum, where
from fastsgd.solve.kernels.dispatch import idle, update, value_and_slope
from fastsgd.solve.optimizers.base import Tick
from fastsgd.solve.optimizers.whitened import damped_move, used

Floats = NDArray[np.float32]
Indices = NDArray[np.uint32]
SOFTMAX = -1  # in place of the number of a loss
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@bare_kernel
def fill_tile(
    matrix: NDArray[Any],
    scaling: NDArray[Any],
    fill: Floats,
    limit: float,
    order: Indices,
    tile: Floats,
    far: Any,
) -> int:
    """Copy rows to the tile, scaled, and set the indicators of missing values, which are counted.

    A value past `limit` counts as 0, and its row is marked in `far`.
    """
    columns, pad, missing = matrix.shape[1], scaling.shape[1], 0
    for row in range(len(order)):
        start, later = np.int64(order[row]) * columns, np.int64(order[min(row + 2, len(order) - 1)]) * columns
        odd = splat(0)
        for column in range(0, columns, WIDTH):
            prefetch(matrix, later + column)
            (x,) = load_scaled(matrix, (start,), scaling, column, pad, mask_first(columns - column))
            store(tile, row * tile.shape[1] + column, x)
            odd = where(abs(x) <= limit, odd, 1)
        for column in range(columns if any_set(odd > 0) else 0):
            if tile[row, column] != tile[row, column]:
                tile[row, column], tile[row, pad + column] = fill[column], 1
                missing += 1
            elif abs(tile[row, column]) > limit:
                tile[row, column], far[row] = 0, True
    return missing


@bare_kernel
def learn_rows(
    loss: int,
    outputs: int,
    head: int,
    classes: NDArray[np.int64],
    weights: NDArray[np.float64],
    indptr: NDArray[np.int64],
    indices: Indices,
    values: Floats,
    inverse: Floats,
    order: Indices,
    factors: Floats,
    whitened: NDArray[np.float64],
    table: Floats,
    margins: Floats,
    gradient: Floats,
) -> float:
    """Add the intercept and the sparse part to the margins, turn them into slopes, and return the summed loss.

    Given `whitened`, which is the step, `l2`, the prior, the unit and the clock, slots move after each row.
    Otherwise their gradient is summed, as the intercept's is.
    """
    width, summed = margins.shape[1], 0.0
    for row in range(len(order)):
        own, first, last = row * width, 0, 0
        if len(indptr):
            first, last = indptr[_u(order[row])], indptr[_u(order[row]) + _u(1)]
        _add(margins, own, table, (head - WIDTH) * 3 * width, 1, width)
        for at in range(first, last):
            prefetch(table, (head + np.int64(indices[_u(min(at + 4, last - 1))])) * 3 * width)
            value = _value_at(indices, values, inverse, at)
            _add(margins, own, table, (head + np.int64(indices[_u(at)])) * 3 * width, value, width)
        if loss == SOFTMAX:
            summed += weights[row] * _softmax_slopes(margins, row, outputs, classes[row], _f(weights[row]))
        else:
            summed += weights[row] * _binary_slopes(
                loss, margins, row, outputs, classes[row], _f(weights[row])
            )
        _add(gradient, (head - WIDTH) * width, margins, own, 1, width)
        for at in range(first, last):
            slot, value = int(np.int64(indices[_u(at)])), _value_at(indices, values, inverse, at)
            if len(whitened):
                _move_slot(table, head + slot, factors[_u(head + slot)], whitened, row, margins, value)
            else:
                _add(gradient, (head + slot) * width, margins, own, value, width)
    return summed


@inline
def _value_at(indices: Indices, values: Floats, inverse: Floats, at: int) -> float:
    return (values[_u(at)] if len(values) else _f(1)) * inverse[
        _u(indices[_u(at)] if len(inverse) > 1 else 0)
    ]


@inline
def _add(target: Floats, to: int, source: Floats, start: int, factor: float, width: int) -> None:
    for k in range(0, width, WIDTH):
        store(target, to + k, load(target, to + k) + load(source, start + k) * factor)


@inline
def _softmax_slopes(margins: Floats, row: int, outputs: int, right: int, weight: float) -> float:
    own, tops = row * margins.shape[1], splat(-np.inf)
    for k in range(0, outputs, WIDTH):
        tops = maximum(tops, where(mask_first(outputs - k), load(margins, own + k), -np.inf))
    chosen, first = margins[row, _u(right)], load(margins, own)
    store(margins, own, tops)  # The row lends its first vector, to find the largest of eight.
    top = margins[row, 0]
    for k in range(1, WIDTH):
        top = max(top, margins[row, _u(k)])
    store(margins, own, first)
    sums = splat(0)
    for k in range(0, outputs, WIDTH):
        # The floor keeps the squares of slopes clear of subnormal numbers, which are slow.
        odds = where(mask_first(outputs - k), exp(maximum(load(margins, own + k) - top, -30)), 0)
        store(margins, own + k, odds)
        sums = sums + odds
    share = weight / total(sums)
    for k in range(0, outputs, WIDTH):
        store(margins, own + k, load(margins, own + k) * share)
    margins[row, _u(right)] -= weight
    return np.log(total(sums)) + (top - chosen)


@inline
def _binary_slopes(loss: int, margins: Floats, row: int, outputs: int, right: int, weight: float) -> float:
    """Take each class against the rest. The row's loss is the mean of theirs."""
    own, losses = row * margins.shape[1], splat(0)
    for k in range(0, outputs, WIDTH):
        sign = where(mask_first(right - k), -1, where(mask_first(right + 1 - k), 1, splat(-1)))
        value, slope = value_and_slope(loss, sign * load(margins, own + k))
        losses = losses + where(mask_first(outputs - k), value, 0)
        store(margins, own + k, where(mask_first(outputs - k), slope * sign * weight, 0))
    return total(losses) / outputs


@inline
def _move_slot(
    table: Floats,
    at: int,
    factor: float,
    whitened: NDArray[np.float64],
    row: int,
    slopes: Floats,
    value: float,
) -> None:
    """The first output's third number is the clock at the slot's last use, for all of them."""
    width, now, unit = slopes.shape[1], _f(whitened[4] + row + 1), _f(whitened[3])
    step, prior = _f(whitened[0]), _f(factor * whitened[2])
    due = max(now - table[_u(at), _u(2 * width)], _f(0)) * factor * _f(whitened[1])
    table[_u(at), _u(2 * width)] = now
    for k in range(0, width, WIDTH):
        cell, gradient = at * 3 * width + k, load(slopes, row * width + k) * value
        weight, squares = used(load(table, cell), load(table, cell + width), gradient, step, due, prior, unit)
        store(table, cell, weight)
        store(table, cell + width, squares)


@bare_kernel
def penalise(
    table: Floats, gradient: Floats, rows: Indices, factors: Floats, l2: float, diagonal: Floats, out: Floats
) -> None:
    """Begin to whiten the gradient of these rows, with its penalty added."""
    width = gradient.shape[1]
    for at in range(len(rows)):
        row, due = np.int64(rows[at]), factors[rows[at]] * _f(l2)
        for k in range(0, width, WIDTH):
            pull = load(gradient, row * width + k) + load(table, row * 3 * width + k) * due
            store(out, at * width + k, pull * diagonal[at])


@bare_kernel
def damp(
    table: Floats, rows: Indices, step: float, least: float, curvatures: Floats, times: int, mixed: Floats
) -> None:
    """Turn whitened gradients into whitened moves. The batch has so many `times` the curvatures of a row."""
    width = mixed.shape[1]
    for at in range(len(rows)):
        for k in range(0, width, WIDTH):
            cell, gradient = (np.int64(rows[at]) * 3 + 1) * width + k, load(mixed, at * width + k)
            squares, travelled = load(table, cell), load(table, cell + width)
            move, squares = damped_move(
                squares, travelled, gradient, _f(step), _f(least), load(curvatures, k) * _f(times)
            )
            store(table, cell, squares)
            store(table, cell + width, travelled - move)
            store(mixed, at * width + k, move)


@bare_kernel
def move_rows(table: Floats, rows: Indices, diagonal: Floats, moves: Floats) -> None:
    width = moves.shape[1]
    for at in range(len(rows)):
        _add(table, np.int64(rows[at]) * 3 * width, moves, at * width, -diagonal[at], width)


@bare_kernel
def move_indicators(
    table: Floats, gradient: Floats, first: int, stop: int, factors: Floats, l2: float, step: float
) -> None:
    width = gradient.shape[1]
    for row in range(first, stop):
        for k in range(0, width, WIDTH):
            cell, pull = row * 3 * width + k, load(gradient, row * width + k)
            weight, squares = used(
                load(table, cell),
                load(table, cell + width),
                pull,
                _f(step),
                factors[row] * _f(l2),
                _f(0),
                _f(1),
            )
            store(table, cell, weight)
            store(table, cell + width, squares)


@bare_kernel
def list_slots(
    indptr: NDArray[np.int64],
    indices: Indices,
    order: Indices,
    head: int,
    marks: Floats,
    rows: Indices,
    gaps: Floats,
    count: int,
    now: float,
) -> int:
    """List the table rows that a batch needs after the `count` listed, each with the clock's gap since its use.

    A listed row is marked with -1, which no reading of the clock is.
    """
    for row in order:
        for at in range(indptr[_u(row)], indptr[_u(row) + _u(1)]):
            own = _u(head + indices[_u(at)])
            if marks[own] >= 0:
                rows[_u(count)], gaps[_u(count)], marks[own] = own, now - marks[own], -1
                count += 1
    return count


@bare_kernel
def apply_rule(
    rule: Any, table: Floats, rows: Indices, factors: Floats, tick: Floats, gaps: Floats, gradient: Floats
) -> None:
    """Make these rows pay for their `gaps`; or, given none, update them and clear their gradient.

    `tick` has the fields of a `Tick`, but for the factor.
    """
    width = gradient.shape[1]
    for at in range(len(rows)):
        row = np.int64(rows[at])
        own = Tick(tick[0], tick[1], tick[2], tick[3], tick[4], tick[5], tick[6], splat(factors[row]))
        for k in range(0, width, WIDTH):
            cell = row * 3 * width + k
            weight, a, b = load(table, cell), load(table, cell + width), load(table, cell + 2 * width)
            if len(gaps):
                weight, a, b = idle(rule, weight, a, b, splat(gaps[at]), own)
            else:
                weight, a, b = update(rule, weight, a, b, load(gradient, row * width + k), own)
                store(gradient, row * width + k, splat(0))
            store(table, cell, weight)
            store(table, cell + width, a)
            store(table, cell + 2 * width, b)
