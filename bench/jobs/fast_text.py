"""fastText's jobs, with word pairs and otherwise its defaults. It reads its files in its own C++ code."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.jobs.base import THREADS, Files, Job, Outcome


def _train(path: Path, epochs: int) -> Any:
    fasttext = import_module("fasttext")
    return fasttext.train_supervised(str(path), wordNgrams=2, epoch=epochs, thread=THREADS, verbose=0)


class Train(Job):
    def run(self) -> Any:
        return _train(self.files.train, epochs=5)

    def outcome(self, model: Any) -> Outcome:
        texts = [line.partition(" ")[2] for line in self.files.test.read_text().splitlines()]
        labels, probabilities = map(np.array, model.predict(texts, k=2))
        margins = (np.log(probabilities) * np.where(labels == "__label__1", 1, -1)).sum(axis=1)
        return Outcome(int(model.get_labels(include_freq=True)[1].sum()), margins)


class Test(Job):
    """Scores a file with `test`, which has one thread, and a model that was trained beforehand."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        self.model = _train(files.test, epochs=1)

    def run(self) -> int:
        return self.model.test(str(self.files.train))[0]

    def outcome(self, rows: int) -> Outcome:
        return Outcome(rows)
