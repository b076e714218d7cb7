"""From labels, class weights and down-sampling to the objective."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted
from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import Settings, intercept_shift
from fastsgd.features.classes import Classes
from fastsgd.features.labels import Label, match
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.solve.objective import Objective, Softmax
from fastsgd.solve.penalty import PenaltyFactors

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Targets:
    """The training rows by label code."""

    classes: Classes
    labels: Sequence[Label]
    counts: Floats  # of rows that have weight
    mass: Floats

    @functools.cached_property
    def numbers(self) -> NDArray[np.int64]:
        return self.classes.numbers(self.labels)

    @property
    def class_mass(self) -> Floats:
        return np.bincount(self.numbers, self.mass, len(self.classes.names)).astype(float)

    def check(self, where: str, whole: bool) -> None:
        """`whole` is False for more data of an earlier model, which may lack a class."""
        if not 0 < self.mass.sum() < np.inf:
            raise DataError(
                f"{where}: the weights sum to {self.mass.sum():g}. Not all may be zero, nor their sum overflow."
            )
        if whole and np.count_nonzero(self.class_mass) < 2:
            only = self.classes.names[int(self.class_mass.argmax())]
            raise DataError(
                f"{where} has only one class with any weight: {quoted(only)}. Training needs rows of two classes."
            )

    def class_weights(self, settings: Settings) -> Floats:
        """For each class."""
        given, names = settings.class_weight, self.classes.names
        if given is None:
            return np.ones(len(names))
        if isinstance(given, str):
            mass = self.class_mass
            return np.divide(mass.sum() / np.count_nonzero(mass), mass, np.ones(len(names)), where=mass > 0)
        weights = np.ones(len(names))
        for label, weight in given.items():
            at = match(label, names)
            if at is None and match(label, self.classes.outputs) == 0:
                at = 1  # The positive label, where the negatives are pooled.
            if at is None:
                raise SettingError(
                    f"{option('class_weight')} names {quoted(label)}, which is not a class. "
                    f"The classes are {listing(names)}."
                )
            weights[at] = weight
        if np.count_nonzero(weights) < 2:
            raise SettingError(f"{option('class_weight')} leaves fewer than two classes with any weight.")
        return weights

    def kept(self, settings: Settings) -> Floats:
        """The share of each code's rows that an epoch learns from."""
        return np.where(self.numbers == 0, settings.negative_rate, 1.0)

    def mean_weight(self, settings: Settings) -> float:
        """Of the rows learned from, class weights included."""
        weights, kept = self.class_weights(settings)[self.numbers], self.kept(settings)
        return float((self.mass * kept * weights).sum() / (self.counts * kept).sum())

    def state_plainly(self, settings: Settings, features: Features, scaling: Scaling) -> Objective:
        """Give the objective of these rows alone, for uses in which its penalty does not matter."""
        plain = replace(settings, alpha=1, penalty_factors=None)
        return self.objective(plain, features, scaling, 1, self.mean_weight(settings) or 1)

    def objective(
        self, settings: Settings, features: Features, scaling: Scaling, share: float, mean_weight: float
    ) -> Objective:
        """`share` is that of the rows' weight which counts, beside earlier rows. They all have this mean weight."""
        assert settings.alpha is not None
        classes, kept = self.classes, self.kept(settings)
        factors = self.class_weights(settings)[self.numbers] / mean_weight
        positives = np.arange(len(classes.labels)) if classes.positive is None else np.array([1])
        mass = np.bincount(self.numbers, self.mass * kept * factors, len(classes.names))
        rates = np.clip(mass[positives] / (mass.sum() or 1), 1e-9, 1 - 1e-9)
        if np.count_nonzero(mass) < 2:  # One class alone says nothing of the odds.
            rates[:] = 1 / len(mass)
        rates[mass[positives] == 0] = 1 / len(mass)
        return (Softmax if classes.positive is None and settings.multiclass == "softmax" else Objective)(
            LOSSES[settings.loss],
            self.numbers,
            positives,
            factors,
            kept,
            rates,
            settings.alpha * settings.l1_ratio,
            settings.alpha * (1 - settings.l1_ratio),
            PenaltyFactors.of(settings.penalty_factors, features, scaling),
            settings.fit_intercept,
            intercept_shift(vars(settings)),
            float(mass.sum()) * share or 1.0,
        )
