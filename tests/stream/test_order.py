import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastsgd.core.rows import row_numbers
from fastsgd.stream.order import Strata
from fastsgd.stream.plan import ROW_OVERHEAD, Plan


@given(
    st.integers(1, 50_000), st.integers(20, 60_000), st.integers(0, 2**62), st.integers(1, 1024), st.data()
)
def test_any_cut_of_the_order_holds_each_row_once(rows, cycle_rows, seed, stretches, data):
    strata = Strata.of(rows, cycle_rows, seed, stretches)
    cuts = sorted({0, rows, *data.draw(st.lists(st.integers(0, rows), max_size=4))})
    spans = list(itertools.pairwise(cuts))
    shuffled = np.concatenate([strata.shuffled(*span) for span in spans])
    assert np.array_equal(shuffled, strata.shuffled(0, rows))
    assert np.array_equal(np.sort(shuffled), np.arange(rows))
    blocks = np.concatenate([row_numbers(*strata.ranges(*span)) for span in spans])
    assert np.array_equal(np.sort(blocks), np.arange(rows))


@given(st.integers(1, 300_000), st.integers(1, 400_000), st.integers(100, 400_000))
def test_buffers_cover_the_rows_fit_their_room_and_split_no_batch_that_fits(rows, batch, capacity):
    plan = Plan.make("blocks", rows, 8, capacity * (8 + ROW_OVERHEAD), batch, 1, True, 0)
    starts = np.array([plan.start(buffer) for buffer in range(plan.buffers + 1)])
    assert (starts[0], starts[-1]) == (0, rows)
    assert 0 < np.diff(starts).min() <= np.diff(starts).max() <= plan.buffer_rows <= capacity
    if plan.accumulates:
        assert set(range(0, rows, plan.batch)) <= set(starts.tolist())
    else:
        assert not (starts[:-1] % plan.batch).any()
        assert np.ptp(np.diff(starts)) < 2 * plan.batch


def test_every_buffer_gets_its_share_of_rows_that_lie_together():
    plan = Plan.make("blocks", 5_000_000_000, 100, 250_000_000, 16, 1, True, 0)
    strata = plan.strata(epoch=3)
    for buffer in (0, 1, plan.buffers // 2, plan.buffers - 1):
        numbers = row_numbers(*strata.ranges(plan.start(buffer), plan.start(buffer + 1)))
        assert abs(np.mean(numbers >= 0.99 * plan.rows) - 0.01) < 0.002


def test_a_window_is_shuffled_evenly():
    places = np.array([Strata.of(6, 100, seed).shuffled(0, 6) for seed in range(6000)])
    counts = np.array([np.bincount(column) for column in places.T])
    assert np.abs(counts - 1000).max() < 130
