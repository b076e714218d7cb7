import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import sparse, special, stats
from sklearn import metrics

from data_tools import (
    ClickProblem,
    CorrelatedProblem,
    DenseProblem,
    DriftingProblem,
    EmbeddingProblem,
    HeavyTailedProblem,
    IdProblem,
    NestedProblem,
    SparseProblem,
    TextProblem,
    constant_log_loss,
    excess_loss,
    log_loss,
)
from fastsgd.app.synthetic import write_parquet
from tests.training.truths import fit_exactly

PROBLEMS = {
    "dense": lambda **options: DenseProblem(9, **options),
    "correlated": lambda **options: CorrelatedProblem(9, 1e6, **options),
    "heavy-tailed": lambda **options: HeavyTailedProblem(6, **options),
    "ids": IdProblem,
    "sparse": lambda **options: SparseProblem(3000, 7, binary=False, **options),
    "clicks": lambda **options: ClickProblem(2000, **options),
    "drifting": lambda **options: DriftingProblem(9, 200, turnover=0.1, **options),
    "text": lambda **options: TextProblem(8, 2000, **options),
}


@pytest.fixture(params=PROBLEMS)
def make(request):
    return PROBLEMS[request.param]


@pytest.mark.parametrize(("rate", "sort"), [(0.5, False), (0.02, False), (0.02, True), (0.9, True)])
def test_true_margins_are_the_log_odds_of_the_labels(make, rate, sort):
    problem = make(positive_rate=rate)
    X, y = problem.arrays(100_000, sort=sort)
    margins = problem.margins(X)
    assert y.dtype == np.int8
    assert stats.binomtest(int(y.sum()), len(y), rate).pvalue > 1e-3
    assert metrics.roc_auc_score(y, margins) > 0.7
    for rows in np.array_split(np.lexsort([np.random.default_rng(0).random(len(y)), margins]), 8):
        p = special.expit(margins[rows])
        assert abs(y[rows].sum() - p.sum()) < 4 * np.sqrt(p @ (1 - p))


def test_sorted_rows_have_the_distribution_of_shuffled_rows(make):
    problem = make(positive_rate=0.2)
    (X, y), (X_sorted, y_sorted) = problem.arrays(20_000), problem.arrays(20_000, seed=1, sort=True)
    assert np.all(np.diff(y_sorted) >= 0)
    assert np.any(np.diff(y) < 0)
    assert stats.ks_2samp(problem.margins(X), problem.margins(X_sorted)).pvalue > 1e-3


@pytest.mark.parametrize("sort", [False, True])
def test_rows_do_not_depend_on_the_chunk_size(make, sort):
    problem = make()
    X, y = problem.arrays(1000, seed=3, sort=sort)
    chunks = list(make().chunks(1000, seed=3, sort=sort, chunk_rows=333))
    assert [len(labels) for _, labels in chunks] == [333, 333, 333, 1]
    np.testing.assert_array_equal(np.concatenate([labels for _, labels in chunks]), y)
    np.testing.assert_allclose(np.concatenate([problem.margins(c) for c, _ in chunks]), problem.margins(X))


def test_the_model_and_the_rows_have_separate_seeds(make):
    problem = make()
    X, other = problem.arrays(100, seed=1)[0], problem.arrays(100, seed=2)[0]
    assert not np.allclose(problem.margins(X), problem.margins(other))
    assert not np.allclose(problem.margins(X), make(seed=1).margins(make(seed=1).arrays(100, seed=1)[0]))


def test_a_trillion_sorted_rows_are_streamed(make):
    chunks = itertools.islice(make().chunks(10**12, sort=True, chunk_rows=100), 2)
    assert [y.tolist() for _, y in chunks] == [[0] * 100] * 2


@pytest.mark.parametrize("rate", [0, 1, float("nan")])
def test_an_impossible_positive_rate_is_refused(make, rate):
    with pytest.raises(ValueError, match="between 0 and 1"):
        make(positive_rate=rate)


def test_an_exact_solver_finds_the_true_dense_model():
    problem = DenseProblem(positive_rate=0.3)
    X, y = problem.arrays(100_000)
    fit = fit_exactly(X.astype(np.float64), y, C=1e6, solver="newton-cholesky")
    np.testing.assert_allclose(fit.coef_[0] * X.std(axis=0), problem.coef * X.std(axis=0), atol=0.05)
    X, y = problem.arrays(100_000, seed=1)
    assert abs(excess_loss(y, fit.decision_function(X), problem.margins(X))) < 0.003


def test_dense_columns_are_correlated_and_unlike():
    X, _ = DenseProblem().arrays(5000)
    assert X.dtype == np.float32
    assert X.std(axis=0).max() > 100 * X.std(axis=0).min()
    assert np.abs(X.mean(axis=0) / X.std(axis=0)).max() > 2
    assert np.abs(np.triu(np.corrcoef(X.T), 1)).max() > 0.4


@pytest.mark.parametrize("condition", [1, 1e4, 1e6])
def test_correlated_columns_have_the_condition_number_asked_for(condition):
    X, y = CorrelatedProblem(20, condition).arrays(40_000)
    assert np.linalg.cond(np.corrcoef(X[y == 0].T)) == pytest.approx(condition, rel=0.15)


def test_heavy_tails_flatten_a_standardised_column():
    X, _ = HeavyTailedProblem(sigma=3).arrays(50_000)
    np.testing.assert_allclose(np.log(X).std(axis=0), 3, rtol=0.05)
    assert (X.std(axis=0) > 50 * stats.iqr(X, axis=0)).all()


def test_only_some_id_columns_tell_of_the_label():
    X, y = IdProblem([(20, 1.0), (20, 0.0)]).arrays(20_000)
    tables = [stats.contingency.crosstab(column.to_pylist(), y).count for column in X.columns]
    assert stats.chi2_contingency(tables[0]).pvalue < 1e-9 < 1e-3 < stats.chi2_contingency(tables[1]).pvalue


def test_a_unique_id_repeats_neither_in_another_chunk_nor_under_another_seed():
    chunks = (X for seed in (0, 1) for X, _ in IdProblem(unique=True).chunks(500, seed=seed, chunk_rows=70))
    assert len(pa.Table.from_batches(chunks)["id"].unique()) == 1000


def test_sparse_rows_have_distinct_indices_that_are_mostly_rare():
    X, _ = SparseProblem().arrays(5000)
    assert sparse.issparse(X)
    assert (X.shape, X.dtype, X.indices.dtype) == ((5000, 2**20), np.float32, np.int32)
    assert np.all(np.diff(X.indices.reshape(5000, 39)) > 0)
    counts = np.unique(X.indices, return_counts=True)[1]
    assert np.median(counts) == 1
    assert counts.max() > 500


def test_click_rows_have_gaps_heavy_tails_and_rare_ids():
    X, _ = ClickProblem().arrays(20_000)
    X.validate(full=True)
    assert X.schema.types == [pa.float32()] * 13 + [pa.string()] * 26
    assert X["n3"].null_count > 5000 < X["s3"].null_count
    assert pc.max(X["n0"]).as_py() > 100 * (1 + pc.approximate_median(X["n0"]).as_py())
    distinct = [pc.count_distinct(column).as_py() for column in X.columns[13:]]
    assert min(distinct) == 4
    assert max(distinct) > 5000


def test_a_drifting_log_leaves_its_first_model_and_its_first_ids_behind():
    X, _ = DriftingProblem(0, 200).arrays(5000)
    first = DriftingProblem(0, 200).margins(X)
    next_day, next_month = (np.corrcoef(first, DriftingProblem(day, 200).margins(X))[0, 1] for day in (1, 30))
    assert next_month < 0.9 < next_day < 1
    later, _ = DriftingProblem(30, 200).arrays(5000)
    known = [pc.is_in(later[name], X[name].unique()) for name in X.column_names[13:]]
    assert 0.5 < np.mean(known) < 0.9
    assert DriftingProblem(30, 200, drift=0, turnover=0).arrays(5000)[0].equals(X)


def test_nested_ids_have_one_parent_and_a_short_life():
    problem = NestedProblem(2000)
    X, y = problem.arrays(50_000)
    frame = X.to_pandas()
    for child, parent in (("ad", "campaign"), ("campaign", "advertiser")):
        assert frame.groupby(child)[parent].nunique().max() == 1
        assert not set(frame[child][:5000]) & set(frame[child][-5000:])
    margins = problem.margins(X)
    assert fit_exactly(margins[:, None], y).coef_[0, 0] == pytest.approx(1, abs=0.05)
    assert pa.Table.from_batches(batch for batch, _ in problem.chunks(50_000, chunk_rows=777)).equals(X)


@pytest.mark.parametrize("sort", [False, True])
def test_an_embedding_has_the_class_probabilities_of_its_true_margins(sort):
    problem = EmbeddingProblem(16, 7, radius=2)
    X, y = problem.arrays(30_000, sort=sort)
    assert np.all(np.diff(y) >= 0) == sort
    fit = fit_exactly(X, y)
    assert log_loss(y, fit.decision_function(X)) == pytest.approx(metrics.log_loss(y, fit.predict_proba(X)))
    assert abs(excess_loss(y, fit.decision_function(X), problem.margins(X))) < 0.005
    chunks = [chunk for chunk, _ in problem.chunks(30_000, sort=sort, chunk_rows=777)]
    np.testing.assert_array_equal(np.concatenate(chunks), X, strict=True)


def test_losses_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=500)
    y = (rng.random(500) < special.expit(truth)).astype(int)
    assert log_loss(2 * y - 1, truth) == pytest.approx(metrics.log_loss(y, special.expit(truth)))
    assert constant_log_loss(y) == pytest.approx(metrics.log_loss(y, np.full(500, y.mean())))
    assert excess_loss(y, truth, truth) == 0
    assert excess_loss(y, np.full(500, special.logit(y.mean())), truth) == pytest.approx(1)
    with pytest.raises(ValueError, match="do not match"):
        log_loss(y, truth[:, None])


def test_the_demo_file_holds_the_rows(tmp_path):
    problem, path = DenseProblem(3), tmp_path / "demo.parquet"
    write_parquet(problem, path, 2500, seed=4, sort=True, row_group_rows=1100)
    X, y = problem.arrays(2500, seed=4, sort=True)
    table = pq.read_table(path)
    assert table.column_names == ["x0", "x1", "x2", "label"]
    assert pq.read_metadata(path).num_row_groups == 3
    np.testing.assert_array_equal(np.column_stack(table.columns), np.column_stack([X, y]))


def test_writing_the_demo_file_does_not_import_pandas(tmp_path):
    code = (
        "import sys; from fastsgd.app.synthetic import *; write_parquet(DenseProblem(), sys.argv[1], 10);"
        "sys.exit('pandas' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "demo.parquet"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 0
