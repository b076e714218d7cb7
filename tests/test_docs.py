"""Every example in the README, the docs and the public docstrings runs."""

import doctest
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import data_tools
import fastsgd
from fastsgd.app.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def click_table(rows, seed):
    rng = np.random.default_rng(seed)
    site, device, country, word = (rng.integers(count, size=rows) for count in (40, 3, 4, 5))
    price, age = rng.lognormal(3, 0.5, rows).round(2), rng.integers(18, 80, rows)
    margin = np.sin(site) + device - 0.7 * country + word / 2 - price / 15
    return pa.table(
        {
            "id": rng.permutation(rows) + seed * rows,
            "price": pa.array(price, mask=rng.random(rows) < 0.03),
            "age": age,
            "site": np.char.add("site-", site.astype(str)),
            "device": np.array(["desktop", "tablet", "phone"])[device],
            "country": np.array(["DE", "FR", "JP", "US"])[country],
            "title": np.array(["Old boots", "Plain red hat", "New shoes", "Sale on shoes", "Free gift"])[
                word
            ],
            "clicked": (rng.logistic(size=rows) < margin).astype(np.int8),
        }
    )


def write_documents(path, rows, seed, labelled):
    rng = np.random.default_rng(seed)
    words = {"high": "the proof follows by induction here", "low": "CLICK here now free the prize!"}
    with pa.output_stream(path) as file:
        for number, quality in enumerate(rng.choice(list(words), rows)):
            document = {"id": number, "text": " ".join(rng.choice(words[quality].split(), 5))}
            file.write(json.dumps(document | ({"quality": quality} if labelled else {})).encode() + b"\n")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    clicks, holdout = click_table(6000, 0), click_table(3000, 1)
    pq.write_table(clicks, folder / "clicks.parquet")
    pq.write_table(holdout, folder / "holdout.parquet")
    pyarrow.csv.write_csv(clicks, folder / "clicks.csv")
    (folder / "clicks").mkdir()
    for shard in range(2):
        pq.write_table(clicks.slice(3000 * shard, 3000), folder / "clicks" / f"part-{shard}.parquet")
    for name, array in zip(("X", "y"), data_tools.DenseProblem(8).arrays(3000), strict=True):
        np.save(folder / f"{name}.npy", array)
    for seed, name in enumerate(("train.svm", "test.svm")):
        data_tools.write(data_tools.SparseProblem(512, 8), folder / name, 3000, format="libsvm", seed=seed)
    for seed, name in enumerate(("labelled.jsonl", "checked.jsonl", "corpus.jsonl.gz")):
        write_documents(folder / name, 300, seed, labelled=name.endswith("l"))
    model = fastsgd.train(fastsgd.Dataset(clicks, label="clicked", ignore="id"))
    model.save(folder / "clicks.fsgd")
    scores = pa.Table.from_batches(model.predict_batches(holdout, keep=["clicked", "country"]))
    pq.write_table(scores.drop_columns("prediction"), folder / "scores.parquet")
    return folder


def run_shell(block):
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["fastsgd"] and not {"|", ">", "<", "&&"} & set(words) and "*" not in line:
            result = CliRunner().invoke(app, words[1:])
            assert result.exit_code == 0, f"{line}\n{result.output}"
        elif words:
            command = f'set -eo pipefail; fastsgd() {{ PYTHONPATH={ROOT} {sys.executable} -m fastsgd "$@"; }}; {line}'
            result = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
            assert result.returncode == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_of_a_page_run(page, samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    names = {}
    for skipped, language, block in BLOCK.findall(page.read_text()):
        assert language in ("python", "sh", "text", "json"), f"a block needs its language: {block}"
        if language == "python" and not skipped:
            exec(compile(block, page.name, "exec"), names)
        elif language == "sh" and not skipped:
            run_shell(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.read_text())):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in PAGES[0].read_text()
    ] == []


@pytest.mark.parametrize(
    "name", ["BinaryMetrics", "Dataset", "Scorer", "SGDClassifier", "compare", "train", "tune"]
)
def test_the_examples_of_a_docstring_give_what_they_show(name):
    names = {each: getattr(fastsgd, each) for each in (*fastsgd.__all__, name)} | {
        "fastsgd": fastsgd,
        "np": np,
    }
    example = doctest.DocTestParser().get_doctest(getattr(fastsgd, name).__doc__, names, name, None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried
    assert not failed
