"""Adding a model's curves, calendar effects and slopes to encoded rows.

Every row gets the same number of entries after its hashed ones: two for a curve and one for a cycle. Those of a
missing value are 0.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features import cycles
from fastsgd.features.effects import Curve
from fastsgd.features.faults import RowFaults
from fastsgd.features.spec import Features

Floats = NDArray[np.float64]
_u = np.uint64


class _Entries(NamedTuple):
    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]
    values: NDArray[Any]


def expand(
    rows: Rows, features: Features, times: Mapping[str, Floats], dtype: DTypeLike, faults: RowFaults
) -> Rows:
    """`times` has the seconds of each calendar column. The sparse values get `dtype`."""
    curves, added = features.curves, 2 * len(features.curves) + len(features.calendar)
    indptr = rows.indptr if len(rows.indptr) else frozen(np.zeros(len(rows) + 1, np.int64))
    size = len(rows.indices) + added * len(rows)
    out = _Entries(indptr + added * np.arange(len(indptr)), np.empty(size, np.uint32), np.empty(size, dtype))
    _copy_hashed(indptr, rows.indices, frozen(rows.values.astype(dtype, copy=False)), out)

    # Every slot of the effects joins the dictionary, after the hashed ones.
    slots = np.append(rows.slots, np.arange(features.hashed_slots, features.slots, dtype=np.uint32))
    owners = np.arange(len(features.sources), len(features.fields), dtype=np.uint16)
    fields = np.append(rows.fields, owners.repeat([effect.size for effect in features.effects]))
    firsts = [first - features.hashed_slots + len(rows.slots) for first in features.first_slots]

    dense, places = rows.dense, features.dense_places
    if curves:
        dense, columns = np.array(dense, order="C"), np.array([places[curve.column] for curve in curves])
        _bend(dense, columns, *_knot_tables(curves), np.array(firsts[: len(curves)]), added, out)
    local: dict[str, NDArray[np.int64]] = {}
    for back, cycle in enumerate(reversed(features.calendar), 1):
        seconds, at = times[cycle.column], out.indptr[1:] - back
        if cycle.column not in local:
            local[cycle.column] = cycles.local_seconds(seconds, cycle.column, cycle.zone)
        out.indices[at] = firsts[-back] + cycles.levels(local[cycle.column], cycle.unit)
        out.values[at] = ~np.isnan(seconds)
    for slope in features.slopes:
        with np.errstate(over="ignore"):
            value = (dense[:, places[slope.column]] - np.float64(slope.centre)) / slope.scale
            value = np.where(np.abs(value) <= slope.largest, value, 0).astype(dtype)
        faults.flag(np.isinf(value), lambda row: ("the value is too large to cross", slope.column))  # noqa: B023
        crosses = [slope.column in names for names in features.sources] + [False] * len(features.effects)
        _multiply(np.array(crosses)[fields], np.where(np.isfinite(value), value, 0), out)
    return Rows(dense, out.indptr, out.indices, out.values, slots=slots, fields=fields)


def _knot_tables(curves: tuple[Curve, ...]) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The number of knots, the knots and the inputs, with a row for each curve."""
    sizes = np.array([curve.size for curve in curves])
    knots, inputs = np.zeros((2, len(curves), sizes.max()))
    for at, curve in enumerate(curves):
        knots[at, : curve.size], inputs[at, : curve.size] = curve.knots, curve.inputs
    return sizes, knots, inputs


@bare_kernel
def _copy_hashed(
    indptr: NDArray[np.int64], indices: NDArray[np.uint32], values: NDArray[Any], out: _Entries
) -> None:
    for row in range(len(indptr) - 1):
        shift = out.indptr[row] - indptr[row]
        for at in range(indptr[row], indptr[row + 1]):
            out.indices[_u(at + shift)] = indices[_u(at)]
            out.values[_u(at + shift)] = values[_u(at)] if len(values) else 1


@bare_kernel
def _bend(
    dense: NDArray[Any],
    columns: NDArray[np.int64],
    sizes: NDArray[np.int64],
    knots: Floats,
    inputs: Floats,
    firsts: NDArray[np.int64],
    added: int,
    out: _Entries,
) -> None:
    """Share each value between the knots on its two sides, and put the curve's input in its place."""
    for row in range(len(dense)):
        for curve in range(len(columns)):
            value, below = np.float64(dense[row, _u(columns[curve])]), 0
            for knot in range(1, sizes[curve] - 1):
                below += knots[curve, _u(knot)] <= value
            low, high, present = _u(below), _u(below + 1), value == value
            share = (value - knots[curve, low]) / (knots[curve, high] - knots[curve, low])
            share = min(max(share, 0.0), 1.0) if present else 0.0
            line = inputs[curve, low] + share * (inputs[curve, high] - inputs[curve, low])
            dense[row, _u(columns[curve])] = line if present else np.nan
            at = _u(out.indptr[row + 1] - added + 2 * curve)
            out.indices[at], out.values[at] = firsts[curve] + below, present - share
            out.indices[at + _u(1)], out.values[at + _u(1)] = firsts[curve] + below + 1, share


@bare_kernel
def _multiply(chosen: NDArray[np.bool_], by_row: NDArray[Any], out: _Entries) -> None:
    """Multiply the non-zeros that use the chosen entries of the dictionary by their row's value."""
    for row in range(len(by_row)):
        for at in range(out.indptr[row], out.indptr[row + 1]):
            if chosen[out.indices[_u(at)]]:
                out.values[_u(at)] *= by_row[row]
