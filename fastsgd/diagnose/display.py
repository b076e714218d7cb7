"""The description of a dataset, as tables for people."""

import itertools
from collections.abc import Mapping
from typing import Any

from fastsgd.core.errors import option, quoted
from fastsgd.model.describe import counted
from fastsgd.render.summary import Summary, Table, shortened

_MOST_COLUMNS, _MOST_LABELS, _MOST_ALIKE = 100, 30, 8


def _bound(value: float | str | None) -> str:
    if isinstance(value, int) and abs(value) < 1e10:
        return f"{value:,}"
    return "" if value is None else value[:10] if isinstance(value, str) else f"{value:.4g}"


def _share(share: float) -> str:
    """Never 0% or 100% unless it is."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.01%" if share < 1e-4 else ">99.99%" if share > 1 - 1e-4 else f"{share:.2%}"


def data_summary(found: Mapping[str, Any]) -> Summary:
    columns, labels = found["columns"], found["labels"]
    rows = [
        (
            shortened(column["name"], 40),
            column["role"],
            _share(column["missing_share"]),
            *(_bound(column[key]) for key in ("min", "max", "distinct_in_sample")),
        )
        for column in columns[:_MOST_COLUMNS]
    ]
    title = "Columns" + (f": the first {len(rows)}; --json has all" if len(rows) < len(columns) else "")
    tables = [Table(title, rows, ("", "Role", "Missing", "Least", "Greatest", "Distinct"))]
    if labels:
        commonest = sorted(labels, key=lambda label: -label["rows"])[:_MOST_LABELS]
        shown = [label for label in labels if label in commonest]
        title = "Labels" + ("" if found["positive"] is None else f": {quoted(found['positive'])} is positive")
        title += f" (the commonest {len(shown)} of {len(labels):,})" if len(shown) < len(labels) else ""
        counts = [
            (shortened(label["label"], 40), f"{label['rows']:,}", _share(label["share"])) for label in shown
        ]
        tables.append(Table(title, counts, ("", "Rows", "Share")))
    notes = [
        f"A row has {column['entries_per_row']:,.1f} entries on average."
        for column in columns
        if "entries_per_row" in column
    ][:1]
    if found["sampled_rows"] < found["rows"] and any(column["distinct_in_sample"] for column in columns):
        notes.append(f"Distinct values are counted in a sample of {found['sampled_rows']:,} rows.")
    if found["label"] is None:
        notes.append(f"Name the label with {option('label')} to see its balance and check for leaks.")
    title = f"{found['source']}: {counted(found['rows'], 'row')}, {counted(len(columns), 'column')}"
    return Summary(title, tables, notes, _warnings(found["warnings"]))


def _warnings(warnings: list[dict[str, Any]]) -> list[str]:
    kinds = list(dict.fromkeys(warning["kind"] for warning in warnings))
    said = []
    for _, alike in itertools.groupby(
        sorted(warnings, key=lambda w: kinds.index(w["kind"])), lambda w: w["kind"]
    ):
        messages = [warning["message"] for warning in alike]
        said += messages[:_MOST_ALIKE]
        if rest := messages[_MOST_ALIKE:]:
            said.append(f"And {len(rest):,} more like that; --json has all.")
    return said
