"""The inner loops on one thread, through calls that do little else: `pytest bench/test_kernels.py`.

`extra_info` holds the rows of a round. The shuffle's cost is the difference between the two `test_order` cases.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytest

import fastsgd
from data_tools import (
    ClickProblem,
    DenseProblem,
    EmbeddingProblem,
    SparseProblem,
    TextProblem,
    constant_log_loss,
    log_loss,
)

EPOCHS = 5
# Each kind of row: its problem, its number, its roles, and the settings that it needs.
KINDS: dict[str, tuple[Callable[[], Any], int, dict[str, Any], dict[str, Any]]] = {
    "dense-28": (partial(DenseProblem, 28), 200_000, {}, {}),
    "dense-128": (partial(DenseProblem, 128), 200_000, {}, {}),
    "sparse": (SparseProblem, 200_000, {}, {}),
    "clicks": (ClickProblem, 200_000, {}, {}),
    "text": (partial(TextProblem, 20, 5000), 100_000, {"text": ["text"]}, {}),
    "classes": (partial(EmbeddingProblem, 128, 20), 50_000, {}, {"multiclass": "softmax"}),
}


class Rows:
    """Rows in memory. A given `alpha` and `epochs` leave `train` next to no work but the passes."""

    def __init__(self, kind: str) -> None:
        make, self.count, roles, settings = KINDS[kind]
        X, self.y = make().arrays(self.count)
        self.data = fastsgd.Dataset(X, self.y, **roles)
        self.train = partial(fastsgd.train, self.data, alpha=1e-4, epochs=EPOCHS, threads=1, **settings)

    def time(self, benchmark: Any, call: Callable[[], Any], passes: int = 1) -> Any:
        benchmark.extra_info["rows"] = passes * self.count
        return benchmark.pedantic(call, rounds=5, warmup_rounds=1)

    def check(self, margins: Any) -> None:
        assert np.isfinite(margins).all()
        assert log_loss(self.y, margins) < constant_log_loss(self.y)


@pytest.fixture(scope="module", params=KINDS)
def rows(request: Any) -> Rows:
    return Rows(request.param)


@pytest.mark.parametrize("optimizer", ["whitened", "adagrad", "sgd", "asgd", "ftrl"])
def test_learn(benchmark: Any, rows: Rows, optimizer: str) -> None:
    model = rows.time(benchmark, partial(rows.train, optimizer=optimizer), EPOCHS)
    rows.check(model.decision_function(rows.data))


def test_score(benchmark: Any, rows: Rows) -> None:
    """For clicks and text this is mostly hashing."""
    rows.check(rows.time(benchmark, partial(rows.train().decision_function, rows.data, threads=1)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_order(benchmark: Any, shuffle: bool) -> None:
    rows = Rows("dense-28")
    model = rows.time(benchmark, partial(rows.train, shuffle=shuffle), EPOCHS)
    rows.check(model.decision_function(rows.data))
