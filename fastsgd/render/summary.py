"""What a report says, as text in tables. Every display draws on this, so they all agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Values = Mapping[str, Any]

_NAMES = {
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "pr_auc": "PR AUC, interpolated",
    "ks": "KS",
    "log_loss": "Log loss",
    "brier": "Brier score",
    "mean_prediction": "Mean prediction",
    "base_rate": "Base rate",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "mcc": "MCC",
}
_COLUMNS = {**_NAMES, "average_precision": "AP"}
_AT_THRESHOLD = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "mcc")
_PROBABILISTIC = ("log_loss", "brier", "mean_prediction")
_MOST_MATRIX_CLASSES = 8


@dataclass(frozen=True)
class Table:
    """Rows of text whose first cell is a name. With a header, the other cells are numbers."""

    title: str
    rows: Sequence[Sequence[str]]
    header: Sequence[str] = ()
    pictured: bool = False  # A display with pictures shows this as one.


@dataclass(frozen=True)
class Summary:
    title: str
    tables: Sequence[Table]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()  # shown only in a terminal
    details: Sequence[Table] = ()  # shown only on a page
    findings: Sequence[str] = ()  # sentences that lead every display
    subtitle: str = ""


def printable(value: object) -> str:
    """A user's value as text, with control codes spelled out so that they cannot act on a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def shortened(value: object, limit: int) -> str:
    text = printable(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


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


def threshold_text(threshold: float, unit: str, probability: float | None, form: str = ".6g") -> str:
    """Spell a threshold with its unit, as `margin 0 (probability 0.5)`: a margin is easily taken for a probability."""
    also = f" (probability {probability:{form}})" if unit == "margin" and probability is not None else ""
    return f"{unit} {threshold:{form}}{also}"


def binary_summary(report: Values, most_rows: int) -> Summary:
    """The summary of a `Report.to_dict()`, with the columns of its lift table under "lift"."""
    negative, positive = (shortened(name, 24) for name in report["classes"] or ("negative", "positive"))
    cells = {name: mass(value) for name, value in report["confusion"].items()}
    threshold = report["threshold"], report["threshold_unit"], report["threshold_probability"]
    at = "Of the predictions" if report["threshold"] is None else f"At {threshold_text(*threshold)}"
    tables = [
        _overall(report),
        Table(at, [(_NAMES[name], _metric(report, name)) for name in _AT_THRESHOLD]),
        Table(
            "",
            [
                (f"actual {negative}", cells["tn"], cells["fp"]),
                (f"actual {positive}", cells["fn"], cells["tp"]),
            ],
            ("", f"predicted {negative}", f"predicted {positive}"),
            pictured=True,
        ),
    ]
    if point := report.get("working_point"):
        tables.append(_working_point(point))
    tables += _counts(report)
    if report["groups"]:
        columns = ["base_rate", "mean_prediction", "roc_auc", "average_precision", "log_loss", "f1"]
        columns = [name for name in columns if report["scores"] != "score" or name not in _PROBABILISTIC]
        groups, title = [(name, group["rows"], group) for name, group in report["groups"].items()], "Groups"
        if len(groups) > most_rows:
            title += f": the largest {most_rows} of {len(groups):,}"
            groups = sorted(groups, key=lambda group: -group[1])[:most_rows]
        tables.append(_breakdown(title, groups, columns))
    return _report_summary(
        report, f", positive class {positive}" if report["classes"] else "", tables, _lift(report)
    )


def multiclass_summary(report: Values, classes: Sequence[Values], most_mistakes: int) -> Summary:
    """The summary of a `MulticlassReport.to_dict()`, with a table of these classes: all, or the worst."""
    count, overall = len(report["classes"]), [("Accuracy", _metric(report, "accuracy"))]
    for k in (3, 5, 10):
        if k < count and (share := report["top_k_accuracy"][str(k)]) is not None:
            overall.append((f"Top-{k} accuracy", number(share)))
    if report["log_loss"] is not None:
        overall.append(("Log loss", number(report["log_loss"])))
    for name, value in report["macro"].items():
        label = _NAMES[name] if _NAMES[name].isupper() else _NAMES[name].lower()
        overall.append((f"Macro {label}", number(value)))
    title = "Classes" if len(classes) == count else f"Classes: the worst {len(classes)} of {count:,}, by F1"
    by_class = _breakdown(
        title, [(row["class"], row["mass"], row) for row in classes], tuple(report["macro"])
    )
    tables = [Table("Overall", overall), *_mistakes(report, most_mistakes), *_counts(report), by_class]
    return _report_summary(report, f", {count:,} classes", tables)


def _report_summary(
    report: Values, more_title: str, tables: list[Table], details: Sequence[Table] = ()
) -> Summary:
    title = f"Report on {report['rows']:,} row{'' if report['rows'] == 1 else 's'}{more_title}"
    subjects = [f"{name.capitalize()}: {report[name]}" for name in ("model", "data") if name in report]
    notes = [*report["flags"].values(), *report["notes"]]
    return Summary(title, tables, notes, details=details, subtitle=". ".join(subjects))


def _metric(report: Values, name: str) -> str:
    if report[name] is None:
        return f"undefined: {report['undefined'][name]}"
    return number(report[name])


def _overall(report: Values) -> Table:
    left_out = _AT_THRESHOLD + (_PROBABILISTIC if report["scores"] == "score" else ())
    rows = []
    for name in (name for name in _NAMES if name not in left_out):
        rows.append((_NAMES[name], _metric(report, name)))
        if name == "roc_auc" and "roc_auc_interval" not in report["undefined"]:
            # Only weights that count repeats say how large the sample is.
            caption = "  95% interval" + ", if weights count rows" * isinstance(
                report["confusion"]["tp"], float
            )
            rows.append((caption, " to ".join(map(number, report["roc_auc_interval"]))))
        if not report["exact"] and report[name] is not None and (bounds := report.get(f"{name}_bounds")):
            error = max(report[name] - bounds[0], bounds[1] - report[name])
            rows.append(("  error from bins", f"at most {error:.1e}"))
    return Table("Over all thresholds", rows)


def _counts(report: Values) -> list[Table]:
    rows = [(name.replace("_", " ").capitalize(), f"{n:,}") for name, n in report["counts"].items()]
    return [Table("In the data", rows)] if rows else []


def _lift(report: Values) -> list[Table]:
    lift = report["lift"]
    if not any(lift["positives"]):
        return []
    columns = {
        "": [f"Band {at + 1}" for at in range(len(lift["rows"]))],
        "Rows" if isinstance(lift["rows"][0], int) else "Weight": map(mass, lift["rows"]),
        "Positives": map(mass, lift["positives"]),
        "Mean prediction": map(number, lift["mean_prediction"]),
        "Lift": map(number, lift["lift"]),
        "Cumulative recall": map(number, lift["cumulative_recall"]),
    }
    if report["scores"] == "score":
        del columns["Mean prediction"]
    return [Table("Lift, from the top scores down", list(zip(*columns.values(), strict=True)), list(columns))]


def _working_point(point: Values) -> Table:
    cells, forms = point["confusion"], {point["threshold_unit"]: point["threshold"]}
    forms.setdefault("probability", point["threshold_probability"])
    rows = [
        # Every digit, as a rounded threshold can give another point.
        *(
            [("Threshold", "infinity: flag nothing")]
            if point["threshold"] is None
            else [(f"Threshold {unit}", repr(value)) for unit, value in forms.items() if value is not None]
        ),
        ("Precision", number(point["precision"])),
        ("Recall", number(point["recall"])),
        ("False positive rate", number(point["fpr"])),
        ("True positives", mass(cells["tp"])),
        ("False positives", mass(cells["fp"])),
        ("False negatives", mass(cells["fn"])),
    ]
    return Table(f"Working point for {point['target']}", rows)


def _breakdown(title: str, parts: Sequence[tuple[Any, float, Values]], columns: Sequence[str]) -> Table:
    """Give a row to each group or class, from its name, its mass and its metrics."""
    rows = [
        (shortened(name, 60) or '""', mass(size), *(number(metrics[column]) for column in columns))
        for name, size, metrics in parts
    ]
    unit = "Rows" if all(isinstance(size, int) for _, size, _ in parts) else "Weight"
    return Table(title, rows, ("", unit, *(_COLUMNS[column] for column in columns)))


def _mistakes(report: Values, most: int) -> list[Table]:
    """Show the confusion matrix if it fits a screen, or else its largest mistakes."""
    if len(report["classes"]) <= _MOST_MATRIX_CLASSES:
        names = [shortened(name, 20) for name in report["classes"]]
        rows = [(name, *map(mass, row)) for name, row in zip(names, report["confusion"], strict=True)]
        return [Table("Actual class (rows) by predicted class", rows, ("", *names), pictured=True)]
    rows = [
        (
            f"{shortened(pair['actual'], 30)} predicted as {shortened(pair['predicted'], 30)}",
            mass(pair["mass"]),
        )
        for pair in report["commonest_confusions"][:most]
    ]
    return [Table("Commonest mistakes", rows)] if rows else []
