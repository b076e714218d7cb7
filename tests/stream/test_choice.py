"""The choice of route, which reads nothing, and the counts that it is made from."""

from dataclasses import replace

import numpy as np
import pytest

from fastsgd.stream.counts import Counts
from fastsgd.stream.route import Demands, Facts, choose_route

ONE_EPOCH = Demands(cache=None, shuffle=True, seed=0, epochs=1)
LARGE_PARQUET = Facts(size=1e10, room=10**8, blocks=100, addressable=False, once=False, has_disk=True)


@pytest.mark.parametrize(
    ("demands", "facts", "route"),
    [
        ({}, {}, "direct"),
        ({}, {"size": 1e6}, "memory"),
        ({}, {"size": None}, "memory"),
        ({}, {"size": 1e6, "room": 0}, "direct"),
        ({}, {"size": None, "room": 0}, "cache"),
        ({}, {"addressable": True, "mixed": False}, "blocks"),
        ({"epochs": 2}, {"addressable": True, "has_text": True, "has_disk": False}, "blocks"),
        ({"epochs": 2, "resumed": "blocks"}, {"addressable": True, "has_text": True}, "blocks"),
        ({}, {"mixed": False}, "cache"),
        ({}, {"mixed": False, "has_disk": False}, "direct"),
        ({}, {"blocks": 1}, "cache"),
        ({"epochs": 2}, {}, "cache"),
        ({"epochs": 2, "cache": False}, {}, "direct"),
        ({"cache": True}, {"size": 1e6}, "cache"),
        ({"resumed": "direct"}, {"size": 1e6, "mixed": False}, "direct"),
        ({"resumed": "cache"}, {}, "cache"),
    ],
)
def test_the_route_follows_from_the_facts(demands, facts, route):
    assert choose_route(replace(ONE_EPOCH, **demands), replace(LARGE_PARQUET, **facts)) == route


def test_counts_merge_across_tasks_that_met_the_labels_in_another_order():
    total = Counts(rows=5, labelled=np.array([4.0, 1]), mass=np.array([8.0, 1]), slots=9)
    other = Counts(rows=3, labelled=np.array([1.0, 2]), mass=np.array([5.0, 2]), slots=4)
    other.along[1, 0] = [(3, other.labelled)]
    total.merge(other, np.array([2, 0], np.uint16))
    assert (total.rows, total.slots) == (8, 9)
    assert [each.tolist() for each in total.by_code(3)] == [[6, 1, 1], [10, 1, 5]]
    assert total.along[1, 0][0][1].tolist() == [2, 0, 1]
