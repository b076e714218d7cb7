"""Checks of a caller's labels, scores and weights, all made before any state changes."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted

SCORE_KINDS = ("logit", "probability", "score")
_LABELS = "Labels are 0/1, -1/+1 or booleans; for others, pass `y_true == positive_label`."
_STEP = 1 << 16  # Rows checked at once, so that a second look finds them in the cache.


class ScoredRows(NamedTuple):
    """Checked columns of one length, in any numeric type. A label above zero is positive."""

    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None

    def take(self, rows: slice | np.ndarray) -> "ScoredRows":
        weights = None if self.weights is None else self.weights[rows]
        return ScoredRows(self.labels[rows], self.scores[rows], weights)


def check_kind(scores: str) -> str:
    if not isinstance(scores, str) or scores not in SCORE_KINDS:
        raise SettingError(f"Say what the scores are with one of {listing(SCORE_KINDS)}.")
    return scores


def check_threshold(threshold: float | None, kind: str) -> float:
    if threshold is None:
        return 0.5 if kind == "probability" else 0.0
    if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
        raise SettingError(f"{option('threshold', threshold)} is not a number.")
    return float(threshold)


def check_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or value < least:
        raise SettingError(f"{option(name, value)} must be a whole number, {least} or more.")
    return int(value)


def check_level(level: Any) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise SettingError(f"{option('level', level)} must lie between 0 and 1, such as 0.95.")
    return float(level)


def check_alike(accumulator: Any, other: Any) -> None:
    """Refuse to merge accumulators of different kinds or settings."""
    if not isinstance(other, type(accumulator)):
        raise DataError(f"Cannot merge a {type(other).__name__} into a {type(accumulator).__name__}.")
    for name, mine in accumulator._settings.items():
        if mine != (theirs := other._settings[name]):
            raise DataError(
                f"Cannot merge accumulators that differ in {name}: {quoted(mine)} and {quoted(theirs)}. "
                "Make both with the same settings."
            )


def check_rows(
    y_true: Any, y_score: Any, sample_weight: Any, kind: str, negative: int | None
) -> tuple[ScoredRows, int | None]:
    """The columns as arrays, and the negative label (0 or -1) if this or an earlier update has shown it."""
    labels, scores = column("y_true", y_true), column("y_score", y_score)
    check_length("y_score", scores, len(labels))
    check_scores("y_score", scores, kind)
    weights = check_weights(sample_weight, len(labels))
    return ScoredRows(labels, scores, weights), _check_labels(labels, negative)


def check_scores(name: str, scores: np.ndarray, kind: str) -> None:
    if kind == "probability":
        remedy = 'A probability lies in [0, 1]; declare other scores as "logit" or "score".'
        check_range(name, scores, 0, 1, remedy)
    else:
        check_range(name, scores, -math.inf, math.inf, "Every score must be a finite number.")


def check_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = column("sample_weight", sample_weight)
    check_length("sample_weight", weights, rows)
    check_range("sample_weight", weights, 0, math.inf, "A weight must be finite, and zero or more.")
    return weights


def check_length(name: str, values: Any, rows: int) -> None:
    if len(values) != rows:
        raise DataError(f"y_true has {rows:,} rows but {name} has {len(values):,}. Give one for each row.")


def check_range(name: str, values: np.ndarray, least: float, most: float, remedy: str) -> None:
    """Refuse the first value that is not finite, or is outside [least, most]."""
    for start in range(0, len(values), _STEP):
        part = values[start : start + _STEP]
        low, high = float(part.min()), float(part.max())
        if not (least <= low and high <= most and math.isfinite(low) and math.isfinite(high)):
            _refuse(name, values, lambda v: np.isfinite(v) & (v >= least) & (v <= most), remedy)


def column(name: str, values: Any) -> np.ndarray:
    """A one-dimensional numeric array, which is the caller's own where that will do."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise DataError(f"{name} has masked values. Leave those rows out.")
    try:
        if _is_bfloat16(values):  # NumPy lacks the type, and float32 holds it exactly.
            values = values.float() if hasattr(values, "float") else np.asarray(values, np.float32)
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from error
    if array.ndim != 1:
        if array.shape[1:] not in ((), (1,)):
            hint = " Pass the positive class's column, `y_score[:, 1]`." if name == "y_score" else ""
            raise DataError(f"{name} has shape {array.shape}, not one value for each row.{hint}")
        array = array.reshape(-1)
    if array.dtype.kind in "biuf":
        return array
    remedy = _LABELS if name == "y_true" else "It must be a number."
    if array.dtype.kind != "O" and len(array):
        raise DataError(f"{name}[0] is {quoted(array[0].item())}. {remedy}")
    if others := {t for t in set(map(type, array)) if not issubclass(t, numbers.Real | np.bool_)}:
        row = next(row for row, value in enumerate(array) if type(value) in others)
        raise DataError(f"{name}[{row}] is {quoted(array[row])}. {remedy}")
    return array.astype(np.float64)


def _is_bfloat16(values: Any) -> bool:
    """PyTorch's, or that of ml_dtypes, which JAX and TensorFlow use."""
    dtype = getattr(values, "dtype", None)
    # Naming one of NumPy's own types would slow every small update.
    return getattr(dtype, "kind", "V") == "V" and "bfloat16" in str(dtype)


def _check_labels(labels: np.ndarray, negative: int | None) -> int | None:
    if labels.dtype.kind == "b":
        return negative
    for start in range(0, len(labels), _STEP):
        part = labels[start : start + _STEP]
        if negative is None and (low := part.min()) in (0, -1):
            negative = int(low)
        ones = np.count_nonzero(part == 1)
        if ones + (0 if negative is None else np.count_nonzero(part == negative)) < len(part):
            seen = "" if negative is None else f"The negative label here is {negative}. "
            valid = [1] if negative is None else [negative, 1]
            _refuse("y_true", labels, lambda v, valid=valid: np.isin(v, valid), seen + _LABELS)
    return negative


def _refuse(name: str, values: np.ndarray, is_valid: Callable[..., np.ndarray], remedy: str) -> NoReturn:
    for start in range(0, len(values), _STEP):
        if len(bad := np.argwhere(~is_valid(values[start : start + _STEP]))):
            place = (start + bad[0, 0], *bad[0, 1:])
            raise DataError(f"{name}[{', '.join(map(str, place))}] is {values[place]}. {remedy}")
    raise DataError(f"{name} changed while it was being read.")
