"""What a report says, as text in tables. Every display draws on this, so they all agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_NAMES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
}


@dataclass(frozen=True)
class Table:
    """Rows of text whose first cell is a name. With a header, the other cells are numbers."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()


@dataclass(frozen=True)
class Summary:
    title: str
    tables: Sequence[Table]
    notes: Sequence[str] = ()


def printable(value: object) -> str:
    """A user's value as text, with control codes spelled out so that they cannot act on a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def number(value: float | None) -> str:
    """A metric to four decimals, or to three digits where that would hide it."""
    if value is None:
        return "undefined"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"


def mass(value: float | None) -> str:
    """A count of rows, or a sum of weights."""
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if isinstance(value, int) or 1e5 <= value < 1e15 else f"{value:,.6g}"


def class_names(report: Mapping[str, Any]) -> list[str]:
    return [str(name) for name in report["classes"] or ("negative", "positive")]


def binary_summary(report: Mapping[str, Any]) -> Summary:
    """The summary of a `Report.to_dict()`."""
    negative, positive = class_names(report)
    cells = {name: mass(value) for name, value in report["confusion"].items()}
    threshold = "" if report["threshold"] is None else f" at threshold {report['threshold']:.6g}"
    confusion = Table(
        f"Confusion{threshold}",
        [(f"actual {negative}", cells["tn"], cells["fp"]), (f"actual {positive}", cells["fn"], cells["tp"])],
        ("", f"predicted {negative}", f"predicted {positive}"),
    )
    metrics = Table("", [(label, _metric(report, name)) for name, label in _NAMES.items()])
    title = _title(report) + (f", positive class {positive}" if report["classes"] else "")
    return Summary(title, [metrics, confusion, *_counts(report)], report["notes"])


def _title(report: Mapping[str, Any]) -> str:
    return f"Report on {report['rows']:,} row{'' if report['rows'] == 1 else 's'}"


def _metric(report: Mapping[str, Any], name: str) -> str:
    if report[name] is None:
        return f"undefined: {report['undefined'][name]}"
    if not report["exact"] and (bounds := report.get(f"{name}_bounds")):
        error = max(report[name] - bounds[0], bounds[1] - report[name])
        return f"{number(report[name])}  (within {error:.1e} of exact)"
    return number(report[name])


def _counts(report: Mapping[str, Any]) -> list[Table]:
    rows = [(name.replace("_", " ").capitalize(), f"{n:,}") for name, n in report["counts"].items()]
    return [Table("", rows)] if rows else []
