"""Making each trial of a problem: its settings in force, its prior, and the state that it starts from."""

import functools
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.core.slot_index import SlotIndex
from fastsgd.features.scaling.dense import find_near_rows
from fastsgd.features.scaling.scaling import far_limit
from fastsgd.solve.intercept import InterceptRule
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.memory import Memory
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.optimizers import OPTIMIZERS, whitens
from fastsgd.solve.prior.faint import ReadAll
from fastsgd.solve.prior.frequencies import Redraw
from fastsgd.solve.prior.learning import FEWEST_ROWS, Prior, learn_prior
from fastsgd.solve.problem import Problem, Trial, Units
from fastsgd.solve.sgd.state import State
from fastsgd.solve.sgd.step_search import search_step
from fastsgd.solve.sgd.updater import Updater, with_mixing
from fastsgd.solve.sgd.whitening import Whitening, fit_whitening
from fastsgd.training import defaults
from fastsgd.training.carrying import Carried
from fastsgd.training.features import in_force
from fastsgd.training.origin import RunOrigin
from fastsgd.training.past import compare_weights
from fastsgd.training.penalties import find_new_groups, revise_precisions, settle_penalties, undo_discounts
from fastsgd.training.remembering import restore_memory, restore_optimizer
from fastsgd.training.scan import TrainingSet

_SUMMING_BATCH = (
    256  # rows whose gradient is summed in float32 before it is added to a large batch's, in float64
)


def measure_worth(settings: Settings, data: TrainingSet, sample: Sample, rows: float) -> float:
    """Give what each of so many rows tells, as a share of what it would under equal weights of rows and classes."""
    objective = data.targets.state_plainly(settings, data.features, sample.coordinates.scaling)
    return sample.count_effective_rows(objective)[1] / rows


@dataclass
class TrialMaker:
    """Holds what the trials share, so that it is worked out once. The `problem` has no trials yet."""

    data: TrainingSet
    problem: Problem
    sample: Sample
    uniform: Rows
    origin: RunOrigin
    carried: Carried | None
    read_all: ReadAll
    redraw: Redraw

    def __post_init__(self) -> None:
        # Trials that weigh the rows alike share a prior.
        self._priors: dict[tuple[bytes, bool, bool], Prior | None] = {}
        self._whitening: Future[Whitening] | None = None

    def make(self, given: Settings) -> tuple[Trial, State]:
        problem, origin = self.problem, self.origin
        given = in_force(given, origin.earlier, problem.features) if origin.earlier else given
        newton = defaults.takes_newton_steps(
            given, problem, measure_worth(given, self.data, self.sample, problem.rows)
        )
        chosen = defaults.choose(given, problem, defaults.batch_size(origin.candidates, self.data), newton)
        settings = replace(given, **chosen)
        if self.sample.threads > 1 and defaults.is_whitened(settings, problem.features):
            self.start_whitening()  # The prior begins with work for one thread.
        state, units = self._blank_state(settings), self._compare_weights(settings)
        tightened, evidence = 1.0, origin.evidence
        if given.alpha is None and (objective := self._objective(settings)).loss.ranks_models:
            key = objective.factors.tobytes(), settings.tol is not None, not given.penalty_factors
            found, evidence = settle_penalties(
                settings,
                objective,
                problem,
                units,
                lambda: self._learn_prior(objective, key),
                origin.earlier,
                find_new_groups(problem.features, self.carried, self.sample.rows),
                functools.partial(self._revise, settings, objective, state, units),
            )
            if prior := self._priors.get(key):
                tightened = prior.tightened
            settings = replace(settings, **found)
            chosen |= {"penalty_factors": None} if found and not given.penalty_factors else {}
        updater = self._make_updater(settings, newton)
        memory = self._start(state, settings, updater, units)
        intercept = None
        if memory and settings.fit_intercept and settings.tol is not None:  # Only finishing passes need it.
            intercept = InterceptRule.of(memory, self.sample, updater.objective, problem.features, state)
        names = tuple(chosen) if origin.chosen is None else origin.chosen
        settings = replace(settings, learning_rate=updater.step)
        return Trial(settings, names, updater, memory, intercept, tightened, units, evidence), state

    def _compare_weights(self, settings: Settings) -> Units:
        return compare_weights(self.problem, self.data.targets, settings, self.origin.earlier)

    def _objective(self, settings: Settings) -> Objective:
        problem = self.problem
        share = (1 - self.origin.held_out) * problem.past.repeats.worth
        mean = self._compare_weights(settings).mean_weight
        return self.data.targets.objective(settings, problem.features, problem.scaling, share, mean)

    def _near(self, rows: Rows) -> Any:
        return find_near_rows(self.problem.scaling, rows) if self.origin.candidates[0].scale else None

    @functools.cached_property
    def _near_rows(self) -> Rows:
        return self.uniform if (near := self._near(self.uniform)) is None else self.uniform.take(near)

    def _learn_prior(self, objective: Objective, key: tuple[bytes, bool, bool]) -> Prior | None:
        """A run that is held to its epochs makes no passes for its prior either."""
        _, may_pass, discounts = key

        def prepare(sample: Sample) -> Sample:
            if (near := self._near(sample.rows)) is not None:
                sample = replace(sample.subset(near), room=sample.room)
            return undo_discounts(sample, self.problem.features) if discounts else sample

        if np.ptp(objective.numbers[self.sample.rows.codes]) == 0:
            return None
        if key not in self._priors:
            self._priors[key] = learn_prior(
                prepare(self.sample),
                lambda unit: prepare(self.redraw(unit)),
                objective,
                self.problem.features.words,
                self.data.footprint.slots,
                self.read_all if may_pass else None,
            )
        return self._priors[key]

    def _revise(
        self,
        settings: Settings,
        objective: Objective,
        state: State,
        units: Units,
        precisions: Floats,
        evidence: float,
    ) -> Floats:
        """Only finishing passes weigh the memory against a prior, so only they can follow a new one."""
        if self.carried is None or settings.tol is None or settings.penalty_factors:
            return precisions
        # Repeats would always call for a looser one, and a few rows may call for any.
        if self.problem.past.repeats.share or len(self.sample.rows) < FEWEST_ROWS:
            return precisions
        # The curvature of a kink tells nothing of the evidence, and that under new class weights is a guess.
        if objective.loss.has_kink or units.gain != 1:
            return precisions
        rows, share = self.sample.coordinates.find_rows(state.index), self.problem.past.own_share
        return revise_precisions(
            precisions, evidence, self.sample, objective, self.problem.features, self.carried, rows, share
        )

    def start_whitening(self) -> Future[Whitening]:
        """Begin to find it, unless that is done."""
        self._whitening = self._whitening or self.sample.helper.submit(self._find_whitening, self._near_rows)
        return self._whitening

    def _find_whitening(self, rows: Rows) -> Whitening:
        """An earlier model's holds until the scales change, or there are many more rows to fit one on."""
        scaling, earlier, settings = self.problem.scaling, self.origin.earlier, self.origin.candidates[0]
        if found := Whitening.from_arrays(self.origin.whitening, len(scaling.scale)):
            return found
        if earlier and np.array_equal(earlier.scaling.scale, scaling.scale):
            found = Whitening.from_arrays(earlier.state, len(scaling.scale))
        if found and 4 * found.rows > len(rows):
            return found
        matrix = scaling.transform(rows).dense
        return fit_whitening(matrix, scaling, scaled=settings.scale, intercept=settings.fit_intercept)

    def _make_updater(self, settings: Settings, newton: bool) -> Updater:
        problem, objective, plan = self.problem, self._objective(settings), self.problem.plan
        updater = Updater(
            objective,
            problem.scaling,
            str(settings.optimizer),
            settings.learning_rate or 0.0,
            str(settings.schedule),
            _SUMMING_BATCH if plan.accumulates else plan.batch,
            far_limit(problem.rows, settings.scale),
        )
        if whitens(settings.optimizer, objective.l1):
            words, whitening = problem.features.words, self.start_whitening().result()
            share = min(1.0, updater.step / defaults.find_step(updater.optimizer, problem))
            return with_mixing(
                updater, whitening, self._near_rows, problem.past.rows_seen, words, share * newton
            )
        updater = replace(updater, boost=defaults.find_boost(problem.features))
        if updater.step:
            return updater
        return replace(
            updater, step=search_step(self._near_rows, updater, problem.features.slots, plan.batch)
        )

    def _blank_state(self, settings: Settings) -> State:
        """Give a row to the earlier slots, or else to those of the effects; and then to the sample's."""
        features, scaling, slots = self.problem.features, self.problem.scaling, None
        if features.kind != "indexed" and features.slots:
            slots = np.arange(features.hashed_slots, features.slots, dtype=np.uint32)
            slots = SlotIndex(
                np.concatenate(
                    [
                        self.carried.slots if self.carried else slots,
                        scaling.dense_slots,
                        self.sample.rows.slots,
                    ]
                )
            ).slots
        shape = Shape(
            len(scaling.scale), features.slots if slots is None else len(slots), self.sample.outputs
        )
        return State.start(OPTIMIZERS[str(settings.optimizer)], shape, slots)

    def _start(self, state: State, settings: Settings, updater: Updater, units: Units) -> Memory | None:
        """Set the state to the best constant, or to the earlier model, and give the memory of that."""
        objective, carried, earlier = updater.objective, self.carried, self.origin.earlier
        if carried:
            state.fields[: len(carried.fields)] = carried.fields
        if state.index is not None:
            objective.penalty_factors.claim(
                state.fields, state.index.find(self.sample.rows.slots), self.sample.rows.fields
            )
        if not (carried and earlier):
            state.cells[state.shape.intercept] = np.broadcast_arrays(*updater.rule.start(objective.constants))
            return None
        past = self.problem.past
        restore_optimizer(state, updater, earlier, carried, past.fading)
        return restore_memory(state, updater, carried, past, units, self.sample, settings.tol is not None)
