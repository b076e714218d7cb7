# mypy: allow-untyped-defs
"""The benchmark's own bookkeeping, checked with jobs whose behaviour is known."""

import importlib
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastsgd
from bench import report
from bench.jobs.base import Job, Outcome, load
from bench.race import OURS, Contestant, Race, Result, Score, run_race
from bench.store import Data, Store
from bench.targets import faster_than
from data_tools import DenseProblem

DATA = Data(DenseProblem, 5000)


class Oracle(Job):
    """Scores with the true model times `confidence`, after touching `megabytes` of memory."""

    def __init__(self, files, confidence=1.0, megabytes=0, lost_rows=0, status=None):
        super().__init__(files)
        self.confidence, self.megabytes, self.lost_rows, self.status = (
            confidence,
            megabytes,
            lost_rows,
            status,
        )

    def run(self):
        if self.status:
            os._exit(self.status)
        np.ones(self.megabytes * 10**6, np.uint8)
        return len(self.hold()[1]) - self.lost_rows

    def outcome(self, rows):
        return Outcome(rows, self.confidence * DenseProblem().margins(load(self.files.test)[0]))


def oracle(name, **options):
    return Contestant(name, partial(Oracle, **options), "npy", "ours" if name == OURS else "peer")


def test_each_contestant_gets_its_own_memory_and_loss(tmp_path):
    contestants = oracle(OURS, confidence=0.0), oracle("peer", megabytes=100)
    result = run_race(Race("", "", DATA, contestants), Store(tmp_path), repeats=2)
    ours, peer = result.scores.values()
    assert len(ours.seconds) == 2
    assert peer.peak_bytes - ours.peak_bytes == pytest.approx(100e6, rel=0.15)
    assert ours.log_loss == pytest.approx(np.log(2))
    assert peer.excess_loss == pytest.approx(0, abs=1e-12)


def test_a_contestant_that_loses_rows_or_dies_is_compared_with_none(tmp_path):
    contestants = oracle(OURS), oracle("lossy", lost_rows=1), oracle("dead", status=3)
    race = Race("", "", DATA, contestants)
    result = run_race(race, Store(tmp_path), repeats=1)
    assert result.scores[OURS].error is None
    assert "4,999 rows" in result.scores["lossy"].error
    assert "status 3" in result.scores["dead"].error
    assert "as long" not in "".join(report.markdown([result]))


def test_a_ratio_is_taken_within_a_run_and_its_range_is_over_the_runs():
    times = [([1, 9, 2], [20]), ([4], [100])]
    runs = [Result("r", "Work", None, {OURS: Score(seconds=a), "peer": Score(seconds=b)}) for a, b in times]
    *_, ours, peer = report.markdown(runs)
    assert "| `r`: Work | fastsgd | 2.00 to 4.00 |" in ours
    assert "| 10.0 to 25.0" in peer


@pytest.mark.parametrize(("once", "turns"), [(np.inf, 3), (-1, 1)])
def test_contestants_take_every_turn_unless_they_are_slow(tmp_path, once, turns):
    race = Race("", "", DATA, (oracle(OURS), oracle("peer")))
    scores = run_race(race, Store(tmp_path), repeats=3, once=once).scores
    assert [len(score.seconds) for score in scores.values()] == [turns, turns]


def test_a_slow_contestant_is_not_run_again_and_still_counts_for_a_target(tmp_path):
    targets = faster_than("slow", 2), faster_than("slow", 1e12), faster_than("absent", 1)
    race = Race("r", "", DATA, (oracle(OURS), oracle("slow", status=3)), targets)
    result = run_race(race, Store(tmp_path), repeats=1, earlier={"slow": Score(seconds=[1000])})
    assert [verdict.met for verdict in result.verdicts] == [True, False]
    assert [line.split()[-2] for line in report.markdown([result])][-2:] == ["yes", "no"]


class Version(Job):
    def run(self):
        return importlib.import_module("fastsgd").__version__

    def outcome(self, version):
        return Outcome(None, facts={"version": version})


def test_the_baseline_runs_the_other_checkout(tmp_path):
    shutil.copytree(Path(fastsgd.__file__).parent, tmp_path / "fastsgd", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "fastsgd" / "_version.py").write_text("__version__ = 'other'")
    race = Race("", "", DATA, (Contestant(OURS, Version, "npy"),)).among(False, True, tmp_path)
    scores = run_race(race, Store(tmp_path), repeats=1).scores
    assert [score.error or score.facts["version"] for score in scores.values()] == [
        fastsgd.__version__,
        "other",
    ]


def test_a_kept_file_is_reused_only_for_the_same_rows(tmp_path):
    path = Store(tmp_path).file(DATA, "npy")
    inode = path.stat().st_ino
    assert Store(tmp_path).file(DATA, "npy").stat().st_ino == inode
    others = DATA.test(), DATA.divided(2), Data(DenseProblem, 5000, (("features", 3),))
    assert len({path, *(Store(tmp_path).file(other, "npy") for other in others)}) == 4
