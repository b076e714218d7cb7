"""How the predictions of many classes fell out, in memory that does not grow with classes x classes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastsgd.metrics.class_odds import true_ranks

MOST_RANKS = 10
UNKNOWN = -1  # in place of the position of a class that the model does not have
_LEAST_MERGED = 1 << 16
_MOST_WAITING = 1000


class Mistakes(NamedTuple):
    """The mass of each pair of an actual and a predicted class, as `actual * classes + predicted`."""

    pairs: np.ndarray
    masses: np.ndarray


@dataclass(frozen=True)
class Outcomes:
    """Masses by class. Rows of an unknown class count in `predicted` and `unknown`, and not in `actual`."""

    actual: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray
    ranks: np.ndarray  # the mass whose class came first, second, ...
    mistakes: tuple[Mistakes, ...]  # one table, and any that wait to be merged into it
    rows: int
    unknown: float = 0.0
    weighted: bool = False
    complete: bool = True  # False once rare mistakes have been dropped

    @classmethod
    def of(
        cls, actual: np.ndarray, predicted: np.ndarray, scores: np.ndarray, weights: np.ndarray | None
    ) -> "Outcomes":
        count, known = scores.shape[1], actual != UNKNOWN
        mass = np.ones(len(actual)) if weights is None else weights.astype(np.float64)
        ranks, wrong = true_ranks(scores, actual), known & (predicted != actual)

        def total(places: np.ndarray, among: np.ndarray | slice, size: int = count) -> np.ndarray:
            return np.bincount(places[among], mass[among], size).astype(np.float64, copy=False)

        return cls(
            total(actual, known),
            total(predicted, slice(None)),
            total(actual, predicted == actual),
            total(ranks, known & (ranks < MOST_RANKS), MOST_RANKS),
            (Mistakes((actual[wrong] * count + predicted[wrong]).astype(np.int32), mass[wrong]),),
            len(actual),
            float(mass[~known].sum()),
            weights is not None,
        )

    @property
    def mass(self) -> float:
        return float(self.actual.sum()) + self.unknown

    def plus(self, other: "Outcomes", most_pairs: int) -> "Outcomes":
        total = Outcomes(
            self.actual + other.actual,
            self.predicted + other.predicted,
            self.hits + other.hits,
            self.ranks + other.ranks,
            self.mistakes + other.mistakes,
            self.rows + other.rows,
            self.unknown + other.unknown,
            self.weighted or other.weighted,
            self.complete and other.complete,
        )
        merged, *waiting = (len(table.pairs) for table in total.mistakes)
        is_due = sum(waiting) > max(merged, _LEAST_MERGED) or len(waiting) > _MOST_WAITING
        return total.merged(most_pairs) if is_due else total

    def merged(self, most_pairs: int) -> "Outcomes":
        """Join the mistakes in one table, which keeps the heaviest `most_pairs`."""
        pairs, places = np.unique(
            np.concatenate([table.pairs for table in self.mistakes]), return_inverse=True
        )
        masses = np.bincount(places, np.concatenate([table.masses for table in self.mistakes]), len(pairs))
        if len(pairs) <= most_pairs:
            return replace(self, mistakes=(Mistakes(pairs, masses),))
        kept = np.sort(np.argsort(-masses, kind="stable")[:most_pairs])
        return replace(self, mistakes=(Mistakes(pairs[kept], masses[kept]),), complete=False)

    def against_rest(self) -> np.ndarray:
        """Give each class's outcomes, by label and then prediction, as (classes, 2, 2)."""
        missed, alarms = self.actual - self.hits, self.predicted - self.hits
        cells = np.stack([self.mass - self.actual - alarms, alarms, missed, self.hits], axis=1)
        return np.maximum(cells, 0).reshape(-1, 2, 2)
