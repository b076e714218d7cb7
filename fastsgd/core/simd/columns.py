"""Reading a column of numbers from its address. Its type is known only when the kernel runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastsgd.core.simd.memory import emit_load, emit_prefetch
from fastsgd.core.simd.vector import FLOATS, WIDTH, spread, vec

KINDS = [np.dtype(kind) for kind in (np.float32, np.float64, np.int32, np.int64)]
_ELEMENTS = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_DOUBLE, _I32 = ir.DoubleType(), ir.IntType(32)


def _by_kind(builder: ir.IRBuilder, values: list[Any], read: Callable[[Any], Any]) -> Any:
    """For the arguments (address, kind, row): what `read` makes of a typed pointer to that row."""
    done, results = builder.append_basic_block(), []
    blocks = [builder.append_basic_block() for _ in _ELEMENTS]
    switch = builder.switch(values[1], blocks[-1])
    for number, (block, element) in enumerate(zip(blocks, _ELEMENTS, strict=True)):
        switch.add_case(number, block)
        builder.position_at_end(block)
        results.append(read(builder.gep(builder.inttoptr(values[0], element.as_pointer()), [values[2]])))
        builder.branch(done)
    builder.position_at_end(done)
    merged = builder.phi(results[0].type)
    for result, block in zip(results, blocks, strict=True):
        merged.add_incoming(result, block)
    return merged


def _widened(builder: ir.IRBuilder, value: Any, wide: ir.Type) -> Any:
    element = getattr(value.type, "element", value.type)
    if isinstance(element, ir.IntType):
        return builder.sitofp(value, wide)
    return value if element == _DOUBLE else builder.fpext(value, wide)


@intrinsic
def number_at(_: Any, address: Any, kind: Any, row: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        return _by_kind(builder, values, lambda at: _widened(builder, builder.load(at, align=1), _DOUBLE))

    return types.float64(types.int64, types.uint8, types.int64), emit


@intrinsic
def load_run(_: Any, address: Any, kind: Any, row: Any, centre: Any, inverse: Any, rest: Any) -> Any:
    """Four vectors of (value - centre) * inverse.

    A float32 column is worked in float32, and `rest` is added for what that rounds off the centre.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        def read(start: Any) -> Any:
            element, (shift, factor) = start.type.pointee, values[3:5]
            kind, wide = ir.VectorType(element, WIDTH), ir.VectorType(_DOUBLE, WIDTH)
            found = [emit_load(builder, builder.gep(start, [_I32(WIDTH * at)]), kind) for at in range(4)]
            if kind == FLOATS:
                shift, factor = (builder.fptrunc(each, element) for each in (shift, factor))
            else:
                found = [_widened(builder, each, wide) for each in found]
            shift, factor = spread(builder, shift), spread(builder, factor)
            found = [builder.fmul(builder.fsub(each, shift), factor) for each in found]
            if kind == FLOATS:
                return cgutils.pack_array(
                    builder, [builder.fadd(each, spread(builder, values[5])) for each in found]
                )
            return cgutils.pack_array(builder, [builder.fptrunc(each, FLOATS) for each in found])

        return _by_kind(builder, values, read)

    return types.UniTuple(vec, 4)(
        types.int64, types.uint8, types.int64, types.float64, types.float64, types.float32
    ), emit


@intrinsic
def prefetch_run(_: Any, address: Any, kind: Any, row: Any) -> Any:
    """Start fetching what `load_run` will read."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> None:
        word = values[0].type
        is_wide = builder.and_(builder.zext(values[1], word), word(1))
        start = builder.add(values[0], builder.shl(values[2], builder.add(is_wide, word(2))))

        def fetch(*offsets: int) -> None:
            for offset in offsets:
                emit_prefetch(builder, builder.inttoptr(builder.add(start, word(offset)), _I32.as_pointer()))

        fetch(0, 64)
        with builder.if_then(builder.trunc(is_wide, ir.IntType(1))):
            fetch(128, 192)

    return types.void(types.int64, types.uint8, types.int64), emit
