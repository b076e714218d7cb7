"""Ranking each of very many classes against the rest, by counting scores into one grid of bins.

Sorting every class's scores would take several times as long as computing them. A score's key is the bits of
1 + |score|, with its sign: even up to 1, and logarithmic beyond, so that an outlier costs few bins. A bin is the
keys that agree after dropping `shift` bits, and `shift` is the least with which the bins span all the scores.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.metrics.bins import HIGH, LOW, NEGATIVE, POSITIVE, Bins
from fastsgd.metrics.outcomes import Outcomes
from fastsgd.metrics.pointwise import exp_of_minus, logit_terms
from fastsgd.metrics.report import Report
from fastsgd.metrics.tally import Tally

_ONE = int(np.float64(1).view(np.int64))
_LEAST_BINS, _MOST_BINS, _MOST_CELLS = 64, 4096, 1 << 23
_BAND = 64  # classes that are counted together, so that their bins stay in the cache
_CELL_BYTES = 32  # two masses, and their copy while bins widen


class ClassGrid:
    """`masses[label, class]` is a ring of bins, so that they move only when they widen."""

    def __init__(self, classes: int, kind: str, budget: int) -> None:
        affordable = min(budget // _CELL_BYTES, _MOST_CELLS) // classes
        bins = 1 << min(max(affordable, _LEAST_BINS), _MOST_BINS).bit_length() - 1
        self.kind, self.masses, self.sums = kind, np.zeros((2, classes, bins)), np.zeros((3, classes))
        self.lowest, self.highest, self.shift = 1 << 62, -1 << 62, 0  # The first two are keys.

    def add(self, actual: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> None:
        mass = np.ones(len(actual)) if weights is None else weights.astype(np.float64)
        self._span(*map(_key, (scores.min(), scores.max())))
        scratch = np.empty(scores.shape[1])
        _count(frozen(scores), actual, mass, self.shift, self.masses, scratch.view(np.int64))
        if self.kind == "logit":
            _add_sums(frozen(scores), actual, mass, self.sums, scratch)

    def merge(self, other: "ClassGrid") -> None:
        self._span(other.lowest, other.highest, other.shift)
        other._pour(self.masses, self.shift)
        self.sums += other.sums

    def reports(self, names: Sequence[Any], outcomes: Outcomes) -> Mapping[Any, Report]:
        self.masses.flags.writeable = False  # The reports share them, until more rows come.
        grid = copy.copy(self)
        grid.sums = self.sums.copy()
        return GridReports(grid, {name: at for at, name in enumerate(names)}, outcomes)

    def _numbers(self) -> np.ndarray:
        """List the bins in use, from the highest down."""
        lowest, highest = self.lowest >> self.shift, self.highest >> self.shift
        return highest - np.arange(max(0, highest - lowest + 1))

    def _span(self, lowest: int, highest: int, shift: int = 0) -> None:
        """Make room for these keys, dropping at least `shift` bits."""
        lowest, highest, shift = min(self.lowest, lowest), max(self.highest, highest), max(self.shift, shift)
        while (highest >> shift) - (lowest >> shift) >= self.masses.shape[2]:
            shift += 1
        if shift > self.shift or not self.masses.flags.writeable:
            wider = np.zeros(self.masses.shape)
            self._pour(wider, shift)
            self.masses, self.shift = wider, shift
        self.lowest, self.highest = lowest, highest

    def _pour(self, masses: np.ndarray, shift: int) -> None:
        """Add this grid's masses to those of one whose bins are at least as wide."""
        numbers = self._numbers()
        sources, targets = numbers % self.masses.shape[2], (numbers >> shift - self.shift) % masses.shape[2]
        _add_bins(
            frozen(self.masses.reshape(-1, self.masses.shape[2])),
            sources,
            masses.reshape(-1, masses.shape[2]),
            targets,
        )

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each bin's place in the ring, and its lowest and highest score."""
        numbers = self._numbers()
        keys = np.column_stack([numbers << self.shift, (numbers + 1 << self.shift) - 1])
        keys = keys.clip(self.lowest, self.highest)
        return numbers % self.masses.shape[2], np.copysign((np.abs(keys) + _ONE).view(np.float64) - 1, keys)


class GridReports(Mapping[Any, Report]):
    """Each class's report against the rest, made when it is asked for."""

    def __init__(self, grid: ClassGrid, places: dict[Any, int], outcomes: Outcomes) -> None:
        self._grid, self._places, self._edges = grid, places, grid.edges()
        self._rows, self._weighted, self._cells = outcomes.rows, outcomes.weighted, outcomes.against_rest()

    def __getitem__(self, name: Any) -> Report:
        at, table = self._places[name], np.empty((len(self._edges[0]), 4))
        negatives, positives, places, edges = map(frozen, (*self._grid.masses[:, at], *self._edges))
        table = table[: _fill_table(negatives, positives, places, edges, table)]
        tally = Tally(self._rows, self._weighted, self._cells[at], self._grid.sums[:, at], Bins(table))
        return Report(tally, self._grid.kind, None)._annotated(classes=("the rest", name))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@bare_kernel
def _key(score: float) -> int:
    size = int(np.float64(1 + abs(score)).view(np.int64)) - _ONE
    return -size if score < 0 else size


@bare_kernel
def _count(
    scores: np.ndarray,
    actual: np.ndarray,
    mass: np.ndarray,
    shift: int,
    masses: np.ndarray,
    places: np.ndarray,
) -> None:
    last = masses.shape[2] - 1
    for first in range(0, scores.shape[1], _BAND):
        negatives = masses[0, first : first + _BAND]
        for row in range(len(scores)):
            own, label, weight = scores[row, first : first + _BAND], actual[row] - first, mass[row]
            for at in range(len(own)):
                places[at] = (_key(own[at]) >> shift) & last
            for at in range(len(own)):
                if at != label:
                    negatives[at, np.uint64(places[at])] += weight
            if 0 <= label < len(own):
                masses[1, first + label, places[label]] += weight


@bare_kernel
def _add_sums(
    scores: np.ndarray, actual: np.ndarray, mass: np.ndarray, sums: np.ndarray, tails: np.ndarray
) -> None:
    losses, squares, predictions = sums[0], sums[1], sums[2]
    for row in range(len(scores)):
        own, label, weight = scores[row], actual[row], mass[row]
        for at in range(len(own)):
            tails[at] = exp_of_minus(abs(own[at]))
        for at in range(len(own)):
            loss, miss, probability = logit_terms(own[at], tails[at], at == label)
            losses[at] += weight * loss
            squares[at] += weight * miss * miss
            predictions[at] += weight * probability


@bare_kernel
def _add_bins(source: np.ndarray, sources: np.ndarray, target: np.ndarray, targets: np.ndarray) -> None:
    for row in range(len(source)):
        for at in range(len(sources)):
            mass = source[row, sources[at]]
            if mass > 0:  # Pages of empty bins stay untouched.
                target[row, targets[at]] += mass


@bare_kernel
def _fill_table(
    negatives: np.ndarray, positives: np.ndarray, places: np.ndarray, edges: np.ndarray, table: np.ndarray
) -> int:
    count = 0
    for at in range(len(places)):
        negative, positive = negatives[places[at]], positives[places[at]]
        table[count, LOW], table[count, HIGH] = edges[at, 0], edges[at, 1]
        table[count, NEGATIVE], table[count, POSITIVE] = negative, positive
        count += negative + positive > 0
    return count
