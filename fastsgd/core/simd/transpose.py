"""Columns that lie anywhere in memory, written side by side as rows: eight by eight, in registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel

_SIDE = 8
_I64 = ir.IntType(64)
_u = np.uint64


def _block(side: int) -> Any:
    """An intrinsic that moves a square of this side, given its first row and column."""

    @intrinsic
    def move(_: Any, addresses: Any, out: Any, row: Any, column: Any, target: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
            sources, matrix = (
                context.make_array(signature.args[at])(context, builder, values[at]) for at in (0, 1)
            )
            element = context.get_value_type(out.dtype)
            line, lines = ir.VectorType(element, side).as_pointer(), []
            for step in range(side):
                address = builder.load(builder.gep(sources.data, [builder.add(values[3], _I64(step))]))
                start = builder.gep(builder.inttoptr(address, element.as_pointer()), [values[2]])
                lines.append(builder.load(builder.bitcast(start, line), align=1))
            for bit in (1, 2, 4)[
                : side.bit_length() - 1
            ]:  # Each pass swaps one bit of the row and the column.
                for low in (at for at in range(side) if not at & bit):
                    picks = [at if not at & bit else side + at - bit for at in range(side)]
                    masks = (
                        ir.VectorType(ir.IntType(32), side)([at + more for at in picks]) for more in (0, bit)
                    )
                    lines[low], lines[low + bit] = [
                        builder.shuffle_vector(lines[low], lines[low + bit], mask) for mask in masks
                    ]
            width = builder.extract_value(matrix.shape, 1)
            for step, value in enumerate(lines):
                offset = builder.add(builder.mul(builder.add(values[2], _I64(step)), width), values[4])
                builder.store(value, builder.bitcast(builder.gep(matrix.data, [offset]), line), align=1)

        return types.void(addresses, out, types.intp, types.intp, types.intp), emit

    return move


_move_square, _move_one = _block(_SIDE), _block(1)


@bare_kernel
def _transpose(addresses: NDArray[np.uint64], out: NDArray[Any], at: int, shifts: NDArray[Any]) -> None:
    rows, columns = len(out), len(addresses)
    for band in range(0, rows, 8 * _SIDE):
        end = min(band + 8 * _SIDE, rows)
        if min(end - band, columns) < _SIDE:
            for row in range(band, end):
                for column in range(columns):
                    _move_one(addresses, out, row, column, at + column)
        else:  # A last square that would stick out is moved back, and writes some cells again.
            for first in range(0, columns, _SIDE):
                column = min(first, columns - _SIDE)
                for row in range(band, end, _SIDE):
                    _move_square(addresses, out, min(row, end - _SIDE), column, at + column)
        for row in range(band, end if len(shifts) else band):
            for column in range(_u(len(shifts))):
                out[_u(row), column] += shifts[column]


def transpose(
    columns: Sequence[NDArray[Any]] | NDArray[Any], out: NDArray[Any], at: int = 0, shifts: Sequence[int] = ()
) -> None:
    """Write these columns, converted to its type, into the C-ordered `out` from its column `at`.

    `shifts` are added to the first columns of a matrix of integers, while they are in the processor's cache.
    """
    held: Any
    if isinstance(columns, np.ndarray):
        held = np.ascontiguousarray(columns, out.dtype)
        addresses, lengths = held.ctypes.data + held.strides[0] * np.arange(len(held)), {held.shape[1]}
    else:
        held = [np.ascontiguousarray(column, out.dtype) for column in columns]
        addresses, lengths = np.array([column.ctypes.data for column in held]), set(map(len, held))
    if lengths - {len(out)} or at + len(held) > out.shape[1] or not out.flags.c_contiguous:
        raise ValueError("The columns do not fit the matrix.")
    bits = out.view(f"u{out.itemsize}")
    _transpose(addresses.astype(np.uint64), bits, at, np.array(shifts, bits.dtype))
