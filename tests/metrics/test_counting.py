import numpy as np
import pytest

from fastsgd.metrics import BinaryMetrics, tally_builder

ROWS = 600_000
SHAPES = {
    "logits": lambda z: 2 * z,
    "float32": lambda z: (z + 30).astype(np.float32),
    "negative": lambda z: -np.exp(z),
    "zeros of both signs": lambda z: np.where(np.abs(z) < 1e-4, np.copysign(0, z), z),
    "drifting": lambda z: z / 9 + np.linspace(1, 40, len(z)),
}


def binned(y, scores, weights, max_bins=30_000):
    metrics = BinaryMetrics("score", max_bins=max_bins)
    for rows in np.split(np.arange(ROWS), [530_000]):
        metrics.update(y[rows], scores[rows], None if weights is None else weights[rows])
    return metrics.result()._tally.bins


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_counting_gives_the_bins_that_numpy_finds(monkeypatch, shape, weighted):
    rng, results, count = np.random.default_rng(0), [], tally_builder.counted
    monkeypatch.setattr(tally_builder, "counted", lambda *args: results.append(count(*args)) or results[-1])
    y, scores = rng.random(ROWS) < 0.3, SHAPES[shape](rng.normal(size=ROWS))
    weights = rng.integers(1, 9, ROWS) / 4 * (rng.random(ROWS) < 0.99) if weighted else None
    bins = binned(y, scores, weights)
    assert [result is not None for result in results] == [True, True]

    mass = np.ones(ROWS) if weights is None else weights
    order = np.argsort(-scores)
    order = order[mass[order] > 0]
    values, mass, y = scores[order].astype(float) + 0, mass[order], y[order]
    keys = np.where(values < 0, ~np.abs(values).view(np.int64), values.view(np.int64))
    starts, finer = (
        np.flatnonzero(np.diff(keys >> shift, prepend=0.5)) for shift in (bins.shift, bins.shift - 1)
    )
    assert len(starts) <= 30_000 < len(finer)
    sums = [np.add.reduceat(mass * (y == label), starts) for label in (0, 1)]
    expected = np.column_stack([np.minimum.reduceat(values, starts), values[starts], *sums])
    np.testing.assert_array_equal(bins.table, expected)


def test_scores_that_all_fit_stay_exact_although_a_sample_says_otherwise():
    scores = np.zeros(ROWS)
    sampled = scores[: 530_000 : 530_000 // 2**14]
    sampled[:] = 1 + np.random.default_rng(0).random(len(sampled))
    bins = binned(np.arange(ROWS) % 2, scores, None)
    assert (bins.shift, len(bins.table)) == (0, len(sampled) + 1)
