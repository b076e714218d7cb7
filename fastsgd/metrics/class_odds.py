"""From a margin for each class to log odds, log loss and ranks."""

import math

import numpy as np

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.rows import frozen
from fastsgd.metrics.pointwise import exp_of_minus, log_of

_TINY = 1e-250  # A smaller sum may have lost terms to underflow.


def softmax_log_odds(margins: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Give the log odds of each class against the rest. `predicted` is where each row's largest margin is."""
    odds = np.empty(margins.shape)
    _softmax_odds(frozen(np.asarray(margins, np.float64)), predicted, odds)
    return odds


def log_totals(log_odds: np.ndarray) -> np.ndarray:
    """Give the log of each row's sum of probabilities, which one-vs-rest models divide by."""
    totals = np.empty(len(log_odds))
    _log_totals(frozen(np.asarray(log_odds, np.float64)), np.empty(log_odds.shape[1]), totals)
    return totals


def true_ranks(scores: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Count the classes that come before each row's own. Of equal scores, the first class comes first."""
    ranks = np.empty(len(scores), np.int64)
    _count_ahead(frozen(scores), frozen(actual), ranks)
    return ranks


@bare_kernel
def _softmax_odds(margins: np.ndarray, tops: np.ndarray, odds: np.ndarray) -> None:
    for row in range(len(margins)):
        own, out, top = margins[row], odds[row], tops[row]
        highest = own[top]
        for at in range(len(own)):
            out[at] = exp_of_minus(highest - own[at])
        out[top] = rest = 0.0  # The likeliest class is left out of the sum, which would lose its digits.
        for at in range(len(own)):
            rest += out[at]
        for at in range(len(own)):
            out[at] = (own[at] - highest) - log_of(1 + (rest - out[at]))
        if rest > _TINY:
            out[top] = -math.log(rest)
        else:
            out[top] = -np.inf
            out[top] = -_log_sum_exp(out)


@bare_kernel
def _log_totals(odds: np.ndarray, probabilities: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(odds)):
        own, total = odds[row], 0.0
        for at in range(len(own)):
            tail = exp_of_minus(abs(own[at]))
            probabilities[at] = (tail if own[at] < 0 else 1.0) / (1 + tail)
        for at in range(len(own)):
            total += probabilities[at]
        totals[row] = math.log(total) if total > _TINY else _log_sum_exp(own)


@inline
def _log_sum_exp(values: np.ndarray) -> float:
    highest, total = -np.inf, 0.0
    for value in values:
        highest = max(highest, value)
    for value in values:
        total += math.exp(value - highest)
    return highest + math.log(total)


@bare_kernel
def _count_ahead(scores: np.ndarray, actual: np.ndarray, ranks: np.ndarray) -> None:
    for row in range(len(scores)):
        own, label, ahead = scores[row], actual[row], 0
        bar = own[label]
        for at in range(len(own)):
            ahead += (own[at] > bar) | ((own[at] == bar) & (at < label))
        ranks[row] = ahead
