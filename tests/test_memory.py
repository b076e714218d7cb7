"""A quick part of `python -m bench.memory`."""

import json

import numpy as np
import pytest

from bench.memory import ALLOWANCE, CALLS, MB, SOURCES, measure

BUDGET = 32 * MB
SLACK = 32 * MB  # for threads, and code and allocator pages that a tiny file never touches


@pytest.mark.parametrize("name", ["parquet-one-group", "parquet-click-log", "csv"])
def test_each_call_stays_within_the_budget_and_imports_no_heavy_library(tmp_path, name):
    # The allowance alone could hide all of these rows, so the peak is also held against that of a tiny file.
    idle = measure("train", SOURCES[name].make(tmp_path, MB // 10)[0], SOURCES[name], BUDGET, 16)["peak"]
    path, rows = SOURCES[name].make(tmp_path, 60 * MB)
    for call in CALLS:
        found = measure(call, path, SOURCES[name], BUDGET, threads=16)
        assert (found["rows"], found["imported"]) == (rows, [])
        assert found["peak"] <= BUDGET + ALLOWANCE
        assert found["peak"] - idle <= BUDGET + SLACK
    path.unlink()


@pytest.mark.parametrize(
    ("name", "size"), [("memmap", 100 * MB), ("parquet-one-group", 30 * MB), ("csv", 12 * MB)]
)
def test_memory_is_flat_in_rows_and_in_epochs(tmp_path, name, size):
    peaks = []
    for factor, all_epochs in ((1, (1, 10)), (10, (1,))):
        path, _ = SOURCES[name].make(tmp_path, factor * size)
        peaks += [measure("train", path, SOURCES[name], BUDGET, 2, epochs)["peak"] for epochs in all_epochs]
        path.unlink()
    print(name, peaks)
    assert max(peaks) <= min(min(peaks) + 20 * MB, BUDGET + ALLOWANCE)


@pytest.mark.parametrize("giant", [False, True])
def test_checking_the_prior_of_many_rare_features_stays_within_the_budget(tmp_path, giant):
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (300_000, 9))]
    texts = words[: 2000 if giant else 9000]
    texts[1000] = " ".join(words) if giant else texts[1000]
    path = tmp_path / "texts.jsonl"
    path.write_text("".join(json.dumps({"text": text, "label": "e" in text}) + "\n" for text in texts))
    assert measure("train", path, SOURCES["csv"], 4 * BUDGET, threads=2)["peak"] <= 4 * BUDGET + ALLOWANCE
