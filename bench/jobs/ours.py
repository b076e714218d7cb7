"""fastsgd's jobs, through its public interface."""

import hashlib
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fastsgd
from bench.jobs.base import THREADS, Files, Job, Outcome, Timing, labels_beside, load, time_compiled
from bench.jobs.cold import ColdFile

_UPDATES = 10
_LEAST_POWER = -12
_WATCHED_SECONDS, _SAMPLES_A_SECOND = 3, 250


class Train(Job):
    """The whole `train` call on raw data, at the default settings apart from those given."""

    text: tuple[str, ...] = ()

    def __init__(self, files: Files, threads: int = THREADS, **settings: Any) -> None:
        super().__init__(files)
        warnings.simplefilter("ignore", fastsgd.FastSGDWarning)  # The test loss says how good the model is.
        self.resources: dict[str, Any] = {"threads": threads, "progress": False}
        self.settings = self.resources | settings

    def dataset(self, test: bool = False) -> Any:
        path = self.files.test if test else self.files.train
        if path.suffix == ".npy":
            return fastsgd.Dataset(path, labels_beside(path))
        return fastsgd.Dataset(path, label=None if path.suffix == ".libsvm" else "label", text=self.text)

    def run(self) -> Any:
        return fastsgd.train(self.dataset(), **self.settings)

    def measure(self) -> Timing:
        return time_compiled(super().measure)

    def outcome(self, model: Any) -> Outcome:
        margins = model.decision_function(self.dataset(test=True))
        return Outcome(_count_rows(model), margins, {"passes": len(model.history)})


def _count_rows(model: Any) -> int:
    return max(record["rows"] for record in model.history)


class TrainOnText(Train):
    text = ("text",)


class TrainInMemory(Train):
    def __init__(self, files: Files, **settings: Any) -> None:
        super().__init__(files, **settings)
        self.arrays = self.hold()

    def dataset(self, test: bool = False) -> Any:
        return fastsgd.Dataset(*(load(self.files.test) if test else self.arrays))


class SecondEpoch(TrainInMemory):
    """The time from the end of the first epoch to the end of the second, which leaves out a call's fixed work."""

    def run(self) -> Any:
        self.ends: list[tuple[float, float]] = []
        return fastsgd.train(self.dataset(), epochs=2, callback=self._note_end, **self.settings)

    def _note_end(self, record: Any) -> None:
        self.ends.append((time.perf_counter(), time.process_time()))

    def measure(self) -> Timing:
        model = super().measure().result
        return Timing(model, *np.subtract(self.ends[1], self.ends[0]).tolist())


class _Trial(NamedTuple):
    loss: float
    power: float
    model: Any


class SearchAlpha(Job):
    """Finds the `alpha` of least test loss among these `powers` of ten, and the half powers beside the best.

    The loss can have several dips, so every power is tried. While the best is an outermost one, so is the next.
    """

    def __init__(self, files: Files, train: Callable[[Files], Train], powers: range) -> None:
        super().__init__(files)
        self.train, self.powers = train(files), powers
        self.data_bytes = self.train.data_bytes

    def _try(self, power: float) -> _Trial:
        self.train.settings["alpha"] = 10.0**power
        model = self.train.run()
        return _Trial(model.evaluate(self.train.dataset(test=True)).log_loss, power, model)

    def warm(self) -> _Trial:
        return self._try(self.powers[-1])

    def run(self) -> _Trial:
        best = min(map(self._try, self.powers))
        for edge, step in ((self.powers[0], -1), (self.powers[-1], 1)):
            while best.power == edge and _LEAST_POWER < edge < 0:
                best = min(best, self._try(edge := edge + step))
        return min(best, self._try(best.power - 0.5), self._try(best.power + 0.5))

    def outcome(self, best: _Trial) -> Outcome:
        outcome = self.train.outcome(best.model)
        outcome.facts["alpha"] = 10.0**best.power
        return outcome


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
        options = f"--pid {os.getpid()} --rate {_SAMPLES_A_SECOND} --format raw"
        command = [spy, "record", "--gil", "--nonblocking", *options.split(), "--output", str(samples)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as watcher:
            assert watcher.stdout is not None
            said = watcher.stdout.readline()  # It has attached, or failed to.
            start, cpu_start, model = time.perf_counter(), time.process_time(), super().run()
            while time.perf_counter() - start < _WATCHED_SECONDS:
                model = super().run()
            cpu_seconds = time.process_time() - cpu_start
            watcher.send_signal(signal.SIGINT)
            said += watcher.stdout.read()
        if watcher.returncode or not (counts := re.search(r"Samples: (\d+) Errors: (\d+)", said)):
            raise RuntimeError(f"py-spy failed: {said.strip()}")
        # A sample fails when the stack changes under it, which takes the GIL.
        self.share = sum(map(int, counts.groups())) / (_SAMPLES_A_SECOND * cpu_seconds)
        return model

    def outcome(self, model: Any) -> Outcome:
        return Outcome(_count_rows(model), facts={"gil_share": self.share})


class Evaluate(Train):
    """The whole `evaluate` call, with a model that was trained beforehand for an epoch on the test rows.

    With `learns_all` it was trained on the rows that it scores, for where its size depends on them.
    """

    def __init__(self, files: Files, learns_all: bool = False, **settings: Any) -> None:
        super().__init__(files, **settings)
        self.model = fastsgd.train(self.dataset(test=not learns_all), epochs=1, **self.settings)

    def run(self) -> Any:
        report = self.model.evaluate(self.dataset(), **self.resources)
        return report.rows, report.log_loss

    def outcome(self, result: Any) -> Outcome:
        return Outcome(result[0], facts={"log_loss": result[1]})


class EvaluateInMemory(Evaluate, TrainInMemory):
    pass


class Margins(Evaluate):
    def run(self) -> Any:
        return self.model.decision_function(self.dataset(), **self.resources)

    def outcome(self, margins: Any) -> Outcome:
        return Outcome(len(margins))


class MarginsOfText(Margins, TrainOnText):
    pass


class PredictInMemory(Margins, TrainInMemory):
    def run(self) -> Any:
        return self.model.predict(self.arrays[0], **self.resources)


def _fingerprint(model: Any) -> str:
    return hashlib.sha256(np.append(model.coef, model.intercept).tobytes()).hexdigest()[:16]


class Tune(Train):
    """Every combination in a grid, on one read of the data."""

    def __init__(self, files: Files, grid: dict[str, list[Any]], **settings: Any) -> None:
        super().__init__(files, **settings)
        self.grid = grid

    def run(self) -> Any:
        return fastsgd.tune(self.dataset(), self.grid, validation=self.dataset(test=True), **self.settings)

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
        return [fastsgd.train(self.dataset(), validation=validation, **self.settings, **one) for one in grid]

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
        metrics = fastsgd.BinaryMetrics("score")
        for labels, scores in zip(
            np.array_split(self.y, _UPDATES), np.array_split(self.scores, _UPDATES), strict=True
        ):
            metrics.update(labels, scores)
        report = metrics.result()
        return report.rows, report.roc_auc, report.average_precision

    def outcome(self, result: Any) -> Outcome:
        return Outcome(result[0], facts={"roc_auc": result[1], "average_precision": result[2]})
