"""The flags that `evaluate` and `metrics` share, and what they add to a report."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.app.cli.options import Flag, Group, Options, column, columns
from fastsgd.core.errors import SettingError, option

if TYPE_CHECKING:
    from fastsgd.io.dataset import Dataset

ReportPath = Annotated[
    str | None, typer.Option("--report", metavar="OUT.html", help="Also write a page with pictures.")
]


def _costs(text: str) -> tuple[float, float]:
    try:
        false_positive, false_negative = map(float, text.split(","))
    except ValueError:
        raise SettingError(
            f"{option('costs', text)} must be two numbers, as in --costs 1,20: "
            "the cost of a false positive, then of a false negative."
        ) from None
    return false_positive, false_negative


QUESTIONS = Group(
    "Options",
    (
        Flag("exact", bool, "Spill scores to disk rather than merge close ones.", negatable=False),
        Flag("group_by", list[str], "Add a report for each value of these columns.", "COL,..."),
    ),
)
TARGET = Group(
    "Working point (choose one)",
    (
        Flag("min_precision", float, "The most recall with at least this precision.", "P"),
        Flag("min_recall", float, "The most precision with at least this recall.", "R"),
        Flag("max_fpr", float, "The most recall with at most this false positive rate.", "RATE"),
        Flag("top_k", float, "The most alerts up to this many.", "K"),
        Flag("costs", str, "The least cost, at these prices for each mistake.", "FP,FN", _costs),
        Flag("best", str, "The best F1.", "f1"),
    ),
)


def named_columns(texts: list[str], data: "Dataset") -> list[str]:
    """The columns that a flag names. A text is split at its commas unless a column has that very name."""
    from fastsgd.features.names import Names

    found: list[str] = []
    for text in texts:
        split = columns([text])
        whole = "," not in text or Names.of(data._open(split)[0]).find(text)
        found += [column(text)] if whole else split
    return found


def check_target(target: Options) -> None:
    from fastsgd.metrics import working_points

    if target:
        working_points.check_target({flag.name: target.get(flag.name) for flag in TARGET.flags})


def finished(report: Any, target: Options, path: str | None) -> tuple[Any, list[str]]:
    """The report with its working point, written to `path`; and what to say of that."""
    if target:
        report = report._annotated(working_point=report.working_point(**target))
    if path is None:
        return report, []
    report.to_html(path)
    return report, ["", f"Wrote the report to {path}."]
