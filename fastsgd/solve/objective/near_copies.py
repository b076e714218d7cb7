"""Finding *near copies*: rows that have most of their slots in common.

The rows to look for are listed under their rarest slots. Another row is compared only with the one that it meets most.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.memory import prefetch
from fastsgd.solve.kernels.products import Indices
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.sample import Sample

Numbers = NDArray[np.int32]
_NEAR = 0.6  # of their slots, that two near copies share
_LISTINGS, _RARE = 8, 64  # of a row, at most; and the uses of a slot that it may be listed under
_UNLISTED = _RARE + 1 << 32
_MET = 0.25  # of a row's listings, short of which another is not compared with it
_REMEMBERED = 2048  # tiles, which take about a kilobyte each


class Originals(NamedTuple):
    """A row without rare slots is never found."""

    indptr: NDArray[np.int64]
    indices: Indices
    is_listing: NDArray[np.bool_]  # by coordinate. It stays in the processor's cache, as `starts` would not.
    starts: Numbers  # by coordinate, in `listed`
    listed: Numbers
    needed: NDArray[np.float64]  # by row: the listings that a near copy meets

    @classmethod
    def of(cls, sample: Sample, fewest_uses: int = 1) -> "Originals":
        (lengths, indices), coordinates = sample.list_slots(), sample.coordinates.size
        indptr, uses = np.append(0, np.cumsum(lengths)), np.bincount(indices, minlength=coordinates)
        # A slot that two rows use is no accident of one of them, such as a typing error.
        ranks = np.where((uses >= fewest_uses) & (uses <= _RARE), np.maximum(uses, 2), _RARE + 1)
        rarest = np.full((len(lengths), _LISTINGS), _UNLISTED)
        _keep_rarest(indptr, indices, ranks.astype(np.uint8), rarest)
        is_listed = rarest < _UNLISTED
        pairs = np.sort((rarest[is_listed] & 0xFFFFFFFF) << 32 | np.nonzero(is_listed)[0])
        starts = np.append(0, np.cumsum(np.bincount(pairs >> 32, minlength=coordinates))).astype(np.int32)
        needed = _MET * is_listed.sum(axis=1)
        return cls(indptr, indices, np.diff(starts) > 0, starts, pairs.astype(np.int32), needed)

    def find(self, tile: "Tile | Originals") -> Numbers:
        """Give for each row the original that it is a near copy of, or -1. Their own rows find only earlier ones."""
        found, marks = np.empty(len(tile.indptr) - 1, np.int32), np.zeros(len(self.starts), np.uint8)
        votes, met = np.zeros((2, len(self.indptr)), np.int32)
        _find(
            *self,
            tile.indptr,
            tile.indices,
            tile is self,
            marks,
            votes,
            met,
            np.empty(len(tile.indices), np.uint32),
            found,
        )
        return found


class NearCopies:
    """Some originals with their near copies. Passes cut the rows alike, so the first one's search serves the others."""

    def __init__(self, originals: Originals) -> None:
        self._originals, self._found = originals, dict[tuple[int, int], bytes]()

    def cover(self, tile: Tile, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        if (bits := self._found.get(key := (int(numbers[0]), len(numbers)))) is None:
            bits = np.packbits(self._originals.find(tile) >= 0).tobytes()
            if len(self._found) < _REMEMBERED:
                self._found[key] = bits
        return np.unpackbits(np.frombuffer(bits, np.uint8), count=len(numbers)).view(np.bool_)


@bare_kernel
def _keep_rarest(
    indptr: NDArray[np.int64], indices: Indices, ranks: NDArray[np.uint8], rarest: NDArray[np.int64]
) -> None:
    """Keep in order each row's least slots, with their ranks above them."""
    for row in range(len(rarest)):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            key = np.int64(ranks[indices[at]]) << 32 | indices[at]
            if key < rarest[row, _LISTINGS - 1]:
                for place in range(_LISTINGS):
                    rarest[row, place], key = min(key, rarest[row, place]), max(key, rarest[row, place])


@inline
def _pick_listed(own: Indices, is_listing: NDArray[np.bool_], out: Indices) -> int:
    """Copy the slots that list a row, and count them. A branch for each would often be guessed wrong."""
    count = np.uint64(0)
    for at in range(np.uint64(len(own))):
        out[count] = index = own[at]
        count += np.uint64(is_listing[index])
    return int(count)


@inline
def _is_near(own: Indices, other: Indices, marks: NDArray[np.uint8]) -> bool:
    shared = 0
    for index in other:
        marks[index] = 1
    for index in own:
        shared += marks[index]
    for index in other:
        marks[index] = 0
    return 2 * shared >= _NEAR * (len(own) + len(other))


@bare_kernel
def _find(
    ends: NDArray[np.int64],
    known: Indices,
    is_listing: NDArray[np.bool_],
    starts: Numbers,
    listed: Numbers,
    needed: NDArray[np.float64],
    indptr: NDArray[np.int64],
    indices: Indices,
    only_earlier: bool,
    marks: NDArray[np.uint8],
    votes: Numbers,
    met: Numbers,
    picked: Indices,
    found: Numbers,
) -> None:
    """`marks` and `votes` are 0 between two rows."""
    for row in range(len(found)):
        own, last = indices[indptr[row] : indptr[row + 1]], row if only_earlier else len(needed)
        count = best = 0
        picks = picked[: _pick_listed(own, is_listing, picked)]
        for index in picks:
            prefetch(listed, starts[index])
        for index in picks:
            for at in range(starts[index], starts[index + 1]):
                if listed[at] < last:
                    met[count] = listed[at]
                    count += votes[listed[at]] == 0
                    votes[listed[at]] += 1
        for other in met[:count]:
            best = max(best, np.int64(votes[other]) << 32 | other)
            votes[other] = 0
        winner = best & 0xFFFFFFFF
        is_likely = count > 0 and best >> 32 >= needed[winner]
        found[row] = (
            winner if is_likely and _is_near(own, known[ends[winner] : ends[winner + 1]], marks) else -1
        )
