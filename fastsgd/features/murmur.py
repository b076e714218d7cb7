"""MurmurHash3 (x86, 32 bits), by Austin Appleby's public description. Saved models depend on it for ever."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.scalar import word_at

_w = np.uint32
_u = np.uint64
SHORT = 11  # bytes that `murmur_short` takes


@inline
def _rotate(word: np.uint32, by: int) -> np.uint32:
    return _w(_w(word << _w(by)) | _w(word >> _w(32 - by)))


@inline
def _scramble(word: np.uint32) -> np.uint32:
    return _w(_rotate(_w(word * _w(0xCC9E2D51)), 15) * _w(0x1B873593))


@inline
def _absorb(state: np.uint32, word: np.uint32) -> np.uint32:
    return _w(_rotate(_w(state ^ _scramble(word)), 13) * _w(5) + _w(0xE6546B64))


@inline
def _finish(state: np.uint32, length: int | np.uint32) -> np.uint32:
    state = _w(state ^ _w(length))
    state = _w(_w(state ^ (state >> _w(16))) * _w(0x85EBCA6B))
    state = _w(_w(state ^ (state >> _w(13))) * _w(0xC2B2AE35))
    return _w(state ^ (state >> _w(16)))


@inline
def murmur(data: NDArray[np.uint8], start: int, stop: int, seed: np.uint32, fold: int) -> np.uint32:
    """The hash of `data[start:stop]`, with the bits of `fold` set in every byte first."""
    state, at = _w(seed), start
    while at + 4 <= stop:
        low = _w(data[_u(at)]) | _w(data[_u(at + 1)]) << _w(8)
        word = low | _w(data[_u(at + 2)]) << _w(16) | _w(data[_u(at + 3)]) << _w(24)
        state = _absorb(state, _w(word | _w(fold * 0x01010101)))
        at += 4
    rest = _w(0)
    for back in range(stop - 1, at - 1, -1):
        rest = _w(rest << _w(8) | _w(data[_u(back)] | fold))
    return _finish(_w(state ^ _scramble(rest)), stop - start)


@inline
def murmur_word(word: np.uint32, seed: np.uint32) -> np.uint32:
    """The hash of a word's four bytes, lowest first."""
    return _finish(_absorb(_w(seed), _w(word)), 4)


@inline
def load_short(
    data: NDArray[np.uint8], start: int, stop: int
) -> tuple[np.uint32, np.uint32, np.uint32, np.uint32]:
    """The first two blocks of `data[start:stop]`, its last bytes and its length. It reads 20 bytes from `start`."""
    head, rest = word_at(data, start), word_at(data, start + (stop - start & 12))
    return _w(head), _w(head >> _u(32)), _w(rest), _w(stop - start)


@inline
def murmur_short(
    first: np.uint32, second: np.uint32, rest: np.uint32, length: np.uint32, seed: np.uint32
) -> np.uint32:
    """`murmur` of what `load_short` gave, with no branch, so that a loop of it vectorises."""
    once = _absorb(seed, first)
    twice = _absorb(once, second)
    state = twice if length >= _w(8) else once if length >= _w(4) else seed
    kept = _w(_w(_w(1) << _w(_w(length << _w(3)) & _w(24))) - _w(1))
    return _finish(_w(state ^ _scramble(_w(rest & kept))), length)
