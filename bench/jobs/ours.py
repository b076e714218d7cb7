"""fastsgd's jobs, through its public interface."""

from typing import Any

from bench.jobs.base import THREADS, Files, Job, Outcome, load
from fastsgd.errors import import_extra


class TrainInMemory(Job):
    """The whole `train` call on raw arrays, at the default settings apart from those given."""

    def __init__(self, files: Files, **settings: Any) -> None:
        super().__init__(files)
        self.fastsgd = import_extra("fastsgd", "bench", "This benchmark")
        self.settings = {"threads": THREADS, "progress": False} | settings
        self.X, self.y = self.hold()

    def run(self) -> Any:
        return self.fastsgd.train(self.fastsgd.Dataset(self.X, self.y), **self.settings)

    def outcome(self, model: Any) -> Outcome:
        return Outcome(None, model.decision_function(load(self.files.test)[0]))
