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
_MET = 0.25  # of a row's listings, short of which another is not compared with it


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
        rare = np.flatnonzero(((uses >= fewest_uses) & (uses <= _RARE))[indices])
        rows = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[rare].astype(np.int64)
        # A slot that two rows use is no accident of one of them, such as a typing error.
        slots = np.sort(rows << 40 | np.maximum(uses[indices[rare]], 2) << 32 | indices[rare]) & 0xFFFFFFFF
        counts = np.bincount(rows, minlength=len(lengths))
        is_listed = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows] < _LISTINGS
        pairs = np.sort((slots << 32 | rows)[is_listed])
        starts = np.append(0, np.cumsum(np.bincount(pairs >> 32, minlength=coordinates))).astype(np.int32)
        needed = _MET * np.minimum(counts, _LISTINGS)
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

    def cover(self, tile: Tile, _: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self.find(tile) >= 0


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
