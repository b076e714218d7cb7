"""From a margin for each class to log odds and probabilities."""

import numpy as np


def softmax_log_odds(margins: np.ndarray) -> np.ndarray:
    """Of each class against the rest. The likeliest class is left out of the sum, which would lose its digits."""
    top = np.arange(len(margins)), margins.argmax(axis=1)
    shifted = margins - margins[top][:, None].astype(np.float64)
    shifted[top] = -np.inf
    second = shifted.max(axis=1, keepdims=True)
    others = np.exp(shifted - second)
    rest = others.sum(axis=1, keepdims=True)
    odds = shifted - np.log1p((rest - others) * np.exp(second))
    odds[top] = -(second + np.log(rest))[:, 0]
    return odds


def log_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Of each row's classes, once their probabilities are scaled to sum to 1."""
    logs = np.minimum(log_odds, 0) - np.log1p(np.exp(-np.abs(log_odds)))
    logs -= logs.max(axis=1, keepdims=True)
    return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))
