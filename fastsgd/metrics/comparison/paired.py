"""The differences between entrants on the same rows, with their sampling errors."""

import collections
import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastsgd.metrics import Report
from fastsgd.metrics.comparison.entrant import Entrant
from fastsgd.metrics.comparison.placements import Placements
from fastsgd.metrics.comparison.total import StratifiedTotal

METRICS = ("log_loss", "brier", "accuracy", "roc_auc")
_PLACEMENT_BYTES = 100  # A bin, while its table is being made.


class EntrantScores(NamedTuple):
    """Rows: their classes, each entrant's scores as (rows, outputs), and their weights if they have any."""

    truth: np.ndarray
    scores: Sequence[np.ndarray]
    weights: np.ndarray | None


class Measured(NamedTuple):
    """An entrant's metric, and that less the baseline's. `slack` bounds the error from merged bins."""

    value: float = math.nan
    difference: float = math.nan
    variance: float = math.nan
    slack: float = 0.0

    def interval(self, level: float) -> tuple[float, float, float]:
        reach = -NormalDist().inv_cdf((1 - level) / 2) * math.sqrt(self.variance) + self.slack
        return self.difference, self.difference - reach, self.difference + reach


class _Ranking:
    """An entrant's ROC AUC. Multiclass: its mean over the classes that occur, each against the rest."""

    def __init__(self, reports: Sequence[Report], most_bins: int) -> None:
        self._binary = len(reports) == 1
        self._reports = {at: each for at, each in enumerate(reports) if not math.isnan(each.roc_auc)}
        self._placements = {at: Placements(each, most_bins) for at, each in self._reports.items()}
        count = len(self._reports) or math.nan
        self.auc = sum(each.roc_auc for each in self._reports.values()) / count
        merged = [each.roc_auc_bounds for each in self._reports.values() if not each.exact]
        self.slack = sum(high - low for low, high in merged) / 2 / count

    def influence(self, truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """How far each row moves the AUC, for a unit of its share of all weight."""
        total = np.zeros(len(truth))
        for at, report in self._reports.items():
            positive = truth == (1 if self._binary else at)
            positives, negatives = report._areas.positives, report._areas.negatives
            shares = np.where(positive, positives, negatives) / (positives + negatives)
            total += (self._placements[at].of(scores[:, at], positive) - report.roc_auc) / shares
        return total / max(1, len(self._reports))


def measure_pairs(
    entrants: Sequence[Entrant],
    reports: Sequence[Sequence[Report]],
    blocks: Iterable[EntrantScores],
    budget: int,
) -> list[dict[str, Measured]]:
    """Each entrant's metrics against the first's. `reports` has, for each, the report of every output."""
    outputs, mass = len(reports[0]), reports[0][0]._mass
    if not mass:
        return [dict.fromkeys(METRICS, Measured()) for _ in entrants]
    most_bins = max(2, budget // (_PLACEMENT_BYTES * len(entrants) * outputs))
    rankings = [
        _Ranking(each, most_bins if any(one._tally.runs for one in each) else 2**62) for each in reports
    ]
    totals = [collections.defaultdict[str, float](float) for _ in entrants]
    differences = [
        {name: StratifiedTotal(max(2, outputs) if name == "roc_auc" else 1) for name in METRICS}
        for _ in entrants
    ]
    # Shares of all weight, so that no square overflows. Without weights, the division comes last.
    weighted = reports[0][0]._tally.weighted
    with np.errstate(over="ignore", invalid="ignore"):
        for truth, scores, weights in blocks:
            shares = (np.ones(len(truth)) if weights is None else weights) / mass if weighted else None
            baseline: dict[str, np.ndarray] = {}
            for at, entrant in enumerate(entrants):
                values = entrant.row_values(truth, scores[at])
                for name, each in values.items():
                    totals[at][name] += float((each if shares is None else each * shares).sum())
                values["roc_auc"] = rankings[at].influence(truth, entrant.ranked(scores[at]))
                for name in values.keys() & baseline.keys():
                    strata = truth if name == "roc_auc" else None
                    differences[at][name].add(values[name] - baseline[name], shares, strata)
                baseline = baseline or values
    scale = 1.0 if weighted else 1 / mass

    def measured(at: int, name: str) -> Measured:
        variance = differences[at][name].variance * scale**2
        if name == "roc_auc":
            own, first = rankings[at], rankings[0]
            return Measured(own.auc, own.auc - first.auc, variance, own.slack + first.slack)
        difference = (
            differences[at][name].total * scale if name in totals[at] and name in totals[0] else math.nan
        )
        return Measured(totals[at].get(name, math.nan) * scale, difference, variance)

    return [{name: measured(at, name) for name in METRICS} for at in range(len(entrants))]
