"""Evaluation of any model's scores in one pass and bounded memory."""

from fastsgd.metrics.binary import BinaryMetrics
from fastsgd.metrics.confusion import Confusion
from fastsgd.metrics.report import Report

__all__ = ["BinaryMetrics", "Confusion", "Report"]
