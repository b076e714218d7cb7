"""Arrow arrays of some rows of a record batch, built from just the bytes that those rows use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.sources.ipc.body import Body
from fastsgd.sources.ipc.messages import BatchHeader, DamagedFileError

# The values of the dictionary with this id, which are of this type.
Dictionaries = Callable[[int, pa.DataType], pa.Array]

_OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys((pa.string().id, pa.binary().id, pa.list_(pa.null()).id), np.dtype("<i4")),
    **dict.fromkeys(
        (pa.large_string().id, pa.large_binary().id, pa.large_list(pa.null()).id), np.dtype("<i8")
    ),
    pa.map_(pa.int8(), pa.null()).id: np.dtype("<i4"),
}
_VIEWS = (pa.string_view().id, pa.binary_view().id)
_LONGEST_INLINE_VIEW = 12


@dataclass(slots=True)
class Node:
    """One array of a batch, and which buffers are its own."""

    type: pa.DataType
    length: int
    nulls: int
    buffers: range
    children: list["Node"]
    dictionary: int | None
    whole: pa.Array | None = None

    def all_buffers(self) -> list[int]:
        return [*self.buffers, *(number for child in self.children for number in child.all_buffers())]


def _storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def locate(types: list[pa.DataType], header: BatchHeader, dictionary_ids: list[int]) -> list[Node]:
    """Match the arrays and buffers that a batch lists, depth first, to its columns."""
    nodes, variadic, ids = iter(header.nodes), iter(header.variadic), iter(dictionary_ids)
    used = 0

    def following(items: Iterator[Any]) -> Any:
        if (item := next(items, None)) is None:
            raise DamagedFileError("a batch does not match the schema")
        return item

    def node(declared: pa.DataType) -> Node:
        nonlocal used
        kind, (length, nulls) = _storage(declared), following(nodes)
        count = kind.num_buffers - _lacks_validity(kind) + (following(variadic) if kind.id in _VIEWS else 0)
        buffers, used = range(used, used + count), used + count
        children = [node(kind.field(child).type) for child in range(kind.num_fields)]
        dictionary = following(ids) if pa.types.is_dictionary(kind) else None
        return Node(declared, length, nulls, buffers, children, dictionary)

    columns = [node(kind) for kind in types]
    if used != len(header.buffers) or any(column.length != header.rows for column in columns):
        raise DamagedFileError("a batch does not match the schema")
    return columns


def _lacks_validity(kind: pa.DataType) -> bool:
    return pa.types.is_null(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind)


@dataclass(frozen=True)
class Assembler:
    """Checks every offset and code as it goes: kernels follow them unchecked."""

    body: Body
    dictionaries: Dictionaries

    def array(self, node: Node, start: int, stop: int) -> pa.Array:
        if not 0 <= start <= stop <= node.length:
            raise DamagedFileError("an offset points outside its array")
        kind = _storage(node.type)
        array = self._stored(node, kind, start, stop)
        return array if kind is node.type else pa.ExtensionArray.from_storage(node.type, array)

    def _stored(self, node: Node, kind: pa.DataType, start: int, stop: int) -> pa.Array:
        rows = stop - start
        if rows == 0 or pa.types.is_null(kind):
            return pa.nulls(rows, kind)
        if _lacks_validity(kind) or pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
            return self._whole(node, kind).slice(start, rows)
        valid = self._bits(node.buffers[0], start, stop) if node.nulls else None
        if kind.id in _OFFSETS:
            offsets = self._values(node.buffers[1], _OFFSETS[kind.id], start, stop + 1)
            if (offsets[1:] < offsets[:-1]).any():
                raise DamagedFileError("its offsets are out of order")
            low, high = int(offsets[0]), int(offsets[-1])
            if node.children:
                items = self.array(node.children[0], low, high)
                return _built(kind, rows, [valid, offsets - offsets[0]], [items])
            text = self.body.read(node.buffers[2], low, high)
            return _checked(_built(kind, rows, [valid, offsets - offsets[0], text]))
        if kind.id in _VIEWS:
            return _checked(_built(kind, rows, [valid, *self._views(node, start, stop, valid)]))
        if pa.types.is_struct(kind) or pa.types.is_fixed_size_list(kind):
            size = getattr(kind, "list_size", 1)
            return _built(
                kind, rows, [valid], [self.array(c, start * size, stop * size) for c in node.children]
            )
        if pa.types.is_boolean(kind):
            return _built(kind, rows, [valid, self._bits(node.buffers[1], start, stop)])
        size = kind.bit_width // 8
        data = self.body.read(node.buffers[1], start * size, stop * size)
        if node.dictionary is None:
            return _built(kind, rows, [valid, data])
        codes = _built(kind.index_type, rows, [valid, data])
        values = self.dictionaries(node.dictionary, kind.value_type)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered, safe=True)

    def _values(self, buffer: int, dtype: np.dtype[Any], start: int, stop: int) -> NDArray[Any]:
        return self.body.read(buffer, start * dtype.itemsize, stop * dtype.itemsize).view(dtype)

    def _bits(self, buffer: int, start: int, stop: int) -> NDArray[np.uint8]:
        packed = self.body.read(buffer, start // 8, -(-stop // 8))
        if start % 8 == 0:
            return packed
        return np.packbits(np.unpackbits(packed, bitorder="little")[start % 8 :], bitorder="little")

    def _views(
        self, node: Node, start: int, stop: int, valid: NDArray[np.uint8] | None
    ) -> list[NDArray[Any]]:
        """The views of these rows, and the stretch that they use of each buffer of text."""
        views = self._values(node.buffers[1], np.dtype("<i4"), 4 * start, 4 * stop).reshape(-1, 4).copy()
        if valid is not None:
            views[np.unpackbits(valid, count=len(views), bitorder="little") == 0] = 0
        outside = np.flatnonzero(views[:, 0] > _LONGEST_INLINE_VIEW)
        homes = views[outside, 2]
        texts: list[NDArray[np.uint8]] = []
        for home in np.unique(homes).tolist():
            if not 0 <= home < len(node.buffers) - 2:
                raise DamagedFileError("a string lies in a buffer that does not exist")
            rows = outside[homes == home]
            low, high = (
                int(views[rows, 3].min()),
                int((views[rows, 3].astype(np.int64) + views[rows, 0]).max()),
            )
            views[rows, 2], views[rows, 3] = len(texts), views[rows, 3] - low
            texts.append(self.body.read(node.buffers[2 + home], low, high))
        return [views, *texts]

    def _whole(self, node: Node, kind: pa.DataType) -> pa.Array:
        """For the rare types whose rows do not lie in order."""
        if node.whole is None:
            buffers: list[Any] = [
                self.body.read(number, 0, self.body.size(number)) for number in node.buffers
            ]
            if _lacks_validity(kind):
                buffers.insert(0, None)
            elif not node.nulls:
                buffers[0] = None
            children = [self.array(child, 0, child.length) for child in node.children]
            node.whole = _checked(_built(kind, node.length, buffers, children))
        return node.whole


def _built(kind: pa.DataType, rows: int, buffers: list[Any], children: list[Any] | None = None) -> pa.Array:
    wrapped = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(kind, rows, wrapped, children=children)


def _checked(array: pa.Array) -> pa.Array:
    array.validate(full=True)
    return array
