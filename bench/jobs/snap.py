"""Snap ML's job."""

from importlib import import_module
from typing import Any

from bench.jobs.base import THREADS, Files, Outcome, Standardised


class Fit(Standardised):
    """`LogisticRegression.fit` for a fixed number of epochs, on standardised float32 arrays in memory.

    It uses the primal solver. After five epochs the dual, Snap ML's default, is far from the optimum.
    """

    def __init__(self, files: Files, epochs: int) -> None:
        super().__init__(files)
        self.snapml, self.epochs = import_module("snapml"), epochs

    def run(self) -> Any:
        options = {"max_iter": self.epochs, "tol": 1e-12, "n_jobs": THREADS, "random_state": 0}
        return self.snapml.LogisticRegression(dual=False, fit_intercept=True, **options).fit(self.X, self.y)

    def outcome(self, model: Any) -> Outcome:
        if model.n_iter_ != self.epochs:
            raise RuntimeError(f"it ran {model.n_iter_} epochs, not {self.epochs}")
        return Outcome(None, self.score(model))
