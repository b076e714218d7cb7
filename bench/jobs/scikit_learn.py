"""scikit-learn's jobs. Its `SGDClassifier` uses one thread for two classes."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs.base import Files, Job, Outcome, Standardised

_BATCH_ROWS = 50_000


def _module(name: str) -> Any:
    return import_module(f"sklearn.{name}")


def _classifier(epochs: int) -> Any:
    return _module("linear_model").SGDClassifier(loss="log_loss", max_iter=epochs, tol=None, random_state=0)


class Fit(Standardised):
    """`SGDClassifier.fit` on float32 arrays in memory. Dense columns are standardised beforehand."""

    def __init__(self, files: Files, epochs: int) -> None:
        super().__init__(files)
        self.epochs = epochs

    def run(self) -> Any:
        return _classifier(self.epochs).fit(self.X, self.y)

    def outcome(self, model: Any) -> Outcome:
        rows = round((model.t_ - 1) / self.epochs)  # t_ counts updates, from 1
        return Outcome(rows, self.score(model))


class HashAndFit(Job):
    """One epoch over a Parquet table with `FeatureHasher` and `partial_fit`.

    Arrow builds the tokens, which is quicker than pandas. Numbers are raw, and a missing one is 0.
    """

    def _batches(self, path: Path) -> Iterator[tuple[Any, Any]]:
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq
        from scipy import sparse

        hasher = _module("feature_extraction").FeatureHasher(input_type="string", dtype=np.float32)
        for batch in pq.ParquetFile(path).iter_batches(_BATCH_ROWS):
            tokens, numbers = [], []
            for name in batch.drop_columns("label").schema.names:
                if pa.types.is_string(batch[name].type):
                    joined = pc.binary_join_element_wise(name, batch[name].fill_null(""), "=")
                    # The hasher takes bytes as they are, and would have to encode strings.
                    tokens.append(joined.cast(pa.binary()).to_numpy(zero_copy_only=False))
                else:
                    numbers.append(batch[name].to_numpy(zero_copy_only=False))
            dense = np.column_stack(numbers)
            rows = np.column_stack(tokens).tolist()
            parts = [sparse.csr_matrix(np.nan_to_num(dense)), hasher.transform(rows)]
            yield sparse.hstack(parts, format="csr"), batch["label"].to_numpy()

    def run(self) -> Any:
        model = _classifier(1)
        for X, y in self._batches(self.files.train):
            model.partial_fit(X, y, classes=[0, 1])
        return model

    def outcome(self, model: Any) -> Outcome:
        margins = [model.decision_function(X) for X, _ in self._batches(self.files.test)]
        return Outcome(round(model.t_ - 1), np.concatenate(margins))


class LoadLibsvm(Job):
    """`load_svmlight_file` alone. The one epoch that gives its test loss is not timed."""

    def _load(self, path: Path) -> Any:
        return _module("datasets").load_svmlight_file(path, dtype=np.float32, zero_based=True)

    def run(self) -> Any:
        return self._load(self.files.train)

    def outcome(self, result: Any) -> Outcome:
        (X, y), (test, _) = result, self._load(self.files.test)
        test.resize(test.shape[0], X.shape[1])
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return Outcome(X.shape[0], _classifier(1).fit(X, y).decision_function(test))


class Metrics(Job):
    """`roc_auc_score` and `average_precision_score` of the scores in a one-column `.npy`."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        X, self.y = self.hold()
        self.scores = X.reshape(-1)

    def run(self) -> dict[str, float]:
        return {
            "roc_auc": float(_module("metrics").roc_auc_score(self.y, self.scores)),
            "average_precision": float(_module("metrics").average_precision_score(self.y, self.scores)),
        }

    def outcome(self, result: dict[str, float]) -> Outcome:
        return Outcome(None, facts=result)
