import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn import metrics

import fastsgd
from tests.training.days import fit, rare_ids
from tests.training.problems import logistic

X, Y, _ = logistic(3000)
DATA = fastsgd.Dataset(X, Y)
X_VALID, Y_VALID, _ = logistic(1000, seed=1)
HOLDOUT = fastsgd.Dataset(X_VALID, Y_VALID)


def test_the_record_holds_scikit_learns_metrics():
    weights = np.random.default_rng(0).uniform(0, 2, 1000)
    model = fastsgd.train(DATA, validation=fastsgd.Dataset(X_VALID, Y_VALID, weight=weights), epochs=2)
    record, chance = model.history[-1], model.predict_proba(X_VALID)[:, 1]
    for name, measure, scores in [
        ("loss", metrics.log_loss, chance),
        ("log_loss", metrics.log_loss, chance),
        ("roc_auc", metrics.roc_auc_score, chance),
        ("average_precision", metrics.average_precision_score, chance),
        ("accuracy", metrics.accuracy_score, chance >= 0.5),
    ]:
        assert record[f"validation_{name}"] == pytest.approx(measure(Y_VALID, scores, sample_weight=weights))
    assert (record["epoch"], record["rows"], record["validation_rows"]) == (2, 3000, 1000)
    np.testing.assert_array_equal(model.coef, fastsgd.train(DATA, epochs=2).coef)


def test_a_share_is_the_same_rows_in_every_epoch_and_on_every_route(tmp_path):
    wide, y, _ = logistic(60_000, width=100)
    np.save(tmp_path / "x.npy", wide)
    columns = {f"x{at}": wide[:, at] for at in range(100)}
    pq.write_table(pa.table({**columns, "y": y}), tmp_path / "x.parquet", row_group_size=2000)
    parquet = fastsgd.Dataset(tmp_path / "x.parquet", label="y")
    routes = {
        "memory": (fastsgd.Dataset(wide, y), None),
        "blocks": (fastsgd.Dataset(tmp_path / "x.npy", y), None),
        "cache": (parquet, True),
        "direct": (parquet, False),
    }
    # A model that cannot move has a loss that depends on nothing but which rows are scored.
    still = {"learning_rate": 1e-30, "optimizer": "sgd", "epochs": 2, "validation": 0.2, "memory": "32MB"}
    records = []
    for route, (data, cache) in routes.items():
        model = fastsgd.train(data, cache=cache, **still)
        assert model.plan["route"] == route
        records += model.history
    [(learned, held)] = {(each["rows"], each["validation_rows"]) for each in records}
    assert (learned + held, held) == (60_000, pytest.approx(12_000, abs=400))
    for name in ("validation_loss", "loss"):
        assert np.ptp([each[name] for each in records]) < 1e-7


def test_held_out_rows_are_never_learned():
    ids = pa.table({"id": [f"row{at}" for at in range(2000)]})
    model = fastsgd.train(fastsgd.Dataset(ids, Y[:2000]), validation=0.3, epochs=8, hash_bits=20)
    untouched = np.count_nonzero(model.decision_function(ids) == model.intercept)
    assert untouched == pytest.approx(model.history[0]["validation_rows"], abs=5)


def test_a_separate_source_keeps_users_from_leaking():
    def users(names, seed):
        rng = np.random.default_rng(seed)
        table = pa.table({"user": np.repeat([f"u{each}" for each in names], 30)})
        return fastsgd.Dataset(table, np.repeat(rng.random(len(names)) < 0.5, 30))

    known, new = users(range(300), 0), users(range(300, 600), 1)
    assert fastsgd.train(known, validation=0.2).history[-1]["validation_roc_auc"] > 0.99
    assert fastsgd.train(known, validation=new).history[-1]["validation_roc_auc"] == pytest.approx(
        0.5, abs=0.02
    )


def test_a_bare_validation_source_gets_the_training_roles(tmp_path):
    for name, x, y in (("train", X, Y), ("valid", X_VALID, Y_VALID)):
        pq.write_table(pa.table({"a": x[:, 0], "y": y}), tmp_path / f"{name}.parquet")
    data = fastsgd.Dataset(tmp_path / "train.parquet", label="y")
    model = fastsgd.train(data, validation=tmp_path / "valid.parquet", epochs=1)
    assert model.history[0]["validation_loss"] == pytest.approx(
        model.evaluate(tmp_path / "valid.parquet").log_loss
    )


@pytest.mark.parametrize("form", ["array", "npy", "table"])
def test_a_bad_cell_is_named_before_training(form, tmp_path):
    bad = X_VALID.copy()
    bad[700, 2] = np.inf
    np.save(tmp_path / "bad.npy", bad)
    table = pa.table({f"c{at}": bad[:, at] for at in range(6)})
    source = {"array": bad, "npy": tmp_path / "bad.npy", "table": table}[form]
    with pytest.raises(fastsgd.DataError, match=r"row 70[01].*c2"):
        fastsgd.train(DATA, validation=fastsgd.Dataset(source, Y_VALID), callback=pytest.fail)


def test_a_bad_cell_in_the_share_is_named():
    bad = X[:100].copy()
    bad[99, 2] = -np.inf
    with pytest.raises(fastsgd.DataError, match=r"row (99|100).*c2.*infinite"):
        fastsgd.train(fastsgd.Dataset(bad, Y[:100]), validation=0.9)


def test_an_unknown_label_is_named():
    with pytest.raises(fastsgd.DataError, match="label 7"):
        fastsgd.train(DATA, validation=fastsgd.Dataset(X_VALID, Y_VALID * 7))


def test_a_share_that_holds_nothing_or_everything_is_refused():
    for share, remedy in ((1e-9, "larger"), (1 - 1e-9, "smaller")):
        with pytest.raises(fastsgd.DataError, match=f"{remedy} share"):
            fastsgd.train(DATA, validation=share)


def test_patience_keeps_the_best_epoch():
    few, y, _ = logistic(150, width=100)
    holdout = fastsgd.Dataset(*logistic(2000, width=100, seed=1)[:2])
    model = fastsgd.train(
        fastsgd.Dataset(few, y), validation=holdout, patience=3, alpha=0, learning_rate=0.05
    )
    losses = [each["validation_loss"] for each in model.history]
    assert 3 < len(losses) == np.argmin(losses) + 1 + 3
    assert model.evaluate(holdout).log_loss == pytest.approx(min(losses))
    np.testing.assert_array_equal(fastsgd.train(fastsgd.Dataset(few, y), **model.settings).coef, model.coef)


def test_the_callback_gets_each_record():
    records = []
    model = fastsgd.train(DATA, validation=0.1, epochs=3, callback=records.append)
    assert records == model.history
    assert [each["epoch"] for each in records] == [1, 2, 3]


def test_a_dataset_in_other_units_is_named():
    with pytest.warns(fastsgd.FastSGDWarning, match="The validation data"):
        fastsgd.tune(DATA, {"alpha": [1e-4, 1e-2]}, validation=fastsgd.Dataset(X_VALID * 1e4, Y_VALID))


def test_so_are_categories_that_are_spelled_otherwise():
    shops = np.char.add("shop", (np.arange(3000) % 30).astype(str))
    data, other = (fastsgd.Dataset(pa.table({"shop": own}), Y) for own in (shops, np.char.upper(shops)))
    with pytest.warns(fastsgd.FastSGDWarning, match='validation data.*"shop": 100% of the values are new'):
        fastsgd.train(data, validation=other)


def test_indices_that_are_one_off_are_named_and_the_model_is_kept():
    present = np.random.default_rng(0).random((3000, 20)) < np.tile([0.8, 0.1], 10)
    data, shifted = (fastsgd.Dataset(sparse.csr_array(np.roll(present, by, 1) * 1.0), Y) for by in (0, 1))
    with pytest.warns(fastsgd.FastSGDWarning, match="validation data.*one higher than in training"):
        model = fastsgd.train(data, validation=shifted)
    np.testing.assert_array_equal(model.coef, fastsgd.train(data).coef)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("distinct", None),
        ("recurring", None),
        ("loaded twice", "copies"),
        ("oversampled", "copies"),
        ("augmented", "copies"),
        ("chunks", "Neighbouring"),
    ],
)
def test_a_share_that_leaks_is_pointed_out(rows, said, recwarn):
    rng = np.random.default_rng(0)
    words, y, picks = rng.integers(20_000, size=(3000, 20)), rng.random(3000) < 0.2, np.arange(3000)
    if rows == "chunks":
        words[:, :5], y = words[picks // 10, :5], y[picks // 10]
    elif rows == "oversampled":
        picks = rng.permutation(np.append(picks, rng.choice(np.flatnonzero(y), 1800)))
    elif rows != "distinct":
        picks = rng.integers(1000, size=3000) if rows == "recurring" else rng.permutation(picks) % 1500
    words, y = words[picks], y if rows == "recurring" else y[picks]
    if rows == "augmented":
        words[:, :2] = rng.integers(20_000, size=(len(words), 2))
    texts = pa.table({"t": [" ".join(f"w{word}" for word in row) for row in words]})
    data = fastsgd.Dataset(texts, y, text="t")
    fastsgd.train(data, validation=0.2, alpha=1e-4, epochs=1, word_ngrams=1, char_ngrams=())
    heard = [str(each.message) for each in recwarn if "holds out" in str(each.message)]
    assert [said in message for message in heard] == [True] * bool(said)


@pytest.mark.parametrize(
    ("first", "earlier_share", "leaks"),
    [(0, 0.2, False), (0, None, True), (1001, 0.2, True), (4000, None, False)],
)
def test_so_is_one_that_the_earlier_model_has_learned_from(first, earlier_share, leaks, recwarn):
    frame = rare_ids(3000, 1500)[0].assign(x=np.random.default_rng(0).normal(size=8000))
    fit(frame[first:], init=fit(frame[:4000], validation=earlier_share), validation=0.2)
    assert [
        "init= has learned" in str(each.message) for each in recwarn if "holds out" in str(each.message)
    ] == [True] * leaks


def test_a_validation_dataset_with_the_other_label_positive_is_refused():
    named, valid = (np.where(y, "click", "no") for y in (Y, Y_VALID))
    validation = fastsgd.Dataset(X_VALID, valid, positive="click")
    with pytest.raises(fastsgd.SettingError, match=r'positive="click".*positive label is "no"'):
        fastsgd.train(fastsgd.Dataset(X, named), validation=validation)
    model = fastsgd.train(fastsgd.Dataset(X, named, positive="click"), validation=validation)
    assert model.history[-1]["validation_roc_auc"] > 0.7


def test_the_accuracy_is_at_the_threshold_that_the_model_keeps():
    model = fastsgd.train(DATA, init=fastsgd.train(DATA).with_threshold(-2), validation=HOLDOUT)
    expected = metrics.accuracy_score(Y_VALID, model.decision_function(X_VALID) >= -2)
    assert model.history[-1]["validation_accuracy"] == pytest.approx(expected)
