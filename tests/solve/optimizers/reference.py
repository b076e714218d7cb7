"""A naive mini-batch loop in float64, written from the formulas in docs/reference/algorithms.md. It shares no code with
the package, and nothing in it is lazy: every weight takes every update."""

import numpy as np

LOSS_FORMULAS = {
    "log_loss": (lambda z: np.logaddexp(0, -z), lambda z: -np.exp(-np.logaddexp(0, z))),
    "hinge": (lambda z: np.maximum(0, 1 - z), lambda z: -1.0 * (z <= 1)),
    "squared_hinge": (lambda z: np.maximum(0, 1 - z) ** 2, lambda z: -2 * np.maximum(0, 1 - z)),
    "modified_huber": (
        lambda z: np.where(z >= -1, np.maximum(0, 1 - z) ** 2, -4 * z),
        lambda z: -2 * np.clip(1 - z, 0, 2),
    ),
    "perceptron": (lambda z: np.maximum(0, -z), lambda z: -1.0 * (z <= 0)),
    "squared_error": (lambda z: (1 - z) ** 2 / 2, lambda z: z - 1),
}
SCHEDULE_FORMULAS = {
    "linear": lambda first, t, total, alpha: first * (total - t) / total,
    "constant": lambda first, t, total, alpha: first,
    "invscaling": lambda first, t, total, alpha: first / (1 + t) ** 0.5,
    "optimal": lambda first, t, total, alpha: 1 / (1 / first + alpha * t),
}


class Rule:
    """`l1` and `l2` hold each weight's penalty, which is 0 for the intercept, and `factors` its multiple."""

    sparse_ratio = 1.0

    def __init__(self, w, l1, l2, factors):
        self.w, self.l1, self.l2, self.plain_l2 = w.copy(), l1 * factors, l2 * factors, l2.max()
        self.clock, self.paid, self.squares = 0.0, np.zeros(len(w)), np.ones(len(w))

    def cumulative_l1(self, rate):
        due, w = self.l1 * self.clock, self.w
        down = np.maximum(0, w - rate * np.maximum(0, due + self.paid))
        up = np.minimum(0, w + rate * np.maximum(0, due - self.paid))
        self.w = np.where(w > 0, down, up)
        self.paid += (self.w - w) / rate

    def result(self):
        return self.w


class SGD(Rule):
    def update(self, gradient, step, rows):
        l2, own = self.plain_l2, step * np.ones(len(self.w))
        if l2:
            np.divide(1 - (1 - step * l2) ** (self.l2 / l2), self.l2, out=own, where=self.l2 > 0)
        self.w = self.w - own * (gradient / rows + self.l2 * self.w)
        self.gap = -np.log1p(-step * l2) / l2 if l2 else step
        self.clock = self.clock + self.gap
        self.cumulative_l1(1.0)


class ASGD(SGD):
    total = 0.0

    def update(self, gradient, step, rows):
        before = self.clock
        super().update(gradient, step, rows)
        self.total = self.total + (self.clock**4 - before**4) * self.w

    def result(self):
        return np.where(self.w == 0, 0, self.total / self.clock**4)


class AdaGrad(Rule):
    sparse_ratio = 1 / 3

    def update(self, gradient, step, rows):
        self.squares += gradient**2
        rate = self.squares**-0.5
        self.w = self.w * np.exp(-step * rows * self.l2 * rate) - step * rate * gradient
        self.clock = self.clock + step * rows
        self.cumulative_l1(rate)


class FTRL(Rule):
    sparse_ratio = 1 / 3

    def __init__(self, w, *penalties):
        super().__init__(w, *penalties)
        self.z = -w

    def update(self, gradient, step, rows):
        sigma = np.sqrt(self.squares + gradient**2) - np.sqrt(self.squares)
        self.squares += gradient**2
        self.z = self.z + step * gradient - sigma * self.w
        self.clock = self.clock + step * rows
        shrunk = np.sign(self.z) * np.maximum(0, np.abs(self.z) - self.l1 * self.clock)
        self.w = -shrunk / (np.sqrt(self.squares) + self.l2 * self.clock)


RULES = {"sgd": SGD, "asgd": ASGD, "adagrad": AdaGrad, "ftrl": FTRL}


def first_intercept(loss, rate):
    known = {"log_loss": np.log(rate / (1 - rate)), "hinge": np.sign(rate - 0.5), "perceptron": 0.0}
    return known.get(loss, 2 * rate - 1)


def naive_train(
    X,
    y,
    weights=None,
    *,
    is_sparse,
    optimizer,
    learning_rate,
    schedule,
    alpha,
    epochs,
    batch_size,
    loss="log_loss",
    l1_ratio=0.0,
    fit_intercept=True,
    factors=1.0,
):
    """The weights with the intercept last, and each epoch's progressive loss. `is_sparse` marks columns."""
    count, width = X.shape
    X, signs = np.column_stack([X, np.full(count, float(fit_intercept))]), np.where(y, 1.0, -1.0)
    weights = np.ones(count) if weights is None else weights / weights.mean()
    start, penalty = np.zeros(width + 1), np.append(np.full(width, alpha), 0)
    start[-1] = fit_intercept * first_intercept(loss, np.average(signs > 0, weights=weights))
    rule = RULES[optimizer](
        start, penalty * l1_ratio, penalty * (1 - l1_ratio), np.append(np.ones(width) * factors, 1)
    )
    ratio = np.append(np.where(np.broadcast_to(is_sparse, width), rule.sparse_ratio, 1), 1)
    size = count if batch_size == "full" else batch_size
    batches = [slice(first, first + size) for first in range(0, count, size)]
    (value, slope), history = LOSS_FORMULAS[loss], np.zeros(epochs)
    for t, batch in enumerate(batches * epochs):
        z = signs[batch] * (X[batch] @ rule.w)
        history[t // len(batches)] += weights[batch] @ value(z) / count
        step = SCHEDULE_FORMULAS[schedule](learning_rate, t, epochs * len(batches), alpha)
        rule.update((weights[batch] * signs[batch] * slope(z)) @ X[batch], step * ratio, len(z))
    return rule.result(), history
