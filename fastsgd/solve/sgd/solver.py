"""SGD behind the solver interface."""

import contextlib
import math
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import option
from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings, intercept_shift
from fastsgd.features.scaling.dense import Scaling
from fastsgd.features.scaling.far import without_far_rows
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear
from fastsgd.solve.base import Position, Setup, States, Totals, Trial, TrialState
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.optimizers import OPTIMIZERS, whitens
from fastsgd.solve.optimizers.whitened import sparse_ratio
from fastsgd.solve.penalty import SlotFactors
from fastsgd.solve.sgd.epoch import dealt_rounds, local_rounds
from fastsgd.solve.sgd.mixing import mean_variance, whitening_arrays, whitening_from
from fastsgd.solve.sgd.reading_lanes import lane_rounds
from fastsgd.solve.sgd.round import claimed, shape_of, updaters_of
from fastsgd.solve.sgd.state import CLOCKS, TOTALS, State, pack, placed, rescaled, to_linear, unpack
from fastsgd.solve.sgd.step_search import search_step
from fastsgd.solve.sgd.whitening import Whitening, fit_whitening, most_directions
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.footprint import Footprint

# No loss here starts above 1, so a mean this large over a whole buffer is no passing excursion.
_DIVERGED_LOSS = 1e4


def footprint(settings: Settings, features: Features, trials: int) -> Footprint:
    large = settings.batch_size == "full" or int(settings.batch_size or 0) > 256
    # A large batch keeps its gradient, in float64; and under softmax each class has its own cells.
    slot = ws.SLOT_BYTES + large * (8 + 24 * (settings.multiclass == "softmax"))
    # Penalty factors, given or learned: those of the slots, and their copy while a round adds to them.
    factors = bool(settings.penalty_factors) or (settings.alpha is None and len(features.fields) > 1)
    return Footprint(
        dense=2 * features.dense + 1,
        slots=features.slots,
        head_bytes=Shape(features.dense, 0).size * slot,
        slot_bytes=slot,
        copies=1 + (settings.patience is not None),
        lane_bytes=(2 * ws.TILE * 4 + 72 + 8 * most_directions(features.dense)) * features.dense,
        lane_slot_bytes=24 * large,
        trial_slot_bytes=8 * factors,
        trials=trials,
        multiclass=bool(settings.multiclass),
    )


class SGDSolver:
    def __init__(self, setup: Setup, executor: Executor, threads: int) -> None:
        self._setup, self._executor, self._shape = setup, executor, shape_of(setup)
        self._shared = executor.share(setup, threads)
        self._whitening: Whitening | None = None  # that the trials share

    def start(self, trial: Trial, scaling: Scaling, sample: Rows, init: Fitted | None) -> TrialState:
        setup, step = self._setup, trial.settings.learning_rate or 0.0
        updaters = updaters_of(setup, trial, step)
        factors = self._slot_factors(trial, init)
        sample = without_far_rows(scaling, sample) if setup.settings.scale else sample
        whitening = self._whitening_for(scaling, sample, init) if updaters[0].whitens else None
        fresh = [
            replace(
                State.start(updaters[0].rule, self._shape, each), slot_factors=factors, whitening=whitening
            )
            for each in trial.objective.constants
        ]
        states = tuple(claimed(updaters, fresh, sample))
        if whitening is not None and self._shape.sparse:
            variance = mean_variance(
                scaling.transform(sample),
                scaling,
                states[0].slot_factors,
                trial.objective.l2 * setup.rows_seen,
            )
            states = tuple(
                replace(state, sparse_ratio=sparse_ratio(updater.curvature * variance))
                for updater, state in zip(updaters, states, strict=True)
            )
        if not step:
            # One step serves every class, so that it can be stated as a setting.
            tried = list(zip(updaters, states, strict=True))[:: -(-len(states) // 4)]
            step = min(search_step(sample, *each, self._shape, scaling, setup.plan.batch) for each in tried)
        if init is not None:
            for output, state in enumerate(states):
                self._continue(state, trial, init, output)
            states = tuple(
                replace(rescaled(*each, init.scaling, scaling), whitening=whitening)
                for each in zip(updaters, states, strict=True)
            )
        return TrialState(step, states)

    def _whitening_for(self, scaling: Scaling, sample: Rows, init: Fitted | None) -> Whitening:
        """An earlier model's holds until the scales change, or there are many more rows to fit one on."""
        if self._whitening is None and init is not None and np.array_equal(init.scaling.scale, scaling.scale):
            earlier = whitening_from(init.whitening, self._shape.dense)
            self._whitening = earlier if earlier and 4 * earlier.rows > len(sample) else None
        if self._whitening is None:
            settings = self._setup.settings
            self._whitening = fit_whitening(
                sample.dense, scaling, scaled=settings.scale, intercept=settings.fit_intercept
            )
        return self._whitening

    def _slot_factors(self, trial: Trial, init: Fitted | None) -> SlotFactors:
        """Before any row is seen. An earlier model's hold for as long as its columns' factors do."""
        factors = trial.objective.penalty_factors.unclaimed(self._shape.sparse)
        same = init is not None and init.settings.get("penalty_factors") == trial.settings.penalty_factors
        if same and init is not None and len(init.slot_factors) == len(factors):
            return init.slot_factors
        return factors

    def _continue(self, state: State, trial: Trial, init: Fitted, output: int) -> None:
        """Set a fresh state to an earlier model's. Another optimizer keeps the weights alone."""
        shape, rule, packed = self._shape, OPTIMIZERS[str(trial.settings.optimizer)], init.state[output]
        earlier = OPTIMIZERS[init.settings["optimizer"]]
        was_whitened = whitens(init.settings["optimizer"], init.settings["alpha"] * init.settings["l1_ratio"])
        if type(earlier) is type(rule) and was_whitened == (state.whitening is not None):
            state.tally[CLOCKS] = init.clocks[output]
        else:
            packed = np.transpose(rule.start(earlier.result(*packed.T)))
        unpack(shape, packed, state.table[:, :3])
        if change := intercept_shift(init.settings) - trial.objective.shift:
            state.table[shape.intercept, :3] = rule.start(
                rule.result(*state.table[shape.intercept, :3]) + change
            )

    def steps(self, position: Position) -> Generator[Position, None, None]:
        setup, running, executor = self._setup, position.running, self._executor
        updaters = [
            each for at in running for each in updaters_of(setup, setup.trials[at], position.trials[at].step)
        ]
        outputs = len(updaters) // len(running)
        states = [state for at in running for state in position.trials[at].states]
        arguments = setup, updaters, (position.buffer, states, position.scaling), position.epoch
        if not isinstance(executor, Threads):
            rounds = dealt_rounds(*arguments, executor, self._shared)
        elif setup.plan.lane_buffers:
            rounds = lane_rounds(*arguments, executor.count)
        else:
            rounds = local_rounds(*arguments, executor)
        del arguments  # so as not to keep old states alive
        with contextlib.closing(rounds):
            for buffer, states, scaling in rounds:
                moved = {
                    at: self._checked(position, at, tuple(states[number * outputs : (number + 1) * outputs]))
                    for number, at in enumerate(running)
                }
                position = position.updated(moved, buffer=buffer, scaling=scaling)
                yield position
                if position.running != running:
                    return

    def _checked(self, position: Position, at: int, states: States) -> TrialState:
        before, counts, shape = position.trials[at], self._setup.counts, self._shape
        loss = _mean_loss(states, before.states)
        if loss <= _DIVERGED_LOSS and all(
            np.isfinite(state.table[: shape.head, 0]).all() for state in states
        ):
            return replace(before, states=states)
        size = (
            states[0].tally[ws.PEAK] * shape.dense**0.5
            + counts.largest * (counts.nonzeros / counts.rows) ** 0.5
        )
        failure = divergence(self._setup.trials[at], before.step, position.epoch, loss, max(1.0, size))
        return replace(before, stopped=True, failure=failure)

    def totals(self, states: States) -> Totals:
        return Totals(int(states[0].tally[ws.ROWS]), _mean_loss(states), int(states[0].tally[ws.MISSING]))

    def next_epoch(self, states: States) -> States:
        return tuple(state.with_totals_cleared() for state in states)

    def weights(self, trial: Trial, states: States, scaling: Scaling) -> Linear:
        rule = OPTIMIZERS[str(trial.settings.optimizer)]
        linear = to_linear(rule, self._shape, scaling, states, trial.objective.shift)
        if not trial.objective.coupled:
            return linear
        with np.errstate(all="ignore"):
            parts = ("numeric", "indicator", "sparse")
            return replace(
                linear, **{name: trial.objective.centred(getattr(linear, name).T).T for name in parts}
            )

    def moved_to(self, trial: Trial, states: States, linear: Linear, scaling: Scaling) -> States:
        pairs = zip(updaters_of(self._setup, trial, 0.0), states, strict=True)
        return tuple(
            placed(*each, self._shape, scaling, linear, output, trial.objective.shift)
            for output, each in enumerate(pairs)
        )

    def arrays(self, states: States) -> dict[str, NDArray[Any]]:
        tables = [pack(self._shape, state.table[:, :3]) for state in states]
        factors = {"slot_factors": states[0].slot_factors} if len(states[0].slot_factors) else {}
        return (
            factors
            | whitening_arrays(states[0].whitening)
            | {
                "state": tables[0][None] if len(tables) == 1 else np.stack(tables),
                "sparse_ratios": np.array([state.sparse_ratio for state in states]),
                "clocks": np.stack([state.tally[CLOCKS] for state in states]),
                "totals": np.stack([state.tally[TOTALS] for state in states]),
                "pending": np.stack(
                    [
                        pack(self._shape, each.pending) if len(each.pending) else each.pending
                        for each in states
                    ]
                ),
            }
        )

    def restore(self, trial: Trial, arrays: Mapping[str, NDArray[Any]]) -> States:
        shape, rule, states = self._shape, OPTIMIZERS[str(trial.settings.optimizer)], []
        factors = arrays.get("slot_factors", np.empty(0, np.float32))
        if (factors.shape, factors.dtype) != (
            trial.objective.penalty_factors.unclaimed(shape.sparse).shape,
            np.float32,
        ):
            raise ValueError("the slots' penalty factors are not those of the settings")
        whitening = whitening_from(arrays, shape.dense)
        if (whitening is not None) != whitens(trial.settings.optimizer, trial.objective.l1):
            raise ValueError("the whitening is not that of the settings")
        ratios = arrays.get("sparse_ratios", np.ones(len(arrays["state"]))).tolist()
        for packed, clocks, totals, pending, ratio in zip(
            *(arrays[name] for name in ("state", "clocks", "totals", "pending")), ratios, strict=True
        ):
            state = replace(
                State.start(rule, shape, 0.0),
                pending=np.zeros(shape.size if len(pending) else 0),
                slot_factors=factors,
                whitening=whitening,
                sparse_ratio=ratio,
            )
            unpack(shape, packed, state.table[:, :3])
            unpack(shape, pending, state.pending)
            state.tally[CLOCKS], state.tally[TOTALS] = clocks, totals
            states.append(state)
        return tuple(states)


def _mean_loss(states: States, before: States = ()) -> float:
    now, then = (sum(state.tally[[ws.LOSS, ws.MASS]] for state in each) for each in (states, before))
    loss, mass = np.subtract(now, then)
    return float(loss / mass) if mass else 0.0


def divergence(trial: Trial, step: float, epoch: int, loss: float, size: float = 1.0) -> str:
    """`size` bounds the length of a row as the kernel sees it."""
    shown = f"the loss reached {loss:.3g}" if _DIVERGED_LOSS < loss < np.inf else "the numbers overflowed"
    # A loss that is bounded in slope grows in proportion to the step; others grow without limit.
    smaller = step / (10 ** math.ceil(math.log10(loss)) if _DIVERGED_LOSS < loss < 1e12 else 100)
    if not trial.settings.scale:  # Where the loss has curvature, a step past 2 / size^2 overshoots.
        smaller = min(smaller, 1 / size**2)
    scale = "" if trial.settings.scale else f", or leave out {option('scale', False)}"
    return (
        f"Training diverged in epoch {epoch + 1} with a step size of {step:g}: {shown}. "
        f"Try {option('learning_rate', float(f'{min(smaller, 0.01):.1g}'))}{scale}."
    )
