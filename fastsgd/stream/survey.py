"""What one look at the data tells before training: its counts, and how its labels lie."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fastsgd.reading.reader import EncodedChunk
from fastsgd.rows import Rows
from fastsgd.stream.plan import Plan


def _plus(total: NDArray[np.float64], more: NDArray[np.float64]) -> NDArray[np.float64]:
    if len(total) == len(more):
        return total + more
    size = max(len(total), len(more))
    return np.pad(total, (0, size - len(total))) + np.pad(more, (0, size - len(more)))


def count_codes(codes: NDArray[np.uint16], weights: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    if weights is None and codes.max(initial=0) <= 1:
        ones = np.count_nonzero(codes)
        return np.array([len(codes) - ones, ones], float)
    return np.bincount(codes, weights).astype(float)


@dataclass
class Survey:
    rows: int = 0
    counts: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # by code, of rows with weight
    mass: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))  # by code, the sum of weights
    weighted: bool = False
    block_rows: dict[tuple[int, int], int] = field(default_factory=dict)  # by part and block
    skipped: int = 0
    first_skipped: str | None = None
    # Known only where the features were read too.
    nonzeros: int = 0
    slots: int = 0
    largest: float = 0.0  # of the sparse values' magnitudes

    def add(self, piece: EncodedChunk, rows: Rows) -> None:
        """Count a piece, of which `rows` are the good rows."""
        key = piece.place.part, piece.place.block.number
        self.block_rows[key] = self.block_rows.get(key, 0) + len(rows)
        self.rows += len(rows)
        self.skipped += len(piece.rows) - len(rows)
        self.first_skipped = self.first_skipped or piece.faults.first
        if len(rows.weights):
            self.weighted = True
            counts, mass = count_codes(rows.codes[rows.weights > 0]), count_codes(rows.codes, rows.weights)
        else:
            counts = mass = count_codes(rows.codes)
        self.counts, self.mass = _plus(self.counts, counts), _plus(self.mass, mass)
        if len(rows.indices):
            self.nonzeros += len(rows.indices)
            self.slots = max(self.slots, int(rows.indices.max()) + 1)
            extremes = (rows.values.max(), -rows.values.min()) if len(rows.values) else (1,)
            self.largest = max(self.largest, *map(float, extremes))

    def by_code(self, values: NDArray[np.float64], codes: int) -> NDArray[np.float64]:
        """`counts` or `mass`, with exactly one entry for each code."""
        return _plus(values, np.zeros(codes))[:codes]


@dataclass
class LabelMap:
    """How the labels lie along each block, in steps of a fraction of a buffer."""

    step: int
    pieces: dict[tuple[int, int], list[tuple[int, NDArray[np.float64]]]] = field(default_factory=dict)

    def add(self, piece: EncodedChunk, rows: Rows) -> None:
        found = self.pieces.setdefault((piece.place.part, piece.place.block.number), [])
        for first in range(0, len(rows), self.step):
            codes = rows.codes[first : first + self.step]
            count, counts = len(codes), count_codes(codes)
            if found and found[-1][0] + count <= self.step:
                earlier = found.pop()
                count, counts = count + earlier[0], _plus(counts, earlier[1])
            found.append((count, counts))

    def mixes(self, blocks: list[tuple[int, int]], plan: Plan) -> bool:
        """Whether streaming these blocks as they are would give every buffer its fair share of each label.

        A buffer is unfair if its rate of some label is both beyond chance, and far enough from the overall rate
        to cost a hundredth of a percent of that label's entropy.
        """
        return all(
            self._is_fair([blocks[at] for at in plan.block_order(trial, len(blocks))], plan)
            for trial in range(3)
        )

    def _is_fair(self, blocks: list[tuple[int, int]], plan: Plan) -> bool:
        pieces = [piece for block in blocks for piece in self.pieces.get(block, [])]
        edges = np.cumsum([0] + [count for count, _ in pieces])
        cuts = np.array([plan.start(buffer) for buffer in range(plan.buffers + 1)])
        for code in range(max(len(counts) for _, counts in pieces)):
            seen = np.cumsum([0] + [counts[code] if code < len(counts) else 0 for _, counts in pieces])
            if not 0 < (rate := seen[-1] / edges[-1]) < 1:
                continue
            sizes = np.diff(cuts)
            distance = (np.diff(np.interp(cuts, edges, seen)) / sizes - rate) ** 2 / (rate * (1 - rate))
            entropy = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
            if ((distance * sizes > 25) & (distance / 2 > 1e-4 * entropy)).any():
                return False
        return True
