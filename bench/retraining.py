"""Excess loss of models that are retrained daily, each judged on fresh rows of the day after.

A first model learns from a history. It is then left frozen, or continued each day with `init`, with and
without a half-life. Vowpal Wabbit goes on learning online, and one run on all the rows is made at the end.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import fastsgd
from bench.jobs import vw
from bench.jobs.base import THREADS, Timing, time_call, time_compiled
from data_tools import DenseProblem, DriftingProblem, excess_loss
from data_tools.__main__ import count
from data_tools.lines import vw_lines

# Each problem, as it stands on a given day.
PROBLEMS: dict[str, Callable[[int], Any]] = {
    "numbers": lambda day: DenseProblem(50),
    "clicks": lambda day: DriftingProblem(drift=0, turnover=0),
    "drifting": DriftingProblem,
}
FROZEN, CONTINUED, ALL_ROWS, VW = "frozen", "`init`", "one run on all rows", "VW"
_TEST_SEED = 10**6


@dataclass
class Record:
    """A contestant's excess loss and training time, day by day."""

    excess: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def _train(X: Any, y: Any, **settings: Any) -> Timing:
    call = partial(fastsgd.train, fastsgd.Dataset(X, y), threads=THREADS, progress=False, **settings)
    return time_compiled(partial(time_call, call))


def _write_vw(path: Path, X: Any, y: Any) -> Path:
    path.write_bytes(vw_lines(X.combine_chunks().to_batches()[0] if isinstance(X, pa.Table) else X, y))
    return path


def _continue_vw(model: Path, rows: Path) -> None:
    start = ["-i", model] if model.exists() else ["-b", 20]
    vw.drive("-d", rows, "--loss_function", "logistic", "-f", model, *start).finish()


def retrain(problem_on: Callable[[int], Any], args: argparse.Namespace, folder: Path) -> dict[str, Record]:
    days = [problem_on(0).arrays(args.history)]
    settings: dict[str, dict[str, Any]] = {CONTINUED: {}}
    settings |= {
        f"`init`, half-life of {life:g} days": {"half_life": life * args.rows} for life in args.half_life
    }
    models = dict.fromkeys([FROZEN, *settings], _train(*days[0]).result)
    records, vw_model = {name: Record() for name in [*models, VW, ALL_ROWS]}, folder / "model.vw"
    _continue_vw(vw_model, _write_vw(folder / "rows.vw", *days[0]))

    for day in range(1, args.days + 1):
        days.append(problem_on(day).arrays(args.rows, seed=day))
        for name, own in settings.items():
            models[name], seconds, _ = _train(*days[-1], init=models[name], **own)
            records[name].seconds.append(seconds)
        rows = _write_vw(folder / "rows.vw", *days[-1])
        records[VW].seconds.append(time_call(partial(_continue_vw, vw_model, rows)).seconds)
        if day == args.days:
            features, labels = zip(*days, strict=True)
            join = pa.concat_tables if isinstance(features[0], pa.Table) else np.concatenate
            models[ALL_ROWS], seconds, _ = _train(join(features), np.concatenate(labels))
            records[ALL_ROWS].seconds.append(seconds)

        tomorrow = problem_on(day + 1)
        X, y = tomorrow.arrays(args.test_rows, seed=_TEST_SEED + day)
        margins = {name: model.decision_function(X) for name, model in models.items()}
        margins[VW], truth = vw.score(vw_model, _write_vw(folder / "test.vw", X, y)), tomorrow.margins(X)
        for name, own_margins in margins.items():
            records[name].excess.append(excess_loss(y, own_margins, truth))
    return records


def _tabulate(problem: str, records: dict[str, Record]) -> Iterator[str]:
    for number, (name, record) in enumerate(records.items()):
        daily = name != ALL_ROWS
        worst = 100 * np.subtract(record.excess, records[FROZEN].excess).max()
        cells = [
            "" if number else problem,
            name,
            f"{record.excess[-1]:z.2%}",
            f"{np.mean(record.excess):z.2%}" if daily else "",
            f"{worst:+z.2f}" if daily and name != FROZEN else "",
            f"{np.median(record.seconds):.2f}" if record.seconds else "",
        ]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.retraining", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--days", type=count, default=30)
    parser.add_argument("--history", type=count, default=100_000, help="rows that the first model learns")
    parser.add_argument("--rows", type=count, default=10_000, help="of a day")
    parser.add_argument("--test-rows", type=count, default=20_000, help="of a day")
    parser.add_argument("--half-life", type=float, nargs="*", default=[5], metavar="DAYS", help="default: 5")
    args = parser.parse_args()
    warnings.simplefilter("ignore", fastsgd.FastSGDWarning)
    print("| Data | Model | Last day | Mean | Worst day, in points above frozen | Seconds a run |")
    print(f"{'|---' * 6}|", flush=True)
    for name in args.only:
        with tempfile.TemporaryDirectory(prefix="fastsgd-bench-") as folder:
            print(*_tabulate(name, retrain(PROBLEMS[name], args, Path(folder))), sep="\n", flush=True)


if __name__ == "__main__":
    main()
