"""The first step size of plain SGD, found by doubling and halving on a sample, as Bottou's svmsgd does."""

import functools
import threading
from dataclasses import replace

import numpy as np

from fastsgd.core.losses import LOSSES
from fastsgd.core.rows import Rows
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.objective.weights import to_linear
from fastsgd.solve.sgd.lane import run_lane
from fastsgd.solve.sgd.state import State
from fastsgd.solve.sgd.updater import Updater
from fastsgd.stream.feeds import BufferView

_ROWS, _MARGINS = 16_384, 1_000_000
_LEAST_UPDATES = 32
_LEAST_ROWS = 64


def search_step(sample: Rows, updater: Updater, slots: int, batch: int) -> float:
    """Find half the step that gives the least objective after a short run at that step, for safety's sake."""
    objective, count = updater.objective, min(_ROWS, max(256, _MARGINS // updater.objective.outputs))
    shuffled = np.random.default_rng(0).permutation(len(sample))[:count].astype(np.uint32)
    batch = min(batch, len(shuffled))
    order, rows = np.tile(shuffled, -(-_LEAST_UPDATES * batch // len(shuffled))), sample.take(shuffled)
    updater, view = replace(updater, optimizer="sgd", batch=batch), BufferView(sample, None, 0, len(sample))
    # The perceptron's loss is least for weights of zero, so it cannot rank steps; the hinge is its near kin.
    judge = objective if objective.loss.ranks_models else replace(objective, loss=LOSSES["hinge"])
    shape = Shape(len(updater.scaling.scale), 0 if len(sample.slots) else slots, objective.outputs)
    start = State.start(updater.rule, shape, sample.slots[:0] if len(sample.slots) else None)
    start.cells[shape.intercept, 0] = objective.constants

    @functools.cache
    def measure(power: int) -> float:
        state = start.fork(updater, view, accumulates=False)
        run_lane(updater, state, view, order, np.full(-(-len(order) // batch), 2.0**power), threading.Event())
        with np.errstate(all="ignore"):
            weights = state.read_weights(updater.rule)
            margins = to_linear(weights, state.slots, updater.scaling, 0.0).score(rows).margins
            penalties = objective.l1 * np.abs(weights) + objective.l2 / 2 * np.square(weights)
            penalty = state.pack_factors(updater) @ penalties.sum(axis=1)
            row_weights = objective.factors[rows.codes] * (rows.weights if len(rows.weights) else 1)
            value = np.mean(row_weights * judge.losses(rows.codes, margins)) + penalty / objective.problems
        return float(value) if np.isfinite(value) else np.inf

    # A few rows, or rows of one class, are fitted best by a step without limit.
    telling = len(rows) >= _LEAST_ROWS and np.ptp(objective.numbers[rows.codes]) > 0
    highest = 20 if telling else 1 - (shape.dense + rows.longest).bit_length()
    power = min(-2, highest)
    while power > -120 and (measure(power - 1) < measure(power) or measure(power) > 1e3):
        power -= 1
    while power < highest and measure(power + 1) < measure(power):
        power += 1
    return 2.0 ** (power - 1)
