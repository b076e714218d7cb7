"""Sums over rows that need no ranking: log loss, squared error and predicted probability.

The C library's `exp` and `log` take one value at a time and would cost more than sorting the scores, so
they are series here, good to about 1e-15, in loops that vectorise.
"""

import math
from typing import Any

import numpy as np
from numba import float64
from numba.extending import intrinsic

from fastsgd.core.jit import bare_kernel, inline

_WIDTH = 512  # Each position has its own sums, so the loops need no reordering of additions.
_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # Its multiples are exact.
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # Adding it leaves a number's nearest integer in the low bits.
_MANTISSA = (1 << 52) - 1
_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP = tuple(1 / math.factorial(n) for n in range(13))
_ATANH = tuple(2 / (2 * n + 1) for n in range(9))


@intrinsic
def _muladd(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(
            builder.fmul(*arguments[:2], flags=["contract"]), arguments[2], flags=["contract"]
        )

    return float64(float64, float64, float64), emit


@inline
def _series(x: float, terms: tuple[float, ...]) -> float:
    """A polynomial of even degree. Its even and odd halves are summed side by side, to overlap."""
    square, even, odd = x * x, terms[-1], terms[-2]
    for n in range(len(terms) - 3, 0, -2):
        even, odd = _muladd(even, square, terms[n]), _muladd(odd, square, terms[n - 1])
    return _muladd(odd, x, _muladd(even, square, terms[0]))


@inline
def exp_of_minus(x: float) -> float:
    """exp(-x) for x >= 0, as 2^k exp(r) with |r| <= ln(2) / 2."""
    rounded = _muladd(x, -1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    r = _muladd(k, -_LN2_LOW, _muladd(k, -_LN2_HIGH, -x))
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return _series(r, _EXP) * float(power) if x < 700 else 0.0


@inline
def _log_of_ratio(s: float) -> float:
    """log((1 + s) / (1 - s)) for |s| <= 0.172."""
    return s * _series(s * s, _ATANH)


@inline
def log_of(x: float) -> float:
    """log(x) for a normal x > 0, as 2^k m with m between the square roots of 1/2 and 2."""
    bits = np.float64(x).view(np.int64) - _SQRT_HALF
    m = float(np.int64((bits & _MANTISSA) + _SQRT_HALF).view(np.float64))
    return float(np.int32(bits >> 52) * _LN2 + _log_of_ratio((m - 1) / (m + 1)))


@inline
def logit_terms(score: Any, tail: float, positive: bool) -> tuple[float, float, float]:
    """Give a row's log loss, the error of its probability, and that probability. `tail` is exp(-|score|)."""
    margin, halved = score if positive else -score, tail > 0.41421356
    s = (tail - (1.0 if halved else 0.0)) / (tail + (3.0 if halved else 2.0))
    loss = _log_of_ratio(s) + (_LN2 if halved else 0.0) + (-margin if margin < 0 else 0.0)
    likelier = 1 / (1 + tail)
    return loss, likelier * (1.0 if margin < 0 else tail), likelier * (tail if score < 0 else 1.0)


@bare_kernel
def _add_logits(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    weighted = len(weights) > 0
    losses, squares, predictions, tails = sums[0], sums[1], sums[2], sums[3]
    for start in range(0, len(scores), _WIDTH):
        part, mass = scores[start : start + _WIDTH], weights[start : start + _WIDTH]
        labels = positive[start : start + _WIDTH]
        for i in range(len(part)):
            tails[i] = exp_of_minus(abs(np.float64(part[i])))
        for i in range(len(part)):
            loss, miss, probability = logit_terms(np.float64(part[i]), tails[i], labels[i] != 0)
            weight = mass[i] if weighted else 1.0
            losses[i] += weight * loss
            squares[i] += weight * miss * miss
            predictions[i] += weight * probability


@bare_kernel
def _add_probabilities(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, clip: float, sums: np.ndarray
) -> None:
    weighted = len(weights) > 0
    losses, squares, predictions = sums[0], sums[1], sums[2]
    for start in range(0, len(scores), _WIDTH):
        part, mass = scores[start : start + _WIDTH], weights[start : start + _WIDTH]
        labels = positive[start : start + _WIDTH]
        for i in range(len(part)):
            p = float(np.float64(part[i]))
            weight = mass[i] if weighted else 1.0
            hit, miss = (p, 1 - p) if labels[i] else (1 - p, p)
            hit = clip if hit < clip else hit
            hit = 1 - clip if hit > 1 - clip else hit
            losses[i] -= weight * log_of(hit)
            squares[i] += weight * miss * miss
            predictions[i] += weight * p


def pointwise_sums(
    kind: str, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, clip: float
) -> np.ndarray:
    """The three weighted sums over rows. Empty `weights` stand for ones."""
    sums = np.zeros((4, _WIDTH))
    if kind == "logit":
        _add_logits(scores, positive, weights, sums)
    elif kind == "probability":
        _add_probabilities(scores, positive, weights, clip, sums)
    return sums[:3].sum(axis=1)
