"""The kernels alone, on one thread: `pytest bench/test_kernels.py`. `extra_info` holds the rows of a run."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from data_tools import ClickProblem, DenseProblem, SparseProblem
from fastsgd.core.rows import Rows
from fastsgd.features.hashing import hash_tokens
from fastsgd.features.scaling.dense import fit_scaling
from fastsgd.features.tokens import strings
from fastsgd.solve.kernels.workspace import Constants, Shape
from fastsgd.solve.optimizers import OPTIMIZERS
from fastsgd.solve.penalty import PenaltyFactors
from fastsgd.solve.sgd.round import run_lane
from fastsgd.solve.sgd.state import State, Updater, to_linear
from fastsgd.solve.sgd.whitening import fit_whitening
from fastsgd.stream.order import Strata
from fastsgd.stream.plan import WINDOW_ROWS

ROWS = 200_000


@pytest.fixture(scope="module", params=[28, 128, "sparse"])
def data(request: Any) -> tuple[Rows, Shape]:
    if request.param != "sparse":
        matrix, labels = DenseProblem(request.param).arrays(ROWS)
        return Rows(matrix, codes=labels.astype(np.uint16)), Shape(request.param, 0)
    sparse, labels = SparseProblem().arrays(ROWS)
    parts = sparse.indptr.astype(np.int64), sparse.indices.astype(np.uint32), sparse.data.astype(np.float32)
    return Rows(np.empty((ROWS, 0), np.float32), *parts, labels.astype(np.uint16)), Shape(0, 2**20)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_learn(benchmark: Any, data: tuple[Rows, Shape], optimizer: str) -> None:
    rows, shape = data
    constants, signs = Constants(0, 16, 0.0, 1 / ROWS, True, shape.head), np.array([-1, 1], np.float32)
    updater = Updater(
        optimizer,
        constants,
        0.01,
        "constant",
        signs,
        np.ones(2),
        PenaltyFactors(np.ones(shape.dense), np.ones(1)),
        0.25,
        ROWS,
    )
    scaling, state = fit_scaling(rows, scale=True, centred=True), State.start(updater.rule, shape, 0.0)
    state = replace(state, whitening=fit_whitening(rows.dense[:65_536], scaling, scaled=True, intercept=True))
    order, jobs = (
        Strata.of(ROWS, WINDOW_ROWS, 0).shuffled(0, ROWS),
        [(updater, state, np.full(ROWS // 16, 0.01))],
    )
    benchmark.extra_info["rows"] = ROWS
    benchmark.pedantic(
        run_lane, (rows, order, shape, scaling, jobs, threading.Event()), rounds=10, warmup_rounds=1
    )
    assert state.table[:, 0].any()


def test_score(benchmark: Any, data: tuple[Rows, Shape]) -> None:
    rows, shape = data
    rule, scaling = OPTIMIZERS["adagrad"], fit_scaling(rows, scale=True, centred=True)
    linear = to_linear(rule, shape, scaling, [State.start(rule, shape, 1.0)], 0.0)
    benchmark.extra_info["rows"] = ROWS
    assert (benchmark.pedantic(linear.score, (rows,), rounds=10, warmup_rounds=1).margins == 1).all()


def test_shuffle(benchmark: Any) -> None:
    benchmark.extra_info["rows"] = ROWS
    order = benchmark.pedantic(
        Strata.of(ROWS, WINDOW_ROWS, 0).shuffled, (0, ROWS), rounds=50, warmup_rounds=1
    )
    assert len(np.unique(order)) == ROWS


def test_hash(benchmark: Any) -> None:
    table, _ = ClickProblem().arrays(ROWS)
    column = table["s0"]
    tokens = strings(column.combine_chunks() if hasattr(column, "chunks") else column)
    benchmark.extra_info["rows"] = ROWS
    assert len(benchmark.pedantic(hash_tokens, (tokens, 1, True), rounds=50, warmup_rounds=1).values) == ROWS
