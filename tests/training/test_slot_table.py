"""The table of hashed slots: how wide it is made, what it costs, and columns that strain it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning, Scorer, load, train
from fastsgd.training.slots import size_table
from tests.training.problems import write_passing_ads
from tests.training.truths import draw, excess, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def visits(rows, pages, seed=0):
    """Nested ids: each page belongs to one of 20 sites."""
    rng = np.random.default_rng(seed)
    page = rng.integers(0, pages, rows)
    effects = np.random.default_rng(0).normal(0, 0.8, 20 + pages)
    truth = effects[page % 20] + effects[20 + page] - 1
    return pa.table({"site": spell("s", page % 20), "page": spell("p", page), "y": draw(rng, truth)}), truth


def share_colliding(features, model):
    return 1 - (1 - 2.0 ** -model.settings["hash_bits"]) ** (features - 1)


def test_under_a_tenth_of_many_features_collide():
    rng = np.random.default_rng(0)
    columns = {name: spell(name, rng.integers(0, 10**6, 40_000)) for name in "abcdef"}
    model = train(Dataset(pa.table(columns), rng.random(40_000) < 0.3), epochs=1, alpha=1e-4)
    assert share_colliding(sum(len(set(column)) for column in columns.values()), model) < 0.1


def test_the_file_follows_the_weights_in_use_and_not_the_table(tmp_path):
    table, _ = visits(3000, 100)
    sizes = []
    for bits in (14, 24):
        model = train(Dataset(table, label="y"), hash_bits=bits)
        model.save(tmp_path / "model.fsgd")
        sizes.append((tmp_path / "model.fsgd").stat().st_size)
        margins = load(tmp_path / "model.fsgd").decision_function(table)
        np.testing.assert_array_equal(margins, model.decision_function(table))
    assert sizes[1] < min(1.1 * sizes[0], 50_000)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_continued_model_outgrows_its_first_table(classes, tmp_path):
    rng = np.random.default_rng(1)
    effects = rng.normal(0, 1.5, (1020,) if classes == 2 else (1020, classes))

    def day(rows, low, high):
        item = rng.integers(low, high, rows)
        return pa.table({"item": spell("i", item), "y": draw(rng, effects[item])}), effects[item]

    (early, early_truth), (late, late_truth) = day(4000, 0, 20), day(25_000, 20, 1020)
    multiclass = "softmax" if classes > 2 else None
    first = train(Dataset(early, label="y"), hash_bits=9, multiclass=multiclass)
    whole = train(Dataset(pa.concat_tables([early, late]), label="y"), multiclass=multiclass)
    train(Dataset(late, label="y"), init=first, hash_bits=20).save(tmp_path / "model.fsgd")
    second = load(tmp_path / "model.fsgd")
    assert second.settings["hash_bits"] == 20
    for rows, truth in ((early, early_truth), (late, late_truth)):
        margins = second.decision_function(rows)
        assert excess(truth, margins) < excess(truth, whole.decision_function(rows)) + 5
        served = Scorer(second).margin(rows.to_pylist()[0])
        np.testing.assert_allclose(list(served.values()) if classes > 2 else served, margins[0], atol=1e-6)


def test_a_table_that_the_engine_chose_never_crowds_later_days():
    first = train(Dataset(visits(500, 20)[0], label="y"))
    late, truth = visits(60_000, 4000, seed=1)
    second, alone = (train(Dataset(late, label="y"), init=init) for init in (first, None))
    assert share_colliding(4020, second) < 0.1
    assert excess(truth, second.decision_function(late)) < excess(truth, alone.decision_function(late)) + 2


def test_too_few_slots_for_many_classes_are_refused_with_a_budget_that_will_do():
    rng = np.random.default_rng(2)
    barcode = rng.permutation(np.arange(20_000) % 4000)
    table = pa.table({"barcode": spell("b", barcode), "y": spell("aisle", barcode % 120)})
    data, settings = Dataset(table, label="y"), {"multiclass": "ovr", "epochs": 1, "alpha": 1e-6}
    with pytest.raises(DataError, match="would do") as refusal:
        train(data, memory="32MB", **settings)
    memory = re.search(r'memory="([\w.]+)"', str(refusal.value))[1]
    assert train(data, memory=memory, **settings).evaluate(table).accuracy > 0.8


LAYOUTS = {
    "one row group": {"row_group_size": 10**9},
    "hundreds of row groups": {"row_group_size": 150},
    "an abandoned dictionary": {"dictionary_pagesize_limit": 2000, "data_page_size": 2000},
}


@pytest.fixture(scope="module")
def log():
    """Sorted by page, with the excess loss on new rows of a model that had it shuffled and in memory."""
    (table, _), (new, truth) = visits(30_000, 1500), visits(5000, 1500, seed=1)
    return (
        table.sort_by("page"),
        new,
        truth,
        excess(truth, train(Dataset(table, label="y")).decision_function(new)),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sorted_log_gives_as_good_a_model_however_parquet_lays_it_out(log, layout, tmp_path):
    table, new, truth, expected = log
    pq.write_table(table, tmp_path / "log.parquet", **LAYOUTS[layout])
    model = train(Dataset(tmp_path / "log.parquet", label="y"), memory="32MB")
    assert excess(truth, model.decision_function(new)) < expected + 1
    np.testing.assert_array_equal(
        model.decision_function(tmp_path / "log.parquet"), model.decision_function(table)
    )


def test_a_column_that_never_repeats_leaves_the_others_as_well_learned(log, tmp_path):
    table, new, truth, expected = log
    requests = spell("r", np.arange(len(table) + len(new)))
    pq.write_table(table.append_column("request", [requests[: len(table)]]), tmp_path / "log.parquet")
    model = train(Dataset(tmp_path / "log.parquet", label="y"), memory="32MB")
    new = new.append_column("request", [requests[len(table) :]])
    assert excess(truth, model.decision_function(new)) < expected + 1


def test_dictionaries_that_differ_between_batches_mean_the_same_values(tmp_path):
    rng = np.random.default_rng(3)
    table, _ = visits(6000, 60)
    frame = table.to_pandas().assign(price=rng.lognormal(size=6000), w=rng.uniform(0.2, 3, 6000))
    frame.loc[::9, "page"], frame.loc[::7, "price"] = None, np.nan
    batches = []
    for start in range(0, 6000, 500):  # Each has its own order, and a value that no row uses.
        rows = frame[start : start + 500]
        pages = pd.Categorical(rows.page, rng.permutation([*frame.page.dropna().unique(), f"unused{start}"]))
        batches.append(pa.RecordBatch.from_pandas(rows.assign(page=pages), preserve_index=False))
    with pa.ipc.new_stream(tmp_path / "log.arrows", batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    pq.write_table(pa.Table.from_batches(batches), tmp_path / "log.parquet", row_group_size=500)
    frame.to_csv(tmp_path / "log.csv", index=False)
    settings = {
        "cross": [("site", "page"), ("price", "site")],
        "curves": ["price"],
        "alpha": 1e-3,
        "tol": 1e-7,
    }
    expected = train(Dataset(frame, label="y", weight="w"), **settings).decision_function(frame)
    for name in ("log.arrows", "log.parquet", "log.csv"):
        model = train(Dataset(tmp_path / name, label="y", weight="w"), **settings)
        np.testing.assert_allclose(
            model.decision_function(tmp_path / name), expected, atol=0.01, err_msg=name
        )
        assert not any("unused" in weight for weight in model.weights()["name"].to_pylist())


def test_ids_that_a_sample_seldom_repeats_are_counted_and_not_guessed(tmp_path):
    table, _ = visits(1_500_000, 60_000)
    pq.write_table(table, tmp_path / "visits.parquet", row_group_size=50_000)
    model = train(Dataset(tmp_path / "visits.parquet", label="y"), memory="32MB", cache=True, epochs=1)
    assert model.settings["hash_bits"] == 30


@pytest.mark.parametrize(("ads", "all_fit"), [(20_000, True), (900_000, False)])
def test_a_streamed_log_gets_a_narrower_hash_only_if_its_ids_need_one(ads, all_fit, tmp_path):
    distinct = write_passing_ads(tmp_path / "log.parquet", ads)
    data = Dataset(tmp_path / "log.parquet", label="y", categorical=["ad"])
    model = train(data, memory="32MB", epochs=1, alpha=1e-6)
    assert model.plan["route"] == "direct"
    assert (share_colliding(distinct, model) < 0.001) == all_fit
    assert (len(model.weights()) > 0.999 * distinct) == all_fit


def test_values_past_the_room_in_the_table_get_no_weight_and_a_warning(monkeypatch):
    monkeypatch.setattr(
        "fastsgd.training.define.size_table", lambda *given: size_table(*given)._replace(most=60_000)
    )
    table, truth = visits(1_100_000, 100_000)
    with pytest.warns(FastSGDWarning, match="those met after the first 60,000 got no weight"):
        model = train(Dataset(table, label="y"), epochs=1, alpha=2e-6)
    margins = pd.Series(model.decision_function(table)).groupby(table["page"].to_pandas()).first()
    assert 59_000 < margins.nunique() <= 60_000
    assert excess(truth, model.decision_function(table)) < 50


def test_weighted_rows_are_not_left_short_where_finishing_passes_have_no_room():
    (table, truth), (new, wanted) = visits(600_000, 150_000), visits(20_000, 150_000, seed=1)
    data = Dataset(table, label="y", weight=np.random.default_rng(1).lognormal(0, 0.7, len(truth)))
    models = [train(data, alpha=5e-6, hash_bits=24, memory=memory) for memory in ("32MB", "1GB")]
    assert "no room" in str(models[0])
    cramped, roomy = (excess(wanted, model.decision_function(new)) for model in models)
    assert cramped < roomy + 1.5


def test_too_few_bits_by_hand_get_a_warning():
    with pytest.warns(FastSGDWarning, match="crowded: with hash_bits=4"):
        train(Dataset(visits(3000, 300)[0], label="y"), hash_bits=4)
