"""Dense rows that are hard in one way each: correlated columns, or heavy tails."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from data_tools.levels import Levels
from fastsgd.app.synthetic import (
    SEPARATION,
    DenseProblem,
    Labels,
    feature_rng,
    label_chunks,
    log_odds,
    model_rng,
)

_CHUNK_CELLS = 2**19
_TAIL_LEVELS = 2**14
_TAIL_REACH = 5.5  # standard deviations of the logarithm
_CERTAIN = 600.0  # an effect that decides the label, and whose exponential is still finite


class CorrelatedProblem(DenseProblem):
    """Gaussian columns whose correlation matrix within a class has this `condition` number.

    Its eigenvalues fall geometrically, and the direction of each carries a like share of the signal. Columns
    have scales and means of their own.
    """

    def __init__(
        self, features: int = 50, condition: float = 1e4, positive_rate: float = 0.5, seed: int = 0
    ) -> None:
        if features < 2 or not 1 <= condition <= 1e10:
            raise ValueError(
                f"Give 2 features or more and a condition of 1 to 1e10, not {features} and {condition}."
            )
        self.features, self.positive_rate = features, positive_rate
        rng = model_rng(seed)
        spectrum = np.geomspace(1, 1 / condition, features)
        spectrum *= features / spectrum.sum()
        correlation = stats.random_correlation.rvs(spectrum, random_state=rng, tol=1e-9)
        scale = 10 ** rng.uniform(-1, 2, features)
        self._centre = scale * rng.normal(0, 2, features)
        # A row is `centre + white @ mixing`, where the class means of `white` differ by `gap`.
        self._mixing = np.linalg.cholesky(correlation).T * scale
        self._gap = rng.standard_normal(features)
        self._gap *= SEPARATION / np.linalg.norm(self._gap)
        self.coef = np.linalg.solve(self._mixing, self._gap).astype(np.float64)
        self.intercept = log_odds(positive_rate) - float(self.coef @ self._centre)

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[NDArray[np.float32], Labels]]:
        rng, usual = feature_rng(seed), max(1, _CHUNK_CELLS // self.features)
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows or usual):
            white = rng.standard_normal((len(y), self.features), dtype=np.float32) + np.outer(
                y - 0.5, self._gap
            )
            yield (white @ self._mixing + self._centre).astype(np.float32), y


class HeavyTailedProblem(DenseProblem):
    """Roughly log-normal columns, whose logarithms have the deviation `sigma`.

    The margin is linear in the raw values. The bulk of a column carries its signal, and a cell far out in
    the tail decides its row's label.
    """

    def __init__(
        self, features: int = 10, sigma: float = 3.0, positive_rate: float = 0.5, seed: int = 0
    ) -> None:
        if features < 1 or not 0 < sigma <= 10:
            raise ValueError(f"Give 1 feature or more and a sigma of up to 10, not {features} and {sigma}.")
        self.features, self.positive_rate = features, positive_rate
        rng = model_rng(seed)
        normal = np.linspace(-_TAIL_REACH, _TAIL_REACH, _TAIL_LEVELS)
        medians = 10 ** rng.uniform(-1, 2, features)
        self._values = np.outer(medians, np.exp(sigma * normal)).astype(np.float32)
        strength = rng.uniform(0.5, 1, features) * rng.choice([-1, 1], features) / math.sqrt(features)
        self.coef = strength / (medians * math.expm1(sigma))
        self.intercept, self._levels = log_odds(positive_rate), []
        for values, coef in zip(self._values, self.coef, strict=True):
            effects = np.clip(coef * values, -_CERTAIN, _CERTAIN)
            levels = Levels(stats.norm.pdf(normal) / np.cosh(effects / 2), effects)
            self.intercept += levels.log_ratios[0] - effects[0]
            self._levels.append(levels)

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[NDArray[np.float32], Labels]]:
        usual = max(1, _CHUNK_CELLS // self.features)
        columns = list(zip(self._values, self._levels, feature_rng(seed).spawn(self.features), strict=True))
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows or usual):
            yield np.column_stack([values[levels.draw(rng, y)] for values, levels, rng in columns]), y
