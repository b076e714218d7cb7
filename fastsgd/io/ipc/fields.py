"""Where each column's arrays and buffers come among those that a record batch lists."""

import functools
from dataclasses import dataclass

import pyarrow as pa

from fastsgd.io.ipc.messages import VERSION_5, DamagedFileError, FlatTable

VIEWS = (pa.string_view().id, pa.binary_view().id)
# The types whose rows do not lie in order.
_UNORDERED = (pa.UnionType, pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType)


def storage(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _count_buffers(kind: pa.DataType, version: int) -> int:
    """Those that a batch lists for one array. Unions lost their bitmap of nulls with metadata version 5."""
    is_bare = pa.types.is_null(kind) or pa.types.is_run_end_encoded(kind)
    return int(kind.num_buffers - (is_bare or (pa.types.is_union(kind) and version >= VERSION_5)))


@dataclass(slots=True)
class Node:
    """One array. An array of views has more buffers, whose number varies from batch to batch."""

    type: pa.DataType
    number: int
    start: tuple[int, int]  # the fixed buffers before its own, and the arrays of views before it
    stop: tuple[int, int]  # the same, after its own and its children's
    children: list["Node"]
    dictionary: "tuple[int, Fields] | None"  # the id, and the one column of its values
    width: int  # of a value, where those are all that it holds besides nulls; else 0
    sliceable: bool  # whether some rows can be read without the others


class Fields:
    """A schema's columns, matched to the arrays and buffers that each batch lists depth first."""

    def __init__(self, types: list[pa.DataType], described: list[FlatTable], version: int) -> None:
        self._version = version
        self.arrays = self.buffers = self.views = 0
        self.columns = self._nodes(types, described)
        self.named: dict[str, Node] = {}

    def _nodes(self, types: list[pa.DataType], described: list[FlatTable]) -> list[Node]:
        if len(types) != len(described):
            raise DamagedFileError("its schema contradicts itself")
        return [self._node(kind, field) for kind, field in zip(types, described, strict=True)]

    def _node(self, declared: pa.DataType, field: FlatTable) -> Node:
        kind, number, start = storage(declared), self.arrays, (self.buffers, self.views)
        self.arrays += 1
        self.buffers += _count_buffers(kind, self._version)
        self.views += kind.id in VIEWS
        dictionary, children = None, []
        if pa.types.is_dictionary(kind):
            dictionary = field.table(4).number(0), Fields([kind.value_type], [field], self._version)
        elif kind.num_fields:
            children = self._nodes([kind.field(at).type for at in range(kind.num_fields)], field.tables(5))
        plain = kind is declared and pa.types.is_primitive(kind) and not pa.types.is_null(kind)
        sliceable = not isinstance(kind, _UNORDERED) and all(
            child.sliceable for child in (dictionary[1].columns if dictionary else children)
        )
        width, stop = kind.bit_width // 8 if plain else 0, (self.buffers, self.views)
        return Node(declared, number, start, stop, children, dictionary, width, sliceable)


def fields_of(schema: pa.Schema, described: list[FlatTable], version: int) -> Fields:
    """Shards of one schema share the result, so that thousands of them cost little."""
    known = _known(schema, version)
    if (ids := tuple(_dictionary_ids(described))) not in known:
        fields = Fields(schema.types, described, version)
        fields.named = dict(zip(schema.names, fields.columns, strict=True))
        known[ids] = fields
    return known[ids]


@functools.lru_cache(maxsize=8)
def _known(schema: pa.Schema, version: int) -> dict[tuple[int, ...], Fields]:
    return {}


def _dictionary_ids(described: list[FlatTable]) -> list[int]:
    ids = []
    for field in described:
        ids += [] if (encoding := field.optional(4)) is None else [encoding.number(0)]
        ids += _dictionary_ids(field.tables(5))
    return ids
