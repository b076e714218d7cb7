"""The differences between models on the same rows, with their sampling errors."""

import collections
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastsgd.metrics import Report
from fastsgd.metrics.bins import LOW
from fastsgd.metrics.class_odds import log_totals, softmax_log_odds
from fastsgd.metrics.curves import sweep
from fastsgd.metrics.units import logistic


@dataclass(frozen=True)
class ComparedModel:
    """`kind` says what its scores are, as in `BinaryMetrics` and `MulticlassMetrics`."""

    kind: str
    threshold: float

    def ranked(self, scores: np.ndarray) -> np.ndarray:
        """The scores by which its report ranks each class."""
        return softmax_log_odds(scores, scores.argmax(axis=1)) if self.kind == "softmax" else scores

    def row_values(self, truth: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
        """By metric, the values whose mean it is. `scores` is (rows, outputs)."""
        if scores.shape[1] > 1:
            return self._of_many_classes(truth, scores)
        positive, score = truth > 0, scores[:, 0].astype(np.float64)
        values = {"accuracy": ((score >= self.threshold) == positive).astype(np.float64)}
        if self.kind == "logit":
            against = np.where(positive, -score, score)
            values |= {"log_loss": np.logaddexp(0, against), "brier": logistic(against) ** 2}
        elif self.kind == "probability":
            clip = float(np.finfo(scores.dtype).eps)
            hit = np.where(positive, score, 1 - score).clip(clip, 1 - clip)
            values |= {"log_loss": -np.log(hit), "brier": (score - positive) ** 2}
        return values

    def _of_many_classes(self, truth: np.ndarray, margins: np.ndarray) -> dict[str, np.ndarray]:
        values = {"accuracy": (margins.argmax(axis=1) == truth).astype(np.float64)}
        if self.kind != "score":
            odds, own = self.ranked(margins), (np.arange(len(truth)), truth)
            logs = -np.logaddexp(0, -odds) - log_totals(odds)[:, None]
            values["log_loss"], errors = -logs[own], np.exp(logs)
            errors[own] -= 1
            values["brier"] = (errors * errors).sum(axis=1)
        return values


class StratifiedTotal:
    """Each row is one observation, whatever its weight. Strata are independent samples."""

    def __init__(self, strata: int = 1) -> None:
        self._sums = np.zeros((6, strata))

    def add(self, values: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None = None) -> None:
        def total(terms: np.ndarray | None) -> np.ndarray | float:
            if strata is not None:
                return np.bincount(strata, terms, self._sums.shape[1])
            return len(values) if terms is None else terms.sum()

        if weights is None:
            count, first = total(None), total(values)
            sums = [count, count, first, count, first, total(values * values)]
        else:
            weighted = weights * values
            terms = (
                weights > 0,
                weights,
                weighted,
                weights * weights,
                weights * weighted,
                weighted * weighted,
            )
            sums = [total(term) for term in terms]
        self._sums += np.array(sums).reshape(self._sums.shape)

    @property
    def total(self) -> float:
        """Of weight times value."""
        return float(self._sums[2].sum())

    @property
    def variance(self) -> float:
        """Of `total`. NaN if a stratum has only one row."""
        rows, mass, first, squares, crossed, second = self._sums[:, self._sums[0] > 0]
        if not len(rows) or rows.min() < 2:
            return math.nan
        mean = first / mass
        spread = np.maximum(second - 2 * mean * crossed + mean * mean * squares, 0)
        return float((spread * rows / (rows - 1)).sum())


class Placements:
    """A row's placement is the share of the other class that it is rightly ordered with, ties counting half.

    They come from a report's bins. Where those are on disk and outnumber `most`, neighbours count as tied.
    """

    def __init__(self, report: Report, most: int) -> None:
        areas, points, seen = report._areas, [np.array([[np.inf], [0], [0]])], 0
        step = -(-areas.bins // most)
        for table, tp, fp in sweep(report._tally.chunks()):
            kept = slice((areas.bins - 1 - seen) % step, None, step)
            points.append(np.stack([table[kept, LOW], tp[kept], fp[kept]]))
            seen += len(table)
        lows, tp, fp = np.concatenate(points, axis=1)[:, ::-1]
        self._lows = lows[1:-1].copy()
        of_negatives = (tp[:-1] + tp[1:]) / 2 / areas.positives
        of_positives = 1 - (fp[:-1] + fp[1:]) / 2 / areas.negatives
        self._table = np.column_stack([of_negatives, of_positives])

    def of(self, scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
        # Searching in order stays in the cache, which more than pays for the sort.
        order, out = scores.argsort(), np.empty(len(scores))
        bins = self._lows.searchsorted(scores[order], "right")
        out[order] = self._table[bins, positive[order].view(np.uint8)]
        return out


METRICS = ("log_loss", "brier", "accuracy", "roc_auc")
_PLACEMENT_BYTES = 100  # A bin, while its table is being made.


class ComparedRows(NamedTuple):
    """Rows: their classes, each model's scores as (rows, outputs), and their weights if they have any."""

    truth: np.ndarray
    scores: Sequence[np.ndarray]
    weights: np.ndarray | None


class Measured(NamedTuple):
    """A model's metric, and that less the baseline's. `slack` bounds the error from merged bins."""

    value: float = math.nan
    difference: float = math.nan
    variance: float = math.nan
    slack: float = 0.0

    def interval(self, level: float) -> tuple[float, float, float]:
        reach = -NormalDist().inv_cdf((1 - level) / 2) * math.sqrt(self.variance) + self.slack
        return self.difference, self.difference - reach, self.difference + reach


class _Ranking:
    """A model's ROC AUC. Multiclass: its mean over the classes that occur, each against the rest."""

    def __init__(self, reports: Sequence[Report], most_bins: int) -> None:
        self._binary = len(reports) == 1
        self._reports = {at: report for at, report in enumerate(reports) if not math.isnan(report.roc_auc)}
        self._placements = {at: Placements(report, most_bins) for at, report in self._reports.items()}
        count = len(self._reports) or math.nan
        self.auc = sum(report.roc_auc for report in self._reports.values()) / count
        merged = [report.roc_auc_bounds for report in self._reports.values() if not report.exact]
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
    models: Sequence[ComparedModel],
    reports: Sequence[Sequence[Report]],
    blocks: Iterable[ComparedRows],
    budget: int,
) -> list[dict[str, Measured]]:
    """Each model's metrics against the first's. `reports` has, for each, the report of every output."""
    outputs, mass = len(reports[0]), reports[0][0]._mass
    if not mass:
        return [dict.fromkeys(METRICS, Measured()) for _ in models]
    most_bins = max(2, budget // (_PLACEMENT_BYTES * len(models) * outputs))
    rankings = [
        _Ranking(by_output, most_bins if any(report._tally.runs for report in by_output) else 2**62)
        for by_output in reports
    ]
    totals = [collections.defaultdict[str, float](float) for _ in models]
    differences = [
        {name: StratifiedTotal(max(2, outputs) if name == "roc_auc" else 1) for name in METRICS}
        for _ in models
    ]
    # Shares of all weight, so that no square overflows. Without weights, the division comes last.
    weighted = reports[0][0]._tally.weighted
    with np.errstate(over="ignore", invalid="ignore"):
        for truth, scores, weights in blocks:
            shares = (np.ones(len(truth)) if weights is None else weights) / mass if weighted else None
            baseline: dict[str, np.ndarray] = {}
            for at, model in enumerate(models):
                values = model.row_values(truth, scores[at])
                for name, column in values.items():
                    totals[at][name] += float((column if shares is None else column * shares).sum())
                values["roc_auc"] = rankings[at].influence(truth, model.ranked(scores[at]))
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

    return [{name: measured(at, name) for name in METRICS} for at in range(len(models))]
