"""A few numbers and an embedding each get a prior that suits them."""

import numpy as np
import pyarrow as pa
import pytest

from fastsgd import (
    Dataset,
    train,
)
from tests.training.truths import draw, excess

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def describe_products(rows, from_text, seed=0):
    """Three telling numbers beside an embedding, which adds `from_text` to the spread of the margins."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    vectors = rng.normal(size=(rows, 10)) @ fixed.normal(0, 0.3, (10, 300)) + rng.normal(size=(rows, 300))
    numbers, told = rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), vectors @ fixed.normal(size=300)
    truth = numbers @ [0.8, -0.5, 0.4] + from_text * told / told.std()
    columns = dict(zip(("price", "age", "stock"), numbers.T, strict=True))
    return pa.table(columns | {"vector": list(vectors), "y": draw(rng, truth)}), truth


@pytest.mark.parametrize("days", [1, 4])
def test_a_useless_embedding_costs_a_few_numbers_next_to_nothing(days):
    (table, _), (later, truth), model = describe_products(2000, 0), describe_products(3000, 0, 1), None
    for day in np.array_split(np.arange(2000), days):
        model = train(Dataset(table.take(day), label="y"), init=model)
    without = train(Dataset(table, label="y", ignore="vector"))
    beside, alone = (excess(truth, each.decision_function(later)) for each in (model, without))
    assert beside < alone + 5


def test_a_strong_embedding_beside_them_is_learned_as_well_as_under_the_best_single_penalty():
    (table, _), (later, truth) = describe_products(2000, 3), describe_products(3000, 3, 1)
    models = [train(Dataset(table, label="y"), alpha=alpha) for alpha in (None, 0.003, 0.01, 0.03, 0.1)]
    default, *others = (excess(truth, model.decision_function(later)) for model in models)
    assert default < min(others) + 1


def test_those_numbers_keep_their_weights_when_the_embedding_goes():
    (table, _), (later, truth) = describe_products(2500, 0), describe_products(3000, 0, 1)
    model = train(
        Dataset(table[2000:], label="y", ignore="vector"), init=train(Dataset(table[:2000], label="y"))
    )
    assert excess(truth, model.decision_function(later)) < 2
