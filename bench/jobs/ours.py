"""fastsgd's jobs, through its public interface."""

import hashlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from typing import Any

import numpy as np

from bench.jobs.base import THREADS, Files, Job, Outcome, labels_beside, load
from bench.jobs.cold import ColdFile
from fastsgd.core.errors import import_extra

_UPDATES = 10
_WATCHED_SECONDS, _SAMPLES_A_SECOND = 3, 250


def _fastsgd() -> Any:
    return import_extra("fastsgd", "bench", "This benchmark")


class Train(Job):
    """The whole `train` call on raw data, at the default settings apart from those given."""

    def __init__(self, files: Files, **settings: Any) -> None:
        super().__init__(files)
        self.settings = {"threads": THREADS, "progress": False} | settings

    def dataset(self, test: bool = False) -> Any:
        path = self.files.test if test else self.files.train
        if path.suffix == ".npy":
            return _fastsgd().Dataset(path, labels_beside(path))
        return _fastsgd().Dataset(path, label="label" if path.suffix in (".parquet", ".arrow") else None)

    def run(self) -> Any:
        return _fastsgd().train(self.dataset(), **self.settings)

    def outcome(self, model: Any) -> Outcome:
        return Outcome(_rows(model), model.decision_function(self.dataset(test=True)))


def _rows(model: Any) -> int:
    return model.history[-1]["rows"]


class TrainInMemory(Train):
    def __init__(self, files: Files, **settings: Any) -> None:
        super().__init__(files, **settings)
        self.arrays = self.hold()

    def dataset(self, test: bool = False) -> Any:
        return _fastsgd().Dataset(*(load(self.files.test) if test else self.arrays))


class TrainCold(ColdFile, Train):
    """`Train`, on a file that has left the page cache."""

    def outcome(self, model: Any) -> Outcome:
        return self.checked(super().outcome(model))


class TrainWatched(Train):
    """`Train` again and again, while py-spy counts the samples in which some thread holds the GIL."""

    def warm(self) -> Any:
        return super().run()

    def run(self) -> Any:
        samples = self.files.scratch / "samples"
        if not (
            spy := shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
        ):
            raise ImportError("py-spy is not installed; it comes with the bench extra")
        options = f"--pid {os.getpid()} --rate {_SAMPLES_A_SECOND} --duration {_WATCHED_SECONDS} --format raw"
        command = [spy, "record", "--gil", "--nonblocking", *options.split(), "--output", str(samples)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as watcher:
            assert watcher.stdout is not None
            said = watcher.stdout.readline()  # It has attached, or failed to.
            start, cpu_start, model = time.perf_counter(), time.process_time(), super().run()
            while watcher.poll() is None:
                model = super().run()
            cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
            said += watcher.stdout.read()
        if watcher.returncode or not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", said)):
            raise RuntimeError(f"py-spy failed: {said.strip()}")
        # A sample fails when the stack changes under it, which takes the GIL.
        self.share = sum(map(int, counts.groups())) / (_SAMPLES_A_SECOND * _WATCHED_SECONDS * cores)
        return model

    def outcome(self, model: Any) -> Outcome:
        return Outcome(_rows(model), facts={"gil_share": self.share})


class Evaluate(Train):
    """The whole `evaluate` call, with a model that was trained beforehand on the test rows."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        self.model = _fastsgd().train(self.dataset(test=True), epochs=1, **self.settings)

    def run(self) -> Any:
        report = self.model.evaluate(self.dataset(), **self.settings)
        return report.rows, report.roc_auc, report.log_loss

    def outcome(self, result: Any) -> Outcome:
        return Outcome(result[0], facts={"roc_auc": result[1], "log_loss": result[2]})


class Margins(Evaluate):
    def run(self) -> Any:
        return self.model.decision_function(self.dataset(), **self.settings)

    def outcome(self, margins: Any) -> Outcome:
        return Outcome(len(margins))


def _fingerprint(model: Any) -> str:
    return hashlib.sha256(np.append(model.coef, model.intercept).tobytes()).hexdigest()[:16]


class Tune(Train):
    """Every combination in a grid, on one read of the data."""

    def __init__(self, files: Files, grid: dict[str, list[Any]], **settings: Any) -> None:
        super().__init__(files, **settings)
        self.grid = grid

    def run(self) -> Any:
        return _fastsgd().tune(self.dataset(), self.grid, validation=self.dataset(test=True), **self.settings)

    def outcome(self, tuning: Any) -> Outcome:
        outcome = super().outcome(tuning.best)
        losses = sorted(tuning.results["validation_log_loss"].to_pylist())
        outcome.facts = {"best_model": _fingerprint(tuning.best), "validation_log_losses": losses}
        return outcome


class TrainEach(Tune):
    """What `Tune` replaces: one `train` call for each combination."""

    def run(self) -> Any:
        grid = [
            dict(zip(self.grid, values, strict=True)) for values in itertools.product(*self.grid.values())
        ]
        validation = self.dataset(test=True)
        return [
            _fastsgd().train(self.dataset(), validation=validation, **self.settings, **one) for one in grid
        ]

    def outcome(self, models: Any) -> Outcome:
        losses = [model.evaluate(self.dataset(test=True)).log_loss for model in models]
        best = models[np.argmin(losses)]
        outcome = Train.outcome(self, best)
        outcome.facts = {"best_model": _fingerprint(best), "validation_log_losses": sorted(losses)}
        return outcome


class Metrics(Job):
    """ROC AUC and average precision of the scores in a one-column `.npy`."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        X, self.y = self.hold()
        self.scores = X.reshape(-1)

    def run(self) -> Any:
        metrics = _fastsgd().BinaryMetrics("score")
        for labels, scores in zip(
            np.array_split(self.y, _UPDATES), np.array_split(self.scores, _UPDATES), strict=True
        ):
            metrics.update(labels, scores)
        report = metrics.result()
        return report.rows, report.roc_auc, report.average_precision

    def outcome(self, result: Any) -> Outcome:
        return Outcome(result[0], facts={"roc_auc": result[1], "average_precision": result[2]})
