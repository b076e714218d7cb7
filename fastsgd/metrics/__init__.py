"""Evaluation of any model's scores in one pass and bounded memory."""

from fastsgd.metrics.binary import BinaryMetrics
from fastsgd.metrics.confusion import Confusion
from fastsgd.metrics.multiclass import MulticlassMetrics
from fastsgd.metrics.multiclass_report import MulticlassReport
from fastsgd.metrics.report import Report
from fastsgd.metrics.working_points import WorkingPoint

__all__ = [
    "BinaryMetrics",
    "Confusion",
    "MulticlassMetrics",
    "MulticlassReport",
    "Report",
    "WorkingPoint",
]
