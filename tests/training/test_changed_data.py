"""A model is continued on numbers that are no longer what they were."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from fastsgd import DataError, Dataset, FastSGDWarning, SGDClassifier, train
from tests.solve.problems import draw

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
ROWS = 4000


def columns_of(day, rows=ROWS):
    rng = np.random.default_rng(day)
    price, score, year = rng.lognormal(size=rows), rng.normal(size=rows), rng.normal(2020, 3, rows)
    shop = rng.integers(30, size=rows)
    y = draw(price - 1.5 + score + (year - 2020) / 3 + np.sin(shop), day + 100)
    return {"price": price, "score": score, "year": year, "shop": shop.astype(str), "y": y}


def table_of(day, rows=ROWS, **factors):
    columns = columns_of(day, rows)
    return pa.table(columns | {name: columns[name] * factor for name, factor in factors.items()})


def labelled(table, **roles):
    return Dataset(table, label="y", **roles)


@pytest.fixture(scope="module")
def first():
    return train(labelled(table_of(0)))


@pytest.mark.parametrize(
    ("column", "factor", "finding"),
    [
        ("price", 100, "most values are far larger than in the earlier runs"),
        ("price", 0.01, "most values are far smaller than in the earlier runs"),
        ("year", np.nan, "100% of the values are missing, and 0% were in the earlier runs"),
        ("year", 0, "100% of the values are 0, unlike in the earlier runs, where their usual size was 2015"),
    ],
)
def test_a_column_that_has_changed_is_named(first, column, factor, finding):
    with pytest.warns(FastSGDWarning, match=f'column "{column}": {finding}') as caught:
        train(labelled(table_of(1, **{column: factor})), init=first)
    assert len(caught) == 1


def test_it_is_named_where_other_columns_have_come_and_gone(first):
    table = table_of(1, year=100).append_column("weight", pa.array(1e6 * columns_of(5)["price"]))
    with pytest.warns(FastSGDWarning, match='column "year": most values are far larger') as caught:
        train(labelled(table, ignore=["price"], numeric=["weight"]), init=first)
    assert len(caught) == 1


def test_the_usual_sizes_outlast_a_change_of_columns(first):
    with pytest.warns(FastSGDWarning, match='column "score"'):
        second = train(labelled(table_of(1, score=0.01), ignore=["price"]), init=first)
    for table in table_of(2), table_of(2, score=0.01):
        assert np.isfinite(second.decision_function(table)).all()


def test_new_categories_a_new_curve_and_a_rarer_flag_are_no_change():
    def day(number):
        columns = columns_of(number)
        flag = (np.arange(ROWS) % 20 < (19, 1)[number]) * 1.0
        return labelled(
            pa.table(columns | {"flag": flag, "shop": np.char.add(columns["shop"], "ab"[number])})
        )

    model = train(day(1), init=train(day(0)), curves=["year", "price"])
    assert model.evaluate(day(1)).log_loss < 0.5


@pytest.mark.parametrize(("rows", "epochs"), [(25, None), (ROWS, None), (ROWS, 2)])
@pytest.mark.parametrize("factor", [1e3, 1e8])
def test_a_column_in_far_larger_units_leaves_the_others_learned(first, factor, rows, epochs):
    with pytest.warns(FastSGDWarning, match='column "price"'):
        model = train(labelled(table_of(1, rows, price=factor)), init=first, epochs=epochs)
    without = train(labelled(table_of(0), ignore=["price"]))
    later = labelled(table_of(2, price=factor))
    assert model.evaluate(later).log_loss < without.evaluate(later).log_loss + 0.02


def test_a_number_that_is_the_same_all_day_has_no_usual_size():
    model = None
    for day, rain in enumerate([3.0, 3.0, 12.0, 0.0, 1.0]):
        model = train(labelled(pa.table(columns_of(day) | {"rain": np.full(ROWS, rain)})), init=model)
    assert model.evaluate(pa.table(columns_of(9) | {"rain": np.full(ROWS, 2.0)})).log_loss < 0.5


def write_vw(path, day, names):
    columns = columns_of(day)
    with path.open("w") as file:
        for at, label in enumerate(columns["y"]):
            numbers = (f"{name}:{columns[name][at]:.7g}" for name in names)
            print(2 * label - 1, f"| shop{columns['shop'][at]}", *numbers, file=file)
    return path


def test_a_sparse_number_far_from_zero_is_missed_when_it_is_absent(tmp_path):
    whole, lacking = (
        write_vw(tmp_path / "0.vw", 0, ["score", "year"]),
        write_vw(tmp_path / "1.vw", 1, ["score"]),
    )
    model, finding = train(whole, hash_bits=14), 'feature "year": 100% of the values are 0'
    with pytest.warns(FastSGDWarning, match=finding):
        model.decision_function(lacking)
    with pytest.warns(FastSGDWarning, match=finding):
        train(lacking, init=model, hash_bits=20)
    train(write_vw(tmp_path / "2.vw", 2, ["score", "year"]), init=model, hash_bits=20).decision_function(
        whole
    )


def test_so_is_a_column_of_zeros_in_scoring(first):
    with pytest.warns(FastSGDWarning, match='column "year": 100% of the values are 0, unlike in training'):
        first.decision_function(table_of(1, year=0))


def test_indices_that_are_one_off_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((2 * ROWS, 100)) < rng.random(100) ** 4, dtype=float)
    y = draw((X - X.mean(axis=0)).A @ rng.normal(0, 0.5, 100))
    monday, tuesday = str(tmp_path / "monday.svm"), str(tmp_path / "tuesday.svm")
    dump_svmlight_file(X[:ROWS], y[:ROWS], monday, zero_based=True)
    dump_svmlight_file(X[ROWS:], y[ROWS:], tuesday, zero_based=False)
    with pytest.raises(
        DataError, match=r"tuesday\.svm cannot be right: the sparse indices seem to be one higher"
    ):
        train(tuesday, init=train(monday))


@pytest.mark.parametrize("index", [0, 101])
def test_one_new_index_at_an_end_is_no_shift(index):
    rng = np.random.default_rng(0)
    X = np.pad(rng.random((2 * ROWS, 100)) < 0.03, ((0, 0), (1, 1))).astype(float)
    y = draw(X @ rng.normal(size=102))
    X[ROWS:, index] = rng.normal(size=ROWS)
    earlier, later = sparse.csr_matrix(X[:ROWS]), sparse.csr_matrix(X[ROWS:])
    model = train(Dataset(earlier, y[:ROWS]))
    assert model.decision_function(later) == pytest.approx(later @ model.coef + model.intercept, abs=1e-5)
    assert train(Dataset(later, y[ROWS:]), init=model).coef[index] != 0


def words_of(day, classes=2, rate=0.0):
    """Counts of words, and labels of so many classes. `rate` moves the first class's margin."""
    rng, effects = np.random.default_rng(day), np.random.default_rng(99).normal(0, 0.7, (300, classes))
    X = sparse.csr_matrix(rng.random((ROWS, 300)) < 0.04, dtype=float)
    return X, (X @ effects + rate * (np.arange(classes) == 0) + rng.gumbel(size=(ROWS, classes))).argmax(
        axis=1
    )


@pytest.mark.parametrize(
    ("classes", "settings"),
    [(2, {}), (2, {"loss": "hinge"}), (5, {"multiclass": "softmax"}), (5, {"multiclass": "ovr"})],
)
def test_labels_or_indices_that_are_numbered_anew_are_noticed_and_a_change_of_rates_is_not(classes, settings):
    first = train(Dataset(*words_of(0, classes)), **settings)
    X, y = words_of(1, classes)
    for changed in Dataset(X, (y + 1) % classes), Dataset(X[:, np.random.default_rng(0).permutation(300)], y):
        with pytest.warns(
            FastSGDWarning, match="the earlier model can hardly tell the classes of these rows apart"
        ):
            train(changed, init=first)
    for same in (
        Dataset(*words_of(1, classes, rate=6)),
        Dataset(X[y < 2], y[y < 2]),
        Dataset(X[y == 1], y[y == 1]),
    ):
        train(same, init=first)


def test_so_are_rare_labels_the_wrong_way_round():
    def day(number):
        X, y = zip(*(words_of(10 * number + part, rate=9) for part in range(5)), strict=True)
        return sparse.vstack(X, "csr"), np.concatenate(y)

    first, (X, y) = train(Dataset(*day(0))), day(1)
    assert y.mean() < 0.02
    with pytest.warns(FastSGDWarning, match="the wrong way round"):
        train(Dataset(X, 1 - y), init=first)


def test_one_value_of_a_silent_column_sets_no_usual_size():
    def day(number, errors):
        return labelled(table_of(number, 1000).append_column("errors", pa.array(errors)))

    first = train(day(0, 40.0 * (np.arange(1000) == 7)))
    assert np.isfinite(train(day(1, np.arange(1000.0) % 3), init=first).coef).all()


def test_a_one_hot_day_that_moves_on_is_no_shift():
    def day(number):
        rng = np.random.default_rng(number)
        ids = rng.random((ROWS, 100)) < 0.1 * np.random.default_rng(99).random(100) ** 2
        X = sparse.csr_matrix(np.hstack([np.tile(np.eye(7)[number], (ROWS, 1)), ids]))
        return X, draw(X @ np.sin(np.arange(107)), number + 9)

    model, (X, y) = train(Dataset(*day(2))), day(3)
    assert model.decision_function(X) == pytest.approx(X @ model.coef + model.intercept, abs=1e-5)
    assert train(Dataset(X, y), init=model).evaluate(Dataset(X, y)).roc_auc > 0.65


def test_a_last_run_of_one_row_tells_of_no_shift():
    rng = np.random.default_rng(0)
    is_rare = rng.random(ROWS) < 0.05
    X, y = sparse.csr_matrix(np.eye(3)[is_rare * 1]), draw(2.0 * is_rare)
    one = np.flatnonzero(is_rare)[:1]
    model = train(Dataset(X[one], y[one]), init=train(Dataset(X, y)))
    assert model.decision_function(X) == pytest.approx(X @ model.coef + model.intercept, abs=1e-5)


def feed(estimator, day, rows=ROWS, weight=None, flip=False, **factors):
    frame = table_of(day, rows, **factors).to_pandas()
    y = frame.pop("y") ^ flip
    return estimator.partial_fit(frame, y, classes=[0, 1], sample_weight=weight)


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"price": 100}, 'column "price": most values are far larger'),
        ({"flip": True}, "wrong way round"),
        ({"weight": 1000}, "weigh 1e\\+03 times as much"),
    ],
)
def test_partial_fit_can_be_stopped_before_a_changed_chunk_is_learned(change, finding):
    estimator = feed(SGDClassifier(random_state=0), 0)
    before = estimator.coef_
    with pytest.raises(FastSGDWarning, match=finding):
        feed(estimator, 1, **change)
    assert np.array_equal(estimator.coef_, before)


def test_small_chunks_with_uneven_weights_are_no_change():
    estimator, rng = (
        feed(SGDClassifier(random_state=0, class_weight={0: 1, 1: 50}), 0),
        np.random.default_rng(0),
    )
    for day, rows in enumerate([1, 1, 2, 3, 5, 20] * 4, 1):
        feed(estimator, day, rows, rng.lognormal(-2, 2, rows))
    assert estimator.coef_[0, 1] > 0.5
