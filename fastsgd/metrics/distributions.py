"""How the scores are spread: against the labels for calibration, and within each class."""

from collections.abc import Iterable

import numpy as np

from fastsgd.metrics.areas import Areas
from fastsgd.metrics.bins import HIGH, LOW, NEGATIVE, POSITIVE
from fastsgd.metrics.curves import sweep
from fastsgd.metrics.units import logistic

_TAIL = 0.002  # The share of each class that a histogram may leave out at either end.


def band_sums(
    chunks: Iterable[np.ndarray], areas: Areas, kind: str, n_bins: int, by_quantile: bool
) -> np.ndarray:
    """The mass, positive mass and predicted mass of each band that has rows, from the lowest band up."""
    sums, edges = np.zeros((3, n_bins)), np.linspace(0, 1, n_bins + 1)[1:-1]
    for table, tp, fp in sweep(chunks):
        mass, probability = table[:, POSITIVE] + table[:, NEGATIVE], _middle(table)
        if kind == "logit":
            probability = logistic(probability)
        rank = 1 - (tp + fp - mass / 2) / (areas.positives + areas.negatives)
        band = edges.searchsorted(rank if by_quantile else probability)
        sums += [np.bincount(band, w, n_bins) for w in (mass, table[:, POSITIVE], mass * probability)]
    return sums[:, sums[0] > 0]


def lift_columns(
    chunks: Iterable[np.ndarray], areas: Areas, kind: str, bands: int, weighted: bool
) -> dict[str, np.ndarray]:
    """Bands of equal mass from the top scores down. What is undefined is NaN."""
    mass, positive, predicted = band_sums(chunks, areas, kind, bands, by_quantile=True)[:, ::-1]
    recall, count = positive / (areas.positives or np.nan), np.float64 if weighted else np.int64
    return {
        "rows": mass.astype(count),
        "positives": positive.astype(count),
        "mean_prediction": predicted / (np.nan if kind == "score" else mass),
        "lift": recall / (mass / mass.sum()),
        "cumulative_recall": positive.cumsum() / (positive.sum() or np.nan),
    }


def central_range(chunks: Iterable[np.ndarray], areas: Areas) -> tuple[float, float]:
    """The lowest and the highest score, leaving out each class's far tails."""
    low, high = np.inf, -np.inf
    for table, tp, fp in sweep(chunks):
        for column, above, total in ((POSITIVE, tp, areas.positives), (NEGATIVE, fp, areas.negatives)):
            inside = (above > _TAIL * total) & (above - table[:, column] < (1 - _TAIL) * total)
            low = min(low, table[:, LOW].min(where=inside, initial=np.inf))
            high = max(high, table[:, HIGH].max(where=inside, initial=-np.inf))
    return float(low), float(high)


def histogram(chunks: Iterable[np.ndarray], areas: Areas, edges: np.ndarray) -> np.ndarray:
    """The share of the negatives, then of the positives, between each two edges."""
    shares = np.zeros((2, len(edges) - 1))
    for table in chunks:
        for row, (column, total) in enumerate(((NEGATIVE, areas.negatives), (POSITIVE, areas.positives))):
            shares[row] += np.histogram(_middle(table), edges, weights=table[:, column] / (total or 1))[0]
    return shares


def _middle(table: np.ndarray) -> np.ndarray:
    return table[:, LOW] + (table[:, HIGH] - table[:, LOW]) / 2
