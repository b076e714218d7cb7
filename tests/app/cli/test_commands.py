import csv
import json
import socket
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, precision_recall_curve, roc_auc_score

import fastsgd
from fastsgd.app.cli import console

TRAIN = ("train", "data.parquet", "--label", "y")
COMMANDS = ["train", "evaluate", "predict", "metrics", "tune", "inspect", "convert", "demo"]


def truth(table):
    return np.array(table["y"]) == "yes"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_refuses_an_unknown_flag(shell, command):
    assert "--json" in shell(command, "--help").stdout
    shell.error(command, "--no-such-flag", status=2)


def test_train_gives_the_model_that_python_gives(shell, table):
    found = shell.json(*TRAIN, "-o", "m", "--epochs", 3, "--alpha", 1e-3, "--no-scale", "--threads", 1)
    data = fastsgd.Dataset("data.parquet", label="y")
    expected = fastsgd.train(data, epochs=3, alpha=1e-3, scale=False, threads=1)
    np.testing.assert_array_equal(fastsgd.load("m").coef, expected.coef)
    assert (found["rows"], found["positives"], found["epochs"]) == (3000, truth(table).sum(), 3)
    assert min(found["seconds"], found["rows_per_second"], found["peak_memory_bytes"]) > 0


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("train absent.csv --label y -o m", 1, "absent.csv"),
        ("train data.parquet --label yy -o m", 1, 'Did you mean "y"'),
        ("train data.parquet --label y -o nowhere/m", 1, "no folder"),
        ("train data.parquet --label y -o m --loss huber", 2, "--loss huber"),
        ("train data.parquet --label y -o m --memory 1MB", 2, "32MB"),
        ("train *.parquet --label y -o data.parquet", 2, "also an input"),
        ("train data.parquet --label y -o m --checkpoint m", 2, "two outputs"),
        ("train data.parquet --label y -o m --validation-label-file y.npy", 2, "--validation DATA"),
        ("evaluate data.parquet data.parquet", 1, "not a fastsgd model"),
        ("evaluate model.fsgd absent.csv --report nowhere/r.html", 1, "no folder"),
        ("evaluate model.fsgd absent.csv --min-recall 2", 2, "from 0 to 1"),
        ("evaluate model.fsgd absent.csv --costs 1", 2, "two numbers"),
        ("evaluate model.fsgd absent.csv --best f1 --top-k 3", 2, "exactly one"),
        ("evaluate model.fsgd data.parquet --save-threshold", 2, "needs a working point"),
        ("evaluate model.fsgd data.parquet --report model.fsgd", 2, "also an input"),
        ("predict model.fsgd data.parquet -o out.txt", 2, ".parquet"),
        ("predict model.fsgd data.parquet -o out.csv --keep sit", 1, 'Did you mean "site"'),
        ("metrics data.parquet --label y", 2, "Name the column of scores with --logit"),
        ("metrics data.parquet --score x", 1, "no labels"),
        ("tune data.parquet --label y -o m --grid alpha=1", 2, "--validation"),
        ("tune data.parquet --label y -o m --grid alpha=x --validation 0.2", 2, "not a number"),
        ("tune data.parquet --label y -o m --grid seed=1,2 --validation 0.2", 2, "cannot vary"),
        ("inspect model.fsgd --label y", 2, "is a model"),
        ("convert data.parquet -o out.csv", 2, ".arrow"),
        ("convert data.parquet -o s3://bucket/out.arrow", 2, "local file"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status_and_leaves_no_file(shell, model, words, status, said):
    assert said in shell.error(*words.split(), "--json", status=status)


def test_evaluate_matches_scikit_learn_overall_and_by_group(shell, table, model):
    found = shell.json(
        "evaluate", model, "data.parquet", "--exact", "--group-by", "site", "--report", "r.html"
    )
    margins, y = fastsgd.load(model).decision_function(table), truth(table)
    assert found["average_precision"] == pytest.approx(average_precision_score(y, margins), abs=1e-12)
    for site, group in found["groups"].items():
        rows = np.array(table["site"]) == site
        assert group["roc_auc"] == pytest.approx(roc_auc_score(y[rows], margins[rows]), abs=1e-12)
    assert list(found["groups"]) == ["a", "b", "c"]
    assert "<svg" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "target",
    ["--min-precision 0.9", "--min-recall 0.9", "--max-fpr 0.05", "--top-k 100", "--costs 1,5", "--best f1"],
)
def test_a_saved_threshold_gives_its_working_point(shell, model, target):
    point = shell.json("evaluate", model, "data.parquet", *target.split(), "-o", "copy")["working_point"]
    assert fastsgd.load(model).threshold == 0
    assert shell.json("evaluate", "copy", "data.parquet")["confusion"] == point["confusion"]
    assert (
        "Working point"
        in shell("evaluate", model, "data.parquet", *target.split(), "--save-threshold").stdout
    )
    assert fastsgd.load(model).threshold == point["threshold"]


def test_the_best_f1_is_scikit_learns(shell, table, model):
    point = shell.json("evaluate", model, "data.parquet", "--best", "f1")["working_point"]
    p, r, thresholds = precision_recall_curve(truth(table), fastsgd.load(model).decision_function(table))
    assert point["threshold"] == thresholds[np.argmax(p * r / (p + r))]


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "npy"])
def test_predict_writes_each_format_in_file_order(shell, table, model, suffix):
    assert shell.json("predict", model, "data.parquet", "-o", f"out.{suffix}")["rows"] == 3000
    read = {
        "parquet": lambda path: pq.read_table(path)["margin"],
        "arrow": lambda path: pa.ipc.open_file(path).read_all()["margin"],
        "csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1, usecols=0),
        "npy": np.load,
    }
    np.testing.assert_array_equal(read[suffix](f"out.{suffix}"), fastsgd.load(model).decision_function(table))


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv"])
def test_a_kept_integer_column_may_gain_a_fraction(shell, model, suffix):
    Path("late.csv").write_text("n,x,z,site\n" + "7,1,2,a\n" * 300_000 + "7.5,1,2,a\n")
    shell("predict", model, "late.csv", "--keep", "n", "-o", f"out.{suffix}", "--memory", "32MB")
    [column] = [each for each in shell.json("inspect", f"out.{suffix}")["columns"] if each["name"] == "n"]
    assert (column["min"], column["max"], column["missing_share"]) == (7, 7.5, 0)


def test_a_late_fault_leaves_the_earlier_output_whole(shell, model):
    Path("late.csv").write_text("x,z,site\n" + "1,2,a\n" * 300_000 + "one,2,a\n")
    Path("out.parquet").write_text("earlier")
    said = shell.error("predict", model, "late.csv", "-o", "out.parquet", "--memory", "32MB")
    assert 'late.csv, line 300,002, column "x"' in said
    assert Path("out.parquet").read_text() == "earlier"


def test_formulas_stay_text_in_csv_output(shell, table, model):
    notes = ["=1+1", "@SUM(A1)", "-5", "+cmd", "plain"]
    pq.write_table(table.slice(0, 5).append_column("=note", [notes]), "notes.parquet")
    shell("predict", model, "notes.parquet", "--keep", "=note", "-o", "out.csv")
    cells = [row[0] for row in csv.reader(Path("out.csv").read_text().splitlines())]
    assert cells == ["'=note", "'=1+1", "'@SUM(A1)", "-5", "'+cmd", "plain"]


def test_markup_and_control_codes_in_names_are_shown_as_text(shell, table):
    odd = "[/red]<b>\x1b[2J"
    values = np.where(truth(table), odd, "plain")
    pq.write_table(pa.table({odd: values, "y": values}), "odd.parquet")
    for words in (
        ["train", "odd.parquet", "--label", "y", "-o", "m"],
        ["inspect", "odd.parquet", "--label", "y"],
        ["inspect", "m"],
        ["evaluate", "m", "odd.parquet", "--group-by", odd, "--report", "r.html"],
    ):
        said = shell(*words).output
        assert "[/red]<b>\\x1b" in said
        assert "\x1b" not in said
    assert "<b>" not in Path("r.html").read_text()
    assert "\x1b" not in shell.error("inspect", "odd.parquet", "--label", odd + "x")


def test_one_command_filters_json_lines_and_leaves_them_as_written(shell):
    texts = ["cheap pills now", "lunch at noon"] * 200
    fastsgd.train(fastsgd.Dataset(pa.table({"text": texts, "y": [1, 0] * 200}), label="y", text="text")).save(
        "m"
    )
    lines = [
        f'{{"text": "{text}", "n": 1.50, "day": "2024-01-02", "meta": {{"at": {at}}}}}'
        for at, text in enumerate(texts)
    ]
    Path("in.jsonl").write_text("\n".join(lines) + "\n")
    words = ["predict", "m", "in.jsonl", "--keep", "*", "--min-probability", 0.5, "-o"]
    assert "200 of 400 rows" in shell(*words, "out.jsonl").stdout
    written = Path("out.jsonl").read_text().splitlines()
    assert all(new.startswith(old[:-1]) for old, new in zip(lines[::2], written, strict=True))
    assert json.loads(written[0])["prediction"] == 1
    shell(*words, "out.parquet")
    rows = pq.read_table("out.parquet", columns=["text", "n", "day", "meta"]).to_pylist()
    assert rows == list(map(json.loads, lines[::2]))
    assert fastsgd.load("m").predict(texts[:2]).tolist() == [1, 0]


def test_a_second_filter_replaces_the_scores_and_nothing_else(shell):
    table = pa.table({"text": ["cheap", "lunch"] * 50, "y": [1, 0] * 50})
    fastsgd.train(fastsgd.Dataset(table, label="y", text="text")).save("m")
    others = [
        '"id":1,"text":"cheap","n":3',
        r'"id":"x7","text":"}, \"margin\": [\\","meta":{"margin":[1,{}]}',
        '"margins":1.50',
        "",
    ]
    olds = ['{%s, "margin": 2, "prediction": "a,b"}', '{"margin":[1,2],%s} ', " {%s}", '{%s"margin": 1}']
    Path("in.jsonl").write_text("".join(old % own + "\n" for old, own in zip(olds, others, strict=True)))
    shell("predict", "m", "in.jsonl", "--keep", "*", "--ignore", "margin,prediction", "-o", "out.jsonl")
    for line, own in zip(Path("out.jsonl").read_text().splitlines(), others, strict=True):
        assert line.startswith("{" + own + ", " * bool(own) + '"margin": ')
        keys = [key for key, _ in json.loads(line, object_pairs_hook=list)]
        assert keys == [*json.loads(f"{{{own}}}"), "margin", "probability", "prediction"]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_written_to_text_with_their_units(shell, unit):
    waits = pd.Series(pd.to_timedelta([0, 90_061, -3600, None] * 20, unit="s")).dt.as_unit(unit)
    pd.DataFrame({"wait": waits, "y": [0, 1, 0, 1] * 20}).to_parquet("in.parquet")
    (model := fastsgd.train(fastsgd.Dataset("in.parquet", label="y"))).save("m")
    for name, read in ("out.csv", pd.read_csv), ("out.jsonl", lambda path: pd.read_json(path, lines=True)):
        shell("predict", "m", "in.parquet", "--keep", "wait", "-o", name)
        assert pd.to_timedelta(read(name)["wait"]).dt.as_unit(unit).equals(waits)
        assert model.decision_function(name) == pytest.approx(read(name)["margin"].to_numpy())


def test_an_output_cannot_replace_a_shard_of_a_folder_that_is_read(shell, model, table):
    Path("shards").mkdir()
    pq.write_table(table, "shards/0.parquet")
    assert "also an input" in shell.error("predict", model, "shards", "-o", "shards/0.parquet", status=2)
    assert pq.read_table("shards/0.parquet") == table


def test_a_speed_leaves_out_compiling(monkeypatch):
    monkeypatch.setattr(console, "time", types.SimpleNamespace(perf_counter=iter([0.0, 50.0]).__next__))
    monkeypatch.setattr("fastsgd.core.jit.compiling_seconds", iter([0.0, 48.0]).__next__)
    assert console.Stopwatch().costs(1000)["rows_per_second"] == 500


def test_tune_saves_the_best_of_the_grid(shell, table):
    words = ["tune", *TRAIN[1:], "-o", "m", "--validation", "data.parquet"]
    words += ["--grid", "alpha=10,1e-4", "--grid", "l1-ratio=0,0.5"]
    found = shell.json(*words)
    assert len(found["results"]) == 4
    assert found["best"]["alpha"] == fastsgd.load("m").settings["alpha"] == 1e-4
    least = min(row["validation_log_loss"] for row in found["results"])
    assert shell.json("evaluate", "m", "data.parquet")["log_loss"] == pytest.approx(least, rel=1e-5)
    assert "--alpha 0.0001" in shell(*words).stdout


def test_inspect_names_a_models_strongest_weights(shell, model):
    found = shell.json("inspect", model, "--top", 3)
    assert found["strongest"][0]["name"] == "x"
    assert "site=a" in [row["name"] for row in found["strongest"]]
    assert found["crowding"]["used"] == 3
    assert found["settings"] == fastsgd.load(model).settings


def test_standard_input_can_be_converted_and_inspected(shell):
    text = "x,y\n" + "".join(f"{at},{at % 2}\n" for at in range(100))
    assert (
        shell.json("convert", "-", "--label", "y", "--shuffle", "-o", "o.parquet", stdin=text)["rows"] == 100
    )
    assert sorted(pq.read_table("o.parquet")["x"].to_pylist()) == list(range(100))
    assert shell.json("inspect", "-", "--label", "y", stdin=text)["rows"] == 100


def test_resume_starts_afresh_when_there_is_no_checkpoint(shell, model):
    shell(*TRAIN, "-o", "m", "--checkpoint", "state", "--checkpoint-every", 0.01, "--resume")
    np.testing.assert_array_equal(fastsgd.load("m").coef, fastsgd.load(model).coef)


def test_a_scheduler_that_does_not_answer_is_named(shell, model, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("fastsgd.app.cli.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        said = shell.error("evaluate", model, "data.parquet", "--scheduler", address)
    assert f"Cannot connect to the Dask scheduler at {address}" in said


def test_demo_comes_near_the_true_model_and_leaves_only_its_report(shell):
    found = shell.json("demo", "--rows", 120_000, "--temp-dir", ".", "--report", "demo.html")
    assert found["evaluate"]["log_loss"] < 1.02 * found["true_log_loss"]
    assert [path.name for path in Path().iterdir()] == ["demo.html"]


def test_converting_a_folder_into_itself_warns_that_it_then_has_each_row_twice(shell, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    (folder / "a.csv").write_text("x,y\n1,0\n2,1\n")
    assert "every row twice" in " ".join(
        shell("convert", folder, "-o", folder / "all.parquet").stderr.split()
    )
