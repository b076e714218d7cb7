"""Rows that come to a model in another form than its training rows had."""

import datetime as dt
import itertools

import deltalake
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

from fastsgd import DataError, Dataset, Scorer, train
from tests.training.truths import draw, spell


def test_a_model_of_headlines_is_not_overconfident_on_articles():
    rng = np.random.default_rng(0)
    slants = np.append(rng.choice([-1.0, 1.0], 200), np.zeros(600))

    def write(count, length):
        leanings = rng.normal(0, 2, count)
        chances = np.exp(0.4 * np.outer(leanings, slants))
        words = [rng.choice(800, length, p=own / own.sum()) for own in chances]
        return pa.table({"text": [" ".join(spell("w", own)) for own in words]}), draw(rng, leanings)

    headlines, (articles, y) = write(4000, 10), write(600, 150)
    model = train(Dataset(*headlines, text="text"), char_ngrams=())
    assert log_loss(y, model.predict_proba(articles)) < model.evaluate(Dataset(*write(2000, 10))).log_loss


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()], ids=str)
def test_the_scorer_knows_a_fractional_code_that_python_has_widened(kind):
    table = pa.table({"dose": pa.array([0.1, 2.7, 1234.56], kind), "y": [0, 1, 1]}).take(np.arange(300) % 3)
    model = train(Dataset(table, label="y", categorical="dose"), alpha=0.01)
    margins = [Scorer(model).margin(row) for row in table[:3].to_pylist()]
    np.testing.assert_allclose(margins, model.decision_function(table[:3]), atol=1e-6)
    assert margins[0] < 0 < min(margins[1:])


@pytest.mark.parametrize(
    "keys", [[dt.date(2021, 6, 30), dt.date(2021, 7, 1)], [7, 12], [False, True], ["north", "south"]], ids=str
)
def test_a_model_of_a_delta_table_scores_its_partitions_as_plain_folders(keys, tmp_path):
    rng = np.random.default_rng(0)
    which, x = rng.integers(0, 2, 600), rng.normal(size=600)
    table = pa.table({"key": pa.array(keys).take(which), "x": x, "y": draw(rng, x + 3 * which - 1.5)})
    deltalake.write_deltalake(tmp_path / "delta", table, partition_by=["key"])
    pq.write_to_dataset(table, tmp_path / "plain", ["key"])
    model = train(Dataset(tmp_path / "delta", label="y"))
    expected = log_loss(table["y"], model.predict_proba(table))
    assert expected < 0.5
    assert model.evaluate(tmp_path / "plain").log_loss == pytest.approx(expected)


def test_a_filter_that_no_row_passes_gives_an_empty_table_with_its_columns():
    rng = np.random.default_rng(0)
    table = pa.table({"x": rng.normal(size=300), "y": rng.random(300) < 0.2})
    model = train(Dataset(table, label="y"))
    none = pa.table(model.predict_batches(table, keep="*", min_probability=0.95))
    assert (len(none), none.schema) == (0, pa.table(model.predict_batches(table, keep="*")).schema)


def test_a_missing_list_has_no_items_even_in_a_batch_without_any_list():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.5
    tags = [[None] if own and rng.random() < 0.5 else [f"t{rng.integers(5)}"] for own in y]
    model = train(Dataset(pa.table({"tags": tags, "y": y}), label="y"))
    null, empty, item = model.decision_function(pa.table({"tags": [None, [], ["t1"]]}))
    assert null == empty != item
    for alone in (pa.nulls(1), pa.array([np.nan]), pa.array([None], pa.string()).dictionary_encode()):
        assert model.decision_function(pa.table({"tags": alone})) == [empty]
    assert model.decision_function(pa.table({"tags": ["t1", None]})).tolist() == [item, empty]
    assert [Scorer(model).margin({"tags": own}) for own in (None, np.nan)] == pytest.approx([empty] * 2)


@pytest.mark.parametrize("written", ["-0.0", "-0"])
def test_a_code_of_minus_zero_is_zero_in_a_text_file_too(written, tmp_path):
    table = pa.table({"step": [-0.0, 0.0, 1.0, -1.0] * 50, "y": [1, 1, 0, 0] * 50})
    (path := tmp_path / "steps.csv").write_text("step,y\n" + f"{written},1\n0.0,1\n1.0,0\n-1.0,0\n" * 50)
    model = train(Dataset(table, label="y", categorical="step"))
    np.testing.assert_array_equal(model.decision_function(path), model.decision_function(table))
    assert Scorer(model).margin({"step": written}) == Scorer(model).margin({"step": 0})


@pytest.mark.parametrize(
    "kind", [pa.int32(), pa.float64(), pa.decimal128(9, 1), pa.dictionary(pa.int8(), pa.int64())], ids=str
)
def test_codes_that_come_as_numbers_get_their_leading_zeros_back(kind, tmp_path):
    (path := tmp_path / "zip.csv").write_text("zip,y\n" + "02134,1\n00501,1\n90210,0\n,0\n" * 30)
    model, codes = train(Dataset(path, label="y")), [2134, 501, 90210, None]
    expected = model.decision_function(path)[:4]
    np.testing.assert_array_equal(model.decision_function(pa.table({"zip": pa.array(codes, kind)})), expected)
    np.testing.assert_allclose([Scorer(model).margin({"zip": code}) for code in codes], expected)
    later = train(Dataset(pa.table({"zip": pa.array(codes, kind), "y": [1, 1, 0, 0]}), label="y"), init=model)
    assert len(later.weights()) == len(model.weights())


@pytest.mark.parametrize("layout", ["empty first", "sorted files", "sorted groups", "hive"])
def test_namibia_stays_apart_from_a_missing_region_wherever_its_rows_lie(layout, tmp_path):
    rng = np.random.default_rng(0)
    kinds = np.sort(rng.integers(4, size=6000))
    regions = pa.array(["APAC", "EU", "NA", None]).take(kinds)
    table = pa.table({"region": regions, "y": rng.random(6000) < np.array([0.5, 0.5, 0.9, 0.1])[kinds]})
    if layout == "hive":
        pq.write_to_dataset(table, tmp_path, ["region"])
    cuts = {"empty first": [0, 0, 6000], "sorted files": range(0, 6001, 1000), "sorted groups": [0, 6000]}
    for at, (start, stop) in enumerate(itertools.pairwise(cuts.get(layout, []))):
        pq.write_table(table[start:stop], tmp_path / f"{at}.parquet", row_group_size=1000)
    scorer = Scorer(train(Dataset(tmp_path, label="y")))
    assert [scorer.probability({"region": each}) for each in ("NA", None)] == pytest.approx(
        [0.9, 0.1], abs=0.03
    )


def test_codes_get_their_leading_zeros_back_where_the_first_shard_has_lost_them(tmp_path):
    codes = np.arange(2000) % 13 * 700
    for at, column in enumerate([codes, [f"{code:05}" for code in codes]]):
        pq.write_table(pa.table({"zip": column, "y": codes > 4000}), tmp_path / f"{at}.parquet")
    names = train(Dataset(tmp_path, label="y", categorical="zip")).weights()["name"].to_pylist()
    assert {name for name in names if "=" in name} == {f"zip={code:05}" for code in codes}


def test_a_parquet_interval_where_training_had_a_duration_is_named(tmp_path):
    table = pa.table({"wait": pa.array(np.arange(500) * 999, pa.duration("s")), "y": np.arange(500) % 3 == 0})
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "a.parquet"))
    with pytest.raises(DataError, match='"wait" holds bytes'):
        train(Dataset(table, label="y")).predict(tmp_path / "a.parquet")


@pytest.mark.parametrize("meta", ['{"source": "a"}', [("source", "a")]])
def test_the_scorer_refuses_a_struct_that_comes_as_text_or_pairs(meta):
    table = pa.table(
        {"meta": [{"source": each} for each in "ab" * 50], "x": [1, 2, 3, 4] * 25, "y": [0, 1] * 50}
    )
    scorer = Scorer(train(Dataset(table, label="y", categorical="meta.source")))
    with pytest.raises(DataError, match=r"reads .meta\.source. from it"):
        scorer.margin({"meta": meta, "x": 1})
    assert scorer.margin({"meta": None, "x": 1}) == scorer.margin({"x": 1})
