import errno
import gc
import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from fastsgd.core.errors import DataError, StorageError
from fastsgd.metrics import BinaryMetrics


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.3
    return y, rng.normal(size=rows) + y, rng.random(rows)


def open_files():
    gc.collect()
    return len(os.listdir("/dev/fd"))


def assert_exact(report, y, s, w):
    assert report.exact
    assert report.roc_auc == pytest.approx(sk.roc_auc_score(y, s, sample_weight=w), abs=1e-12)
    expected = sk.average_precision_score(y, s, sample_weight=w)
    assert report.average_precision == pytest.approx(expected, abs=1e-12)
    curve = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
    np.testing.assert_allclose(report.roc_curve(), curve, rtol=1e-12)


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.sampled_from(["f4", "f8", "ties"]), st.sampled_from([0, 1, 300, 2**33]))
def test_spilled_shards_equal_scikit_learn(seed, form, weight_scale):
    y, s, w = sample(400, seed)
    s = np.round(s, 1) if form == "ties" else s.astype(form)
    w = {0: None, 1: w}.get(weight_scale, np.floor(w * weight_scale))
    total = BinaryMetrics("logit", max_bins=4, exact=True)
    for start in range(0, 400, 10):
        shard, rows = BinaryMetrics("logit", max_bins=4, exact=True), slice(start, start + 10)
        shard.update(y[rows], s[rows], None if w is None else w[rows])
        total.merge(shard)
    assert_exact(total.result(), y, s, w)


@pytest.mark.parametrize("order", ["shuffled", "ascending", "descending", "repeated"])
def test_many_levels_of_runs_equal_scikit_learn(order):
    y, s, _ = sample(150_000)
    s = {"ascending": np.sort(s), "descending": -np.sort(-s), "repeated": np.round(s, 3)}.get(order, s)
    before = open_files()
    metrics = BinaryMetrics._within("logit", 40_000, exact=True)
    metrics.update(y, s)
    assert open_files() == before + 1
    assert_exact(metrics.result(), y, s, None)


def test_a_result_does_not_end_the_stream_or_change_later():
    y, s, w = sample(300_000)
    metrics = BinaryMetrics("logit", exact=True, memory="32MB")
    metrics.update(y[:200_000], s[:200_000].astype("f4"))
    early = metrics.result()
    metrics.update(y[200_000:], s[200_000:], w[200_000:])
    s[:200_000], w[:200_000] = s[:200_000].astype("f4"), 1
    assert_exact(metrics.result(), y, s, w)
    del metrics
    assert_exact(early, y[:200_000], s[:200_000], None)


def test_spills_have_no_name_and_are_closed_with_their_last_user(tmp_path):
    before = open_files()
    metrics = BinaryMetrics("logit", max_bins=16, exact=True, temp_dir=tmp_path)
    for seed in range(10):
        metrics.update(*sample(100, seed))
        report = metrics.result()
    assert open_files() == before + 1
    assert not list(tmp_path.iterdir())
    del metrics, report
    assert open_files() == before


def test_only_an_accumulator_that_has_spilled_refuses_to_pickle():
    metrics = BinaryMetrics("logit", max_bins=16, exact=True)
    metrics.update(*sample(16))
    metrics = pickle.loads(pickle.dumps(metrics))
    metrics.update(*sample(16, seed=1))
    with pytest.raises(pickle.PicklingError, match="spilled to a temporary file"):
        pickle.dumps(metrics)
    assert metrics.result().rows == 32


def test_exact_and_binned_accumulators_do_not_merge():
    with pytest.raises(DataError, match="differ in exact"):
        BinaryMetrics("logit", exact=True).merge(BinaryMetrics("logit"))


@pytest.mark.parametrize(
    ("failure", "raised", "message"),
    [
        (OSError(errno.ENOSPC, "full"), StorageError, "disk is full.*temp_dir"),
        (KeyboardInterrupt(), None, None),
    ],
)
def test_a_failed_spill_leaves_the_accumulator_unchanged(monkeypatch, failure, raised, message):
    y, s, _ = sample(40_000)
    metrics = BinaryMetrics._within("logit", 400_000, exact=True)
    metrics.update(y[:10_000], s[:10_000])
    real, allowed = os.pwrite, iter(range(40))

    def short_writes_then_failure(descriptor, data, offset):
        if next(allowed, None) is None:
            raise failure
        return real(descriptor, data[:1001], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", short_writes_then_failure)
        with pytest.raises(raised or KeyboardInterrupt, match=message):
            metrics.update(y[10_000:], s[10_000:])
    metrics.update(y[10_000:], s[10_000:])
    assert_exact(metrics.result(), y, s, None)
