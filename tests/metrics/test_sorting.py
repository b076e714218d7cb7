import numpy as np
import pytest

from fastsgd.metrics import sorting

SHAPES = {
    "normal": lambda rng, n, kind: rng.standard_normal(n),
    "ties": lambda rng, n, kind: rng.integers(-3, 4, n),
    "constant": lambda rng, n, kind: np.full(n, -2.5),
    "last bits": lambda rng, n, kind: 1 + rng.integers(0, 100, n) * np.finfo(kind).eps,
    "any size": lambda rng, n, kind: rng.standard_normal(n) * 10.0 ** rng.integers(-44, 37, n),
    "extremes": lambda rng, n, kind: rng.choice(
        [0, np.finfo(kind).max, np.finfo(kind).min, np.finfo(kind).smallest_subnormal, np.inf, -np.inf], n
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [0, 100, 20_001])
@pytest.mark.parametrize("numpy_is_slow", [False, True])
def test_every_way_of_sorting_equals_a_stable_sort(shape, kind, rows, numpy_is_slow, monkeypatch):
    monkeypatch.setattr(sorting, "_NUMPY_IS_SLOW", numpy_is_slow)
    given = SHAPES[shape](np.random.default_rng(0), rows, kind).astype(kind) + kind(0)
    order = np.argsort(given, kind="stable")
    for weights in (np.empty(0), np.arange(rows, dtype=float)):
        scores = given.copy()
        sorting.sort_scores(scores, weights)
        assert np.array_equal(scores, given[order])
    assert np.array_equal(weights, order)
