"""One side of a comparison, and what each row costs it."""

from dataclasses import dataclass

import numpy as np

from fastsgd.metrics.class_odds import log_totals, softmax_log_odds
from fastsgd.metrics.units import logistic


@dataclass(frozen=True)
class Entrant:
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
            values["log_loss"], each = -logs[own], np.exp(logs)
            each[own] -= 1
            values["brier"] = (each * each).sum(axis=1)
        return values
