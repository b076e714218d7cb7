"""Each row's part in ROC AUC, as DeLong's test needs it."""

import numpy as np

from fastsgd.metrics import Report
from fastsgd.metrics.bins import LOW
from fastsgd.metrics.curves import sweep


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
