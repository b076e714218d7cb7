"""How far a model's margins are from the true ones, computed without fastsgd."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def log_loss(y: ArrayLike, margins: ArrayLike) -> float:
    """The mean log loss against labels of 0/1 or -1/+1, or of a column for each class against their numbers."""
    labels, margins = np.asarray(y), np.asarray(margins, np.float64)
    if margins.ndim == 2 and margins.shape[1] > 1 and labels.shape == margins.shape[:1]:
        return float((special.logsumexp(margins, axis=1) - margins[np.arange(len(labels)), labels]).mean())
    if labels.shape != margins.shape:
        raise ValueError(f"Labels of shape {labels.shape} do not match margins of shape {margins.shape}.")
    return float(np.logaddexp(0, np.where(labels > 0, -margins, margins)).mean())


def constant_log_loss(y: ArrayLike) -> float:
    """The log loss of predicting these labels' own shares."""
    counts = np.unique(np.asarray(y), return_counts=True)[1]
    return float(special.entr(counts / counts.sum()).sum())


def excess_loss(y: ArrayLike, margins: ArrayLike, true_margins: ArrayLike) -> float:
    """(loss - true model's loss) / (a constant's loss - true model's loss), as a fraction.

    0 is the true model, and 1 has learned nothing. On a finite sample it can be slightly negative.
    """
    best = log_loss(y, true_margins)
    return (log_loss(y, margins) - best) / (constant_log_loss(y) - best)
