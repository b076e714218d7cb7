"""Scalar instructions that Numba has no spelling for, which the text parsers need."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _load(context: Any, builder: Any, signature: Any, arguments: Any, size: int) -> Any:
    text, at = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1]
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(size - 1))):
            cgutils.do_boundscheck(context, builder, index, text.nitems)
    address = builder.bitcast(builder.gep(text.data, [at]), ir.IntType(8 * size).as_pointer())
    return builder.load(address, align=1)


@intrinsic
def byte_at(typing: Any, text: Any, at: Any) -> Any:
    """`text[at]` as an int64, with no test for a negative index."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(_load(context, builder, signature, arguments, 1), ir.IntType(64))

    return types.int64(text, types.int64), build


@intrinsic
def word_at(typing: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `at`, the first in the lowest bits."""
    return types.uint64(text, types.int64), functools.partial(_load, size=8)


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


@intrinsic
def high_product(typing: Any, left: Any, right: Any) -> Any:
    """The upper 64 bits of a 128-bit product."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in arguments))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), build


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """2.0 ** exponent, for exponents from -1022 to 1023."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        return builder.bitcast(builder.shl(builder.add(arguments[0], word(1023)), word(52)), ir.DoubleType())

    return types.float64(types.int64), build
