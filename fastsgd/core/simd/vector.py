"""Arithmetic that reads as mathematics and runs two ways: on NumPy arrays, and in kernels on eight floats.

Inside a kernel a `Vec` is one LLVM vector of eight float32, so a loss or an update rule written with the
functions here is vectorised by construction, `exp` included, on any processor. Called from Python, the same
function is plain NumPy, in the precision of its arguments.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from fastsgd.core.jit import INLINE_FLAGS

F = TypeVar("F", bound=Callable[..., Any])
Vec: TypeAlias = Any

WIDTH = 8
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTS = ir.VectorType(ir.IntType(32), WIDTH)
BITS = ir.VectorType(ir.IntType(1), WIDTH)
FUSE = ("contract",)  # allows fused multiply-add, and nothing else of fastmath


class VectorType(types.Type):
    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        self.llvm = llvm


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm)


vec = VectorType("float32x8", FLOATS)
mask = VectorType("boolx8", BITS)


def formula(function: F) -> F:
    """Let kernels call a function of `Vec`s, which stays a plain function for Python."""
    return register_jitable(**INLINE_FLAGS)(function)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def spread(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, INTS([0] * WIDTH))


def any_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", builder.bitcast(bits, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))


def _all(value: float) -> ir.Constant:
    return FLOATS([float(value)] * WIDTH)


def _define(function: Callable[..., Any], arity: int, result: VectorType, emit: Callable[..., Any]) -> None:
    """Give `function` a meaning in kernels where any argument is a vector. Scalars are spread to match."""

    def typed(*kinds: Any) -> VectorType | None:
        known = all(isinstance(kind, VectorType | types.Number) for kind in kinds)
        return result if known and any(isinstance(kind, VectorType) for kind in kinds) else None

    typers = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        vectors = [
            value
            if isinstance(kind, VectorType)
            else spread(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    lower_builtin(function, VectorType, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(function, types.Number, VectorType)(lower)


def _vectorised(emit: Callable[..., Any]) -> Callable[[F], F]:
    def register(function: F) -> F:
        _define(function, function.__code__.co_argcount, vec, emit)
        return function

    return register


def _arithmetic(instruction: str) -> Callable[..., ir.Value]:
    return lambda builder, x, y: getattr(builder, instruction)(x, y, flags=FUSE)


def _comparison(symbol: str) -> Callable[..., ir.Value]:
    return lambda builder, x, y: (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(
        symbol, x, y
    )


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, vec, _arithmetic(_instruction))
    _define(getattr(operator, "i" + _name), 2, vec, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), 2, mask, _comparison(_symbol))
_define(operator.neg, 1, vec, lambda builder, x: builder.fneg(x))
_define(abs, 1, vec, lambda builder, x: call(builder, "llvm.fabs.v8f32", FLOATS, x))


def _emit_maximum(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", y, x), y, x)


def _emit_minimum(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", y, x), y, x)


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    total = _all(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = builder.fadd(builder.fmul(total, x, flags=FUSE), _all(coefficient), flags=FUSE)
    return total


def _split_exp(builder: ir.IRBuilder, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """exp(x) as 2^k * (1 + p). Below -60 it stops falling, so that no product of it is a slow subnormal."""
    x = _emit_minimum(builder, _emit_maximum(builder, x, _all(-60)), _all(60))
    # Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits.
    magic = _all(1.5 * 2**23 + 127)
    shifted = builder.fadd(builder.fmul(x, _all(1 / math.log(2)), flags=FUSE), magic, flags=FUSE)
    whole = builder.fsub(shifted, magic)
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, INTS), INTS([23] * WIDTH)), FLOATS)
    rest = builder.fsub(x, builder.fmul(whole, _all(math.log(2)), flags=FUSE), flags=FUSE)
    series = _polynomial(builder, rest, [1 / math.factorial(n) for n in range(1, 7)])
    return power, builder.fmul(rest, series, flags=FUSE)


def _emit_exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    power, part = _split_exp(builder, x)
    return builder.fadd(builder.fmul(power, part, flags=FUSE), power, flags=FUSE)


def _emit_expm1(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    # A penalty's decay is nearly always small, and then five terms of the series are exact in float32.
    result = cgutils.alloca_once(builder, FLOATS)
    builder.store(
        builder.fmul(x, _polynomial(builder, x, [1 / math.factorial(n) for n in range(1, 6)]), flags=FUSE),
        result,
    )
    large = builder.fcmp_ordered(">", call(builder, "llvm.fabs.v8f32", FLOATS, x), _all(0.1))
    with builder.if_then(any_bit(builder, large), likely=False):
        power, part = _split_exp(builder, x)
        whole = builder.fadd(builder.fmul(power, part, flags=FUSE), builder.fsub(power, _all(1)), flags=FUSE)
        builder.store(builder.select(large, whole, builder.load(result)), result)
    return builder.load(result)


def _emit_log1p(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    # log(1 + x) = 2 atanh(s), where s = x / (2 + x) is at most a third.
    s = builder.fdiv(x, builder.fadd(x, _all(2)))
    return builder.fmul(s, _polynomial(builder, builder.fmul(s, s), [2 / n for n in range(1, 14, 2)]))


@_vectorised(lambda builder, condition, x, y: builder.select(condition, x, y))
def where(condition: Vec, x: Vec, y: Vec) -> Vec:
    return np.where(condition, x, y)


@_vectorised(_emit_maximum)
def maximum(x: Vec, y: Vec) -> Vec:
    """The larger value. A NaN in `x` is kept, and one in `y` is passed over."""
    return np.where(y > x, y, x)


@_vectorised(_emit_minimum)
def minimum(x: Vec, y: Vec) -> Vec:
    """The smaller value. A NaN in `x` is kept, and one in `y` is passed over."""
    return np.where(y < x, y, x)


@_vectorised(lambda builder, x: call(builder, "llvm.sqrt.v8f32", FLOATS, x))
def sqrt(x: Vec) -> Vec:
    return np.sqrt(x)


@_vectorised(_emit_exp)
def exp(x: Vec) -> Vec:
    """In kernels, for arguments within 60 of zero; others count as -60 or 60."""
    return np.exp(x)


@_vectorised(_emit_expm1)
def expm1(x: Vec) -> Vec:
    return np.expm1(x)


@_vectorised(_emit_log1p)
def log1p(x: Vec) -> Vec:
    """In kernels, for arguments from 0 to 1."""
    return np.log1p(x)
