"""What one pass tells of the data: its counts, and how its labels lie. Those of several tasks merge."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.core.settings import MAX_HASH_BITS
from fastsgd.core.slot_index import Slots
from fastsgd.stream.plan import Plan
from fastsgd.stream.reading.reader import EncodedChunk

Floats = NDArray[np.float64]
_LOWEST = 1024
BlockKey = tuple[int, int]  # the numbers of a part and of its block


def _plus(total: Floats, more: Floats) -> Floats:
    if len(total) == len(more):
        return total + more
    size = max(len(total), len(more))
    return np.pad(total, (0, size - len(total))) + np.pad(more, (0, size - len(more)))


def count_codes(codes: NDArray[np.uint16], weights: Floats | None = None) -> Floats:
    if weights is None and codes.max(initial=0) <= 1:
        ones = np.count_nonzero(codes)
        return np.array([len(codes) - ones, ones], float)
    return np.bincount(codes, weights).astype(float)


@dataclass
class Counts:
    step: int = 0  # rows in each entry of `along`; 0 where it is not kept
    rows: int = 0
    labelled: Floats = field(default_factory=lambda: np.zeros(0))  # by label code, the rows with any weight
    mass: Floats = field(default_factory=lambda: np.zeros(0))  # by label code, the sum of weights
    block_rows: dict[BlockKey, int] = field(default_factory=dict)
    along: dict[BlockKey, list[tuple[int, Floats]]] = field(default_factory=dict)  # rows, and their labels
    pairs: int = 0  # of adjacent rows that were compared
    changes: int = 0  # the pairs whose labels differ
    skipped: int = 0
    first_skipped: str | None = None
    # Known only where the features were read too.
    nbytes: int = 0
    nonzeros: int = 0
    entries: int = 0  # of the chunks' dictionaries
    slots: int = 0  # the indices that the rows bring, up to the largest
    largest: float = 0.0  # of the sparse values' magnitudes
    lowest: Slots = field(default_factory=lambda: np.zeros(0, np.uint32))  # of the distinct hashed slots

    def add(self, chunk: EncodedChunk, rows: Rows) -> None:
        """Count a chunk, of which `rows` are the good rows."""
        key = chunk.ref.part, chunk.ref.block.number
        self.block_rows[key] = self.block_rows.get(key, 0) + len(rows)
        self.rows, self.nbytes = self.rows + len(rows), self.nbytes + rows.nbytes
        self.skipped += len(chunk.rows) - len(rows)
        self.first_skipped = self.first_skipped or chunk.faults.first
        self.pairs += max(len(rows.codes) - 1, 0)
        self.changes += int(np.count_nonzero(rows.codes[1:] != rows.codes[:-1]))
        if len(rows.weights):
            labelled, mass = count_codes(rows.codes[rows.weights > 0]), count_codes(rows.codes, rows.weights)
        else:
            labelled = mass = count_codes(rows.codes)
        self.labelled, self.mass = _plus(self.labelled, labelled), _plus(self.mass, mass)
        if len(rows.indices):
            self.nonzeros += len(rows.indices)
            self.entries += len(rows.slots)
            self.keep_lowest(rows.slots)
            self.slots = 0 if len(rows.slots) else max(self.slots, int(rows.indices.max()) + 1)
            extremes = (rows.values.max(), -rows.values.min()) if len(rows.values) else (1,)
            self.largest = max(self.largest, *map(float, extremes))
        for first in range(0, len(rows), self.step) if self.step else ():
            found, codes = self.along.setdefault(key, []), rows.codes[first : first + self.step]
            count, labels = len(codes), count_codes(codes)
            if found and found[-1][0] + count <= self.step:
                earlier = found.pop()
                count, labels = count + earlier[0], _plus(labels, earlier[1])
            found.append((count, labels))

    def merge(self, other: "Counts", recode: NDArray[np.uint16]) -> None:
        """Add the counts of other blocks, whose label codes become these through `recode`."""

        def recoded(values: Floats) -> Floats:
            known = min(len(values), len(recode))
            return np.bincount(recode[:known], values[:known], recode.max(initial=0) + 1).astype(float)

        self.labelled = _plus(self.labelled, recoded(other.labelled))
        self.mass = _plus(self.mass, recoded(other.mass))
        self.block_rows |= other.block_rows
        for key, found in other.along.items():
            self.along[key] = [(rows, recoded(labels)) for rows, labels in found]
        self.first_skipped = self.first_skipped or other.first_skipped
        for name in ("rows", "pairs", "changes", "skipped", "nbytes", "nonzeros", "entries"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.slots, self.largest = max(self.slots, other.slots), max(self.largest, other.largest)
        self.keep_lowest(other.lowest)

    def keep_lowest(self, slots: Slots) -> None:
        slots = slots[slots < (self.lowest[-1] if len(self.lowest) == _LOWEST else 2**MAX_HASH_BITS)]
        slots = np.sort(np.append(self.lowest, slots))
        self.lowest = slots[np.diff(slots, prepend=-1) > 0][:_LOWEST]

    @property
    def distinct(self) -> float:
        """Estimate the number of hashed features, to about 3%, from how closely the lowest slots lie."""
        count = len(self.lowest)
        return count if count < _LOWEST else (count - 1) * 2.0**MAX_HASH_BITS / int(self.lowest[-1])

    def by_code(self, codes: int) -> tuple[Floats, Floats]:
        """`labelled` and `mass`, with exactly one entry for each code."""
        return _plus(self.labelled, np.zeros(codes))[:codes], _plus(self.mass, np.zeros(codes))[:codes]

    @property
    def likeness(self) -> float:
        """The correlation between the labels of adjacent rows: 0 in a random order, and 1 if sorted by label."""
        shares = self.labelled / (self.labelled.sum() or 1)
        expected = self.pairs * (1 - shares @ shares)
        return float(np.clip(1 - self.changes / expected, 0, 1)) if expected else 1.0

    def mixes(self, blocks: list[BlockKey], plan: Plan) -> bool:
        """Whether streaming these blocks as they are would give every buffer its fair share of each label.

        A buffer is unfair if its rate of some label is both beyond chance, and far enough from the overall rate
        to cost a hundredth of a percent of that label's entropy.
        """
        return all(
            self._is_fair([blocks[at] for at in plan.block_order(trial, len(blocks))], plan)
            for trial in range(3)
        )

    def _is_fair(self, blocks: list[BlockKey], plan: Plan) -> bool:
        steps = [encoded for block in blocks for encoded in self.along.get(block, [])]
        edges = np.cumsum([0] + [count for count, _ in steps])
        cuts = np.array([plan.start(buffer) for buffer in range(plan.buffers + 1)])
        for code in range(max(len(counts) for _, counts in steps)):
            seen = np.cumsum([0] + [counts[code] if code < len(counts) else 0 for _, counts in steps])
            if not 0 < (rate := seen[-1] / edges[-1]) < 1:
                continue
            sizes = np.diff(cuts)
            distance = (np.diff(np.interp(cuts, edges, seen)) / sizes - rate) ** 2 / (rate * (1 - rate))
            entropy = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
            if ((distance * sizes > 25) & (distance / 2 > 1e-4 * entropy)).any():
                return False
        return True
