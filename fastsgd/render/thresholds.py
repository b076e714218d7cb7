"""A threshold in words. A margin that is applied to probabilities flags the wrong rows, so its unit is always said."""


def threshold_text(threshold: float, unit: str, probability: float | None, form: str = ".6g") -> str:
    """Such as `margin 0 (probability 0.5)`. `unit` is "margin", "probability" or "score"."""
    also = f" (probability {probability:{form}})" if unit == "margin" and probability is not None else ""
    return f"{unit} {threshold:{form}}{also}"
