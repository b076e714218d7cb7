"""What a new process costs: its imports, a first run that compiles, and a second that should not."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.jobs.base import THREADS
from bench.race import Result, Score, Verdict
from bench.store import Data, Store
from bench.worker import JobError
from data_tools import ClickProblem, DenseProblem

COMPILE_SECONDS = 20
_ROWS = 20_000
_HEAVY = ("numba", "sklearn")
_IMPORTS = {
    "import fastsgd": ["import fastsgd"],
    "fastsgd --help": ["from fastsgd.cli import main; main()", "--help"],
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


def _python(*arguments: str, **environment: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parent.parent,
        # Without bytecode on disk, imports take several times as long as a user's would.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise JobError(process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}")
    return time.perf_counter() - start, process


def _score(seconds: list[float]) -> Score:
    return Score(seconds, statistics.median(seconds))


def _imports(name: str, repeats: int, scores: dict[str, Score]) -> Iterator[Verdict]:
    log = _python("-X", "importtime", "-c", *_IMPORTS[name])[1].stderr
    modules = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    scores[name] = _score([_python("-c", *_IMPORTS[name])[0] for _ in range(repeats)])
    heavy = [module for module in _HEAVY if module in modules]
    yield Verdict(f"{name} loads {' and '.join(heavy) or 'neither ' + ' nor '.join(_HEAVY)}", not heavy)


def _first_run(name: str, store: Store, scores: dict[str, Score]) -> Iterator[Verdict]:
    arguments = "-c", _TRAIN, str(store.file(_FIRST_RUNS[name], "parquet"))
    with tempfile.TemporaryDirectory(dir=store.folder) as cache:
        first, first_process = _python(*arguments, NUMBA_CACHE_DIR=cache)
        second, second_process = _python(*arguments, NUMBA_CACHE_DIR=cache)
    for run, seconds, process in (("first", first, first_process), ("second", second, second_process)):
        score = scores[f"{name}, {run} process"] = _score([seconds])
        score.facts["compiled"] = json.loads(process.stdout)

    text = (
        f"{name}: the first process compiles for {first - second:.1f} s (must be at most {COMPILE_SECONDS})"
    )
    yield Verdict(text, first - second <= COMPILE_SECONDS, first - second)
    told = "compiling" in first_process.stderr
    yield Verdict(f"{name}: it {'says' if told else 'does not say'} that it is compiling", told)
    again = json.loads(second_process.stdout)
    yield Verdict(f"{name}: the second process compiles {', '.join(again) or 'nothing'}", not again)


def run_startup(store: Store, repeats: int, quick: bool = False) -> Result:
    title = f"New processes: imports, then train and evaluate on {_ROWS:,} Parquet rows"
    result = Result("start-up", title, None, {}, [])
    checks = {name: _imports(name, repeats, result.scores) for name in _IMPORTS}
    for name in list(_FIRST_RUNS)[: 1 if quick else None]:
        checks[name] = _first_run(name, store, result.scores)
    for name, verdicts in checks.items():
        try:
            result.verdicts += verdicts
        except JobError as error:
            result.scores[name] = Score(error=str(error))
    return result
