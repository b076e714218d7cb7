"""Sorting scores in place, with their weights, by whichever way is fastest on this processor."""

import llvmlite.binding
import numpy as np

from fastsgd.core.jit import bare_kernel, inline

_BITS = 11  # of a digit: the places that one pass writes to then stay in the cache
_LEAST_RADIX_ROWS = 4096
# NumPy's AVX-512 sort rests on a compressing store that this processor runs slowly, at a fifth of AVX2's pace.
_NUMPY_IS_SLOW = llvmlite.binding.get_host_cpu_name() == "znver4"
_u = np.uint64


def sort_scores(scores: np.ndarray, weights: np.ndarray) -> None:
    """Put contiguous float32 or float64 scores, none of them NaN, in ascending order. `weights` may be empty."""
    if len(scores) >= _LEAST_RADIX_ROWS and (len(weights) or _NUMPY_IS_SLOW):
        _radix_sort(scores.view(f"i{scores.itemsize}"), weights)
    elif len(weights):
        order = scores.argsort(kind="stable")
        scores[:], weights[:] = scores[order], weights[order]
    else:
        scores.sort()


def _radix_sort(bits: np.ndarray, weights: np.ndarray) -> None:
    size = 8 * bits.itemsize
    counts = np.zeros((-(-size // _BITS), 1 << _BITS), np.int64)
    _count_digits(bits, size, counts)
    source, target = (bits, weights), (np.empty_like(bits), np.empty_like(weights))
    for place, tally in enumerate(counts):
        if tally.max() < len(bits):  # A digit that all share orders nothing.
            _distribute(*source, size, place * _BITS, np.cumsum(tally) - tally, *target)
            source, target = target, source
    if source[0] is not bits:
        bits[:], weights[:] = source


@inline
def _key(bits: int, size: int) -> np.uint64:
    """A number whose lowest `size` bits sort as the float with these bits does."""
    return _u(bits ^ ((np.int64(bits) >> 63) | (1 << (size - 1))))


@inline
def _digit(key: np.uint64, shift: int) -> np.uint64:
    return (key >> _u(shift)) & _u((1 << _BITS) - 1)


@bare_kernel
def _count_digits(bits: np.ndarray, size: int, counts: np.ndarray) -> None:
    for first in range(0, len(counts), 3):  # Either size of float has a multiple of three digits.
        for at in range(len(bits)):
            key = _key(bits[at], size) >> _u(first * _BITS)
            for place in range(3):
                counts[_u(first + place), _digit(key, place * _BITS)] += 1


@bare_kernel
def _distribute(
    bits: np.ndarray,
    weights: np.ndarray,
    size: int,
    shift: int,
    cursors: np.ndarray,
    moved_bits: np.ndarray,
    moved_weights: np.ndarray,
) -> None:
    """Order the rows by one digit, and keep the order of those that share it."""
    for at in range(len(bits)):
        value = bits[at]
        digit = _digit(_key(value, size), shift)
        to = cursors[digit]
        cursors[digit] = to + 1
        moved_bits[_u(to)] = value
        if len(weights):
            moved_weights[_u(to)] = weights[at]
