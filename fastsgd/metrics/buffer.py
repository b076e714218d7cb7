"""Rows from small updates, held until there are enough to be worth sorting."""

import numpy as np

from fastsgd.metrics.checks import ScoredRows


class ScoreBuffer:
    """A buffer that grows by doubling, up to `capacity` rows whose scores have one type."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._buffer = ScoredRows(np.empty(0, bool), np.empty(0), None)
        self.count = 0

    def has_room_for(self, rows: ScoredRows) -> bool:
        alike = not self.count or rows.scores.dtype == self._buffer.scores.dtype
        return alike and self.count + len(rows.scores) <= self.capacity

    def append(self, rows: ScoredRows) -> None:
        start, stop = self.count, self.count + len(rows.scores)
        labels, scores, weights = self._buffer
        if stop > len(scores):
            size = min(self.capacity, max(2 * stop, 64))
            labels = _grown(labels[:start], size, labels.dtype)
            scores = _grown(scores[:start], size, rows.scores.dtype)
            weights = None if weights is None else _grown(weights[:start], size, weights.dtype)
        if weights is None and rows.weights is not None:
            weights = np.ones(len(scores))
        # A zero of their own type spares booleans a cast to integers.
        np.greater(rows.labels, rows.labels.dtype.type(0), out=labels[start:stop])
        scores[start:stop] = rows.scores
        if weights is not None:
            weights[start:stop] = 1.0 if rows.weights is None else rows.weights
        self._buffer, self.count = ScoredRows(labels, scores, weights), stop

    def rows(self) -> ScoredRows:
        return self._buffer.take(slice(self.count))


def _grown(values: np.ndarray, size: int, dtype: np.dtype) -> np.ndarray:
    grown = np.empty(size, dtype)
    grown[: len(values)] = values
    return grown
