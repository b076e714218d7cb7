"""Moving vectors between arrays and registers. Offsets count elements from the start of a C-ordered array.

Nothing here checks bounds: callers pad their own arrays to whole vectors, and mask the caller's.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastsgd.core.simd.vector import FLOATS, INTS, WIDTH, any_bit, call, mask, spread, vec

_I32 = ir.IntType(32)


def address_of(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any], index: int = 0) -> Any:
    """The address that the argument at `index` (an array) and the next (an offset) stand for."""
    data = context.make_array(signature.args[index])(context, builder, values[index]).data
    offset = context.cast(builder, values[index + 1], signature.args[index + 1], types.intp)
    return builder.gep(data, [offset])


def emit_load(builder: ir.IRBuilder, address: Any, kind: ir.Type) -> Any:
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _load_masked(builder: ir.IRBuilder, address: Any, kind: ir.VectorType, elements: Any) -> Any:
    name = f"llvm.masked.load.v8{kind.element.intrinsic_name}.p0"
    return call(
        builder,
        name,
        kind,
        builder.bitcast(address, kind.as_pointer()),
        _I32(1),
        elements,
        kind([0.0] * WIDTH),
    )


def emit_store(builder: ir.IRBuilder, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def emit_prefetch(builder: ir.IRBuilder, address: Any) -> None:
    """To the second-level cache, which can await many more lines at once than the first."""
    line = builder.bitcast(address, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))


def shuffle(builder: ir.IRBuilder, x: Any, y: Any, picks: list[int]) -> Any:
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
        return emit_load(builder, address_of(context, builder, signature, values), FLOATS)

    return vec(array, offset), emit


@intrinsic
def load_codes(_: Any, array: Any, offset: Any) -> Any:
    """Eight 16-bit whole numbers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        kind = ir.VectorType(ir.IntType(16), WIDTH)
        return builder.uitofp(
            emit_load(builder, address_of(context, builder, signature, values), kind), FLOATS
        )

    return vec(array, offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        emit_store(builder, address_of(context, builder, signature, values), values[2])

    return types.void(array, offset, vec), emit


@intrinsic
def store_four(_: Any, array: Any, offset: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """End to end."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        start = address_of(context, builder, signature, values)
        for at, value in enumerate(values[2:]):
            emit_store(builder, builder.gep(start, [_I32(WIDTH * at)]), value)

    return types.void(array, offset, vec, vec, vec, vec), emit


@intrinsic
def mask_first(_: Any, count: Any) -> Any:
    """A mask of the first `count` elements."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        limit = spread(builder, context.cast(builder, values[0], count, types.int32))
        return builder.icmp_signed("<", INTS(list(range(WIDTH))), limit)

    return mask(count), emit


@intrinsic
def load_scaled(_: Any, matrix: Any, rows: Any, scaling: Any, column: Any, stride: Any, elements: Any) -> Any:
    """(value - centre) * inverse from `column` of the rows at these offsets, a vector for each.

    It is worked out in the matrix's own precision and then rounded to float32. `scaling` holds the centres, and
    the inverses `stride` further on. `elements` is a mask, or None for all eight; memory outside it is not touched.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        kind = ir.VectorType(context.get_value_type(matrix.dtype), WIDTH)
        data = context.make_array(matrix)(context, builder, values[0]).data
        at = address_of(context, builder, signature, values, 2)
        centre, inverse = (emit_load(builder, each, kind) for each in (at, builder.gep(at, [values[4]])))

        def scaled(row: Any) -> Any:
            source = builder.gep(builder.gep(data, [row]), [values[3]])
            raw = (
                _load_masked(builder, source, kind, values[5])
                if elements == mask
                else emit_load(builder, source, kind)
            )
            found = builder.fmul(builder.fsub(raw, centre), inverse)
            return found if matrix.dtype == types.float32 else builder.fptrunc(found, FLOATS)

        return cgutils.pack_array(builder, list(map(scaled, cgutils.unpack_tuple(builder, values[1]))))

    return types.UniTuple(vec, len(rows))(matrix, rows, scaling, types.intp, types.intp, elements), emit


@intrinsic
def load_some(_: Any, array: Any, offset: Any, elements: Any) -> Any:
    """As `load`, with zeros outside the mask, where memory is not touched."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return _load_masked(builder, address_of(context, builder, signature, values), FLOATS, values[2])

    return vec(array, offset, mask), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching an element. An offset past the end is harmless."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        emit_prefetch(builder, address_of(context, builder, signature, values))

    return types.void(array, offset), emit


@intrinsic
def prefetch_at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], _I32.as_pointer()))

    return types.void(types.int64), emit


@intrinsic
def any_set(_: Any, elements: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return any_bit(builder, values[0])

    return types.boolean(mask), emit


def _pair_sums(builder: ir.IRBuilder, x: Any, y: Any) -> Any:
    """In each half: the sums of x's two neighbouring pairs, then of y's."""
    left = [0, 2, 8, 10, 4, 6, 12, 14]
    return builder.fadd(shuffle(builder, x, y, left), shuffle(builder, x, y, [pick + 1 for pick in left]))


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the elements, always in the same order."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        x = values[0]
        for half in (4, 2, 1):
            low, high = list(range(half)), list(range(half, 2 * half))
            x = builder.fadd(shuffle(builder, x, x, low), shuffle(builder, x, x, high))
        return builder.extract_element(x, _I32(0))

    return types.float32(vec), emit


@intrinsic
def totals(_: Any, array: Any, offset: Any) -> Any:
    """The sums of eight vectors that lie end to end, as one vector."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        start = address_of(context, builder, signature, values)
        sums = [emit_load(builder, builder.gep(start, [_I32(WIDTH * row)]), FLOATS) for row in range(WIDTH)]
        while len(sums) > 2:
            sums = [_pair_sums(builder, x, y) for x, y in zip(sums[::2], sums[1::2], strict=True)]
        low = [0, 1, 2, 3, 8, 9, 10, 11]
        x, y = sums
        return builder.fadd(shuffle(builder, x, y, low), shuffle(builder, x, y, [pick + 4 for pick in low]))

    return vec(array, offset), emit
