"""The positive and negative mass at each score, in a bounded number of bins.

A score's key is its float64 bits, made to sort as the scores do. Scores share a bin when their keys agree
after dropping the `shift` lowest bits, and `shift` is the least that leaves at most `max_bins` bins. So the
bins depend only on the data, not on its order, its chunks or its merges.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from fastsgd.core.jit import bare_kernel, inline

# The columns of a table, whose rows are bins from the highest score down.
LOW, HIGH, NEGATIVE, POSITIVE = range(4)
CHUNK_BINS = 1 << 12


@dataclass(frozen=True)
class Bins:
    """A table of bins. It never changes once made, so accumulators and reports share it freely."""

    table: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    shift: int = 0

    @classmethod
    def of_class(
        cls, scores: np.ndarray, weights: np.ndarray, positive: bool, shift: int, max_bins: int
    ) -> "Bins":
        """Bin one class's ascending scores, dropping at least `shift` bits. Empty `weights` are ones."""
        if not len(scores):
            return cls(shift=shift)
        if len(scores) > max_bins:
            gaps = np.zeros((4, 65), np.int64)
            _tally_gaps(scores, gaps)
            shift = _least_shift(gaps.sum(axis=0), shift, max_bins)
        edges = np.empty(min(len(scores), max_bins) + 1, np.uint32)
        count = _find_edges(scores, shift, edges)
        table = np.empty((count, 4))
        _fill(scores, weights, edges, positive, table)
        return cls(table, shift)

    def merged(self, other: "Bins", max_bins: int) -> "Bins":
        for some, none in ((self, other), (other, self)):
            if not len(none.table) and some.shift >= none.shift and len(some.table) <= max_bins:
                return some
        shift = max(self.shift, other.shift)
        table = np.empty((min(len(self.table) + len(other.table), max_bins), 4))
        gaps = np.zeros(65, np.int64)
        count = _merge(self.table, other.table, shift, table, gaps)
        if count > max_bins:
            shift = _least_shift(gaps, shift, max_bins)
            count = _merge(self.table, other.table, shift, table, gaps)
        return Bins(table[:count].copy() if 4 * count < len(table) else table[:count], shift)

    def chunks(self) -> Iterator[np.ndarray]:
        """The table in pieces that fit the cache, from the highest score down."""
        for start in range(0, len(self.table), CHUNK_BINS):
            yield self.table[start : start + CHUNK_BINS]

    def __setstate__(self, state: dict) -> None:
        # Unpickled arrays can be read-only, for which the kernels would compile again.
        self.__dict__.update(state, table=np.require(state["table"], requirements=["C", "A", "W"]))


def _least_shift(gaps: np.ndarray, shift: int, max_bins: int) -> int:
    """`gaps[z]` counts the neighbours whose keys share exactly their `z` highest bits."""
    while 1 + gaps[: 64 - shift].sum() > max_bins:
        shift += 1
    return shift


@inline
def _key(score: float) -> int:
    bits = np.float64(score).view(np.int64)
    return int(bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF))


@bare_kernel
def _tally_gaps(scores: np.ndarray, gaps: np.ndarray) -> None:
    previous = _key(scores[0])
    for i in range(len(scores)):
        key = _key(scores[i])
        # Four tallies in turn, or each increment would wait for the one before.
        gaps[np.uint64(i & 3), np.uint64(leading_zeros(key ^ previous))] += 1
        previous = key


@bare_kernel
def _find_edges(scores: np.ndarray, shift: int, edges: np.ndarray) -> int:
    """Bin `b` is `scores[edges[b]:edges[b + 1]]`. Written without a branch, which would often mispredict."""
    edges[0], count, previous = 0, 1, _key(scores[0]) >> shift
    for i in range(len(scores)):
        key = _key(scores[i]) >> shift
        count += key != previous
        edges[np.uint64(count)] = i + 1
        previous = key
    return count


@bare_kernel
def _fill(
    scores: np.ndarray, weights: np.ndarray, edges: np.ndarray, positive: bool, table: np.ndarray
) -> None:
    for b in range(len(table)):
        start, stop, row = edges[b], edges[b + 1], np.uint64(len(table) - 1 - b)
        mass = float(stop - start)
        if len(weights):
            mass = 0.0
            for i in range(start, stop):
                mass += weights[i]
        table[row, LOW], table[row, HIGH] = scores[start], scores[np.uint32(stop - 1)]
        table[row, NEGATIVE], table[row, POSITIVE] = (0.0, mass) if positive else (mass, 0.0)


@bare_kernel
def _merge(a: np.ndarray, b: np.ndarray, shift: int, table: np.ndarray, gaps: np.ndarray) -> int:
    """Merge two tables, and return the bins needed. If `table` has fewer, only `gaps` is of use."""
    i = j = count = previous = 0
    while i < len(a) or j < len(b):
        top_a = _key(a[np.uint64(i), LOW]) >> shift if i < len(a) else _key(-np.inf) >> shift
        top_b = _key(b[np.uint64(j), LOW]) >> shift if j < len(b) else _key(-np.inf) >> shift
        key = max(top_a, top_b)
        low, high, negative, positive = np.inf, -np.inf, 0.0, 0.0
        while i < len(a) and _key(a[np.uint64(i), LOW]) >> shift == key:
            row = np.uint64(i)
            low, high = a[row, LOW], max(high, a[row, HIGH])
            negative, positive, i = negative + a[row, NEGATIVE], positive + a[row, POSITIVE], i + 1
        while j < len(b) and _key(b[np.uint64(j), LOW]) >> shift == key:
            row = np.uint64(j)
            low, high = min(low, b[row, LOW]), max(high, b[row, HIGH])
            negative, positive, j = negative + b[row, NEGATIVE], positive + b[row, POSITIVE], j + 1
        if count < len(table):
            row = np.uint64(count)
            table[row, LOW], table[row, HIGH] = low, high
            table[row, NEGATIVE], table[row, POSITIVE] = negative, positive
        gaps[np.uint64(leading_zeros((key ^ previous) << shift))] += count > 0
        count, previous = count + 1, key
    return count
