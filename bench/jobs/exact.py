"""Exact solvers of logistic regression, on standardised float32 arrays in memory."""

import warnings
from typing import Any

import numpy as np

from bench.jobs.base import Files, Job, Outcome, Scaler, load
from fastsgd.core.errors import import_extra


class _Exact(Job):
    def __init__(self, files: Files) -> None:
        super().__init__(files)
        X, self.y = self.hold()
        self.scale = Scaler(X)
        self.X = self.scale(X)

    def outcome(self, model: Any) -> Outcome:
        margins = self.scale(load(self.files.test)[0]) @ model.coef_.reshape(-1) + model.intercept_
        return Outcome(None, margins, {"iterations": int(np.max(model.n_iter_))})


class NewtonCholesky(_Exact):
    """scikit-learn's `LogisticRegression`, to its default tolerance or stopped after so many `steps`."""

    def __init__(self, files: Files, steps: int = 100) -> None:
        super().__init__(files)
        self.steps, self.models = steps, import_extra("sklearn.linear_model", "bench", "This benchmark")

    def run(self) -> Any:
        with warnings.catch_warnings(action="ignore"):  # of stopping before it has converged
            return self.models.LogisticRegression(solver="newton-cholesky", max_iter=self.steps).fit(
                self.X, self.y
            )


class Glum(_Exact):
    """glum's `GeneralizedLinearRegressor`, with the penalty that scikit-learn has by default."""

    def run(self) -> Any:
        glum = import_extra("glum", "bench", "This benchmark")
        return glum.GeneralizedLinearRegressor(family="binomial", alpha=1 / len(self.y)).fit(self.X, self.y)
