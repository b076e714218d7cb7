"""All that is known of some rows, as a value that can be added to another."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.metrics.bins import Bins
from fastsgd.metrics.checks import ScoredRows
from fastsgd.metrics.pointwise import pointwise_sums
from fastsgd.metrics.runs import SortedRun
from fastsgd.metrics.sorting import sort_scores


@dataclass(frozen=True)
class Tally:
    """Masses are float64, which counts rows exactly up to 2^53."""

    rows: int = 0
    weighted: bool = False
    outcomes: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # By label, then prediction.
    sums: np.ndarray = field(default_factory=lambda: np.zeros(3))  # As `pointwise_sums` gives them.
    bins: Bins = field(default_factory=Bins)
    runs: tuple[SortedRun, ...] = ()  # More scores, on disk.

    @classmethod
    def unranked(cls, rows: "PlainRows", kind: str, threshold: float) -> "Tally":
        """All but the bins."""
        scores, positive, weights = rows.scores, rows.positive, rows.weights
        flagged = _at_least(scores, threshold).view(np.uint8)
        if len(weights):
            cells = 2 * positive + flagged
            outcomes = np.array([(weights * (cells == at)).sum() for at in range(4)])
        else:
            hits, positives, alarms = map(np.count_nonzero, (flagged & positive, positive, flagged))
            outcomes = np.array(
                [len(scores) - positives - alarms + hits, alarms - hits, positives - hits, hits], float
            )
        sums = pointwise_sums(kind, scores, positive, weights, rows.clip)
        return cls(rows.given, rows.weighted, outcomes.reshape(2, 2), sums)

    @classmethod
    def of(cls, scored: ScoredRows, kind: str, threshold: float, shift: int, max_bins: int) -> "Tally":
        rows, halves = PlainRows.of(scored), []
        for label, (scores, weights) in enumerate(_sorted_by_class(rows)):
            halves.append(Bins.of_class(scores, weights, bool(label), shift, max_bins))
            shift = halves[-1].shift
        return replace(cls.unranked(rows, kind, threshold), bins=halves[0].merged(halves[1], max_bins))

    def plus(self, other: "Tally", max_bins: int) -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.weighted or other.weighted,
            self.outcomes + other.outcomes,
            self.sums + other.sums,
            self.bins.merged(other.bins, max_bins),
            self.runs + other.runs,
        )

    def chunks(self) -> Iterator[np.ndarray]:
        """The bins of a finished tally, from the highest score down."""
        return self.runs[0].chunks() if self.runs else self.bins.chunks()


class PlainRows(NamedTuple):
    """Rows as kernels take them, less those of no weight."""

    scores: np.ndarray  # float32 or float64
    positive: np.ndarray  # 0 or 1, as uint8
    weights: np.ndarray  # float64, or empty for ones
    given: int  # how many, with those of no weight
    weighted: bool
    clip: float  # scikit-learn clips probabilities at the precision of their own type.

    @classmethod
    def of(cls, rows: ScoredRows) -> "PlainRows":
        count = len(rows.scores)
        kind = rows.scores.dtype if rows.scores.dtype.kind == "f" else np.dtype(np.float64)
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(rows.weights > 0)
        labels = rows.labels.view(np.uint8) if rows.labels.dtype == bool else rows.labels
        return cls(
            frozen(np.asarray(rows.scores, np.float32 if kind.itemsize <= 4 else np.float64)),
            frozen((labels > 0).view(np.uint8)),
            frozen(np.asarray(() if rows.weights is None else rows.weights, np.float64)),
            count,
            rows.weights is not None,
            float(np.finfo(kind).eps),
        )


def _at_least(scores: np.ndarray, threshold: float) -> np.ndarray:
    # Comparing float32 scores with a float64 would convert them all, so compare with the nearest of their type.
    with np.errstate(over="ignore"):
        nearest = scores.dtype.type(threshold)
    return scores > nearest if float(nearest) < threshold else scores >= nearest


def _sorted_by_class(rows: PlainRows) -> list[tuple[np.ndarray, np.ndarray]]:
    """The negatives' and the positives' scores in ascending order, with their weights if they have any."""
    classes = list(zip(_split(rows.scores, rows.positive), _split(rows.weights, rows.positive), strict=True))
    for scores, weights in classes:
        sort_scores(scores, weights)
    return classes


def _split(values: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    both = np.empty_like(values)
    negatives = _deal(values, positive, both)
    return both[:negatives], both[negatives:]


@bare_kernel
def _deal(values: np.ndarray, positive: np.ndarray, both: np.ndarray) -> int:
    """Fill `both` with negatives from its front and positives from its back, without a branch."""
    front, back = 0, len(values) - 1
    for i in range(len(values)):
        both[np.uint64(front)] = both[np.uint64(back)] = values[i] + np.float32(0)  # -0.0 becomes 0.0.
        step = int(positive[i] != 0)
        front, back = front + 1 - step, back - step
    return front
