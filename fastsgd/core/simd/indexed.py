"""Moving a table's rows to and from vectors, eight slots at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastsgd.core.simd.memory import address_of, emit_load, emit_prefetch, emit_store, shuffle
from fastsgd.core.simd.vector import FLOATS, INTS, WIDTH, any_bit, mask, vec

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_FIELDS = 4
_QUAD = ir.VectorType(ir.FloatType(), _FIELDS)


def _transpose(builder: ir.IRBuilder, rows: list[Any]) -> list[Any]:
    """Transpose the 4 x 4 block in each half of four vectors."""
    mixed = [
        shuffle(builder, rows[pair], rows[pair + 1], [pick + shift for pick in (0, 8, 1, 9, 4, 12, 5, 13)])
        for shift in (0, 2)
        for pair in (0, 2)
    ]
    return [
        shuffle(builder, mixed[pair], mixed[pair + 1], [pick + shift for pick in (0, 1, 8, 9, 4, 5, 12, 13)])
        for pair in (0, 2)
        for shift in (0, 2)
    ]


def _rows(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> list[Any]:
    """For the arguments (table, slots, offset): the addresses of the eight rows."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    start = address_of(context, builder, signature, values, 1)
    slots = [
        builder.zext(builder.load(builder.gep(start, [_I32(element)])), _I64) for element in range(WIDTH)
    ]
    return [builder.gep(data, [builder.mul(slot, _I64(_FIELDS))]) for slot in slots]


@intrinsic
def gather(_: Any, table: Any, slots: Any, offset: Any) -> Any:
    """The four columns of the table's rows `slots[offset : offset + 8]`, as four vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        quads = [emit_load(builder, at, _QUAD) for at in _rows(context, builder, signature, values)]
        rows = [shuffle(builder, quads[k], quads[k + 4], list(range(WIDTH))) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, _transpose(builder, rows))

    return types.UniTuple(vec, 4)(table, slots, offset), emit


@intrinsic
def scatter(_: Any, table: Any, slots: Any, offset: Any, columns: Any) -> Any:
    """The reverse of `gather`. Of two elements for one row, the earlier is written last, and stays."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        addresses = _rows(context, builder, signature, values)
        rows = _transpose(builder, [builder.extract_value(values[3], k) for k in range(4)])
        for k, address in reversed(list(enumerate(addresses))):
            half = 4 * (k // 4)
            emit_store(
                builder, address, shuffle(builder, rows[k % 4], rows[k % 4], list(range(half, half + 4)))
            )

    return types.void(table, slots, offset, types.UniTuple(vec, 4)), emit


@intrinsic
def gather_weights(_: Any, table: Any, slots: Any, offset: Any) -> Any:
    """The first of the vectors that `gather` gives."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        found = ir.Constant(FLOATS, ir.Undefined)
        for element, address in enumerate(_rows(context, builder, signature, values)):
            found = builder.insert_element(found, builder.load(address), _I32(element))
        return found

    return vec(table, slots, offset), emit


@intrinsic
def prefetch_rows(_: Any, table: Any, slots: Any, offset: Any) -> Any:
    """Start fetching what `gather` will read."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        for address in _rows(context, builder, signature, values):
            emit_prefetch(builder, address)

    return types.void(table, slots, offset), emit


@intrinsic
def has_repeat(_: Any, slots: Any, offset: Any, elements: Any) -> Any:
    """Whether any of eight slots comes twice within the mask."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        found = emit_load(builder, address_of(context, builder, signature, values), INTS)
        rows = builder.select(values[2], found, INTS(list(range(-WIDTH, 0))))
        other = shuffle(builder, rows, rows, [4, 5, 6, 7, 0, 1, 2, 3])
        same = builder.icmp_unsigned("==", rows, other)
        for source, turn in ((rows, 1), (rows, 2), (other, 1), (other, 2)):
            turned = shuffle(builder, source, source, [at & 4 | (at + turn) & 3 for at in range(WIDTH)])
            same = builder.or_(same, builder.icmp_unsigned("==", rows, turned))
        return any_bit(builder, same)

    return types.boolean(slots, offset, mask), emit


@intrinsic
def flat_integers(_: Any, array: Any) -> Any:
    """A pointer to an array's 32-bit elements, as integers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return builder.bitcast(context.make_array(array)(context, builder, values[0]).data, _I32.as_pointer())

    return types.CPointer(types.int32)(array), emit
