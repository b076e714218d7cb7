"""Default settings are judged on rows that training did not see."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from sklearn.metrics import log_loss

from data_tools import EmbeddingProblem, TextProblem
from fastsgd import Dataset, FastSGDError, SGDClassifier, train, tune
from tests.training.truths import draw, excess, fit_exactly, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def loans(rows, classes=2, seed=0):
    """Three numbers that matter, and an agent who matters a little and has few rows."""
    rng = np.random.default_rng(seed)
    shape = () if classes == 2 else (classes,)
    numbers, agent = rng.normal(size=(rows, 3)), rng.integers(0, 1500, rows)
    truth = numbers @ rng.normal(0, 0.7, (3, *shape)) + rng.normal(0, 0.25, (1500, *shape))[agent]
    frame = pd.DataFrame(numbers, columns=["debt", "income", "age"])
    return frame.assign(agent=spell("a", agent), y=draw(rng, truth)), truth


def fit_by(route, frame, folder, **roles):
    multiclass = "softmax" if frame.y.nunique() > 2 else None
    if route == "estimator":
        return SGDClassifier(**roles, char_ngrams=() if roles else None).fit(frame.drop(columns="y"), frame.y)
    if route == "parquet":
        frame.to_parquet(folder / "rows.parquet", index=False, row_group_size=1000)
    data = Dataset(folder / "rows.parquet" if route == "parquet" else frame, label="y", **roles)
    if route == "tune":
        return tune(data, {"l1_ratio": [0.0]}, validation=0.05, multiclass=multiclass).best
    return train(data, multiclass=multiclass)


def excess_on(model, frame, truth):
    return excess(truth, model.decision_function(frame.drop(columns="y")))


@pytest.mark.parametrize(("route", "classes"), [("parquet", 2), ("tune", 2)])
def test_copies_of_rows_are_no_more_evidence_than_the_rows(route, classes, tmp_path):
    frame, truth = loans(9000, classes)
    known = frame[:4000]
    joined = known.loc[known.index.repeat(np.random.default_rng(1).integers(2, 9, len(known)))]
    once, copied = (
        excess_on(fit_by(route, rows.reset_index(drop=True), tmp_path), frame[4000:], truth[4000:])
        for rows in (known, joined)
    )
    assert copied < once + 5


def test_copies_that_seldom_meet_in_a_sample_are_noticed():
    rng, columns, truth = np.random.default_rng(13), {}, -1.0
    for levels in (4, 7, 15, 40, 200, 900, 20_000):
        codes = rng.integers(0, levels, 50_000)
        columns[f"of {levels}"], truth = (
            pd.Categorical(codes.astype(str)),
            truth + rng.normal(0, 0.3, levels)[codes],
        )
    frame = pd.DataFrame(columns).assign(y=draw(rng, truth))
    reloaded = frame.take(rng.permutation(320_000) % 40_000).reset_index(drop=True)
    once, copied = (
        excess_on(train(Dataset(rows, label="y")), frame[40_000:], truth[40_000:])
        for rows in (frame[:40_000], reloaded)
    )
    assert copied < once + 10


def test_copies_of_rows_do_not_overfit_many_numbers():
    """A few hundred distinct rows tell the prior only roughly, so this is a mean over several draws."""
    costs = []
    for rng in map(np.random.default_rng, range(3)):
        X = rng.normal(size=(5000, 120))
        truth = X @ rng.normal(0, 0.08, 120)
        y = draw(rng, truth[:600])
        models = (train(Dataset(np.tile(X[:600], (n, 1)), np.tile(y, n))) for n in (1, 10))
        once, copied = (excess(truth[600:], model.decision_function(X[600:])) for model in models)
        costs.append(copied - once)
    assert np.mean(costs) < 10


@pytest.mark.parametrize("seed", [12, 28])
def test_one_categorical_column_is_learned_although_held_out_rows_lack_its_levels(seed):
    rng = np.random.default_rng(seed)
    effects, item = rng.normal(0, 1.5, 300), rng.integers(0, 300, 6000)
    frame = pd.DataFrame({"item": spell("i", item), "y": draw(rng, effects[item])})
    positives, rows = (np.bincount(item, weights) for weights in (frame.y, None))
    smoothed = np.log((positives + 1) / (rows - positives + 1))
    found = excess_on(train(Dataset(frame, label="y")), frame, effects[item])
    assert found < excess(effects[item], smoothed[item]) + 2


def test_a_value_that_many_rows_share_does_not_upset_the_check():
    rng = np.random.default_rng(14)
    rebate = np.where(rng.random(2000) < 0.4, 0, rng.normal(size=2000))[:, None]
    truth = 1.5 * rebate[:, 0]
    assert excess(truth, train(Dataset(rebate, draw(rng, truth))).decision_function(rebate)) < 2


def test_an_oversampled_class_leaves_the_ranking_of_new_rows_as_good(tmp_path):
    frame, truth = loans(9000, seed=3)
    known = frame[:4000]
    oversampled = pd.concat([known, known[~known.y].sample(8000, replace=True, random_state=0)])
    once, copied = (
        fit_by("frame", rows.reset_index(drop=True), tmp_path).decision_function(frame[4000:])
        for rows in (known, oversampled)
    )
    copied += once.mean() - copied.mean()
    assert excess(truth[4000:], copied) < excess(truth[4000:], once) + 6


def test_texts_that_mean_nothing_cost_next_to_nothing(tmp_path):
    frame, truth = loans(4000, classes=3, seed=4)
    rng = np.random.default_rng(5)
    texts = {
        name: [" ".join(words) for words in spell(name[0], rng.zipf(1.3, (4000, length)) % 2000)]
        for name, length in {"title": 3, "remark": 10}.items()
    }
    plain = excess_on(fit_by("estimator", frame[:3000], tmp_path), frame[3000:], truth[3000:])
    frame = frame.assign(**texts)
    wordy = fit_by("estimator", frame[:3000], tmp_path, text=list(texts))
    assert excess_on(wordy, frame[3000:], truth[3000:]) < plain + 2


def test_a_useless_text_is_held_back_and_a_telling_one_beside_it_is_not():
    rng = np.random.default_rng(6)
    telling, idle = rng.integers(0, 60, (6000, 4)), rng.integers(0, 2500, (6000, 8))
    truth = rng.normal(0, 0.9, 60)[telling].sum(axis=1)
    frame = pd.DataFrame(
        {name: map(" ".join, spell(name, words)) for name, words in {"tags": telling, "log": idle}.items()}
    )
    y = draw(rng, truth[:4000])
    alone, both = (
        excess(
            truth[4000:],
            train(Dataset(frame[:4000][names], y, text=names), char_ngrams=()).decision_function(
                frame[4000:]
            ),
        )
        for names in (["tags"], ["tags", "log"])
    )
    assert both < alone + 2


@pytest.mark.parametrize("classes", [2, 3])
def test_only_the_ratios_of_counts_matter(classes):
    rng = np.random.default_rng(7)
    shape = () if classes == 2 else (classes,)
    road, hour = rng.integers(0, 80, 60_000), rng.integers(0, 5, 60_000)
    truth = rng.normal(0, 0.6, (80, *shape))[road] + rng.normal(0, 0.4, (5, *shape))[hour]
    frame = pd.DataFrame({"road": spell("r", road), "hour": spell("h", hour), "y": draw(rng, truth)})
    counted = frame.groupby(list(frame)).size().reset_index(name="n")
    margins = [
        train(
            Dataset(counted.assign(n=counted.n * scale), label="y", weight="n"),
            multiclass="softmax" if shape else None,
        ).decision_function(frame[:5000])
        for scale in (1, 1 / 60_000, 731.3)
    ]
    assert excess(truth[:5000], margins[0]) < 3
    for scaled in margins[1:]:
        np.testing.assert_allclose(scaled, margins[0], atol=0.02)


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_rows_of_weight_zero_affect_nothing(form, tmp_path):
    frame, _ = loans(3000, seed=8)
    frame["when"] = pd.Timestamp("2023-01-02") + pd.to_timedelta(np.arange(3000) % 72, "h")
    void = loans(9000, seed=9)[0].assign(when=pd.Timestamp("2031-08-09"), y=True, w=0.0)
    void = void.assign(debt=void.debt * 500 + 4000, age=np.nan, agent="v" + void.agent)
    mixed = pd.concat([void[:5000], frame.assign(w=1.0), void[5000:]], ignore_index=True)
    mixed.to_parquet(tmp_path / "mixed.parquet", row_group_size=2500)
    settings = {"curves": ["debt"], "calendar": ["when"], "tol": 1e-6}
    source = mixed if form == "frame" else tmp_path / "mixed.parquet"
    expected = train(Dataset(frame, label="y"), **settings)
    found = train(Dataset(source, label="y", weight="w"), **settings)
    np.testing.assert_allclose(found.decision_function(frame), expected.decision_function(frame), atol=0.02)


def test_softmax_on_few_rows_of_an_embedding_is_near_the_best_penalty():
    rng = np.random.default_rng(10)
    centres, y = rng.normal(0, 0.25, (12, 96)), rng.integers(0, 12, 6000)
    X = centres[y] + rng.normal(size=(6000, 96))
    truth = (X @ centres.T - (centres**2).sum(axis=1) / 2)[1500:]
    best = min(
        excess(truth, fit_exactly(X[:1500], y[:1500], C=C).decision_function(X[1500:]))
        for C in (0.01, 0.02, 0.04, 0.08)
    )
    assert excess(truth, SGDClassifier().fit(X[:1500], y[:1500]).decision_function(X[1500:])) < best + 1


def test_the_seldom_active_units_of_an_embedding_do_not_drown_the_others():
    rng, rows = np.random.default_rng(0), 1500
    y = rng.integers(0, 5, rows + 10_000)
    latent = rng.normal(0, 0.45, (5, 24))[y] + rng.normal(size=(len(y), 24))
    X = latent @ rng.normal(0, 24**-0.5, (24, 1024)) + rng.normal(0, 0.5, (len(y), 1024))
    X = np.maximum(X - rng.uniform(0, 4, 1024), 0).astype(np.float32)
    exact = fit_exactly(X[:rows], y[:rows], C=0.03, tol=1e-4)  # about the best penalty, on raw values
    best = log_loss(y[rows:], exact.predict_proba(X[rows:]))
    model = train(Dataset(X[:rows], y[:rows]), multiclass="softmax")
    assert model.evaluate(Dataset(X[rows:], y[rows:])).log_loss < best + 0.01 * (np.log(5) - best)


def strong_embedding(rows, width, classes):
    """Correlated columns, with labels drawn from a softmax whose margins have a spread of 10."""
    rng, spreads = np.random.default_rng(0), np.arange(1, width + 1) ** -0.5
    latent = rng.normal(size=(rows, width)) * spreads / np.linalg.norm(spreads)
    margins = 10 * latent @ rng.normal(size=(width, classes))
    y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
    return (latent @ np.linalg.qr(rng.normal(size=(width, width)))[0]).astype(np.float32), y


@pytest.mark.parametrize(("classes", "solver"), [(2, "newton-cholesky"), (5, "newton-cg")])
@pytest.mark.slow
def test_a_strong_signal_in_a_wide_embedding_is_not_shrunk_away(classes, solver):
    """Too small a sample tightens the prior, and a Hessian of low rank hides most of the gap."""
    rows, (X, y) = 30_000, strong_embedding(40_000, 768, classes)
    exact = fit_exactly(X[:rows], y[:rows], C=200 if classes == 2 else 100, solver=solver)  # the true prior
    best = log_loss(y[rows:], exact.predict_proba(X[rows:]))
    model = train(Dataset(X[:rows], y[:rows]), multiclass="softmax" if classes > 2 else None)
    assert model.evaluate(Dataset(X[rows:], y[rows:])).log_loss < best + 0.02 * (np.log(classes) - best)


def test_softmax_does_not_stop_while_longer_weights_would_gain_much():
    X, y = strong_embedding(100_000, 384, 20)
    model = train(Dataset(X, y), multiclass="softmax", alpha=1e-4)
    margins, penalty = model.decision_function(X), 0.5e-4 * np.square(model.coef * X.std(axis=0)).sum()

    def objective(stretch):
        return -log_softmax(stretch * margins, axis=1)[np.arange(len(y)), y].mean() + stretch**2 * penalty

    assert objective(1) - min(map(objective, (1.1, 1.2, 1.3))) < 0.003 * (np.log(20) - objective(1))


@pytest.mark.parametrize(("multiclass", "alpha"), [("softmax", 1.3e-3), ("ovr", None)])
def test_many_classes_do_not_stop_where_new_rows_would_gain_far_more_than_the_gap(multiclass, alpha):
    X, y = strong_embedding(40_000, 256, 20)
    old, new = Dataset(X[:30_000], y[:30_000]), Dataset(X[30_000:], y[30_000:])
    default, best = (
        train(old, multiclass=multiclass, alpha=alpha, tol=tol).evaluate(new).log_loss
        for tol in (None, 0.001)
    )
    assert default < best + 0.01 * (np.log(20) - best)


@pytest.mark.slow
def test_softmax_on_a_hundred_classes_goes_on_while_its_steps_gain():
    rows, (X, y) = 200_000, strong_embedding(220_000, 384, 100)
    old, new = Dataset(X[:rows], y[:rows]), Dataset(X[rows:], y[rows:])
    default, best = (
        train(old, multiclass="softmax", alpha=4e-5, tol=tol).evaluate(new).log_loss for tol in (None, 0.002)
    )
    assert default < best + 0.01 * (np.log(100) - best)


def test_one_vs_rest_keeps_a_prior_that_suits_new_rows():
    [(X, y)] = EmbeddingProblem(384, 40).chunks(70_000, chunk_rows=70_000)
    old, new = Dataset(X[:60_000], y[:60_000]), Dataset(X[60_000:], y[60_000:])
    default, *by_hand = (
        train(old, multiclass="ovr", alpha=alpha).evaluate(new).log_loss for alpha in (None, 1e-5, 1e-4, 1e-3)
    )
    assert default < 1.04 * min(by_hand)


def test_softmax_on_a_wide_correlated_embedding_does_not_overfit():
    """The sample can be separated, so any faint penalty suits it; and the columns are too many to whiten."""
    rng, rows, width, classes = np.random.default_rng(0), 20_000, 640, 80
    centres, y = rng.normal(0, 4.5 / width**0.5, (classes, width)), rng.integers(0, classes, rows + 8000)
    X = centres[y] + rng.normal(size=(len(y), width)) * rng.lognormal(0, 0.3, (len(y), 1))
    X = (X * np.arange(1, width + 1) ** -0.4) @ np.linalg.qr(rng.normal(size=(width, width)))[0] + 0.1
    X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    exact = fit_exactly(scaled[:rows], y[:rows], C=1 / 6, tol=1e-3)  # about the best penalty
    best = log_loss(y[rows:], exact.predict_proba(scaled[rows:]))
    model = train(Dataset(X[:rows], y[:rows]), multiclass="softmax")
    assert model.evaluate(Dataset(X[rows:], y[rows:])).log_loss < best + 0.01 * (np.log(classes) - best)
    assert 1.5 < model.settings["alpha"] * rows < 20


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("continued", [False, True])
def test_an_hour_that_training_never_saw_gets_the_mean_of_the_others(classes, continued, tmp_path):
    rng = np.random.default_rng(11)
    hours, days = rng.integers(8, 18, 6000), rng.integers(0, 14, 6000)
    truth = rng.normal(-1, 1, (24,) if classes == 2 else (24, classes))[hours]
    when = pd.Timestamp("2022-05-02") + pd.to_timedelta(24 * days + hours, "h")
    data = Dataset(pd.DataFrame({"when": when}), draw(rng, truth))
    model = train(data, calendar=["when"], multiclass="softmax" if classes > 2 else None)
    model = train(data, init=model) if continued else model
    day = model.decision_function(pd.DataFrame({"when": pd.date_range("2022-05-04", periods=24, freq="h")}))
    assert np.ptp(day[8:18], axis=0).min() > 1
    for hour in (0, 5, 22):
        np.testing.assert_allclose(day[hour], day[8:18].mean(axis=0), atol=0.05)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("from & to", {"cross": [("from", "to")]}),
        ("from & to & via", {"cross": [("from", "to", "via")]}),
        ("km & from", {"cross": [("km", "from")]}),
        ("curve(km)", {"curves": ["km"]}),
    ],
)
def test_a_column_named_like_a_cross_or_an_effect_is_kept_apart_or_refused(name, settings):
    rng = np.random.default_rng(12)
    (start, end, via), km = rng.integers(0, 4, (3, 4000)), rng.normal(size=4000)
    truth = 2.0 * (start == end) + km * (start - 1.5) + np.cos(2 * km) - 1
    frame = pd.DataFrame({"from": spell("s", start), "to": spell("s", end), "via": spell("s", via), "km": km})
    y, noise = draw(rng, truth), spell("n", rng.integers(0, 1500, 4000))

    def margins(column):
        rows = frame.assign(**{column: noise})
        return train(Dataset(rows[:2500], y[:2500]), **settings).decision_function(rows[2500:])

    try:
        found = margins(name)
    except FastSGDError as error:
        refusal = str(error)
    else:
        refusal = None
        assert excess(margins("ticket"), found) < 0.5
    assert refusal is None or name in refusal


def test_the_prior_of_a_corpus_does_not_tighten_where_the_sample_is_a_small_part_of_it():
    corpus = TextProblem()
    rows, new = (
        Dataset(*corpus.arrays(count, seed=seed), text="text") for count, seed in ((60_000, 0), (10_000, 1))
    )
    best = min(train(rows, alpha=alpha, epochs=2).evaluate(new).log_loss for alpha in (3e-6, 1e-5))
    assert train(rows, memory="32MB").evaluate(new).log_loss < 1.01 * best


@pytest.mark.parametrize(("columns", "classes"), [(2, 4), (3, 2)])
def test_several_texts_do_not_take_turns_to_overfit(columns, classes):
    rng, rows = np.random.default_rng(0), 3000
    words = spell("w", rng.integers(0, 10_000, (columns, 2 * rows, 15)))
    frame = pd.DataFrame({f"text{at}": list(map(" ".join, own)) for at, own in enumerate(words)})
    frame["y"] = rng.integers(0, classes, 2 * rows)
    data, new = (Dataset(part, label="y", text=list(frame)[:-1]) for part in (frame[:rows], frame[rows:]))
    model = train(data, word_ngrams=1, char_ngrams=(), multiclass="softmax" if classes > 2 else None)
    assert model.evaluate(new).log_loss < np.log(classes) + 0.005
