"""What a new process costs: its imports, a first run that compiles, and a second that should not."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.jobs.base import THREADS
from bench.race import BASELINE, Result, Score
from bench.store import Data, Store
from bench.targets import time_within
from bench.worker import JobError
from data_tools import ClickProblem, DenseProblem

STARTUP = "start-up"
_ROOT = Path(__file__).parent.parent
_ROWS = 20_000
_HEAVY = ("numba", "sklearn")
_IMPORTS = {
    "import fastsgd": ["-c", "import fastsgd"],
    "fastsgd --help": ["-m", "fastsgd", "--help"],
}
_FIRST_RUNS = {"dense": Data(DenseProblem, _ROWS), "clicks": Data(ClickProblem, _ROWS)}
# Numba announces a compilation only after it has missed its disk cache.
_TRAIN = f"""
import json, sys
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    import fastsgd
    fastsgd.train(fastsgd.Dataset(sys.argv[1], label="label"), threads={THREADS}).evaluate(sys.argv[1])
print(json.dumps([e.data["dispatcher"].py_func.__qualname__ for _, e in recorder.buffer if e.is_start]))
"""


def _python(
    *arguments: str, checkout: Path = _ROOT, **environment: str
) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=checkout,
        # Without bytecode on disk, imports take several times as long as a user's would.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise JobError(process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}")
    return time.perf_counter() - start, process


def _imports(name: str, repeats: int, scores: dict[str, Score]) -> Iterator[str]:
    log = _python("-X", "importtime", *_IMPORTS[name])[1].stderr
    modules = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    scores[name] = Score(seconds=[_python(*_IMPORTS[name])[0] for _ in range(repeats)])
    heavy = [module for module in _HEAVY if module in modules]
    yield f"{name} loads {' and '.join(heavy) or 'neither ' + ' nor '.join(_HEAVY)}"


def _first_run(
    name: str, data: Data, checkout: Path, store: Store, scores: dict[str, Score]
) -> Iterator[str]:
    arguments = "-c", _TRAIN, str(store.file(data, "parquet"))
    with tempfile.TemporaryDirectory(dir=store.folder) as cache:
        first, first_process = _python(*arguments, checkout=checkout, NUMBA_CACHE_DIR=cache)
        second, second_process = _python(*arguments, checkout=checkout, NUMBA_CACHE_DIR=cache)
    for run, seconds, process in (("first", first, first_process), ("second", second, second_process)):
        score = scores[f"{name}, {run} process"] = Score(seconds=[seconds])
        score.facts["compiled"] = json.loads(process.stdout)

    told = "says" if "compiling" in first_process.stderr else "does not say"
    yield f"{name}: the first process compiles for {first - second:.1f} s, and {told} so"
    yield f"{name}: the second process compiles {', '.join(json.loads(second_process.stdout)) or 'nothing'}"


def run_startup(store: Store, repeats: int, quick: bool = False, baseline: Path | None = None) -> Result:
    title = f"New processes: imports, then train and evaluate on {_ROWS:,} Parquet rows"
    result = Result(STARTUP, title, None, {}, shows="start-up")
    checks = {name: _imports(name, repeats, result.scores) for name in _IMPORTS}
    targets = []
    for name, data in list(_FIRST_RUNS.items())[: 1 if quick else None]:
        checks[name] = _first_run(name, data, _ROOT, store, result.scores)
        if baseline:
            other = f"{BASELINE} {name}"
            checks[other] = _first_run(other, data, baseline, store, result.scores)
            targets.append(time_within(f"{other}, first process", 1, f"{name}, first process"))
    for name, notes in checks.items():
        try:
            result.notes += notes
        except JobError as error:
            result.scores[name] = Score(error=str(error))
    result.verdicts = [verdict for target in targets for verdict in target.judge(result.scores)]
    return result
