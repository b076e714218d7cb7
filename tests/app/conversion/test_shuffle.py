import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from fastsgd.app.conversion.shuffle import Shuffler


def order(rows, batch_rows, room, seed, size=None):
    batches = (
        pa.record_batch({"n": np.arange(at, min(at + batch_rows, rows))}) for at in range(0, rows, batch_rows)
    )
    return np.concatenate([batch["n"] for batch in Shuffler(room, seed, None).shuffled(batches, size)])


@pytest.mark.parametrize("room", [1000, 32])
def test_every_order_is_equally_likely(room):
    seen = collections.Counter(tuple(order(4, 1, room, seed, size=32)) for seed in range(600))
    assert stats.chisquare([seen[each] for each in itertools.permutations(range(4))]).pvalue > 1e-3


def test_rows_mix_fully_through_several_levels_of_piles():
    rows = 100_000
    found = order(rows, 500, 16_000, seed=0)
    np.testing.assert_array_equal(np.sort(found), np.arange(rows))
    by_place = np.histogram2d(np.arange(rows), found, 30)[0]
    by_neighbour = np.histogram2d(found[::2], found[1::2], 30)[0]
    assert min(stats.chi2_contingency(counts).pvalue for counts in (by_place, by_neighbour)) > 1e-3


def test_the_seed_sets_the_order():
    first, again, other = (order(1000, 100, 4000, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.9


def test_rows_larger_than_the_room_are_shuffled():
    assert sorted(order(30, 7, 1, seed=0)) == list(range(30))


def test_long_integers_survive_a_fraction_that_comes_later():
    ids = range(2**60, 2**60 + 300)
    batches = [pa.record_batch({"id": ids}), pa.record_batch({"id": [0.5]})]
    found = pa.Table.from_batches(Shuffler(2000, 0, None).shuffled(batches))["id"].to_pylist()
    assert sorted(found) == ["0.5", *map(str, ids)]
