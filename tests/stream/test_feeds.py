import contextlib
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from fastsgd import Dataset
from fastsgd.core.resources import Resources
from fastsgd.core.settings import Settings
from fastsgd.render.progress import Progress
from fastsgd.solve.objective.passes import Share
from fastsgd.stream.dictionary import Folding
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.plan import ROW_OVERHEAD, Plan
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.options import Options
from fastsgd.training.origin import find_origin
from fastsgd.training.scan import Context, scan

SIZES = [701, 1, 0, 1298, 400, 600]
ROWS = sum(SIZES)
IDS = np.arange(ROWS)
LABELS, WEIGHTS = (IDS % 7 == 0).astype(np.int8), 1.0 + IDS % 5
CUTS = np.cumsum(SIZES)[:-1]


def write(kind, folder):
    """Shards in which every part of a row follows from its number."""
    tables = []
    for number, ids in enumerate(np.split(IDS, CUTS)):
        path = folder / f"{number:02}"
        table = pa.table({"id": ids.astype(np.float32), "y": LABELS[ids], "w": WEIGHTS[ids]})
        if kind.startswith("mixed"):
            words = [[f"w{row % 11}"] * (row % 4) for row in ids]
            table = table.append_column("words", pa.array(words, pa.list_(pa.string())))
        if kind == "dense.npy":
            np.save(path, np.column_stack([ids, -ids]).astype(np.float32))
        elif kind.endswith("parquet"):
            pq.write_table(table, path.with_suffix(".parquet"), row_group_size=250)
        elif kind.endswith("table"):
            tables.append(table)
        elif len(ids):
            # Values are all 1 in the first and last shards, where they are not stored.
            value = 1 if number in (0, 5) else 2
            lines = (
                f"{LABELS[row]} " + " ".join(f"{row + at}:{value}" for at in range(row % 4)) for row in ids
            )
            path.with_suffix(".libsvm").write_text("\n".join(lines))
    if kind == "dense.npy":
        return Dataset(folder, LABELS, weight=WEIGHTS)
    if kind == "sparse.libsvm":
        return Dataset(folder)
    if kind == "sparse.matrix":
        text = b"\n".join(path.read_bytes() for path in sorted(folder.iterdir()))
        return Dataset(*load_svmlight_file(io.BytesIO(text), zero_based=True))
    return Dataset(pa.concat_tables(tables) if tables else folder, label="y", weight="w")


class NoRoom(Budget):
    def held(self, state_bytes=0):
        return 1000


CASES = [
    *((kind, "memory") for kind in ("dense.npy", "mixed.parquet", "sparse.libsvm")),
    *((kind, "blocks") for kind in ("dense.npy", "mixed.table", "sparse.matrix")),
    *((kind, "cache") for kind in ("dense.npy", "mixed.parquet", "sparse.libsvm")),
    *((kind, "direct") for kind in ("dense.parquet", "mixed.parquet", "sparse.libsvm")),
]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request, tmp_path_factory):
    kind, route = request.param
    data = write(kind, tmp_path_factory.mktemp("shards"))
    budget = (Budget if route == "memory" else NoRoom)(64_000_000, 2, None)
    with contextlib.ExitStack() as cleanup:
        context = Context(budget, Threads(1), Progress(False), cleanup)
        candidates = [Settings(cache=route == "cache", shuffle=False)]
        job = scan(data, find_origin(candidates, Options(), Resources.resolve()), context)
        job.feed.fold(Folding())
        assert job.feed.route == route
        yield kind, route, job


def plan_for(route, buffer_rows=400, batch=16, shuffle=True, seed=0):
    return Plan.make(route, ROWS, 8, buffer_rows * (8 + ROW_OVERHEAD), batch, 1, shuffle, seed)


def checked_numbers(kind, job, load):
    """The numbers of a buffer's rows, once each is seen to hold what was written."""
    order = load.order()
    ids, rows = load.numbers(order), load.rows.take(order)
    assert np.array_equal(np.array(job.targets.labels)[rows.codes], LABELS[ids])
    if not kind.startswith("dense"):
        assert np.array_equal(np.diff(rows.indptr), ids % 4)
    owners = np.repeat(ids, ids % 4)
    if kind.startswith("sparse"):
        assert np.array_equal(rows.indices, [row + at for row in ids for at in range(row % 4)])
        doubled = (owners >= CUTS[0]) & (owners < CUTS[-1])
        assert np.array_equal(rows.values, 1 + doubled) if len(rows.values) else not doubled.any()
    else:
        assert np.array_equal(rows.dense[:, 0], ids)
        assert np.array_equal(rows.weights, WEIGHTS[ids])
    if kind.startswith("mixed"):
        assert len(set(zip(owners % 11, rows.slots_of(rows.indices), strict=True))) == len(set(owners % 11))
    return ids


def visit(kind, job, plan, epoch=0, buffers=None, feed=None):
    loads = (feed or job.feed).buffers(plan, epoch, range(plan.buffers) if buffers is None else buffers)
    return [checked_numbers(kind, job, load).tolist() for load in loads]


@settings(max_examples=10)
@given(
    buffer_rows=st.integers(150, 4000),
    batch=st.sampled_from([1, 16, ROWS]) | st.integers(1, ROWS),
    shuffle=st.booleans(),
    seed=st.integers(0, 1000),
    data=st.data(),
)
def test_every_row_comes_once_an_epoch_and_any_span_of_buffers_can_be_read_alone(
    case, buffer_rows, batch, shuffle, seed, data
):
    kind, route, job = case
    plan = plan_for(route, buffer_rows, batch, shuffle, seed)
    buffers = visit(kind, job, plan, epoch=seed % 3)
    seen = [row for buffer in buffers for row in buffer]
    assert (sorted(seen) if shuffle else seen) == IDS.tolist()
    first = data.draw(st.integers(0, plan.buffers))
    last = data.draw(st.integers(first, plan.buffers))
    assert visit(kind, job, plan, seed % 3, range(first, last)) == buffers[first:last]


def test_the_order_is_new_each_epoch_and_the_same_for_the_same_seed(case):
    kind, route, job = case
    first = visit(kind, job, plan_for(route))
    assert visit(kind, job, plan_for(route)) == first
    assert visit(kind, job, plan_for(route), epoch=1) != first
    assert visit(kind, job, plan_for(route, seed=1)) != first


def test_the_sample_is_spread_over_all_the_rows(case):
    kind, _, job = case
    ids = checked_numbers(kind, job, job.feed.sample(300))
    assert 200 < len(set(ids)) == len(ids) < 400
    assert ids.min() < 0.1 * ROWS
    assert ids.max() > 0.8 * ROWS


@pytest.mark.parametrize(
    "case", [case for case in CASES if case[1] in ("blocks", "direct")], indirect=True, ids="-".join
)
def test_a_feed_over_the_source_gives_the_same_buffers_after_pickling(case):
    kind, route, job = case
    plan = plan_for(route)
    assert visit(kind, job, plan, feed=pickle.loads(pickle.dumps(job.feed))) == visit(kind, job, plan)


@pytest.mark.parametrize("share", [Share(0.3, 100), Share(0.05, 700), Share(0.3, 5), Share(0.3, None)])
def test_a_pass_over_a_share_meets_all_its_rows_and_reads_no_other_long_run(case, share):
    kind, route, job = case
    views = job.feed.everything(plan_for(route, shuffle=False), wanted=share.find_ranges)
    met = np.concatenate([checked_numbers(kind, job, view) for view in views if len(view.rows)])
    assert np.array_equal(met[share.pick(met)], share.pick(IDS))
    if route in ("blocks", "cache") and (share.run or 0) >= 100:
        assert np.array_equal(met, share.pick(IDS))
