"""The first step size of plain SGD, found by doubling and halving on a sample, as Bottou's svmsgd does."""

import dataclasses
import functools
import threading

import numpy as np

from fastsgd.core.losses import LOSSES
from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import Scaling
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.sgd.lane import run_lane
from fastsgd.solve.sgd.state import State, Updater, pack, table_factors, to_linear

_ROWS = 16_384
_LEAST_UPDATES = 32
_LEAST_ROWS = 64


def search_step(
    sample: Rows, updater: Updater, start: State, shape: Shape, scaling: Scaling, batch: int
) -> float:
    """Half the step that gives the least objective after a short run at that step, for safety's sake."""
    shuffled = np.random.default_rng(0).permutation(len(sample))[:_ROWS].astype(np.uint32)
    batch = min(batch, len(shuffled))
    order = np.tile(shuffled, -(-_LEAST_UPDATES * batch // len(shuffled)))
    updater = dataclasses.replace(
        updater, optimizer="sgd", constants=updater.constants._replace(batch=batch), coupled=1
    )
    rows, constants = sample.take(shuffled), updater.constants
    weights = updater.factors[rows.codes] * (rows.weights if len(rows.weights) else 1)
    # The perceptron's loss is least for weights of zero, so it cannot rank steps; the hinge is its near kin.
    loss = list(LOSSES.values())[constants.loss]
    loss = loss if loss.ranks_models else LOSSES["hinge"]
    unscaled = dataclasses.replace(scaling, scale=np.ones(shape.dense), sparse_scale=np.ones(1, np.float32))
    factors = np.delete(pack(shape, table_factors(updater, start)), 2 * shape.dense)

    @functools.cache
    def objective(power: int) -> float:
        state = start.fork(accumulates=False)
        steps = np.full(-(-len(order) // batch), 2.0**power)
        run_lane(sample, order, shape, scaling, [(updater, state, steps)], threading.Event())
        with np.errstate(all="ignore"):
            margins = to_linear(updater.rule, shape, scaling, [state], 0.0).score(rows).margins[:, 0]
            scaled = to_linear(updater.rule, shape, unscaled, [state], 0.0)
            each = np.concatenate([scaled.numeric[0], scaled.indicator[0], scaled.sparse[0]])
            penalty = factors @ (constants.l1 * np.abs(each) + constants.l2 / 2 * np.square(each))
            value = np.mean(weights * loss.value(updater.signs[rows.codes] * margins)) + penalty

        return float(value) if np.isfinite(value) else np.inf

    # A few rows, or rows of one class, are fitted best by a step without limit.
    telling = len(rows) >= _LEAST_ROWS and np.ptp(updater.signs[rows.codes]) > 0
    highest = 20 if telling else 1 - (shape.dense + rows.longest).bit_length()
    power = min(-2, highest)
    while power > -120 and (objective(power - 1) < objective(power) or objective(power) > 1e3):
        power -= 1
    while power < highest and objective(power + 1) < objective(power):
        power += 1
    return 2.0 ** (power - 1)
