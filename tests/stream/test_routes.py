import functools
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from data_tools import DenseProblem, IdProblem, excess_loss, labels_path, write
from fastsgd import DataError, Dataset, train
from fastsgd.app.synthetic import dense_batch
from fastsgd.core.errors import FastSGDWarning, StorageError
from fastsgd.stream import counting

PROBLEM = DenseProblem(28, positive_rate=0.2)
ROWS = 400_000  # 45 MB
SMALL = {"memory": "32MB", "threads": 2}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    for name in ("sorted.npy", "sorted.parquet", "shuffled.parquet", "sorted.arrow"):
        write(PROBLEM, folder / name, ROWS, sort=name.startswith("sorted"), chunk_rows=25_000)
    yield folder
    for path in folder.iterdir():
        path.unlink()


def dataset(path):
    return Dataset(path, labels_path(path)) if path.suffix == ".npy" else Dataset(path, label="label")


def excess(model, problem=PROBLEM, rows=100_000):
    X, y = problem.arrays(rows, seed=99)
    return excess_loss(y, X @ model.coef + model.intercept, problem.margins(X))


@pytest.mark.parametrize(
    ("name", "options", "route"),
    [
        ("sorted.parquet", {"memory": "1GB"}, "memory"),
        ("sorted.npy", {}, "blocks"),
        ("sorted.arrow", {}, "blocks"),
        ("sorted.npy", {"cache": True}, "cache"),
        ("sorted.parquet", {}, "cache"),
        ("shuffled.parquet", {}, "direct"),
        ("shuffled.parquet", {"epochs": 2}, "cache"),
        ("shuffled.parquet", {"epochs": 2, "cache": False}, "direct"),
    ],
)
def test_the_route_suits_the_source_and_leaves_no_file(files, tmp_path, name, options, route):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastSGDWarning)
        model = train(dataset(files / name), temp_dir=tmp_path, **{**SMALL, "epochs": 1, **options})
    assert model.plan["route"] == route
    assert {record["rows"] for record in model.history} == {ROWS}
    assert excess(model) < 0.01
    assert not list(tmp_path.iterdir())


def test_sorted_rows_without_the_cache_get_a_warning_with_the_remedy(files):
    with pytest.warns(FastSGDWarning) as caught:
        train(dataset(files / "sorted.parquet"), cache=False, epochs=1, **SMALL)
    assert re.search(
        r"not in a random order.*Leave out cache=False.*convert --shuffle", str(caught[0].message)
    )


def test_finishing_passes_make_up_for_sorted_rows_without_the_cache(files):
    with warnings.catch_warnings(action="error", category=FastSGDWarning):
        model = train(dataset(files / "sorted.parquet"), cache=False, **SMALL)
    assert model.plan["route"] == "direct"
    assert excess(model) < 0.01


def test_where_they_have_no_room_a_warning_says_so(tmp_path):
    rng, rows = np.random.default_rng(0), 600_000
    ids = {name: rng.integers(200_000, size=rows).astype(str) for name in "abc"}
    table = pa.table(ids | {"y": np.arange(rows) > 0.98 * rows})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=50_000)
    with pytest.warns(FastSGDWarning) as caught:
        train(Dataset(tmp_path / "a.parquet", label="y"), cache=False, **SMALL)
    assert any(re.search("not in a random order.*no room", str(each.message)) for each in caught)


@pytest.mark.parametrize("options", [{"cache": False}, {"shuffle": False}])
def test_sorted_ids_are_not_judged_by_the_loss_of_their_first_epoch(tmp_path, options):
    problem = IdProblem([(500, 1.0), (30, 0.7), (200, 0.5), (50, 0.3)])
    write(problem, tmp_path / "ids.parquet", 1_200_000, sort=True, chunk_rows=50_000)
    write(problem, tmp_path / "new.parquet", 50_000, seed=1)
    losses = [
        train(dataset(tmp_path / "ids.parquet"), **SMALL, **more).evaluate(tmp_path / "new.parquet").log_loss
        for more in (options, {})
    ]
    assert losses[0] < losses[1] + 0.002


@pytest.mark.parametrize("counted", [True, False])
def test_sorted_rows_and_no_room_on_disk_are_refused_with_the_remedy(files, monkeypatch, counted):
    monkeypatch.setattr(counting, "free_bytes", lambda folder: 1_000_000)
    data = dataset(files / "sorted.parquet") if counted else Dataset(lambda: PROBLEM.chunks(ROWS, sort=True))
    with pytest.raises(StorageError, match=r"not in a random order.*Free \d+\.\d MB in .*temp_dir"):
        train(data, epochs=1, callback=pytest.fail, **SMALL)


def test_shuffled_rows_need_no_room_on_disk(files, monkeypatch):
    monkeypatch.setattr(counting, "free_bytes", lambda folder: 1_000_000)
    model = train(dataset(files / "shuffled.parquet"), epochs=2, **SMALL)
    assert model.plan["route"] == "direct"
    assert excess(model) < 0.01


def test_a_stream_that_is_read_once_is_cached_for_every_epoch_and_is_then_spent():
    data = Dataset(PROBLEM.chunks(ROWS, sort=True))
    model = train(data, epochs=2, **SMALL)
    assert (model.plan["route"], [record["rows"] for record in model.history]) == ("cache", [ROWS, ROWS])
    assert excess(model) < 0.01
    with pytest.raises(DataError, match=r"once|spent|already"):
        train(data, **SMALL)


def test_a_large_stream_that_is_read_once_cannot_do_without_the_cache():
    with pytest.raises(StorageError, match=r"only once.*Leave out cache=False"):
        train(Dataset(PROBLEM.chunks(ROWS)), cache=False, **SMALL)


@pytest.mark.parametrize("cache", [None, False])
def test_a_function_is_called_again_only_without_the_cache(cache):
    calls = []

    def chunks():
        calls.append(1)
        return PROBLEM.chunks(ROWS)

    model = train(Dataset(chunks), cache=cache, epochs=3, **SMALL)
    assert len(calls) <= 2 if cache is None else len(calls) >= 4
    assert excess(model) < 0.01


@pytest.mark.parametrize("change", [-1000, 1000])
def test_a_function_that_gives_other_rows_later_is_refused(change):
    sizes = iter([ROWS, ROWS, ROWS])
    with pytest.raises(DataError, match="must give the same"):
        train(Dataset(lambda: PROBLEM.chunks(next(sizes, ROWS + change))), cache=False, epochs=4, **SMALL)


def test_a_failed_run_leaves_no_file_behind_and_none_open(tmp_path):
    def chunks():
        yield from PROBLEM.chunks(ROWS)
        raise RuntimeError("the database went away")

    before = len(os.listdir("/dev/fd"))
    with pytest.raises(RuntimeError, match="went away"):
        train(Dataset(chunks()), temp_dir=tmp_path, **SMALL)
    assert not list(tmp_path.iterdir())
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("options", [{}, {"batch_size": "full"}, {"multiclass": "ovr"}, {"threads": 16}])
@pytest.mark.parametrize("as_file", [False, True])
def test_the_budget_that_an_error_suggests_is_enough(tmp_path, options, as_file):
    rows, classes = 30_000, 5 if "multiclass" in options else 2
    indices, y = np.arange(rows) * 40, np.arange(rows) * classes // rows
    data = Dataset(sparse.csr_matrix((np.ones(rows), indices, np.arange(rows + 1))), y)
    if as_file:
        (tmp_path / "a.libsvm").write_text("".join(f"{a} {b}:1\n" for a, b in zip(y, indices, strict=True)))
        data = Dataset(tmp_path / "a.libsvm")
    with pytest.raises(DataError, match="would do") as caught:
        train(data, memory="32MB", epochs=1, **options)
    enough = re.search(r'memory="(\w+)" would do', str(caught.value))[1]
    assert train(data, memory=enough, epochs=1, **options).history[0]["rows"] == rows


def test_the_suggested_budget_allows_for_indices_far_into_a_file(tmp_path):
    lines = (f"{row % 2} {row * 10}:1\n" for row in range(400_000))
    (tmp_path / "a.libsvm").write_text("".join(lines))
    with pytest.raises(DataError, match="would do") as caught:
        train(Dataset(tmp_path / "a.libsvm"), memory="32MB")
    enough = re.search(r'memory="(\w+)" would do', str(caught.value))[1]
    assert len(train(Dataset(tmp_path / "a.libsvm"), memory=enough, epochs=1, seed=1).coef) == 3_999_991


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_one_epoch_over_sorted_rare_labels_ten_times_the_budget_is_near_the_best(tmp_path, suffix):
    problem = DenseProblem(28, positive_rate=0.01)
    path = write(problem, tmp_path / f"a.{suffix}", 2_900_000, sort=True, chunk_rows=131_072)
    models = [train(dataset(path), epochs=1, seed=seed, **SMALL) for seed in range(3)]
    path.unlink()
    found = [excess(model, problem, 500_000) for model in models]
    print(suffix, found)
    assert np.median(found) < 0.01


def test_rare_positives_in_the_last_row_group_train_as_well_as_shuffled(tmp_path):
    problem, found = DenseProblem(28, positive_rate=0.004), []
    X, y = problem.arrays(500_000, seed=99)
    for sort in (True, False):
        path = write(problem, tmp_path / "a.parquet", 2_900_000, sort=sort, chunk_rows=131_072)
        model = train(dataset(path), epochs=1, **SMALL)
        path.unlink()
        found.append(
            (excess(model, problem, 500_000), np.mean(1 / (1 + np.exp(-X @ model.coef - model.intercept))))
        )
    print(found)
    assert abs(found[0][0] - found[1][0]) < 0.01
    assert found[0][1] == pytest.approx(found[1][1], rel=0.05)
    assert found[0][1] == pytest.approx(y.mean(), rel=0.1)


def test_files_whose_positive_rate_rises_give_the_overall_rate_and_the_same_bits_for_a_seed(tmp_path):
    for number in range(20):
        X, y = DenseProblem(28, positive_rate=0.025 + number / 20).arrays(20_000, seed=number)
        pq.write_table(pa.table(dense_batch(X, y)), tmp_path / f"{number:02}.parquet")
    first, again, other = (
        train(Dataset(tmp_path, label="label"), epochs=1, seed=s, **SMALL) for s in (0, 0, 1)
    )
    assert excess(first, DenseProblem(28, positive_rate=0.5)) < 0.01
    assert np.array_equal(first.coef, again.coef)
    assert not np.array_equal(first.coef, other.coef)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/io")
def test_an_epoch_over_a_cold_file_reads_it_about_once(tmp_path):
    def counts():
        fields = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return np.array([int(fields["rchar"]), int(fields["read_bytes"])])

    path = write(DenseProblem(256), tmp_path / "a.npy", 200_000, sort=True)
    train(dataset(path), epochs=1, **SMALL)
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = counts()
    train(dataset(path), epochs=1, **SMALL)
    asked, from_disk = (counts() - before) / path.stat().st_size
    path.unlink()
    print(asked, from_disk)
    assert 1 <= asked < 1.1
    assert from_disk < 1.3


@functools.cache
def words_and_levels(rows):
    rng = np.random.default_rng(0)
    words, levels, x = rng.zipf(1.5, (rows, 8)) % 900, rng.zipf(1.3, rows) % 700, rng.standard_t(3, rows)
    margins = np.sin(words).sum(axis=1) / 2 + np.cos(levels) + np.abs(x) - 1
    texts = [" ".join(f"w{word}" for word in row[: at % 9]) for at, row in enumerate(words)]
    y = rng.logistic(size=rows) < margins
    return pa.table({"t": texts, "c": [f"l{level}" for level in levels], "x": x, "y": y})


@pytest.mark.parametrize("options", [{}, {"hash_bits": 9}, {"hash_bits": 25}])
@pytest.mark.parametrize("roles", [{"text": ["t"]}, {"ignore": ["t"]}])
def test_finishing_passes_over_the_cache_reach_the_optimum_of_rows_in_memory(tmp_path, roles, options):
    table = words_and_levels(120_000 if "text" not in roles else 40_000)
    data = Dataset(table, label="y", **roles)
    settings = {"alpha": 1e-3, "tol": 1e-7, "curves": ["x"], "char_ngrams": (2, 6), **options}
    if "text" not in roles:
        settings |= {"char_ngrams": None, "cross": [("c", "x")]}
    held, cached = (train(data, cache=cache, **settings) for cache in (False, True))
    assert (held.plan["route"], cached.plan["route"]) == ("memory", "cache")
    assert len(cached.history) > 2
    assert cached.decision_function(table) == pytest.approx(held.decision_function(table), abs=0.01)


def test_the_cache_keeps_each_text_apart_and_a_document_of_100_000_words_whole():
    table = words_and_levels(40_000).slice(0, 3000)
    bodies = table["t"].to_pylist()[::-1]
    bodies[7], bodies[8] = " ".join(f"w{word}" for word in range(100_000)), None
    table = table.append_column("body", pa.array(bodies))
    data = Dataset(table, label="y", text=["t", "body"])
    settings = {"alpha": 1e-3, "tol": 1e-8, "word_ngrams": 1, "char_ngrams": ()}
    held, cached = (train(data, cache=cache, **settings) for cache in (False, True))
    assert cached.plan["route"] == "cache"
    assert cached.decision_function(table) == pytest.approx(held.decision_function(table), abs=0.002)


@pytest.mark.parametrize("cache", [False, True])
def test_finishing_passes_find_indices_that_lie_far_apart(cache):
    rng, rows, used = np.random.default_rng(0), 150_000, np.arange(300) * 10_000
    narrow = sparse.random(rows, len(used), 0.06, "csr", rng=rng)
    y = rng.logistic(size=rows) < narrow @ rng.normal(size=len(used))
    wide = sparse.csr_matrix((narrow.data, used[narrow.indices], narrow.indptr))
    model = train(Dataset(wide, y), alpha=1e-4, tol=1e-8, scale=False, cache=cache, memory="2GB")
    exact = LogisticRegression(C=1 / (1e-4 * rows), tol=1e-10).fit(narrow, y)
    assert model.coef[used] == pytest.approx(exact.coef_[0], abs=2e-3)


@pytest.mark.parametrize(
    ("options", "route"), [({}, "cache"), ({"epochs": 1}, "blocks"), ({"cache": False}, "blocks")]
)
def test_text_in_a_table_is_hashed_once_for_all_its_passes(options, route):
    data = Dataset(words_and_levels(200_000), label="y", text=["t"])
    assert train(data, char_ngrams=(1, 5), memory="100MB", **options).plan["route"] == route
