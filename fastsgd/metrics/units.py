"""What a report's scores and thresholds are: margins, probabilities, or only a ranking."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastsgd.render.summary import threshold_text


def logistic(margins: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -margins))


@dataclass(frozen=True)
class ScoreUnit:
    name: str
    to_probability: Callable[[np.ndarray], np.ndarray] | None = None

    def probability(self, threshold: float | None) -> float | None:
        if threshold is None or self.to_probability is None:
            return None
        return float(self.to_probability(np.array([threshold]))[0])

    def text(self, threshold: float, form: str = ".6g") -> str:
        return threshold_text(threshold, self.name, self.probability(threshold), form)


UNITS = {
    "logit": ScoreUnit("margin", logistic),
    "probability": ScoreUnit("probability", np.asarray),
    "score": ScoreUnit("score"),
}
