"""Reasons to doubt a result, each a name and a sentence. A flag that does not apply is an empty dict."""

import math

from fastsgd.core.errors import option

_WIDE_AUC, _WIDE_AP = 1e-4, 1e-3
_ROUNDING = 1e-12


def constant_flag(log_loss: float, base_rate: float, auc: float, auc_low: float) -> dict[str, str]:
    """`auc_low` is the least AUC that sampling error allows."""
    reasons = []
    if 0 < base_rate < 1:
        constant = -base_rate * math.log(base_rate) - (1 - base_rate) * math.log1p(-base_rate)
        if log_loss >= constant * (1 - _ROUNDING):
            reasons.append(f"log loss is {log_loss:.4g}, and predicting the base rate gives {constant:.4g}")
    if auc <= 0.5 + _ROUNDING:
        reasons.append(f"ROC AUC is {auc:.4f}, and a constant gives 0.5")
    elif auc_low <= 0.5:
        reasons.append(f"ROC AUC is {auc:.4f}, within sampling error of a constant's 0.5")
    if not reasons:
        return {}
    advice = (
        " It does rank the rows, so its probabilities need calibrating." if auc_low > 0.5 + _ROUNDING else ""
    )
    return {
        "no_better_than_constant": f"The model does no better than a constant: {'; '.join(reasons)}.{advice}"
    }


def majority_flag(accuracy: float, majority: float) -> dict[str, str]:
    if not accuracy <= majority + _ROUNDING:
        return {}
    return {
        "majority_accuracy": (
            f"Accuracy says little here: it is {accuracy:.2%}, "
            f"and always predicting the majority class gives {majority:.2%}."
        )
    }


def wide_bounds_flag(auc_width: float, ap_width: float) -> dict[str, str]:
    if not (auc_width > _WIDE_AUC or ap_width > _WIDE_AP):
        return {}
    return {
        "wide_bounds": (
            f"Close scores were merged, and the bounds are wide: {auc_width:.1e} for ROC AUC and "
            f"{ap_width:.1e} for average precision. Use {option('exact', True)} for exact values."
        )
    }
