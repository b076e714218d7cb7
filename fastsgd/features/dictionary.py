"""A chunk's hashed fields as sparse rows that are coded against one dictionary of slots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.core.simd.transpose import transpose
from fastsgd.core.slot_index import SlotIndex
from fastsgd.features.hashing import Hashes

_SMALL = 16_384  # entries, for which a table that never has to grow costs next to nothing
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


def code_rows(dense: Any, fields: Sequence[Hashes], hashed_slots: int, dtype: DTypeLike) -> Rows:
    """Lay out each row's entries field by field. Values get `dtype`, and a slot that repeats adds up."""
    count, coded = len(dense), [_with_codes(field) for field in fields]
    sizes = [len(levels) for levels, _ in coded]
    slots = np.concatenate([levels for levels, _ in coded]) & np.uint32(hashed_slots - 1)
    owners = np.repeat(np.arange(len(fields), dtype=np.uint16), sizes)
    firsts = np.cumsum([0, *sizes[:-1]], dtype=np.uint32)
    valued = any(field.values is not None for field in fields)
    if not valued and all(field.indptr is None for field in fields):
        matrix = np.empty((count, len(fields)), np.uint32)
        transpose([codes for _, codes in coded], matrix, shifts=firsts.tolist())
        return Rows(dense, np.arange(count + 1) * len(fields), matrix.reshape(-1), slots=slots, fields=owners)
    if len(fields) == 1 and fields[0].indptr is not None:
        values = np.asarray(fields[0].values if valued else (), dtype)
        return Rows(dense, fields[0].indptr, coded[0][1], values, slots=slots, fields=owners)

    edges = [np.arange(count + 1) if field.indptr is None else field.indptr for field in fields]
    indptr = np.sum(edges, axis=0)
    indices, values = np.empty(indptr[-1], np.uint32), np.ones(indptr[-1] * valued, dtype)
    cursors = indptr[:-1].copy()
    for field, own, (_, codes), first in zip(fields, edges, coded, firsts, strict=True):
        amounts = np.asarray(() if field.values is None else field.values, dtype)
        _interleave(frozen(own), frozen(codes), first, frozen(amounts), cursors, indices, values)
    return Rows(dense, indptr, indices, values, slots=slots, fields=owners)


def _with_codes(field: Hashes) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The field's distinct hashes, and the position of each entry among them."""
    if field.codes is not None:
        return field.hashes, field.codes
    index = SlotIndex(expected=max(len(field.hashes) // 8, min(len(field.hashes), _SMALL)))
    codes = index.add(field.hashes, np.uint32(0x7FFFFFFF))  # No slot has the top bit, and `NO_SLOT` does.
    return index.slots, codes.view(np.uint32)


@bare_kernel
def _interleave(
    edges: NDArray[np.int64],
    codes: NDArray[np.uint32],
    first: np.uint32,
    amounts: NDArray[Any],
    cursors: NDArray[np.int64],
    indices: NDArray[np.uint32],
    values: NDArray[Any],
) -> None:
    """Write one field's entries of each row at the row's cursor, and move that on."""
    for row in range(len(cursors)):
        shift = cursors[row] - edges[row]
        for at in range(edges[row], edges[row + 1]):
            indices[_u(at + shift)] = codes[_u(at)] + first
            if len(amounts):
                values[_u(at + shift)] = amounts[_u(at)]
        cursors[row] = edges[row + 1] + shift
