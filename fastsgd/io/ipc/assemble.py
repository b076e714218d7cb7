"""Arrow arrays of any rows of some record batches, built from just the bytes that those rows use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import quoted
from fastsgd.io.addressable import gather
from fastsgd.io.ipc.batches import Batches, Numbers
from fastsgd.io.ipc.fields import VIEWS, Fields, Node, storage
from fastsgd.io.ipc.messages import DamagedFileError

# The values of the dictionary with this id.
Dictionaries = Callable[[int, Fields], pa.Array]

_OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys((pa.string().id, pa.binary().id, pa.list_(pa.null()).id), np.dtype("<i4")),
    **dict.fromkeys(
        (pa.large_string().id, pa.large_binary().id, pa.large_list(pa.null()).id), np.dtype("<i8")
    ),
    pa.map_(pa.int8(), pa.null()).id: np.dtype("<i4"),
}

_LONGEST_INLINE_VIEW = 12
_VIEW_GAP = 64  # Strings of views that lie no further apart are read together.


class Pieces(NamedTuple):
    """Ranges of rows, each within one batch."""

    batch: Numbers
    start: Numbers
    stop: Numbers

    @classmethod
    def one(cls, start: int, stop: int) -> "Pieces":
        return cls(*np.array([[0], [start], [stop]], np.int64))


@dataclass(frozen=True)
class Assembler:
    """Checks every offset and code as it goes: kernels follow them unchecked."""

    batches: Batches
    dictionaries: Dictionaries

    def columns(self, nodes: Mapping[str, Node], pieces: Pieces) -> list[pa.Array]:
        plain = self._plain({name: node for name, node in nodes.items() if node.width}, pieces)
        return [
            plain[name] if name in plain else self._column(name, node, pieces) for name, node in nodes.items()
        ]

    def _plain(self, nodes: Mapping[str, Node], pieces: Pieces) -> dict[str, pa.Array]:
        """Columns of fixed width, in one read for all. If one is damaged, none, for `_column` to name it."""
        batches, rows = self.batches, int((pieces.stop - pieces.start).sum())
        buffers = batches.buffers([node.start for node in nodes.values()], pieces.batch) + 1
        widths = np.array([node.width for node in nodes.values()], np.int64)[:, None]
        if not nodes or batches.is_outside(buffers, widths * pieces.start, widths * pieces.stop).any():
            return {}
        values = batches.read_each(buffers, widths * pieces.start, widths * pieces.stop)
        nulls = np.any(batches.nulls[[node.number for node in nodes.values()]][:, pieces.batch], axis=1)
        return {
            name: _built(node.type, rows, [self._validity(node, pieces) if some else None, data])
            for (name, node), data, some in zip(nodes.items(), values, nulls.tolist(), strict=True)
        }

    def _column(self, name: str, node: Node, pieces: Pieces) -> pa.Array:
        try:
            return self.array(node, pieces)
        except (DamagedFileError, pa.ArrowException) as error:
            raise DamagedFileError(f"in column {quoted(name)}, {error}") from error

    def array(self, node: Node, pieces: Pieces) -> pa.Array:
        batch, start, stop = pieces
        if ((start < 0) | (start > stop) | (stop > self.batches.lengths[node.number, batch])).any():
            raise DamagedFileError("an offset points outside its array")
        kind, used = storage(node.type), start < stop
        array = self._stored(node, kind, pieces if used.all() else Pieces(*(ends[used] for ends in pieces)))
        return array if kind is node.type else pa.ExtensionArray.from_storage(node.type, array)

    def _stored(self, node: Node, kind: pa.DataType, pieces: Pieces) -> pa.Array:
        batch, start, stop = pieces
        rows = int((stop - start).sum())
        if rows == 0 or pa.types.is_null(kind):
            return pa.nulls(rows, kind)
        valid, buffers = self._validity(node, pieces), self.batches.buffer(node.start, batch) + 1
        if kind.id in _OFFSETS:
            offsets, low, high = self._offsets(buffers, _OFFSETS[kind.id], pieces)
            if node.children:
                items = self.array(node.children[0], Pieces(batch, low, high))
                return _built(kind, rows, [valid, offsets], [items])
            return _checked(_built(kind, rows, [valid, offsets, self.batches.read(buffers + 1, low, high)]))
        if kind.id in VIEWS:
            return _checked(_built(kind, rows, [valid, *self._views(node, buffers, pieces, valid)]))
        if pa.types.is_struct(kind) or pa.types.is_fixed_size_list(kind):
            size = getattr(kind, "list_size", 1)
            within = Pieces(batch, start * size, stop * size)
            return _built(kind, rows, [valid], [self.array(child, within) for child in node.children])
        if pa.types.is_boolean(kind):
            return _built(kind, rows, [valid, self._bits(buffers, pieces, np.ones(len(batch), bool))])
        size = kind.bit_width // 8
        data = self.batches.read(buffers, start * size, stop * size)
        if node.dictionary is None:
            return _built(kind, rows, [valid, data])
        codes, values = _built(kind.index_type, rows, [valid, data]), self.dictionaries(*node.dictionary)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered, safe=True)

    def _offsets(
        self, buffers: Numbers, dtype: np.dtype[Any], pieces: Pieces
    ) -> tuple[NDArray[Any], Numbers, Numbers]:
        """The offsets of these rows once they lie end to end, and the items that each piece uses."""
        _, start, stop = pieces
        stored = self.batches.read(buffers, start * dtype.itemsize, (stop + 1) * dtype.itemsize).view(dtype)
        lasts = np.cumsum(stop - start + 1) - 1
        low, high = stored[lasts - (stop - start)].astype(np.int64), stored[lasts].astype(np.int64)
        backwards = stored[1:] < stored[:-1]
        backwards[lasts[:-1]] = False
        if backwards.any() or (low < 0).any() or (high - low).sum() > np.iinfo(dtype).max:
            raise DamagedFileError("its offsets are out of order")
        shifts = (np.cumsum(high - low) - high).astype(dtype)
        if len(lasts) == 1:
            return stored + shifts[0], low, high
        return np.delete(stored + np.repeat(shifts, stop - start + 1), lasts[:-1]), low, high

    def _validity(self, node: Node, pieces: Pieces) -> NDArray[np.uint8] | None:
        has_nulls = self.batches.nulls[node.number, pieces.batch] > 0
        if not has_nulls.any():
            return None
        return self._bits(self.batches.buffer(node.start, pieces.batch), pieces, has_nulls)

    def _bits(self, buffers: Numbers, pieces: Pieces, stored: NDArray[np.bool_]) -> NDArray[np.uint8]:
        """Those of a piece that is not `stored` are all set."""
        _, start, stop = pieces
        low, high = start // 8, -(-stop // 8)
        packed = self.batches.read(buffers[stored], low[stored], high[stored])
        if not stored.all():
            some, packed = packed, np.full((high - low).sum(), 255, np.uint8)
            packed[np.repeat(stored, high - low)] = some
        if not ((start % 8).any() or (stop[:-1] % 8).any()):
            return packed
        firsts = 8 * (np.cumsum(high - low) - high) + start
        return np.packbits(
            gather(np.unpackbits(packed, bitorder="little"), firsts, stop - start), bitorder="little"
        )

    def _views(
        self, node: Node, buffers: Numbers, pieces: Pieces, valid: NDArray[np.uint8] | None
    ) -> list[NDArray[Any]]:
        """The views of these rows, and the stretches of text that they use, in one buffer."""
        batch, start, stop = pieces
        views = self.batches.read(buffers, 16 * start, 16 * stop).view("<i4").reshape(-1, 4).copy()
        if valid is not None:
            views[np.unpackbits(valid, count=len(views), bitorder="little") == 0] = 0
        if not len(rows := np.flatnonzero(views[:, 0] > _LONGEST_INLINE_VIEW)):
            return [views]
        piece = np.searchsorted(np.cumsum(stop - start), rows, "right")
        homes = buffers[piece] + 1 + views[rows, 2]
        if (views[rows, 2:] < 0).any() or (homes >= self.batches.buffer(node.stop, batch)[piece]).any():
            raise DamagedFileError("a string lies in a buffer that does not exist")
        places = (homes << 34) + views[rows, 3]  # Buffers are then further apart than any gap.
        order = places.argsort(kind="stable")
        rows, places = rows[order], places[order]
        ends = np.maximum.accumulate(places + views[rows, 0])
        opens = np.append(True, places[1:] > ends[:-1] + _VIEW_GAP)
        low, high = places[opens], ends[np.roll(opens, -1)]
        text = self.batches.read(low >> 34, low % 2**34, high % 2**34)
        views[rows, 2], views[rows, 3] = 0, places + (np.cumsum(high - low) - high)[np.cumsum(opens) - 1]
        return [views, text]


def _built(kind: pa.DataType, rows: int, buffers: list[Any], children: list[Any] | None = None) -> pa.Array:
    wrapped = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(kind, rows, wrapped, children=children)


def _checked(array: pa.Array) -> pa.Array:
    array.validate(full=True)
    return array
