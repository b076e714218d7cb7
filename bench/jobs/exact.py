"""Exact solvers of logistic regression, on standardised float32 arrays in memory."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np

from bench.jobs.base import Files, Outcome, Standardised


class _Exact(Standardised):
    def outcome(self, model: Any) -> Outcome:
        return Outcome(None, self.score(model), {"iterations": int(np.max(model.n_iter_))})


class LogisticRegression(_Exact):
    """scikit-learn's, to its default tolerance or stopped after so many `steps`. `alpha` is as fastsgd's."""

    def __init__(self, files: Files, solver: str, steps: int = 1000, alpha: float | None = None) -> None:
        super().__init__(files)
        self.options = {"solver": solver, "max_iter": steps, "C": 1 / (alpha * len(self.y)) if alpha else 1}

    def run(self) -> Any:
        solver = import_module("sklearn.linear_model").LogisticRegression(**self.options)
        with warnings.catch_warnings(action="ignore"):  # of stopping before it has converged
            return solver.fit(self.X, self.y)


class Glum(_Exact):
    """glum's `GeneralizedLinearRegressor`, with the penalty that scikit-learn has by default."""

    def run(self) -> Any:
        solver = import_module("glum").GeneralizedLinearRegressor(family="binomial", alpha=1 / len(self.y))
        return solver.fit(self.X, self.y)
