"""Finishing passes: L-BFGS over all the rows, from where SGD ended."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.scaling.dense import Scaling
from fastsgd.model.linear import Linear
from fastsgd.solve.lbfgs.search import Problem, Search, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.derivatives import Curvature, Sketch
from fastsgd.solve.objective.passes import Answer, FullPass, Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.stream.executors.base import Executor

_BYTES, _LANE_BYTES, _STEP_BYTES = 112, 24, 8  # for each weight: in all, a lane, and a step remembered
_FEWEST_STEPS, _MOST_STEPS = 2, 10


@dataclass(frozen=True)
class Iterate:
    coordinates: Coordinates
    factors: Floats  # of the penalty, by coordinate; empty until a pass has shown which slots are in use
    search: Search
    rows: int = 0  # in a pass

    def linear(self, objective: Objective) -> Linear:
        return self.coordinates.linear(self.search.point, objective.shift)


class LBFGS:
    """`room` is the memory for each trial. A sample of all the rows serves in place of the feed."""

    def __init__(self, full_pass: FullPass, sample: Sample, executor: Executor, room: float) -> None:
        self._pass, self._sample, self._executor, self._room = full_pass, sample, executor, room

    def start(self, objective: Objective, linear: Linear, scaling: Scaling) -> Iterate:
        coordinates = replace(self._sample.coordinates, scaling=scaling).covering(linear)
        return Iterate(
            coordinates,
            np.empty(0),
            Search.start(objective.centred(coordinates.point(linear, objective.shift))),
        )

    def shortage(self, iterate: Iterate) -> float:
        """How many more bytes it would need, if any."""
        each = _BYTES + _LANE_BYTES * self._pass.plan.lanes + _STEP_BYTES * _FEWEST_STEPS
        return max(0, each * iterate.search.point.size - self._room)

    def problem(self, objective: Objective, iterate: Iterate) -> Problem:
        point, rows, lanes = iterate.search.point, self._sample.rows, self._pass.plan.lanes
        spare = self._room - (_BYTES + _LANE_BYTES * lanes) * point.size
        steps = int(np.clip(spare / 2 / (_STEP_BYTES * point.size), _FEWEST_STEPS, _MOST_STEPS))
        sketch = Sketch.of(
            iterate.coordinates,
            self._pass.feed.rows,
            len(rows.indices) / len(rows),
            point.shape[1],
            spare / 2,
        )
        return Problem.of(objective, iterate.factors, sketch, steps)

    def step(self, trials: list[tuple[Objective, Iterate]]) -> list[Iterate]:
        """One pass, for all of these."""
        queries = [
            Query(
                objective,
                each.coordinates,
                each.search.proposal,
                each.search.wanted(self.problem(objective, each)),
                each.search.width,
                explores=not len(each.factors),
            )
            for objective, each in trials
        ]
        if self._sample.is_whole:
            answers = [self._from_sample(query) for query in queries]
        else:
            answers = self._pass.answers(queries, self._executor)
        return [self._advanced(*trial, answer) for trial, answer in zip(trials, answers, strict=True)]

    def _from_sample(self, query: Query) -> Answer:
        self._sample = sample = self._sample.over(query.coordinates)
        found = sample.derivatives(query.objective, query.point, query.sketch, query.width)
        return Answer(
            found,
            None,
            sample.claimed(query.objective.penalty_factors) if query.explores else np.empty(0, np.float32),
        )

    def _advanced(self, objective: Objective, iterate: Iterate, answer: Answer) -> Iterate:
        coordinates, search = iterate.coordinates, iterate.search
        iterate = replace(iterate, rows=answer.derivatives.rows)
        if answer.unknown is not None and answer.unknown.any():  # Their weights are 0, so the loss stands.
            coordinates = coordinates.extended(answer.unknown)
            point = np.pad(search.point, ((0, coordinates.size - len(search.point)), (0, 0)))
            iterate = replace(
                iterate,
                coordinates=coordinates,
                search=replace(Search.start(point), seen_loss=answer.derivatives.loss),
            )
        if not len(iterate.factors):
            iterate = replace(iterate, factors=coordinates.factors(objective.penalty_factors, answer.claimed))
        if iterate.search is not search:
            return iterate
        return replace(iterate, search=advanced(self.problem(objective, iterate), search, answer.derivatives))


def arrays_of(iterate: Iterate) -> dict[str, NDArray[Any]]:
    """As a checkpoint holds it."""
    search = dict(vars(iterate.search))
    curvature = (
        {f"curvature/{name}": value for name, value in vars(found).items()}
        if (found := search.pop("curvature"))
        else {}
    )
    own = {"used": iterate.coordinates.used, "factors": iterate.factors, "rows": iterate.rows}
    return {name: np.asarray(value) for name, value in (own | search | curvature).items()}


def iterate_from(
    arrays: Mapping[str, NDArray[Any]], scaling: Scaling, slots: int, intercept: bool
) -> Iterate:
    values: dict[str, Any] = {each.name: arrays.get(each.name) for each in fields(Search)}
    values |= {name: tuple(values[name]) for name in ("moves", "changes")}
    values |= {name: values[name].item() for name in ("width", "passes")}
    if "curvature/head" in arrays:
        values["curvature"] = Curvature(*(arrays[f"curvature/{each.name}"] for each in fields(Curvature)))
    coordinates = Coordinates(scaling, slots, intercept, arrays["used"])
    return Iterate(coordinates, arrays["factors"], Search(**values), int(arrays["rows"]))
