"""Moving vectors between arrays and registers. Offsets count elements from the start of a C-ordered array.

Nothing here checks bounds: callers pad their own arrays to whole vectors, and mask the caller's.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastsgd._simd import BITS, FLOATS, INTS, WIDTH, call, mask, spread, vec

_I32 = ir.IntType(32)
_QUAD = ir.VectorType(ir.FloatType(), 4)


def _address(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any], index: int = 0) -> Any:
    """The address that the argument at `index` (an array) and the next (an offset) stand for."""
    data = context.make_array(signature.args[index])(context, builder, values[index]).data
    offset = context.cast(builder, values[index + 1], signature.args[index + 1], types.intp)
    return builder.gep(data, [offset])


def _load(builder: ir.IRBuilder, address: Any, kind: ir.Type) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _store(builder: ir.IRBuilder, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _shuffle(builder: ir.IRBuilder, x: Any, y: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return spread(builder, context.cast(builder, values[0], scalar, types.float32))

    return vec(scalar), emit


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Eight 32-bit elements, taken as float32."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return _load(builder, _address(context, builder, signature, values), FLOATS)

    return vec(array, offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        _store(builder, _address(context, builder, signature, values), values[2])

    return types.void(array, offset, vec), emit


@intrinsic
def first_lanes(_: Any, count: Any) -> Any:
    """A mask of the first `count` lanes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        limit = spread(builder, context.cast(builder, values[0], count, types.int32))
        return builder.icmp_signed("<", INTS(list(range(WIDTH))), limit)

    return mask(count), emit


@intrinsic
def load_scaled(_: Any, matrix: Any, offset: Any, scaling: Any, column: Any, stride: Any, lanes: Any) -> Any:
    """(value - centre) * inverse, worked out in the matrix's own precision and then rounded to float32.

    `scaling` holds the centres from `column` and the inverses `stride` further on. `lanes` is a mask, or
    None for all eight; memory outside the mask is not touched.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        kind = ir.VectorType(context.get_value_type(matrix.dtype), WIDTH)
        source = _address(context, builder, signature, values)
        if lanes == mask:
            source = builder.bitcast(source, kind.as_pointer())
            name = f"llvm.masked.load.v8f{matrix.dtype.bitwidth}.p0"
            raw = call(builder, name, kind, source, _I32(1), values[5], kind([0.0] * WIDTH))
        else:
            raw = _load(builder, source, kind)
        centre = _address(context, builder, signature, values, 2)
        inverse = builder.gep(centre, [values[4]])
        scaled = builder.fmul(builder.fsub(raw, _load(builder, centre, kind)), _load(builder, inverse, kind))
        return scaled if matrix.dtype == types.float32 else builder.fptrunc(scaled, FLOATS)

    return vec(matrix, offset, scaling, column, types.intp, lanes), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element into the cache. An offset past the end is harmless."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, offset), emit


@intrinsic
def any_lane(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        assert values[0].type == BITS
        return builder.icmp_unsigned(
            "!=", builder.bitcast(values[0], ir.IntType(WIDTH)), ir.IntType(WIDTH)(0)
        )

    return types.boolean(mask), emit


def _pair_sums(builder: ir.IRBuilder, x: Any, y: Any) -> Any:
    """In each half: the sums of x's two neighbouring pairs, then of y's."""
    left = [0, 2, 8, 10, 4, 6, 12, 14]
    return builder.fadd(_shuffle(builder, x, y, left), _shuffle(builder, x, y, [pick + 1 for pick in left]))


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, always in the same order."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        x = values[0]
        for half in (4, 2, 1):
            low, high = list(range(half)), list(range(half, 2 * half))
            x = builder.fadd(_shuffle(builder, x, x, low), _shuffle(builder, x, x, high))
        return builder.extract_element(x, _I32(0))

    return types.float32(vec), emit


@intrinsic
def totals(_: Any, array: Any, offset: Any) -> Any:
    """The sums of eight vectors that lie end to end, as one vector."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        start = _address(context, builder, signature, values)
        sums = [_load(builder, builder.gep(start, [_I32(WIDTH * row)]), FLOATS) for row in range(WIDTH)]
        while len(sums) > 2:
            sums = [_pair_sums(builder, x, y) for x, y in zip(sums[::2], sums[1::2], strict=True)]
        low = [0, 1, 2, 3, 8, 9, 10, 11]
        x, y = sums
        return builder.fadd(_shuffle(builder, x, y, low), _shuffle(builder, x, y, [pick + 4 for pick in low]))

    return vec(array, offset), emit


def _transpose(builder: ir.IRBuilder, rows: list[Any]) -> list[Any]:
    """Transpose the 4 x 4 block in each half of four vectors."""
    mixed = [
        _shuffle(builder, rows[pair], rows[pair + 1], [pick + shift for pick in (0, 8, 1, 9, 4, 12, 5, 13)])
        for shift in (0, 2)
        for pair in (0, 2)
    ]
    return [
        _shuffle(builder, mixed[pair], mixed[pair + 1], [pick + shift for pick in (0, 1, 8, 9, 4, 5, 12, 13)])
        for pair in (0, 2)
        for shift in (0, 2)
    ]


def _slot_addresses(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> list[Any]:
    table = context.make_array(signature.args[0])(context, builder, values[0]).data
    slots = _address(context, builder, signature, values, 1)
    numbers = [
        builder.zext(builder.load(builder.gep(slots, [_I32(k)])), ir.IntType(64)) for k in range(WIDTH)
    ]
    return [builder.gep(table, [builder.mul(number, number.type(4))]) for number in numbers]


@intrinsic
def gather(_: Any, table: Any, slots: Any, offset: Any) -> Any:
    """The four columns of the table's rows `slots[offset : offset + 8]`, as four vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        quads = [_load(builder, at, _QUAD) for at in _slot_addresses(context, builder, signature, values)]
        rows = [_shuffle(builder, quads[k], quads[k + 4], list(range(WIDTH))) for k in range(4)]
        return context.make_tuple(builder, signature.return_type, _transpose(builder, rows))

    return types.UniTuple(vec, 4)(table, slots, offset), emit


@intrinsic
def scatter(_: Any, table: Any, slots: Any, offset: Any, columns: Any) -> Any:
    """The reverse of `gather`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        addresses = _slot_addresses(context, builder, signature, values)
        rows = _transpose(builder, [builder.extract_value(values[3], k) for k in range(4)])
        for k, address in enumerate(addresses):
            half = 4 * (k // 4)
            _store(builder, address, _shuffle(builder, rows[k % 4], rows[k % 4], list(range(half, half + 4))))

    return types.void(table, slots, offset, types.UniTuple(vec, 4)), emit
