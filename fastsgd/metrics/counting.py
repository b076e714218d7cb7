"""Adding many scores to bins without sorting them, where close scores have to share a bin anyway.

The scores are dealt by their highest bits into *buckets*, each a range of 4,096 possible bins. A bucket's bins
fit the processor's cache, so its scores, and the bins that it had before, are simply added to their places.
The result is the table that sorting and merging would give.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.metrics.bins import HIGH, LOW, NEGATIVE, POSITIVE, Bins

Numbers = NDArray[np.int64]
Map = Callable[..., Any]  # `map`, or a pool's

LEAST_ROWS = 1 << 16
_BITS = 12  # of a bin's place in its bucket
_SAMPLE = 1 << 14
_ROWS_A_BUCKET = 16  # at least, counting empty buckets
_PLACES_A_ROW = 8  # at most; clearing more of them costs as much as sorting
_u = np.uint64


class _Dealt(NamedTuple):
    """Scores and earlier bins, by bucket, from the highest score down."""

    top: int  # the bits of a rank below those of its bucket
    first: int  # the first bucket's number
    edges: Numbers  # of each bucket's scores
    words: NDArray[np.uint64]  # each score's rank but its sign, which its bucket tells, and then its label
    weights: NDArray[np.float64]
    table_edges: Numbers
    table: NDArray[np.float64]


def counted(
    bins: Bins,
    scores: NDArray[Any],
    positive: NDArray[np.uint8],
    weights: NDArray[np.float64],
    max_bins: int,
    lanes: int,
    map_lanes: Map,
) -> Bins | None:
    """`bins` with these rows added, or None where they are better sorted. Empty `weights` are ones."""
    shift = 0 if len(scores) < LEAST_ROWS else bins.shift or _likely_shift(scores, max_bins)
    if not 0 < shift < 63 - _BITS:
        return None
    if (dealt := _deal(bins.table, scores, positive, weights, shift + _BITS, lanes, map_lanes)) is None:
        return None
    work = np.diff(dealt.edges) + np.diff(dealt.table_edges)
    buckets = np.flatnonzero(work)
    ends = np.cumsum(work[buckets] + (1 << _BITS))
    cuts = np.searchsorted(ends, np.arange(lanes + 1) * ends[-1] // lanes, "right")
    shares = list(itertools.starmap(slice, itertools.pairwise(cuts)))
    filled = np.empty((len(buckets), _BITS + 1), np.int64)  # by bucket, and by further bits dropped
    list(
        map_lanes(
            lambda own: _count_bins(dealt, buckets[own], np.empty(1 << _BITS, np.uint8), filled[own]), shares
        )
    )
    further = np.count_nonzero(filled.sum(axis=0) > max_bins)
    # A guess that fits may not be the least that does.
    if further > _BITS or (not further and shift > bins.shift):
        return None
    stops = np.cumsum(filled[:, further])
    table, starts = np.empty((stops[-1], 4)), stops - filled[:, further]

    def fill(own: slice) -> None:
        places = np.tile([np.inf, -np.inf, 0, 0], (1 << int(_BITS - further), 1))
        _fill_bins(dealt, buckets[own], starts[own], stops[own], shift + int(further), places, table)

    list(map_lanes(fill, shares))
    return Bins(table, shift + int(further))


def _likely_shift(scores: NDArray[Any], max_bins: int) -> int:
    """The most bits that can be dropped while, by a sample, the bins stay too many. 0 if they seem to be few."""
    sample = np.sort(scores[:: len(scores) // _SAMPLE])
    if np.count_nonzero(sample[1:] == sample[:-1]) * max_bins > len(sample) ** 2 / 2:
        return 0
    ranks = [_rank_of(score) for score in sample[::32].tolist()]
    spans, rows = -np.diff(np.array(ranks, float)), len(scores) / len(ranks)
    places = spans / 2.0 ** np.arange(1, 63)[:, None] + 1e-9
    return int(np.count_nonzero((places * -np.expm1(-rows / places)).sum(axis=1) > 1.1 * max_bins))


def _deal(
    table: NDArray[np.float64],
    scores: NDArray[Any],
    positive: NDArray[np.uint8],
    weights: NDArray[np.float64],
    top: int,
    lanes: int,
    map_lanes: Map,
) -> _Dealt | None:
    first = _rank_of(max([scores.max(), *table[:1, HIGH]])) >> top
    buckets = (_rank_of(min([scores.min(), *table[-1:, LOW]])) >> top) - first + 1
    if buckets * _ROWS_A_BUCKET > len(scores):
        return None
    shares = [slice(lane * len(scores) // lanes, (lane + 1) * len(scores) // lanes) for lane in range(lanes)]
    counts, table_edges = np.zeros((lanes, buckets), np.int64), np.empty(buckets + 1, np.int64)
    list(map_lanes(lambda own, tally: _count_scores(scores[own], top, first, tally), shares, counts))
    _find_buckets(table, top, first, table_edges)
    sizes = counts.sum(axis=0)
    if np.count_nonzero(sizes + np.diff(table_edges)) << _BITS > _PLACES_A_ROW * (len(scores) + len(table)):
        return None
    edges = np.append(0, np.cumsum(sizes))
    dealt = _Dealt(top, first, edges, np.empty(len(scores), _u), np.empty(len(weights)), table_edges, table)
    cursors = edges[:-1] + np.cumsum(counts, axis=0) - counts
    list(
        map_lanes(lambda own, at: _move(scores[own], positive[own], weights[own], at, dealt), shares, cursors)
    )
    return dealt


def _rank_of(score: float) -> int:
    return int(_rank.py_func(np.float64(score)))  # type: ignore[attr-defined]


@inline
def _rank(score: float) -> int:
    """A number that rises as the score falls. Adding zero makes -0.0 into 0.0."""
    bits = np.float64(score + 0.0).view(np.int64)
    return ~(bits ^ ((bits >> 63) & 0x7FFF_FFFF_FFFF_FFFF))  # type: ignore[return-value]


@inline
def _word(rank: int, label: int) -> np.uint64:
    return (_u(rank) << _u(1)) | _u(label)


@inline
def _score(word: np.uint64, bucket: int) -> float:
    return _u((word >> _u(1)) ^ ((_u(1) << _u(63)) - _u(bucket < 0))).view(np.float64)


@inline
def _place(word: np.uint64, top: int, shift: int) -> np.uint64:
    return (word >> _u(shift + 1)) & _u((1 << (top - shift)) - 1)


@bare_kernel
def _count_scores(scores: NDArray[Any], top: int, first: int, counts: Numbers) -> None:
    for at in range(len(scores)):
        counts[_u((_rank(scores[at]) >> top) - first)] += 1


@bare_kernel
def _find_buckets(table: NDArray[np.float64], top: int, first: int, edges: Numbers) -> None:
    low = 0
    for bucket in range(len(edges)):
        high = len(table) if low < len(table) and _rank(table[low, LOW]) >> top < first + bucket else low
        while low < high:
            middle = (low + high) // 2
            if _rank(table[middle, LOW]) >> top < first + bucket:
                low = middle + 1
            else:
                high = middle
        edges[bucket] = low


@bare_kernel
def _move(
    scores: NDArray[Any],
    positive: NDArray[np.uint8],
    weights: NDArray[np.float64],
    cursors: Numbers,
    dealt: _Dealt,
) -> None:
    for at in range(len(scores)):
        rank = _rank(scores[at])
        bucket = _u((rank >> dealt.top) - dealt.first)
        to = _u(cursors[bucket])
        cursors[bucket] = to + _u(1)
        dealt.words[to] = _word(rank, positive[at] != 0)
        if len(weights):
            dealt.weights[to] = weights[at]


@bare_kernel
def _count_bins(dealt: _Dealt, buckets: Numbers, used: NDArray[np.uint8], filled: Numbers) -> None:
    top, shift = dealt.top, dealt.top - _BITS
    for number, bucket in enumerate(buckets):
        used[:] = 0
        for at in range(_u(dealt.edges[bucket]), _u(dealt.edges[bucket + 1])):
            used[_place(dealt.words[at], top, shift)] = 1
        for at in range(_u(dealt.table_edges[bucket]), _u(dealt.table_edges[bucket + 1])):
            used[_place(_word(_rank(dealt.table[at, LOW]), 0), top, shift)] = 1
        for further in range(_BITS + 1):
            count = 0
            for at in range(_u(len(used) >> further)):
                count += used[at]
            for at in range(_u(len(used) >> (further + 1))):
                used[at] = used[at + at] | used[at + at + _u(1)]
            filled[number, further] = count


@bare_kernel
def _fill_bins(
    dealt: _Dealt,
    buckets: Numbers,
    starts: Numbers,
    stops: Numbers,
    shift: int,
    places: NDArray[np.float64],
    table: NDArray[np.float64],
) -> None:
    """`places` are empty bins before, and again after each bucket."""
    for number, bucket in enumerate(buckets):
        for at in range(_u(dealt.table_edges[bucket]), _u(dealt.table_edges[bucket + 1])):
            to = _place(_word(_rank(dealt.table[at, LOW]), 0), dealt.top, shift)
            _widen(places, to, dealt.table[at, LOW], dealt.table[at, HIGH])
            places[to, NEGATIVE] += dealt.table[at, NEGATIVE]
            places[to, POSITIVE] += dealt.table[at, POSITIVE]
        for at in range(_u(dealt.edges[bucket]), _u(dealt.edges[bucket + 1])):
            word = dealt.words[at]
            score = _score(word, dealt.first + bucket)
            to = _place(word, dealt.top, shift)
            _widen(places, to, score, score)
            places[to, _u(NEGATIVE) + (word & _u(1))] += dealt.weights[at] if len(dealt.weights) else 1.0
        place, row = _u(0), _u(starts[number])
        # An empty bin is written too, and then written over: no branch mispredicts.
        while row < _u(stops[number]):
            low, high = places[place, LOW], places[place, HIGH]
            negative, positive = places[place, NEGATIVE], places[place, POSITIVE]
            table[row, LOW], table[row, HIGH] = low, high
            table[row, NEGATIVE], table[row, POSITIVE] = negative, positive
            row += _u(low <= high)
            places[place, LOW], places[place, HIGH] = np.inf, -np.inf
            places[place, NEGATIVE] = places[place, POSITIVE] = 0
            place += _u(1)


@inline
def _widen(places: NDArray[np.float64], at: np.uint64, low: float, high: float) -> None:
    least, most = places[at, LOW], places[at, HIGH]
    places[at, LOW], places[at, HIGH] = (low if low < least else least), (high if high > most else most)
