"""Sparse values and their fields in *runs*. All the words of a text have one value, so a row needs few."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen

RUN = np.dtype([("value", np.float32), ("field", np.uint16), ("length", np.uint16)])
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


def pack_runs(rows: Rows) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Give where the runs of each of these coded rows end, and the runs."""
    ends, runs = np.empty(len(rows), np.int64), np.empty(len(rows.indices), RUN)
    values = rows.values if len(rows.values) else frozen(np.ones(len(rows.indices), np.float32))
    fields = rows.fields if rows.fields.any() else rows.fields[:0]
    return ends, runs[: _pack(rows.indptr, rows.indices, values, fields, ends, runs)]


@bare_kernel
def _pack(
    indptr: NDArray[np.int64],
    codes: NDArray[np.uint32],
    values: NDArray[np.float32],
    fields: NDArray[np.uint16],
    ends: NDArray[np.int64],
    runs: NDArray[Any],
) -> int:
    count = 0
    for row in range(len(ends)):
        at, stop = _u(indptr[row]), _u(indptr[row + 1])
        while at < stop:
            start, last = at, min(stop, at + _u(0xFFFF))
            value, field, at = values[at], fields[codes[at]] if len(fields) else 0, at + _u(1)
            while at < last and values[at] == value and (not len(fields) or fields[codes[at]] == field):
                at += _u(1)
            runs[count]["value"], runs[count]["field"], runs[count]["length"] = value, field, at - start
            count += 1
        ends[row] = count
    return count


@bare_kernel
def unpack_runs(runs: NDArray[Any], values: NDArray[np.float32], fields: NDArray[np.uint16]) -> None:
    """`fields` may be empty, if they are not wanted."""
    start = _u(0)
    for run in runs:
        value, field, stop = run["value"], run["field"], start + _u(run["length"])
        for at in range(start, stop):
            values[at] = value
        for at in range(start, stop if len(fields) else start):
            fields[at] = field
        start = stop
