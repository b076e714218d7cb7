"""Vowpal Wabbit's job, through its own C++ driver: one thread parses while another learns."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.jobs.base import Files, Job, Outcome


def drive(*options: object) -> Any:
    """Run VW with these words on its command line, and return its workspace, which must be finished."""
    return import_module("vowpalwabbit").Workspace(arg_list=["--quiet", *map(str, options)])


def score(model: Path, rows: Path) -> NDArray[np.float64]:
    """The margins of a file's rows."""
    drive("-t", "-i", model, "-d", rows, "-p", margins := model.with_suffix(".margins")).finish()
    return np.loadtxt(margins)


class Train(Job):
    """Logistic loss with VW's default update rule, from text or from a cache that is built untimed."""

    def __init__(self, files: Files, epochs: int = 1, bits: int | None = None, cached: bool = False) -> None:
        super().__init__(files)
        self.epochs, self.model = epochs, files.scratch / "model.vw"
        # Even with a cache, VW reads nothing unless it is given -d.
        self.options = ["-d", files.train, "--loss_function", "logistic", *(["-b", bits] if bits else [])]
        if cached:
            self.options += ["--cache_file", files.scratch / f"{files.train.name}.cache"]
            drive(*self.options, "--noop").finish()

    def run(self) -> Any:
        # With several passes VW would otherwise hold a tenth of the rows out, and stop early.
        return drive(*self.options, "--passes", self.epochs, "--holdout_off")

    def outcome(self, workspace: Any) -> Outcome:
        rows = round(workspace.get_weighted_examples() / self.epochs)
        workspace.save(str(self.model))
        workspace.finish()
        return Outcome(rows, score(self.model, self.files.test))
