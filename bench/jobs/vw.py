"""Vowpal Wabbit's job, through its own C++ driver: one thread parses while another learns."""

from typing import Any

import numpy as np

from bench.jobs.base import Files, Job, Outcome
from fastsgd.core.errors import import_extra


class Train(Job):
    """Logistic loss with VW's default update rule, from text or from a cache that is built untimed."""

    def __init__(self, files: Files, epochs: int = 1, bits: int | None = None, cached: bool = False) -> None:
        super().__init__(files)
        self.vw = import_extra("vowpalwabbit", "bench", "This benchmark")
        self.epochs, self.model = epochs, files.scratch / "model.vw"
        # Even with a cache, VW reads nothing unless it is given -d.
        self.options = ["-d", files.train, "--loss_function", "logistic", *(["-b", bits] if bits else [])]
        with files.train.open("rb") as file:  # A few other rows warm VW, which leaves these on the disk.
            while file.read(2**20):
                pass
        if cached:
            self.options += ["--cache_file", files.scratch / f"{files.train.name}.cache"]
            self._drive(*self.options, "--noop").finish()

    def _drive(self, *options: object) -> Any:
        return self.vw.Workspace(arg_list=["--quiet", *map(str, options)])

    def run(self) -> Any:
        # With several passes VW would otherwise hold a tenth of the rows out, and stop early.
        return self._drive(*self.options, "--passes", self.epochs, "--holdout_off")

    def outcome(self, workspace: Any) -> Outcome:
        rows, margins = round(workspace.get_weighted_examples() / self.epochs), self.files.scratch / "margins"
        workspace.save(str(self.model))
        workspace.finish()
        self._drive("-t", "-i", self.model, "-d", self.files.test, "-p", margins).finish()
        return Outcome(rows, np.loadtxt(margins))
