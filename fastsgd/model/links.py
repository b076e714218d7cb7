"""From margins to probabilities, in NumPy alone."""

from collections.abc import Callable

import numpy as np

from fastsgd.core.errors import SettingError, option

Link = Callable[[np.ndarray], np.ndarray]
# The `probability` of each loss that has one. The losses themselves need Numba.
_LINKS: dict[str, Link] = {
    "log_loss": lambda margins: np.exp(-np.logaddexp(0, -margins)),
    "modified_huber": lambda margins: (np.clip(margins, -1, 1) + 1) / 2,
}


def link_of(loss: str) -> Link:
    if loss not in _LINKS:
        raise SettingError(
            f"A model trained with {option('loss', loss)} gives no probability. "
            f"Use its margins, or train with {option('loss', 'log_loss')}."
        )
    return _LINKS[loss]


def class_probabilities(margins: np.ndarray, link: Link, softmax: bool) -> np.ndarray:
    """From a margin for each class."""
    top = margins.max(axis=1, keepdims=True)
    # Where every margin is far below zero, all are raised alike so that their ratios survive.
    shares = np.exp(margins - top) if softmax else link(margins - np.minimum(top + 600, 0))
    shares[shares.sum(axis=1) == 0] = 1
    return shares / shares.sum(axis=1, keepdims=True)
