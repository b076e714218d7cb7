"""Finishing passes: L-BFGS over all the rows, from where SGD ended, for as long as they are worth making."""

import functools
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from fastsgd.render.progress import Progress
from fastsgd.solve.gap import Gap, estimate_shortfall, measure_gap, measure_slots
from fastsgd.solve.growth import find_growth, measure_growth
from fastsgd.solve.lbfgs.overruled import make_up
from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced
from fastsgd.solve.memory import Memory
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.fixed import FixedSlots, keep_commonest
from fastsgd.solve.objective.passes import FullPass, Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.overlap import slots_overlap
from fastsgd.solve.position import Ending, Iterate, Position, Records, TrialState, read_weights
from fastsgd.solve.problem import Problem
from fastsgd.solve.sgd.state import State
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.budget import Budget

_BYTES_A_WEIGHT, _LANE_BYTES, _STEP_BYTES = 112, 24, 8  # in all, for a lane, and for a step remembered
_FEWEST_STEPS, _MOST_STEPS = 2, 10
FINISHING_BYTES = (
    _BYTES_A_WEIGHT + 2 * _LANE_BYTES + _STEP_BYTES * _FEWEST_STEPS
)  # for a weight, at the least
EPOCHS_ALONE = 3  # of SGD, that serve where memory leaves no room for finishing passes
_FIXED_BYTES = 56  # for a weight that passes leave as it is
_LEAST_SHARE = 0.05  # of the slots, that passes move. The room kept for the finished model holds so many.
_CHEAP_PASS = 30_000_000  # multiplications


class LBFGSSolver:
    """A sample of all the rows serves in place of the feed.

    `measures` asks for the gap even where no pass may follow.
    """

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        executor: Executor,
        budget: Budget,
        progress: Progress,
        measures: bool,
    ) -> None:
        self._problem, self._sample, self._executor = problem, sample, executor
        self._progress, self._measures = progress, measures
        self._pass = FullPass.of(problem, budget)
        spare = budget.working - problem.feed.held_bytes - self._pass.buffers_bytes
        self._room = spare * 0.8 / len(problem.trials)
        self._subproblems: dict[int, tuple[Subproblem, Memory | None, FixedSlots | None]] = {}

    @functools.cached_property
    def _overlap(self) -> bool:
        """Effects overlap by design, but have so few slots that the head holds them."""
        features = self._problem.features
        fields = len(features.sources) if features.kind == "columns" else len(features.words)
        return fields > 0 and slots_overlap(self._sample, fields)

    def begin(self, position: Position) -> Position:
        waiting = [
            at
            for at, trial in enumerate(position.trials)
            if not (trial.failure or trial.ending or trial.iterate)
        ]
        return position.updated({at: self._begin(at, position) for at in waiting}) if waiting else position

    def _begin(self, at: int, position: Position) -> TrialState:
        """End the trial, where no pass may follow or none is needed; or make it ready for one."""
        problem, sample, own = self._problem, self._sample, position.trials[at]
        trial, state = problem.trials[at], own.state
        settings, objective, tol = trial.settings, trial.objective, trial.settings.tol or 0.0
        may_go_on = settings.tol is not None and len(own.history) < (settings.epochs or 0)
        if own.best:
            return replace(own, ending=Ending("patience" if own.stopped else "epochs"))
        # The sample is no judge of a model that remembers other rows, and the perceptron's optimum is zero.
        judges = trial.memory is None and objective.loss.ranks_models
        weights = read_weights(problem, at, own)
        if judges and (iterate := make_up(problem, trial, state, sample, weights)):
            weights = read_weights(problem, at, own := replace(own, iterate=iterate))
        if not (may_go_on or (self._measures and judges)) or not np.isfinite(weights).all():
            return replace(own, ending=Ending())

        # The sample lacks some of the far cells, and overstates the others.
        misleads = state.far.any() and not sample.is_whole
        has_tail = sample.sketch(sample.outputs).head < sample.coordinates.size
        is_free = may_go_on and judges and has_tail and "tol" in trial.chosen and not sample.is_whole
        is_free &= problem.plan.shuffle and not problem.feed.is_sorted
        is_enough, gap = is_free and self._has_learned_slots(at, own, weights), None
        # That speaks for the slots alone. The sample must show that the dense weights lack nothing either.
        checks_head = is_enough and state.shape.dense > 0
        if checks_head or (judges and not misleads and not (may_go_on and (sample.is_whole or has_tail))):
            gap = measure_gap(sample, objective, weights, state.pack_factors(trial.updater), state.index)
        if is_enough and (not checks_head or (gap is not None and gap.least <= tol)):
            return replace(own, ending=Ending("gain"))
        ending = self._report(gap)
        if gap is not None and gap.is_complete and gap.estimate + 2 * gap.error <= tol:
            return replace(own, ending=ending._replace(reason="tol"))
        if not may_go_on:
            return replace(own, ending=ending)

        coordinates, shortage = self._fit_in_memory(at, state, self._find_coordinates(at, position))
        if coordinates is None:
            # Growing all the weights takes no room, and is much of what passes would do.
            if judges and not misleads and not own.iterate:
                factors = state.pack_factors(trial.updater)
                if growth := find_growth(sample, objective, weights, factors, state.index, tol / 5):
                    own, ending = replace(own, growth=growth), Ending()
            return replace(own, ending=ending._replace(reason="memory", shortage=shortage))
        search = Search.start(weights[coordinates.find_rows(state.index)])
        return replace(own, iterate=Iterate(coordinates, search, shortage))

    def _fit_in_memory(self, at: int, state: State, wanted: Coordinates) -> tuple[Coordinates | None, float]:
        """Give the coordinates that passes can move, and the bytes that they lack to move all those wanted.

        What an epoch or two leave undone in a text lies mostly in its common slots, so the others can stay fixed.
        """
        problem, trial = self._problem, self._problem.trials[at]
        each = _BYTES_A_WEIGHT + _LANE_BYTES * self._pass.plan.lanes + _STEP_BYTES * _FEWEST_STEPS
        if (shortage := each * wanted.size * problem.outputs - self._room) <= 0:
            return wanted, 0.0
        least = _LEAST_SHARE * len(wanted.used)
        pays = problem.features.text and problem.epochs < EPOCHS_ALONE and least > wanted.dense
        if not pays or state.index is None or trial.memory:
            return None, shortage
        count = int(max(least, len(wanted.used) - shortage / problem.outputs / (each - _FIXED_BYTES)))
        return keep_commonest(wanted, state.index, measure_slots(problem, trial, state), count), shortage

    def _has_learned_slots(self, at: int, own: TrialState, weights: Floats) -> bool:
        """Tell whether passes would gain next to nothing on new rows from the slots that SGD has left.

        That is known only where each column has one value a row. Otherwise a long move of many slots together may
        weigh the length of a text, or a level that one-hot rows leave out, and SGD hardly begins it.
        """
        problem, sample, state = self._problem, self._sample, own.state
        trial, rows, coordinates = problem.trials[at], sample.rows, sample.coordinates
        if problem.features.kind != "columns":
            return False
        uses = np.bincount(coordinates.find(rows.slots), rows.count_uses(), coordinates.size)
        if not sample.find_single(uses)[1 : 1 + len(problem.features.sources)].all():
            return False
        tol = trial.settings.tol or 0
        if not estimate_shortfall(problem, trial, state, own.history, sample) <= tol or self._overlap:
            return False
        factors = state.pack_factors(trial.updater)
        return measure_growth(sample, trial.objective, weights, factors, state.index) <= tol

    def _report(self, gap: Gap | None) -> Ending:
        """A gap counts as measured where sampling errs by no more than a quarter of it, or a quarter of a point."""
        if gap is None:
            return Ending()
        if gap.is_complete and gap.error <= max(gap.estimate / 4, 0.0025):
            return Ending(
                gap=float(gap.estimate), measured_on="all rows" if self._sample.is_whole else "sample"
            )
        return Ending(least=gap.least)

    def _find_coordinates(self, at: int, position: Position) -> Coordinates:
        """Give one to every weight that this run's rows use. The others stay where they are."""
        trial, state, whole = self._problem.trials[at], position.trials[at].state, self._sample.is_whole
        shape, first = state.shape, 2 * state.shape.dense + 1
        cells = state.cells[shape.slots]
        before = cells[:0] if trial.memory is None else trial.memory.cells[first:]
        used = np.full(len(cells), state.index is not None and not whole)
        used[: len(before)] = (cells[: len(before)] != before).any(axis=(1, 2))
        if state.index is None:
            blank = np.array(trial.updater.rule.start(0.0))[:, None]
            used[len(before) :] = (cells[len(before) :] != blank).any(axis=(1, 2))
        slots = np.flatnonzero(used) if state.index is None else np.sort(state.slots[used])
        may_miss = np.full(
            shape.dense, not whole and (position.missing > 0 or trial.settings.negative_rate < 1)
        )
        # What the earlier rows' indicators share with the intercept may have to be told apart now.
        if trial.memory:
            may_miss |= trial.memory.hessian.diagonal[shape.dense : first - 1].any(axis=1)
        return self._sample.coordinates.extended(slots.astype(np.uint32), may_miss)

    def find_running(self, position: Position) -> list[int]:
        return [at for at, trial in enumerate(position.trials) if trial.iterate and not trial.ending]

    def make_pass(self, position: Position) -> Generator[Position, None, tuple[Position, Records]]:
        yield from ()  # A pass is a single step.
        running, rows = self.find_running(position), self._problem.plan.rows
        self._progress.stage(f"Finishing pass {position.epoch + 1 - self._problem.epochs}", rows)
        iterates = {at: iterate for at in running if (iterate := position.trials[at].iterate)}
        queries = []
        for at, (coordinates, search, _) in iterates.items():
            subproblem, _, fixed = self._prepare(at, position.trials[at], iterates[at])
            wanted = search.wanted(subproblem)
            queries.append(
                Query(subproblem.objective, coordinates, search.proposal, wanted, search.width, fixed=fixed)
            )
        if self._sample.is_whole and not any(query.fixed for query in queries):
            answers = [
                self._sample.over(query.coordinates).derivatives(
                    query.objective, query.point, query.sketch, query.width
                )
                for query in queries
            ]
        else:
            answers = self._pass.answer(queries, self._executor)

        moved, records = {}, {}
        for (at, (coordinates, search, shortage)), found in zip(iterates.items(), answers, strict=True):
            subproblem, memory, _ = self._subproblems[at]
            if memory:
                memory.add_to(found, search.proposal, subproblem.objective)
            search = advanced(subproblem, search, found)
            loss = search.seen_loss - (memory.measure(search.point, subproblem.objective)[0] if memory else 0)
            records[at] = {"rows": found.rows, "loss": float(np.mean(loss))}
            ending = self._judge(at, subproblem, search, len(position.trials[at].history) + 1)
            if ending and shortage:  # The gap is only that of the weights that moved.
                ending = Ending("memory", least=ending.gap or 0.0, shortage=shortage)
            moved[at] = replace(
                position.trials[at], iterate=Iterate(coordinates, search, shortage), ending=ending
            )
        self._progress.advance(rows, min(record["loss"] for record in records.values()))
        return position.updated(moved), records

    def _prepare(
        self, at: int, own: TrialState, iterate: Iterate
    ) -> tuple[Subproblem, Memory | None, FixedSlots | None]:
        """State the trial's objective over its coordinates, once."""
        if at not in self._subproblems:
            trial, state, sample = self._problem.trials[at], own.state, self._sample.rows
            coordinates, fixed, room = iterate.coordinates, None, self._room
            if iterate.shortage and state.index is not None:
                fixed = FixedSlots.of(read_weights(self._problem, at, own), state.index, coordinates.scaling)
                room -= _FIXED_BYTES * (len(state.index) - len(coordinates.used)) * trial.objective.outputs
            objective, rows, size = trial.objective, coordinates.find_rows(state.index), coordinates.size
            spare = room - (_BYTES_A_WEIGHT + _LANE_BYTES * self._pass.plan.lanes) * size * objective.outputs
            steps = int(
                np.clip(spare / 2 / (_STEP_BYTES * size * objective.outputs), _FEWEST_STEPS, _MOST_STEPS)
            )
            nonzeros = len(sample.indices) / len(sample)
            sketch = Sketch.of(coordinates, self._pass.feed.rows, nonzeros, objective.outputs, spare / 2)
            factors = state.pack_factors(trial.updater)[rows].astype(np.float64)
            memory = trial.memory and trial.memory.restricted(
                rows, objective.mass, self._sample.over(coordinates)
            )
            # The penalty is on the mean loss of all the rows, and a pass gives that of this run's.
            subproblem = Subproblem.of(
                objective, factors * (1 + (memory.rows if memory else 0)), sketch, steps
            )
            if memory:
                subproblem = subproblem._replace(remembered=subproblem.penalty(memory.point))
            elif not (objective.l1 or objective.loss.has_kink):
                subproblem = subproblem._replace(grows=True)
                if sketch.head < size and not self._sample.is_whole:
                    bend = functools.partial(_estimate_bend, self._sample, coordinates, objective)
                    subproblem = subproblem._replace(estimate_bend=bend)
            self._subproblems[at] = subproblem, memory, fixed
        return self._subproblems[at]

    def _judge(self, at: int, subproblem: Subproblem, search: Search, passes: int) -> Ending | None:
        """The gap is an estimate, so the aim is below `tol`; and well below it where passes are cheap."""
        trial, sample = self._problem.trials[at], self._sample
        tol, gap = trial.settings.tol or 0, search.relative_gap(subproblem)
        work = (len(sample.rows) * sample.coordinates.dense + len(sample.rows.indices)) * sample.outputs
        cheap = sample.is_whole and work <= _CHEAP_PASS and not trial.objective.loss.has_kink
        ending = Ending(gap=gap, measured_on="all rows") if np.isfinite(gap) else Ending()
        aim, gain = tol / (10 if cheap else 2), search.relative_gain(subproblem)
        # Where slots overlap, as runs of characters do, one estimate may be a tenth of the next.
        is_restless = cheap and not subproblem.is_newton and aim < gain < np.inf
        if (search.has_converged(subproblem, aim) and not is_restless) or search.is_stuck:
            return ending._replace(reason="tol")
        is_exact = subproblem.sketch.rank == len(subproblem.l2)
        if is_exact and subproblem.sketch.shared:
            # Much of the gap that SGD leaves a softmax is noise, which new rows do not share. But a Hessian that
            # classes share bounds nothing, so once a step has been made, its own gain counts.
            if not np.isfinite(gain):
                gain = gap if subproblem.objective.coupled else 2 * gap
            # New rows do share what longer weights gain, and pay none of the penalty that hides it in the gap.
            if subproblem.grows:
                gain = max(gain, search.relative_growth(subproblem))
        elif is_exact or np.isfinite(gain):  # A diagonal must be tried once to be believed.
            gain = min(gain, 2 * gap)  # by convexity
        is_spent = "tol" in trial.chosen and not sample.is_whole and max(gap, gain) <= tol
        # A head of low rank may hide nine tenths of the gap. Slots that overlap keep gaining after a small step.
        is_spent &= subproblem.sketch.rank == subproblem.sketch.head
        if is_spent and (is_exact or not self._overlap or search.has_converged(subproblem, tol)):
            return ending._replace(reason="gain")
        return ending if passes >= (trial.settings.epochs or 0) else None


def _estimate_bend(
    sample: Sample, coordinates: Coordinates, objective: Objective, point: Floats, step: Floats
) -> Floats:
    """A copy of the sample serves, so that none of its tiles is held through the next pass."""
    return replace(sample, coordinates=coordinates).estimate_bend(sample.weighed(objective), point, step)
