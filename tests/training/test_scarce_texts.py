"""Large data in which most rows have no text, or most classes few rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from fastsgd import Dataset, train
from tests.training.truths import draw, excess

WORDS = {"word_ngrams": 1, "char_ngrams": ()}


def write(words):
    rows = pa.FixedSizeListArray.from_arrays(pa.array(words.ravel()).cast(pa.string()), words.shape[1])
    return pc.binary_join(rows.cast(pa.list_(pa.string())), " ")


def comments(seed, empty, filled, length):
    """Give rows of which only the last have words, and as many new texts with their true margins."""
    rng, chances = np.random.default_rng(seed), 1 / (np.arange(30_000) + 10)
    words = rng.choice(30_000, (filled + 5000, length), p=chances / chances.sum())
    truth = (rng.normal(0, 2.5, 30_000) * (rng.random(30_000) < 0.3))[words].sum(axis=1) / length**0.5
    texts = pa.concat_arrays([pa.nulls(empty, pa.string()), write(words[:filled])])
    y = draw(rng, np.append(np.zeros(empty), truth[:filled]))
    return (
        Dataset(pa.table({"t": texts}), y, text="t"),
        pa.table({"t": write(words[filled:])}),
        truth[filled:],
    )


@pytest.mark.parametrize("seed", [2, 3])
def test_a_text_that_is_mostly_empty_is_learned_about_as_well_as_its_filled_rows_alone(seed):
    (data, new, truth), alone = (comments(seed, empty, 60_000, 60) for empty in (540_000, 0))
    found, wanted = (excess(truth, train(rows, **WORDS).decision_function(new)) for rows in (data, alone[0]))
    assert found < wanted + 5


@pytest.mark.parametrize("seed", [4, 5])
@pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
def test_many_empty_texts_do_not_stall_a_tight_tolerance(seed):
    model = train(comments(seed, 70_000, 30_000, 8)[0], alpha=1e-5, tol=1e-6, **WORDS)
    assert len(model.history) < 20


@pytest.mark.slow
def test_a_long_tail_of_sorted_classes_gets_the_penalty_of_shuffled_ones(tmp_path):
    rng, chances = np.random.default_rng(1), np.arange(1.0, 151) ** -1.3
    y, usual = rng.choice(150, 300_000, p=chances / chances.sum()), 1 / (np.arange(3000) + 10)
    common = rng.choice(3000, (len(y), 8), p=usual / usual.sum())
    own = rng.integers(3000, size=(150, 60))[y[:, None], rng.integers(60, size=common.shape)]
    table = pa.table({"t": write(np.where(rng.random(common.shape) < 0.15, own, common)), "y": y})
    pq.write_table(table.sort_by("y"), tmp_path / "a.parquet", row_group_size=5000)
    shuffled, ordered = (
        train(Dataset(rows, label="y", text="t"), multiclass="softmax", **WORDS).settings["alpha"]
        for rows in (table, tmp_path / "a.parquet")
    )
    assert 0.6 < ordered / shuffled < 1.6
