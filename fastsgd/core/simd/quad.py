"""Four running sums of float64 in one register. Nothing is fused, so each has the bits of plain arithmetic."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastsgd.core.simd.memory import address_of, emit_load

_DOUBLES = ir.VectorType(ir.DoubleType(), 4)


@intrinsic
def quad_sums(_: Any, matrix: Any, offset: Any, centre: Any, weights: Any, quads: Any) -> Any:
    """The sums of (value - centre) * weight over `4 * quads` elements from `offset`, by position modulo four."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: list[Any]) -> Any:
        row, kind = address_of(context, builder, signature, values), context.get_value_type(matrix.dtype)
        factors = [context.make_array(signature.args[at])(context, builder, values[at]).data for at in (2, 3)]
        sums = cgutils.alloca_once(builder, _DOUBLES)
        builder.store(_DOUBLES([0.0] * 4), sums)
        with cgutils.for_range(builder, values[4]) as loop:
            at = builder.shl(loop.index, loop.index.type(2))
            raw = emit_load(builder, builder.gep(row, [at]), ir.VectorType(kind, 4))
            wide = raw if matrix.dtype == types.float64 else builder.fpext(raw, _DOUBLES)
            shift, factor = (emit_load(builder, builder.gep(each, [at]), _DOUBLES) for each in factors)
            builder.store(
                builder.fadd(builder.load(sums), builder.fmul(builder.fsub(wide, shift), factor)), sums
            )
        found = builder.load(sums)
        return cgutils.pack_array(
            builder, [builder.extract_element(found, ir.IntType(32)(at)) for at in range(4)]
        )

    return types.UniTuple(types.float64, 4)(matrix, offset, centre, weights, types.intp), emit
