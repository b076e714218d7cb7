"""The benchmark's results as text."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.jobs.base import THREADS
from bench.race import PEER_SECONDS, QUICK_FACTOR, Result, Score
from fastsgd._version import __version__
from fastsgd.resources import format_bytes, usable_cores

_PACKAGES = ("numba", "numpy", "pyarrow", "scikit-learn", "vowpalwabbit", "snapml")
_COLUMNS = ("median s", "spread s", "runs", "peak MB", "data MB", "test loss", "excess")
_WIDTHS = (8, 15, 4, 7, 7, 9, 9)
_MARKS = {True: "ok", False: "MISSED", None: ""}


def machine() -> dict[str, Any]:
    """The hardware and software that the figures belong to."""
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    versions = {"python": platform.python_version(), "fastsgd": __version__}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "processor": processor,
        "system": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "ram_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "versions": versions,
    }


def heading(host: dict[str, Any], repeats: int, quick: bool) -> Iterator[str]:
    yield f"{host['processor']}, {host['cores']} cores, {format_bytes(host['ram_bytes'])}, {host['system']}"
    yield ", ".join(f"{name} {version}" for name, version in host["versions"].items())
    yield f"{THREADS} threads. Each contestant has its own process, is warmed, and runs {repeats}x in turn."
    yield f"A peer stops repeating once it has used {PEER_SECONDS * repeats} s; see the column of runs."
    yield "All keep their default steps and penalties. Peers get dense arrays already standardised."
    yield "Peak memory is the whole process's, less the data that it was handed in memory."
    yield "Excess loss is 0% for the true model and 100% for a constant."
    if quick:
        yield f"Quick mode has 1/{QUICK_FACTOR} of the rows. The targets are meant for the full sizes."


def _cells(score: Score) -> tuple[str, ...]:
    return (
        f"{score.median:.3f}",
        f"{min(score.seconds):.3f}-{max(score.seconds):.3f}",
        str(len(score.seconds)),
        "" if score.peak_bytes is None else f"{score.peak_bytes / 1e6:,.0f}",
        f"{score.data_bytes / 1e6:,.0f}" if score.data_bytes else "",
        "" if score.log_loss is None else f"{score.log_loss:.5f}",
        "" if score.excess_loss is None else f"{score.excess_loss:.2%}",
    )


def _row(name: str, cells: tuple[str, ...]) -> str:
    aligned = (cell.rjust(width) for cell, width in zip(cells, _WIDTHS, strict=True))
    return f"  {name:<28} {'  '.join(aligned)}".rstrip()


def table(result: Result) -> Iterator[str]:
    yield ""
    yield f"{result.name}: {result.title}" + (f", {result.rows:,} rows" if result.rows else "")
    yield _row("", _COLUMNS)
    for name, score in result.scores.items():
        yield f"  {name:<28} FAILED: {score.error}" if score.error else _row(name, _cells(score))
    if result.true_log_loss is not None:
        yield _row("true model", ("",) * 5 + (f"{result.true_log_loss:.5f}", "0.00%"))
    for name, score in result.scores.items():
        if score.median and "bytes" in score.facts:
            yield f"  {'':<7}{name}: {format_bytes(score.facts['bytes'] / score.median)} a second"
    for verdict in result.verdicts:
        yield f"  {_MARKS[verdict.met]:<7}{verdict.text}"


def summary(results: list[Result]) -> str:
    met = [verdict.met for result in results for verdict in result.verdicts if verdict.met is not None]
    missed = [result.name for result in results if any(v.met is False for v in result.verdicts)]
    failed = [f"{name} in {r.name}" for r in results for name, score in r.scores.items() if score.error]
    return (
        f"\n{sum(met)} of {len(met)} targets met."
        + (f" Missed in: {', '.join(missed)}." if missed else "")
        + (f" Failed to run: {', '.join(failed)}." if failed else "")
    )
