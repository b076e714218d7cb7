import contextlib
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import data_tools
import fastsgd
from fastsgd import DataError, Dataset, ModelFileError, SettingError
from fastsgd.solve.sgd.solver import SGDSolver
from fastsgd.training import identity

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    data_tools.write(data_tools.DenseProblem(28), folder / "dense.npy", 260_000)
    data_tools.write(data_tools.DenseProblem(28), folder / "dense.parquet", 260_000, chunk_rows=20_000)
    data_tools.write(
        data_tools.SparseProblem(features=4096, nonzeros=16), folder / "sparse.svm", 260_000, format="libsvm"
    )
    data_tools.write(data_tools.ClickProblem(categories=500), folder / "clicks.parquet", 30_000)
    return folder


def dataset(files, name):
    if name == "dense.npy":
        return Dataset(files / name, data_tools.labels_path(files / name))
    return Dataset(files / name, label=None if name == "sparse.svm" else "label")


def bits(model, folder):
    model.save(folder / "bits.fsgd")
    return (folder / "bits.fsgd").read_bytes()


def position_in(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("fastsgd.json"))["position"]


def interrupt_after(monkeypatch, rounds):
    """Ctrl-C arrives once this many rounds have been learned from."""
    checked, calls = SGDSolver._check, itertools.count(1)

    def counting(self, *arguments):
        if next(calls) == rounds:
            signal.raise_signal(signal.SIGINT)
        return checked(self, *arguments)

    monkeypatch.setattr(SGDSolver, "_check", counting)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dense.npy", {"threads": 2}),
        ("dense.npy", {"batch_size": "full"}),
        ("dense.npy", {"batch_size": 100_000, "l1_ratio": 0.5}),
        ("dense.npy", {"validation": 0.2, "patience": 1, "negative_rate": 0.5}),
        ("dense.parquet", {}),
        ("dense.parquet", {"cache": False}),
        ("sparse.svm", {"l1_ratio": 1.0, "threads": 2}),
        ("clicks.parquet", {"hash_bits": 12}),
        ("clicks.parquet", {}),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_bits(files, tmp_path, monkeypatch, name, settings):
    options = {"epochs": 8 if "clicks" in name else 3, "memory": "32MB", **settings}
    unbroken = fastsgd.train(dataset(files, name), **options)
    for rounds in (2, 7):
        options |= {"checkpoint": tmp_path / f"{rounds}.ckpt", "resume": True}
        with monkeypatch.context() as patch:
            interrupt_after(patch, rounds)
            with pytest.raises(KeyboardInterrupt) as caught:
                fastsgd.train(dataset(files, name), **options)
        assert f"{rounds}.ckpt" in caught.value.__notes__[0]
        position = position_in(options["checkpoint"])
        assert position["epoch"] * unbroken.plan["buffers"] + position["buffer"] == rounds
        # The plan is the checkpoint's, whatever the resources are now.
        resumed = fastsgd.train(dataset(files, name), **options | {"threads": 1, "memory": "200MB"})
        assert bits(resumed, tmp_path) == bits(unbroken, tmp_path)


@contextlib.contextmanager
def start(files, name, folder, *flags):
    labels = ["--label-file", data_tools.labels_path(files / name)] if name.endswith(".npy") else []
    command = [sys.executable, "-m", "fastsgd", "train", files / name, *labels, "-o", folder / "model.fsgd"]
    command += [
        "--memory",
        "32MB",
        "--temp-dir",
        folder,
        "--checkpoint",
        folder / "run.ckpt",
        "--resume",
        *flags,
    ]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process, pause=0.003):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(pause)


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() else None


KILLS = [
    *(("whitened", name, threads) for name in ("dense.npy", "sparse.svm") for threads in (1, 2)),
    ("adagrad", "sparse.svm", 2),
    ("sgd", "dense.npy", 1),
    ("asgd", "sparse.svm", 1),
    ("ftrl", "dense.npy", 2),
]


@pytest.mark.parametrize(("optimizer", "name", "threads"), KILLS)
def test_a_run_killed_at_any_moment_resumes_to_the_same_bits(files, tmp_path, optimizer, name, threads):
    epochs = 24 if name == "dense.npy" else 10  # enough to outlast two kills
    options = {"optimizer": optimizer, "threads": threads, "epochs": epochs, "memory": "32MB"}
    unbroken = fastsgd.train(dataset(files, name), **options)
    assert unbroken.plan["lanes"] == threads
    assert unbroken.plan["buffers"] > 1
    flags = f"--optimizer {optimizer} --threads {threads} --epochs {epochs} --checkpoint-every 0".split()
    checkpoint, rng = tmp_path / "run.ckpt", np.random.default_rng(KILLS.index((optimizer, name, threads)))
    for during_save in (False, True):
        with start(files, name, tmp_path, *flags) as process:
            before = stamp(checkpoint)
            wait_until(lambda before=before: stamp(checkpoint) != before, process)
            if during_save:
                wait_until(lambda: any(tmp_path.glob(".run.ckpt*")), process, 0.0002)
            else:
                time.sleep(rng.uniform(0, 0.02))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    resumed = fastsgd.train(
        dataset(files, name), **options, checkpoint=checkpoint, resume=True, temp_dir=tmp_path
    )
    assert sorted(os.listdir(tmp_path)) == ["run.ckpt"]
    assert bits(resumed, tmp_path) == bits(unbroken, tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_and_leaves_nothing_else(files, tmp_path, number):
    with start(files, "sparse.svm", tmp_path, "--epochs", "100000", "--checkpoint-every", "0.2") as process:
        wait_until((tmp_path / "run.ckpt").exists, process)
        process.send_signal(number)
        assert process.wait(60) == 130
        message = process.stderr.read()
    assert "--resume" in message
    assert "Traceback" not in message
    assert os.listdir(tmp_path) == ["run.ckpt"]


def test_sigterm_in_a_script_saves_and_then_ends_the_process(tmp_path):
    script = f"""
import os, signal, fastsgd
stop = lambda record: record["epoch"] == 3 and os.kill(os.getpid(), signal.SIGTERM)
data = fastsgd.Dataset([[0.0], [1.0]], [0, 1])
fastsgd.train(data, epochs=10**6, checkpoint={str(tmp_path / "run.ckpt")!r}, callback=stop)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120).returncode == -signal.SIGTERM
    assert position_in(tmp_path / "run.ckpt")["epoch"] == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_is_heard_in_a_finaliser_still_saves_and_ends_the_run(tmp_path, number):
    script = f"""
import signal, fastsgd
class Garbage:
    def __del__(self):
        signal.raise_signal({number})
def litter(record):
    if record["epoch"] == 3:
        Garbage()
data = fastsgd.Dataset([[0.0], [1.0]], [0, 1])
fastsgd.train(data, epochs=10**6, checkpoint={str(tmp_path / "run.ckpt")!r}, callback=litter)
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120, capture_output=True)
    assert ended.returncode == -number
    assert b"Exception ignored" not in ended.stderr
    assert position_in(tmp_path / "run.ckpt")["epoch"] >= 3


def small_table(rows=600):
    """The same on every platform and NumPy version."""
    at = np.arange(rows)
    x, colour = (at * 37 % 101) / 25 - 2, np.array(["red", "green", "blue"])[at * 7 % 3]
    label = x + (colour == "red") + (at * 53 % 17 - 8) / 4 > 0
    return pa.table({"x": np.where(at % 29 == 0, np.nan, x), "colour": colour, "label": label})


SMALL = {"epochs": 4, "hash_bits": 6}


def stop_after_two(record):
    if record["epoch"] == 2:
        raise KeyboardInterrupt


@pytest.fixture
def halfway(tmp_path):
    pq.write_table(small_table(), tmp_path / "small.parquet")
    with pytest.raises(KeyboardInterrupt):
        fastsgd.train(
            Dataset(tmp_path / "small.parquet", label="label"),
            **SMALL,
            checkpoint=tmp_path / "run.ckpt",
            callback=stop_after_two,
        )

    def resume(data=None, **changes):
        data = data or Dataset(tmp_path / "small.parquet", label="label")
        return fastsgd.train(data, **SMALL | changes, checkpoint=tmp_path / "run.ckpt", resume=True)

    return resume


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 0.5},
        {"epochs": 9},
        {"seed": 1},
        {"optimizer": "sgd"},
        {"hash_bits": 7},
        {"validation": 0.1},
        {"memory": "40MB"},
    ],
)
def test_a_changed_setting_is_refused_by_name(halfway, tmp_path, change):
    before = (tmp_path / "run.ckpt").read_bytes()
    with pytest.raises(SettingError, match=next(iter(change))):
        halfway(**change)
    assert (tmp_path / "run.ckpt").read_bytes() == before


def test_spelling_out_what_the_engine_chose_is_no_change(halfway):
    assert len(halfway(optimizer="whitened", batch_size=16).history) == 4


def test_changed_data_is_refused_by_name(halfway, tmp_path):
    with pytest.raises(DataError, match="roles differ"):
        halfway(Dataset(tmp_path / "small.parquet", label="label", ignore="x"))
    with pytest.raises(DataError, match="positive"):
        halfway(Dataset(tmp_path / "small.parquet", label="label", positive=False))
    pq.write_table(small_table(599), tmp_path / "small.parquet")
    with pytest.raises(DataError, match=r"small\.parquet.* was changed.*600 rows and now has 599"):
        halfway()


def test_data_may_move_between_runs(halfway, tmp_path):
    shutil.copy(tmp_path / "small.parquet", tmp_path / "moved.parquet")
    assert len(halfway(Dataset(tmp_path / "moved.parquet", label="label")).history) == 4


def test_a_file_too_large_to_decode_again_may_be_copied_but_not_edited(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_CHECKSUM_BYTES", 0)
    (X, y), path, checkpoint = (
        data_tools.DenseProblem(28).arrays(200_000),
        tmp_path / "x.npy",
        tmp_path / "run.ckpt",
    )
    np.save(tmp_path / "y.npy", y)

    def run():
        np.save(path, X)
        data = Dataset(path, tmp_path / "y.npy")
        return fastsgd.train(data, epochs=1, memory="32MB", checkpoint=checkpoint, resume=True)

    first = run()
    assert first.plan["route"] == "blocks"
    assert bits(run(), tmp_path) == bits(first, tmp_path)
    X[77_777, 5] += 1
    with pytest.raises(DataError, match=r'"x\.npy" was changed'):
        run()


def test_other_validation_rows_are_refused(tmp_path):
    X, y = data_tools.DenseProblem(5).arrays(3000)
    options = {"epochs": 2, "checkpoint": tmp_path / "run.ckpt", "resume": True}
    first, again = (
        fastsgd.train(Dataset(X[:2000], y[:2000]), validation=Dataset(X[2000:], y[2000:]), **options)
        for _ in range(2)
    )
    assert bits(again, tmp_path) == bits(first, tmp_path)
    with pytest.raises(DataError, match="validation"):
        fastsgd.train(Dataset(X[:2000], y[:2000]), validation=Dataset(-X[2000:], y[2000:]), **options)


def test_one_changed_cell_of_an_array_is_refused(tmp_path):
    X, y = data_tools.DenseProblem(28).arrays(100_000)
    fastsgd.train(Dataset(X, y), epochs=1, checkpoint=tmp_path / "run.ckpt")
    X[77_777, 5] += 1
    with pytest.raises(DataError, match="values differ"):
        fastsgd.train(Dataset(X, y), epochs=1, checkpoint=tmp_path / "run.ckpt", resume=True)


def test_resuming_a_finished_run_learns_nothing_more(halfway, tmp_path):
    finished, records = halfway(), []
    assert bits(halfway(callback=records.append), tmp_path) == bits(finished, tmp_path)
    assert records == []


def test_a_damaged_newer_or_foreign_checkpoint_is_refused(halfway, tmp_path):
    path = tmp_path / "run.ckpt"
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read("fastsgd.json"))
    path.write_bytes(whole[:-200])
    with pytest.raises(ModelFileError, match=r"run\.ckpt"):
        halfway()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("fastsgd.json", json.dumps(document | {"version": 4}))
    with pytest.raises(ModelFileError, match="version 4"):
        halfway()
    fastsgd.train(Dataset(small_table(), label="label")).save(path)
    with pytest.raises(ModelFileError, match="not a checkpoint"):
        halfway()


@pytest.mark.parametrize("name", ["model-v1-numeric.fsgd", "model-v1-numeric.json", "objects-0.1.pickle"])
def test_a_file_that_is_no_checkpoint_is_not_overwritten(tmp_path, name):
    shutil.copy(STORED / name, tmp_path / "mine")
    with pytest.raises(SettingError, match="would be overwritten"):
        fastsgd.train(Dataset(small_table(), label="label"), checkpoint=tmp_path / "mine")
    assert (tmp_path / "mine").read_bytes() == (STORED / name).read_bytes()


def test_the_stored_version_1_checkpoint_resumes(tmp_path):
    """The file is `small_table()` after two of four epochs, with `SMALL`; `expected` is the unbroken run's."""
    shutil.copy(STORED / "checkpoint-v1.ckpt", tmp_path / "run.ckpt")
    expected, records = json.loads((STORED / "checkpoint-v1.json").read_text()), []
    data = Dataset(small_table(), label="label")
    model = fastsgd.train(
        data, **SMALL, checkpoint=tmp_path / "run.ckpt", resume=True, callback=records.append
    )
    assert [record["epoch"] for record in records] == [3, 4]
    np.testing.assert_allclose(model.decision_function(small_table(12)), expected["margins"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "done"),
    [("v2-sgd", 2), ("v2-finishing", 6), ("v2-cross", 2), ("v3-sgd", 2), ("v3-finishing", 6)],
)
def test_a_stored_later_checkpoint_resumes(tmp_path, name, done):
    """The file is `small_table()` after `done` passes; `expected` has the settings and the unbroken run's margins."""
    shutil.copy(STORED / f"checkpoint-{name}.ckpt", tmp_path / "run.ckpt")
    expected, records = json.loads((STORED / f"checkpoint-{name}.json").read_text()), []
    options = {"checkpoint": tmp_path / "run.ckpt", "resume": True, "callback": records.append}
    model = fastsgd.train(Dataset(small_table(), label="label"), **expected["settings"], **options)
    assert records[0]["epoch"] == done + 1
    np.testing.assert_allclose(model.decision_function(small_table(12)), expected["margins"], atol=1e-4)


def small_texts():
    """Their words repeat, and come with capitals and symbols, which each version of the rules reads otherwise."""
    table = small_table()
    notes = ["Free free prize!", "see you soon", "not good, not bad", "good good", "SEE the prize"]
    picks = (np.arange(len(table)) * 11 % 7 + 2 * table["label"].to_numpy()) % 5
    return table.append_column("note", [np.array(notes)[picks]])


def rules_of(model):
    model.save(file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return json.loads(archive.read("fastsgd.json"))["hash"]["rules"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_resumed_run_keeps_its_hashing_rules(tmp_path, version):
    """The file is `small_texts()` after two of four epochs; `expected` has the unbroken run's log loss."""
    shutil.copy(STORED / f"checkpoint-v{version}-text.ckpt", tmp_path / "run.ckpt")
    expected, records = json.loads((STORED / f"checkpoint-v{version}-text.json").read_text()), []
    data = Dataset(small_texts(), label="label", text="note")
    options = {"checkpoint": tmp_path / "run.ckpt", "resume": True, "callback": records.append}
    model = fastsgd.train(data, **expected["settings"], **options)
    assert [record["epoch"] for record in records] == [3, 4]
    assert model.evaluate(data).log_loss == pytest.approx(expected["log_loss"], rel=0.002)
    assert rules_of(model) == rules_of(fastsgd.train(data, **expected["settings"], **options)) == version


def test_an_unfinished_checkpoint_is_not_overwritten_and_a_finished_one_is(halfway, tmp_path):
    path, data = tmp_path / "run.ckpt", Dataset(small_table(50), label="label")
    before = path.read_bytes()
    with pytest.raises(SettingError, match=r"unfinished run.*resume"):
        fastsgd.train(data, checkpoint=path)
    assert path.read_bytes() == before
    halfway()
    fastsgd.train(data, epochs=1, checkpoint=path)
    assert position_in(path)["epoch"] == 1


def write_notes(path):
    """Chinese, capitals at the ends of cells, and times without a zone."""
    notes = ["好看 的电影", "reply STOP", "不好看", "FREE", "see you"]
    lines = (
        f"{notes[row * 7 % 5]},{notes[1 + row % 2 * 2]},2024-01-{1 + row % 28:02} {row % 24:02}:00,{row**2 % 7 % 2}\n"
        for row in range(300)
    )
    path.write_text("note,subject,at,label\n" + "".join(lines), "utf-8", newline="\n")
    return Dataset(path, label="label", text=["note", "subject"])


def test_a_stored_checkpoint_of_any_script_and_of_times_without_a_zone_resumes(tmp_path):
    shutil.copy(STORED / "checkpoint-v2-scripts.ckpt", tmp_path / "run.ckpt")
    expected = json.loads((STORED / "checkpoint-v2-scripts.json").read_text())
    data = write_notes(tmp_path / "notes.csv")
    model = fastsgd.train(data, **expected["settings"], checkpoint=tmp_path / "run.ckpt", resume=True)
    assert model.evaluate(data).log_loss == pytest.approx(expected["log_loss"], rel=0.002)


def small_ids():
    """Most ids have one row, which an epoch that leaves out negatives may never meet."""
    table = small_table()
    return table.append_column("user", [[f"u{row % 40 if row % 3 else row}" for row in range(len(table))]])


@pytest.mark.parametrize("name", ["unmet", "continued"])
def test_a_stored_checkpoint_resumes_though_sgd_missed_some_ids_or_began_from_a_model(tmp_path, name):
    shutil.copy(STORED / f"checkpoint-v2-{name}.ckpt", tmp_path / "run.ckpt")
    expected = json.loads((STORED / f"checkpoint-v2-{name}.json").read_text())
    init = fastsgd.load(STORED / "model-v2-ids.fsgd") if name == "continued" else None
    data = Dataset(small_ids(), label="label", categorical="user")
    model = fastsgd.train(
        data, **expected["settings"], init=init, checkpoint=tmp_path / "run.ckpt", resume=True
    )
    assert model.evaluate(data).log_loss == pytest.approx(expected["log_loss"], rel=0.05)


@pytest.mark.parametrize("column", ["x", "colour"])
def test_a_column_that_has_gone_is_named(tmp_path, column):
    options = {"checkpoint": tmp_path / "run.ckpt", "resume": True}
    fastsgd.train(Dataset(small_ids(), label="label"), **options)
    with pytest.raises(DataError, match=f'roles differ .*"{column}"'):
        fastsgd.train(Dataset(small_ids(), label="label", ignore=column), **options)
