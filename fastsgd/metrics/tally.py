"""All that is known of some rows, as a value that can be added to another."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fastsgd._jit import bare_kernel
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
    def of(cls, rows: ScoredRows, kind: str, threshold: float, shift: int, max_bins: int) -> "Tally":
        outcomes, sums, halves = np.zeros((2, 2)), np.zeros(3), []
        # scikit-learn clips probabilities at the precision of their own type.
        clip = float(np.finfo(rows.scores.dtype if rows.scores.dtype.kind == "f" else np.float64).eps)
        for label, (scores, weights) in enumerate(_sorted_by_class(rows)):
            cut = _count_below(scores, threshold)
            below, above = weights[:cut].sum(), weights[cut:].sum()
            outcomes[label] = (below, above) if len(weights) else (cut, len(scores) - cut)
            sums += pointwise_sums(kind, scores, weights, bool(label), clip)
            halves.append(Bins.of_class(scores, weights, bool(label), shift, max_bins))
            shift = halves[-1].shift
        bins = halves[0].merged(halves[1], max_bins)
        return cls(len(rows.scores), rows.weights is not None, outcomes, sums, bins)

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


def _count_below(scores: np.ndarray, threshold: float) -> int:
    # Searching float32 scores for a float64 would copy them all, so search for the nearest of their type.
    with np.errstate(over="ignore"):
        nearest = scores.dtype.type(threshold)
    return int(scores.searchsorted(nearest, "right" if float(nearest) < threshold else "left"))


def _sorted_by_class(rows: ScoredRows) -> list[tuple[np.ndarray, np.ndarray]]:
    """The negatives' and the positives' scores in ascending order, with their weights if they have any."""
    if rows.weights is not None and not rows.weights.all():
        rows = rows.take(rows.weights > 0)
    positive = rows.labels if rows.labels.dtype.kind == "b" else rows.labels > 0
    narrow = rows.scores.dtype.kind == "f" and rows.scores.itemsize <= 4
    classes = _split(rows.scores, positive, np.float32 if narrow else np.float64)
    masses = (
        (np.empty(0), np.empty(0)) if rows.weights is None else _split(rows.weights, positive, np.float64)
    )
    for scores, weights in zip(classes, masses, strict=True):
        sort_scores(scores, weights)
    return list(zip(classes, masses, strict=True))


def _split(values: np.ndarray, positive: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    both: np.ndarray = np.empty(len(values), dtype)
    negatives = _deal(_read_only(values, dtype), _read_only(positive, bool).view(np.uint8), both)
    return both[:negatives], both[negatives:]


def _read_only(values: np.ndarray, dtype: type) -> np.ndarray:
    """One array type for a kernel, whatever the caller's flags, so that it compiles once."""
    view = np.require(values, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


@bare_kernel
def _deal(values: np.ndarray, positive: np.ndarray, both: np.ndarray) -> int:
    """Fill `both` with negatives from its front and positives from its back, without a branch."""
    front, back = 0, len(values) - 1
    for i in range(len(values)):
        both[np.uint64(front)] = both[np.uint64(back)] = values[i] + np.float32(0)  # -0.0 becomes 0.0.
        step = int(positive[i] != 0)
        front, back = front + 1 - step, back - step
    return front
