"""The four outcomes of a threshold."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Confusion:
    """True and false positives and negatives: counts of rows, or sums of their weights."""

    tp: float
    fp: float
    fn: float
    tn: float


def confusion_of(tp: float, fp: float, fn: float, tn: float, *, weighted: bool) -> Confusion:
    """A `Confusion` of plain floats, or of integers where rows have no weights."""
    number = float if weighted else int
    return Confusion(number(tp), number(fp), number(fn), number(tn))


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def matthews(tp: float, fp: float, fn: float, tn: float) -> float:
    """The correlation of label and prediction, from rates so that no product overflows."""
    informedness = ratio(tp, tp + fn) - ratio(fp, fp + tn)
    markedness = ratio(tp, tp + fp) - ratio(fn, fn + tn)
    return math.copysign(math.sqrt(abs(informedness * markedness)), informedness)
