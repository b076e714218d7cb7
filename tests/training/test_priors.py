"""The learned penalty, against scikit-learn with the best one, where a first guess or a sample would miss it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.preprocessing import OneHotEncoder

from data_tools.clicks import ClickProblem
from fastsgd import Dataset, load, train
from tests.training.truths import draw, excess, fit_exactly, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
NEW = 20_000


def best_excess(X, y, truth, precisions):
    """Of exact fits to all but the last rows, on those."""
    fits = [fit_exactly(X[:-NEW], y[:-NEW], C=1 / each) for each in precisions]
    return min(excess(truth[-NEW:], fit.decision_function(X[-NEW:])) for fit in fits)


def share_lost(found, best):
    return (found - best) / (100 - best)


@pytest.mark.parametrize(("fields", "spread"), [(8, 0.3), (8, 0.8), (3, 1.5)])
def test_levels_with_a_few_rows_each_get_about_the_best_penalty(fields, spread):
    rng, rows, levels = np.random.default_rng(5), 40_000, 50_000 // fields
    codes = (levels * rng.random((fields, rows + NEW)) ** 3).astype(int)
    truth = sum(rng.normal(0, spread, levels)[own] for own in codes)
    truth -= truth.mean()
    y, X = draw(rng, truth), OneHotEncoder().fit_transform(codes.T)
    best = best_excess(X, y, truth, np.array([1, 1.3, 1.7]) / spread**2)
    forms = {
        "categories": pd.DataFrame({f"c{at}": spell("v", own) for at, own in enumerate(codes)}),
        "sparse": X,
        "each index six times": sparse.hstack([X] * 6, format="csr"),
    }
    for name, form in forms.items():
        model = train(Dataset(form[:rows], y[:rows]))
        assert share_lost(excess(truth[rows:], model.decision_function(form[rows:])), best) < 0.02, name


def faint(rows, columns, intercept):
    """Each true weight is about one and a half times the error of its estimate."""
    rng, rate = np.random.default_rng(1), 1 / (1 + np.exp(-intercept))
    X, precision = rng.standard_normal((rows + NEW, columns), np.float32), rows * rate * (1 - rate) / 2
    truth = np.einsum("ij,j->i", X, rng.normal(0, precision**-0.5, columns)) + intercept
    return X, draw(rng, truth), truth, precision


@pytest.mark.parametrize(
    ("rows", "columns", "intercept", "route"),
    [
        (100_000, 200, 0, "array"),
        (400_000, 400, -4, "array"),
        (60_000, 700, -2, "array"),
        (100_000, 200, -3, "a file larger than memory"),
        (100_000, 200, 0, "far and missing cells"),
        (100_000, 200, 0, "a useless category"),
    ],
)
def test_a_signal_too_faint_for_the_sample_is_not_overfitted(rows, columns, intercept, route, tmp_path):
    X, y, truth, precision = faint(rows, columns, intercept)
    best, resources = best_excess(X, y, truth, [precision]), {}
    if route == "far and missing cells":
        X[[10, 5000, 70_000], [1, 2, 3]], X[:rows:50, 7] = 1e9, np.nan
    elif route != "array":
        X = pd.DataFrame(X).add_prefix("x")
    if route == "a useless category":
        X["shop"] = spell("s", np.arange(len(X)) % 300)
    data = Dataset(X[:rows], y[:rows])
    if route == "a file larger than memory":
        X[:rows].assign(y=y[:rows]).to_parquet(tmp_path / "rows.parquet", row_group_size=5000)
        data, resources = Dataset(tmp_path / "rows.parquet", label="y"), {"memory": "64MB"}
    model = train(data, **resources)
    assert share_lost(excess(truth[rows:], model.decision_function(X[rows:])), best) < 0.03


def test_nor_is_one_with_plenty_of_rows_for_each_column():
    X, y, truth, precision = faint(400_000, 150, 0)
    model = train(Dataset(X[:-NEW], y[:-NEW]))
    found = excess(truth[-NEW:], model.decision_function(X[-NEW:]))
    assert share_lost(found, best_excess(X, y, truth, [precision])) < 0.03


@pytest.mark.parametrize(
    ("classes", "multiclass", "beside"),
    [
        (8, "softmax", None),
        (8, "ovr", None),
        (40, "softmax", None),
        (4, "softmax", "category"),
        (4, "softmax", "text"),
    ],
)
def test_nor_is_one_of_many_classes(classes, multiclass, beside):
    rng, rows, columns = np.random.default_rng(2), 100_000, 100
    X, precision = rng.standard_normal((rows + NEW, columns), np.float32), rows / classes
    truth = softmax(X @ rng.normal(0, precision**-0.5, (columns, classes)), axis=1)
    y = draw(rng, np.log(truth))

    def gain(probabilities):
        return np.sum(truth[rows:] * np.log(probabilities * classes))

    best = gain(fit_exactly(X[:rows], y[:rows], C=1 / precision, tol=1e-5).predict_proba(X[rows:]))
    table = pd.DataFrame(X).add_prefix("x")
    if beside:
        table["note"] = spell("w", np.arange(len(X)) % 7)
    model = train(Dataset(table[:rows], y[:rows], text=["note"] * (beside == "text")), multiclass=multiclass)
    assert gain(model.predict_proba(table[rows:])) > 0.96 * best


def id_log(rows, columns, intercept=-2.0, classes=2):
    """Each column is its levels, the deviation of their effects, and perhaps an earlier column that settles it."""
    rng, codes, truth = np.random.default_rng(3), [], np.zeros((rows + NEW, classes))
    for levels, deviation, *child in columns:
        own = (levels * rng.random(len(truth)) ** 1.5).astype(int)
        codes.append(rng.integers(levels, size=columns[child[0]][0])[codes[child[0]]] if child else own)
        truth += rng.normal(0, deviation, (levels, classes))[codes[-1]]
    table = pd.DataFrame(
        {
            f"c{at}": pd.Categorical.from_codes(own, spell("v", np.arange(column[0])))
            for at, (own, column) in enumerate(zip(codes, columns, strict=True))
        }
    )
    return table, truth[:, 0] + intercept if classes == 2 else truth


IDS = {
    "useless ids": (500_000, [(50, 0.4), (1000, 0.3), *[(20_000, 1e-3)] * 4], {}),
    "weak users": (800_000, [(40_000, 0.15), (2000, 0.3), (20, 0.2)], {}),
    "strong users": (800_000, [(100_000, 1.5), (2000, 0.3), (20, 0.2)], {}),
    "useless parents": (600_000, [(40_000, 0.5), (4000, 1e-3, 0), (300, 1e-3, 1), (20_000, 1e-3)], {}),
    "rare clicks": (1_000_000, [(30, 0.5), (3000, 0.4), (30_000, 0.1), (10_000, 1e-3)], {"intercept": -5}),
    "five classes": (600_000, [(30_000, 0.3), (30, 0.4), (20_000, 1e-3), (3000, 0.1)], {"classes": 5}),
    "all in the sample": (100_000, [(50, 0.4), (500, 0.3), *[(5000, 1e-3)] * 6], {}),
}


@pytest.mark.parametrize("name", IDS)
def test_each_column_of_ids_gets_about_the_prior_that_its_effects_were_drawn_from(name):
    rows, columns, kind = IDS[name]
    table, truth = id_log(rows, columns, **kind)
    data = Dataset(table[:rows], draw(np.random.default_rng(4), truth[:rows]))
    settings = {"multiclass": "softmax"} if truth.ndim > 1 else {}
    factors = {name: column[1] ** -2 for name, column in zip(table, columns, strict=True)}
    found, best = (
        excess(truth[rows:], train(data, **settings, **given).decision_function(table[rows:]))
        for given in ({}, {"alpha": 1 / rows, "penalty_factors": factors, "tol": 0.001})
    )
    assert share_lost(found, best) < 0.025


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_also_without_an_intercept():
    rows, columns, _ = IDS["useless ids"]
    table, truth = id_log(rows, columns, intercept=-1)
    data = Dataset(table[:rows], draw(np.random.default_rng(4), truth[:rows]))
    found, best = (
        excess(truth[rows:], train(data, fit_intercept=fits).decision_function(table[rows:]))
        for fits in (False, True)
    )
    assert share_lost(found, best) < 0.025


def test_so_do_ids_that_come_as_sparse_rows():
    rows, columns, _ = IDS["strong users"]
    table, truth = id_log(rows, columns)
    X = OneHotEncoder().fit_transform(np.column_stack([table[name].cat.codes for name in table]))
    data = Dataset(X[:rows], draw(np.random.default_rng(4), truth[:rows]))
    found, best = (
        excess(truth[rows:], train(data, **given).decision_function(X[rows:]))
        for given in ({}, {"alpha": 1.5**-2 / rows, "tol": 0.001})
    )
    assert share_lost(found, best) < 0.025


def test_and_those_of_a_log_whose_negatives_were_thinned_and_weighted_up():
    rows, rng = 2_400_000, np.random.default_rng(4)
    columns = [(200_000, 0.3), (40_000, 0.3), (5000, 0.2), (500, 0.1), (50, 0.1), (10, 0.1)]
    table, truth = id_log(rows, columns, -3)
    y = draw(rng, truth[:rows])
    kept = np.flatnonzero(y | (rng.random(rows) < 0.1))
    data = Dataset(table.iloc[kept], y[kept], weight=np.where(y[kept], 1, 10))
    factors = {name: column[1] ** -2 for name, column in zip(table, columns, strict=True)}
    found, best = (
        excess(truth[rows:], train(data, **given).decision_function(table[rows:]))
        for given in ({}, {"alpha": 1.5 / rows, "penalty_factors": factors})
    )
    assert share_lost(found, best) < 0.1


def test_copies_that_the_sample_misses_do_not_pass_for_the_effects_of_ids():
    rows, rng = 1_000_000, np.random.default_rng(4)
    table, truth = id_log(rows, [(100_000, 0.15), (30, 0.5), (50_000, 1e-3)], -3)
    y, twice = draw(rng, truth[:rows]), rng.permutation(np.tile(np.arange(rows), 2))
    found, best = (
        excess(truth[rows:], train(Dataset(table.iloc[picks], y[picks])).decision_function(table[rows:]))
        for picks in (twice, np.arange(rows))
    )
    assert share_lost(found, best) < 0.025


def test_a_few_users_who_always_click_do_not_pass_for_copies():
    rows, rng = 800_000, np.random.default_rng(4)
    table, truth = id_log(rows, [(50_000, 0.6), (10_000, 0.6), (30, 0.5)], -4.3)
    is_bot = rng.random(len(truth)) < 0.006
    table["c0"] = np.where(is_bot, spell("bot", rng.integers(1500, size=len(truth))), table["c0"])
    truth[is_bot] = 5
    data = Dataset(table[:rows], draw(rng, truth[:rows]))
    found, plain = (
        excess(truth[rows:], train(data, alpha=alpha).decision_function(table[rows:]))
        for alpha in (None, 1 / rows)
    )
    assert found < plain


def test_the_namespaces_of_vw_get_penalties_as_columns_do(tmp_path):
    rows = 60_000
    table, truth = id_log(rows, [(2000, 0.8), (30, 0.5), *[(3000, 1e-3)] * 4])
    table, y = table.astype(str), draw(np.random.default_rng(0), truth[:rows])
    lines = pd.Series(map("|c0 {} | city:{} |c2 {} |c3 {} |c4 {} |c5 {}".format, *table.to_numpy().T))
    lines[:300] = lines[:300].str.replace(r"\|c2 \w+", "", regex=True)
    for name, some in ("first", slice(40_000)), ("second", slice(40_000, rows)), ("all", slice(rows)):
        (tmp_path / f"{name}.vw").write_text("\n".join(spell("", y[some]) + " " + lines[some]))
    (tmp_path / "new.vw").write_text("\n".join(lines[rows:]))
    best = excess(truth[rows:], train(Dataset(table[:rows], y)).decision_function(table[rows:]))
    train(tmp_path / "first.vw").save(tmp_path / "m")
    for model in train(tmp_path / "all.vw"), train(tmp_path / "second.vw", init=load(tmp_path / "m")):
        factors = model.settings["penalty_factors"]
        assert factors["c2^*"] > 5 * max(factors["c0^*"], factors["^city^*"])
        found = excess(truth[rows:], model.decision_function(tmp_path / "new.vw"))
        assert found < best + 1


def test_the_pass_for_ids_takes_nothing_from_the_curves_beside_them():
    def make(rows, seed):
        [(X, y)] = ClickProblem(positive_rate=0.02).chunks(rows, seed=seed, chunk_rows=rows)
        ids = np.random.default_rng(seed).integers(3000, size=(8, rows))
        return Dataset(X.to_pandas().assign(**{f"u{at}": spell("u", own) for at, own in enumerate(ids)}), y)

    data, new = make(400_000, 0), make(100_000, 1)
    guess = train(data, curves="auto", epochs=1).settings  # A run with `epochs` has only the sample's prior.
    found, before = (
        train(data, curves="auto", **given).evaluate(new).log_loss
        for given in ({}, {name: guess[name] for name in ("alpha", "penalty_factors")})
    )
    assert found < before


def test_weak_ids_that_live_briefly_are_not_overfitted_in_a_streamed_log(tmp_path):
    rng, rows = np.random.default_rng(0), 900_000
    ad, site = np.arange(rows) // 30 + rng.integers(0, 100, rows), rng.integers(0, 50, rows)
    truth = rng.normal(0, 0.1, ad.max() + 1)[ad] + rng.normal(0, 0.5, 50)[site] - 2
    log = pd.DataFrame({"ad": ad, "site": site, "y": draw(rng, truth)})
    log.to_parquet(tmp_path / "log.parquet", row_group_size=10_000)
    data = Dataset(tmp_path / "log.parquet", label="y", categorical=["ad", "site"])
    model = train(data, memory="32MB", cache=False)
    assert model.plan["route"] == "direct"
    known = train(data, alpha=4 / rows, penalty_factors={"ad": 25})
    found, best = (excess(truth, each.decision_function(log)) for each in (model, known))
    assert found < best + 1


def test_a_few_rows_of_great_weight_do_not_decide_the_penalty():
    """The weights are counts of views, say, and have nothing to do with the labels."""
    rng = np.random.default_rng(0)
    words = (2000 * rng.random((9000, 10)) ** 3).astype(int)
    truth = rng.normal(0, 0.8, 2000)[words].sum(axis=1)
    table, y = pa.table({"t": [" ".join(row) for row in spell("w", words)]}), draw(rng, truth)
    found = []
    for _ in range(8):
        data = Dataset(table[:4000], y[:4000], text="t", weight=rng.zipf(2, 4000))
        model = train(data, word_ngrams=1, char_ngrams=())
        found.append(excess(truth[4000:], model.decision_function(table[4000:])))
    assert max(found) < 75
