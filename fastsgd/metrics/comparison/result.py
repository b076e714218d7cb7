"""The result of a comparison."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastsgd.core.errors import SettingError, listing, quoted
from fastsgd.metrics import Report
from fastsgd.metrics.annotated import BaseReport, json_keys, json_safe
from fastsgd.metrics.checks import check_level
from fastsgd.metrics.comparison.paired import METRICS, Measured
from fastsgd.render import charts
from fastsgd.render.comparison import comparison_summary, overlaid, verdict
from fastsgd.render.summary import Summary


class Comparison(BaseReport):
    """Models on the same rows. `reports` has each one's report by name; the first is the baseline."""

    def __init__(
        self, reports: dict[Any, Any], _measured: dict[Any, dict[str, Measured]], _notes: Sequence[str]
    ) -> None:
        self.reports, self._measured, self._notes = reports, _measured, list(_notes)

    def difference(self, name: Any, metric: str, level: float = 0.95) -> tuple[float, float, float]:
        """`(estimate, low, high)` of that model's metric less the baseline's, paired on the same rows.

        `metric` is "log_loss", "brier", "accuracy" or "roc_auc". What is undefined for either model is NaN.
        """
        if name not in self._measured:
            raise SettingError(f"No model is named {quoted(name)}. The names are {listing(self.reports)}.")
        if metric not in METRICS:
            raise SettingError(
                f"The metric {quoted(metric)} cannot be paired. Choose from {listing(METRICS)}."
            )
        level, measured = check_level(level), self._measured[name][metric]
        if name == next(iter(self.reports)):
            return (math.nan,) * 3 if math.isnan(measured.value) else (0.0,) * 3
        return measured.interval(level)

    def to_dict(self) -> dict[str, Any]:
        """JSON-safe values: `rows`, `baseline`, `metrics`, `differences`, `findings`, `notes` and `reports`."""
        reports = (report.to_dict() for report in self.reports.values())
        return {**self._overall(), "reports": dict(zip(json_keys(self.reports), reports, strict=True))}

    def _overall(self) -> dict[str, Any]:
        names = dict(zip(json_keys(self.reports), self.reports, strict=True))
        baseline, *others = names
        differences = json_safe(
            {
                key: {
                    metric: dict(
                        zip(("estimate", "low", "high"), self.difference(names[key], metric), strict=True)
                    )
                    for metric in METRICS
                }
                for key in others
            }
        )
        values = {
            key: {m: measured.value for m, measured in self._measured[name].items()}
            for key, name in names.items()
        }
        return {
            "rows": self.reports[names[baseline]].rows,
            "baseline": baseline,
            "metrics": json_safe(values),
            "level": 0.95,
            "differences": differences,
            "findings": [verdict(key, baseline, differences[key]) for key in others],
            "notes": list(self._notes),
        }

    def _binary_reports(self) -> dict[str, Report]:
        named = zip(json_keys(self.reports), self.reports.values(), strict=True)
        return {name: report for name, report in named if isinstance(report, Report)}

    def _summary(self, most_rows: int) -> Summary:
        reports = self._binary_reports()
        thresholds = {name: report._unit.text(report._threshold or 0.0) for name, report in reports.items()}
        data = next(iter(self.reports.values()))._annotations.data
        return replace(
            comparison_summary(self._overall(), thresholds), subtitle=f"Data: {data}" if data else ""
        )

    def _pictures(self) -> list[charts.Chart | charts.Matrix]:
        reports = {
            name: report for name, report in self._binary_reports().items() if not math.isnan(report.roc_auc)
        }
        drawn = [
            {name: report._roc_chart() for name, report in reports.items()},
            {name: report._pr_chart() for name, report in reports.items()},
            {
                name: report._calibration_chart()
                for name, report in reports.items()
                if report._kind != "score"
            },
        ]
        return [overlaid(by_name, list(reports)) for by_name in drawn if by_name]
