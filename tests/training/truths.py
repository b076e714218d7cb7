"""Labels drawn from known margins, exact fits to them, and how far a model falls short of those margins."""

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits


def draw(rng, margins):
    """A flag for each margin, or a class for each row of margins."""
    if margins.ndim == 1:
        return rng.random(len(margins)) < expit(margins)
    return (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)


def fit_exactly(X, y, weights=None, **options):
    with threadpool_limits(1):  # BLAS's threads would fight those of the other tests.
        return LogisticRegression(**options).fit(X, y, weights)


def excess(truth, margins):
    """The expected log loss, in points: the true margins have 0, and the best constant has 100."""
    if truth.ndim == 1:
        truth, margins = (np.column_stack([np.zeros(len(own)), own]) for own in (truth, margins))
    chances = softmax(truth, axis=1)
    best, found, constant = (
        -np.mean(chances * log_softmax(own, axis=-1))
        for own in (truth, margins, np.log(chances.mean(axis=0)))
    )
    return 100 * (found - best) / (constant - best)


def spell(prefix, codes):
    levels, places = np.unique(codes, return_inverse=True)
    return np.char.add(prefix, levels.astype(str))[places].reshape(np.shape(codes))
