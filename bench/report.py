"""The benchmark's results as text."""

import contextlib
import importlib.metadata
import math
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.jobs.base import THREADS
from bench.race import QUICK_FACTOR, Result, Score, Verdict
from fastsgd._version import __version__
from fastsgd.core.resources import format_bytes, usable_cores

_PACKAGES = (
    "numba",
    "numpy",
    "pyarrow",
    "scikit-learn",
    "vowpalwabbit",
    "snapml",
    "glum",
    "fasttext-numpy2-wheel",
)
_COLUMNS = ("Contestant", "Seconds", "CPU seconds", "Peak MB", "Test loss", "Excess loss", "Comparison")
_TIMES = "\N{MULTIPLICATION SIGN}"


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
    yield f"{THREADS} threads. Each contestant has its own process, is warmed, and runs up to {repeats}x in turn."
    yield "Peak memory is the whole process's, less the data that it was handed in memory."
    yield "Excess loss is 0% for the true model and 100% for a constant."
    if quick:
        yield f"Quick mode has 1/{QUICK_FACTOR} of the rows, so fixed costs weigh far more than they should."


def _digits(value: float) -> str:
    """To three significant digits, but no finer than thousandths."""
    return f"{value:,.{min(3, max(0, 2 - math.floor(math.log10(value)))) if value > 0 else 0}f}"


def _range(values: Sequence[float | None], text: Callable[[float], str] = _digits, unit: str = "") -> str:
    known = [value for value in values if value is not None]
    return " to ".join(dict.fromkeys(map(text, (min(known), max(known))))) + unit if known else ""


def _comparison(shows: str, scores: list[Score], firsts: list[Score]) -> str:
    """A contestant against the first of its race. Each ratio is of two figures from one run."""
    if shows == "gil":
        shares = [100 * score.facts["gil_share"] for score in scores]
        return _range(shares, "{:.1f}".format, "% of CPU time under the GIL")
    pairs = [
        pair for pair in zip(scores, firsts, strict=True) if pair[0] is not pair[1] and not pair[1].error
    ]
    if not pairs or shows not in ("time", "cpu"):
        return ""
    if scores[0].kind == "limit":
        return "fastsgd takes " + _range([first.median / own.median for own, first in pairs], unit=_TIMES)
    text = _range([own.median / first.median for own, first in pairs], unit=f"{_TIMES} as long")
    if shows == "cpu":
        text += ", " + _range(
            [(own.cpu or 0) / (first.cpu or 1) for own, first in pairs], unit=f"{_TIMES} the CPU"
        )
    return text


def _cells(name: str, runs: Sequence[Result]) -> list[str]:
    """A contestant's figures, each as the range of its medians over the runs."""
    scores, firsts = [run.scores[name] for run in runs], [next(iter(run.scores.values())) for run in runs]
    if errors := [score.error for score in scores if score.error]:
        return [name, *[""] * (len(_COLUMNS) - 2), f"FAILED: {errors[0]}"]
    timed = [] if runs[0].shows == "gil" else scores
    return [
        name + " (one run)" * (len(scores) > 1 and scores[0] is scores[-1]),
        _range([score.median for score in timed]),
        _range([score.cpu for score in timed]),
        _range([max(score.peak_bytes or 0 for score in scores) or None], lambda size: f"{size / 1e6:,.0f}"),
        _range([score.log_loss for score in scores], "{:.4f}".format),
        _range([score.excess_loss for score in scores], lambda share: f"{100 * share:z.2f}", "%"),
        _comparison(runs[0].shows, scores, firsts),
    ]


def _title(result: Result) -> str:
    return result.title + (f", {result.rows:,} rows" if result.rows else "")


def table(result: Result) -> Iterator[str]:
    """One race of one run, for the terminal."""
    yield f"\n{result.name}: {_title(result)}"
    for name, *figures, comparison in (_COLUMNS, *(_cells(name, [result]) for name in result.scores)):
        yield f"  {name:<26}{''.join(figure.rjust(13) for figure in figures)}  {comparison}".rstrip()
    yield from (f"  {note}" for note in result.notes)
    for text, bound, figure, met in result.verdicts:
        yield f"  {text}: {figure:.4g}, which must be {bound}: {'met' if met else 'MISSED'}"


def markdown(results: Sequence[Result]) -> Iterator[str]:
    """A table of all races and one of their targets, with each figure's range over the runs."""
    yield f"\n| Work | {' | '.join(_COLUMNS)} |\n{'|---' * (len(_COLUMNS) + 1)}|"
    targets: dict[tuple[str, str, str], list[Verdict]] = {}
    for race in dict.fromkeys(result.name for result in results):
        runs = [result for result in results if result.name == race]
        for number, name in enumerate(runs[0].scores):
            yield f"| {'' if number else f'`{race}`: {_title(runs[0])}'} | {' | '.join(_cells(name, runs))} |"
        for verdict in (verdict for run in runs for verdict in run.verdicts):
            targets.setdefault((f"`{race}`", verdict.text, verdict.bound), []).append(verdict)
    if targets:
        yield f"\n| Row | Figure | Target | Measured | Met |\n{'|---' * 5}|"
    for words, verdicts in targets.items():
        measured = _range([verdict.figure for verdict in verdicts], "{:.4g}".format)
        yield f"| {' | '.join(words)} | {measured} | {'yes' if all(verdict.met for verdict in verdicts) else 'no'} |"
