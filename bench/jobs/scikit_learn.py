"""scikit-learn's jobs. Its `SGDClassifier` uses one thread for two classes."""

from typing import Any

from bench.jobs.base import Files, Job, Outcome, Scaler, load
from fastsgd.errors import import_extra


def _module(name: str) -> Any:
    return import_extra(f"sklearn.{name}", "bench", "This benchmark")


def _classifier(epochs: int) -> Any:
    return _module("linear_model").SGDClassifier(loss="log_loss", max_iter=epochs, tol=None, random_state=0)


class Fit(Job):
    """`SGDClassifier.fit` on float32 arrays in memory. Dense columns are standardised beforehand."""

    def __init__(self, files: Files, epochs: int) -> None:
        super().__init__(files)
        self.epochs = epochs
        X, self.y = self.hold()
        self.scale = Scaler(X)
        self.X = self.scale(X)

    def run(self) -> Any:
        return _classifier(self.epochs).fit(self.X, self.y)

    def outcome(self, model: Any) -> Outcome:
        rows = round((model.t_ - 1) / self.epochs)  # t_ counts updates, from 1
        return Outcome(rows, model.decision_function(self.scale(load(self.files.test)[0])))
