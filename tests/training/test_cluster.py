import os
import signal
import zipfile

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import data_tools
import fastsgd
from fastsgd import DataError, Dataset, FastSGDError, SettingError
from fastsgd.core.resources import Resources, usable_cores
from fastsgd.stream.executors.cluster import Cluster
from tests.s3_server import ACCESS_KEY, SECRET_KEY
from tests.training.problems import write_passing_ads

PROBLEM = data_tools.DenseProblem(28, positive_rate=0.05)
OPTIONS = {"memory": "32MB", "epochs": 1}


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "processes": True,
        "dashboard_address": None,
        "worker_dashboard_address": None,
    }
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Eight shards that are sorted by label, within and across them."""
    folder = tmp_path_factory.mktemp("cluster")
    data_tools.write(PROBLEM, folder / "sorted.parquet", 800_000, sort=True, chunk_rows=50_000)
    data_tools.write(PROBLEM, folder / "sorted.npy", 800_000, sort=True)
    data_tools.write(PROBLEM, folder / "shuffled.parquet", 400_000, chunk_rows=20_000)
    table = pq.read_table(folder / "sorted.parquet")
    (folder / "shards").mkdir()
    for shard in range(8):
        pq.write_table(
            table.slice(shard * 100_000, 100_000),
            folder / "shards" / f"part-{shard}.parquet",
            use_dictionary=False,
        )
    return folder


def shards(files):
    return Dataset(files / "shards", label="label")


def npy(files):
    return Dataset(files / "sorted.npy", data_tools.labels_path(files / "sorted.npy"))


def excess(model):
    X, y = PROBLEM.arrays(200_000, seed=1)
    return data_tools.excess_loss(y, model.decision_function(X), PROBLEM.margins(X))


def same(one, other):
    return np.array_equal(one.coef, other.coef) and one.intercept == other.intercept


def test_all_that_the_cluster_opens_is_on_loopback(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    connections = [each for process in processes for each in process.net_connections("inet")]
    assert {address.ip for each in connections for address in (each.laddr, each.raddr) if address} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize(("source", "route"), [(shards, "cache"), (npy, "blocks")])
def test_sorted_shards_train_as_well_as_on_one_machine(client, files, tmp_path, source, route):
    model = fastsgd.train(source(files), **OPTIONS, client=client, temp_dir=tmp_path)
    assert (model.plan["route"], model.plan["workers"], model.history[0]["rows"]) == (route, 2, 800_000)
    assert excess(model) < excess(fastsgd.train(source(files), **OPTIONS)) + 0.01
    assert os.listdir(tmp_path) == []


def test_shuffled_data_is_streamed_with_no_cache(client, files):
    model = fastsgd.train(Dataset(files / "shuffled.parquet", label="label"), **OPTIONS, client=client)
    assert (model.plan["route"], model.history[0]["rows"]) == ("direct", 400_000)
    assert excess(model) < 0.01


def test_the_workers_count_the_ids_that_a_sample_overstates(client, tmp_path):
    distinct = write_passing_ads(tmp_path / "log.parquet", 20_000)
    data = Dataset(tmp_path / "log.parquet", label="y", categorical=["ad"])
    model = fastsgd.train(data, **OPTIONS, alpha=1e-6, client=client)
    assert (model.plan["route"], model.settings["hash_bits"]) == ("direct", 30)
    assert len(model.weights()) == pytest.approx(distinct, abs=5)


def test_date_sorted_parquet_is_noticed_as_on_one_machine(client, files, tmp_path):
    table = pq.read_table(files / "shuffled.parquet")
    days = (np.arange(len(table)) // 1000).astype(np.float32)
    pq.write_table(table.append_column("day", [days]), tmp_path / "a.parquet", row_group_size=20_000)
    data = Dataset(tmp_path / "a.parquet", label="label")
    assert [fastsgd.train(data, **OPTIONS, client=each).plan["route"] for each in (client, None)] == [
        "cache"
    ] * 2


@pytest.mark.parametrize(("threads", "expected"), [(None, 64), (usable_cores(), usable_cores()), (100, 64)])
def test_threads_that_equal_the_drivers_cores_still_limit_a_larger_worker(client, threads, expected):
    cluster = Cluster(client)
    cluster.threads = 64
    assert cluster.resources(Resources.resolve(threads=threads)).threads == expected


def test_sorted_shards_with_no_cache_warn(client, files):
    with pytest.warns(fastsgd.FastSGDWarning) as caught:
        fastsgd.train(shards(files), **OPTIONS, cache=False, client=client)
    assert "not in a random order" in str(caught[0].message)


def test_gradient_descent_on_a_cluster_is_that_of_one_machine(client, files):
    options = {**OPTIONS, "epochs": 3, "batch_size": "full", "validation": 0.1}
    there, here = (fastsgd.train(npy(files), **options, client=each) for each in (client, None))
    np.testing.assert_allclose(there.coef, here.coef, rtol=1e-4)
    assert there.history[-1]["validation_loss"] == pytest.approx(
        here.history[-1]["validation_loss"], rel=1e-5
    )


def test_text_shards_whose_labels_appear_in_another_order_agree(client, tmp_path):
    for shard, (first, second) in enumerate([("yes", "no"), ("no", "yes")]):
        lines = [f"{'a' if label == 'yes' else 'b'},{label}" for label in [first] * 30 + [second] * 10]
        (tmp_path / f"{shard}.csv").write_text("\n".join(["kind,label", *lines]))
    model = fastsgd.train(Dataset(tmp_path, label="label"), client=client, hash_bits=8)
    assert model.evaluate(tmp_path).accuracy == 1
    assert "kind=a" in model.weights()["name"].to_pylist()


def test_merged_metrics_equal_those_of_one_machine(client, files):
    model = fastsgd.train(shards(files), **OPTIONS)
    there, here = (model.evaluate(files / "shards", client=each) for each in (client, None))
    assert (there.rows, there.confusion) == (here.rows, here.confusion)
    for name in ("roc_auc", "average_precision", "log_loss", "brier"):
        assert getattr(there, name) == pytest.approx(getattr(here, name), rel=1e-12)


@pytest.mark.parametrize("function", ["run", "_learn_share"])
def test_killing_a_worker_mid_task_changes_no_bit(client, files, tmp_path, monkeypatch, function):
    unbroken = fastsgd.train(shards(files), **OPTIONS, client=client)
    before, real_map, marker = set(client.run(os.getpid).values()), Cluster.map, tmp_path / "killed"

    def dying_once(work):
        def task(*arguments):
            result = work(*arguments)
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return result
            os.kill(os.getpid(), signal.SIGKILL)

        return task

    def patched(self, work, *arguments):
        return real_map(self, dying_once(work) if work.__name__ == function else work, *arguments)

    monkeypatch.setattr(Cluster, "map", patched)
    assert same(fastsgd.train(shards(files), **OPTIONS, client=client), unbroken)
    client.wait_for_workers(2)
    assert len(before & set(client.run(os.getpid).values())) == 1


def test_a_cluster_run_resumes_to_the_same_bits(client, files, tmp_path):
    def stop(record):
        raise KeyboardInterrupt

    options = {**OPTIONS, "epochs": 2, "client": client}
    with pytest.raises(KeyboardInterrupt):
        fastsgd.train(shards(files), **options, checkpoint=tmp_path / "run.ckpt", callback=stop)
    resumed = fastsgd.train(shards(files), **options, checkpoint=tmp_path / "run.ckpt", resume=True)
    assert same(resumed, fastsgd.train(shards(files), **options))


def test_a_worker_with_another_version_is_named(client, files):
    def set_version(version):
        __import__("fastsgd").__version__ = version

    worker = min(client.nthreads())
    client.run(set_version, "0.0.1", workers=[worker])
    try:
        with pytest.raises(FastSGDError, match=rf"{worker} has fastsgd 0\.0\.1"):
            fastsgd.train(shards(files), client=client)
    finally:
        client.run(set_version, fastsgd.__version__)


def test_a_worker_that_cannot_see_the_files_is_named(client, files):
    # This path leads to the file only in the process that holds it open.
    with open(files / "shuffled.parquet", "rb") as file:
        private = os.dup2(file.fileno(), 900)
        try:
            with pytest.raises(DataError, match=r"worker at tcp://127.0.0.1.* cannot see /dev/fd/900"):
                fastsgd.train(Dataset("/dev/fd/900", label="label"), client=client)
        finally:
            os.close(private)


def test_rows_held_by_the_driver_are_refused(client):
    with pytest.raises(SettingError, match="not a file"):
        fastsgd.train(Dataset(*PROBLEM.arrays(100)), client=client)


def test_a_bad_cell_on_a_worker_is_named(client, tmp_path):
    X, y = PROBLEM.arrays(200_000)
    X[123_456, 3] = np.inf
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    with pytest.raises(DataError, match=r'X\.npy, row 123,457, column "c3"'):
        fastsgd.train(Dataset(tmp_path / "X.npy", tmp_path / "y.npy"), client=client)


def test_the_command_line_takes_a_scheduler(client, files, tmp_path):
    from typer.testing import CliRunner

    from fastsgd.app.cli.app import app

    flags = ["--scheduler", client.scheduler.address, "--json"]
    path, data = str(tmp_path / "model.fsgd"), str(files / "shards")
    assert (
        CliRunner()
        .invoke(app, ["train", data, "--label", "label", "-o", path, "--epochs", "1", *flags])
        .exit_code
        == 0
    )
    assert fastsgd.load(path).plan["workers"] == 2
    assert '"rows": 800000' in CliRunner().invoke(app, ["evaluate", path, data, *flags]).stdout


@pytest.mark.parametrize("name", ["data.parquet", "data.npy", "data.csv"])
def test_object_storage_gives_the_model_of_local_files_though_requests_fail(s3, tmp_path, name):
    (local := tmp_path / "data").mkdir()
    data_tools.write(PROBLEM, local / name, 20_000, chunk_rows=5000)
    s3.upload(local)
    labels = os.path.basename(data_tools.labels_path(local / name))

    def dataset(place, **options):
        roles = {"y": place(labels)} if name.endswith(".npy") else {"label": "label"}
        return Dataset(place(name), **roles, **options)

    expected = fastsgd.train(dataset(lambda key: local / key))
    model = fastsgd.train(dataset(s3.url), checkpoint=tmp_path / "run.ckpt")
    assert same(model, expected)
    model.save(tmp_path / "model.fsgd")
    for saved in ("run.ckpt", "model.fsgd"):
        with zipfile.ZipFile(tmp_path / saved) as archive:
            text = archive.read("fastsgd.json").decode() + repr(dataset(s3.url))
        assert ACCESS_KEY not in text
        assert SECRET_KEY not in text
    s3.requests.clear()
    s3.fault = lambda number, method: {1: 503, 4: "drop", 7: "cut"}.get(number % 9)
    assert same(fastsgd.train(dataset(lambda key: f"{s3.name}/{key}", filesystem=s3.filesystem())), expected)
    assert len(s3.requests) > 7


def test_an_adaptive_cluster_with_no_workers_is_woken(tmp_path):
    pq.write_table(pa.table({"x": np.arange(100.0) % 7, "y": np.arange(100) % 7 > 3}), tmp_path / "a.parquet")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs=scheduler, **local) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        assert fastsgd.train(Dataset(tmp_path / "a.parquet", label="y"), client=own).coef[0] > 0
