"""L-BFGS as a pure function of one pass: a search and the derivatives at its proposal give the next search.

Each output has its own line search, and all share the passes. Where the preconditioner holds the whole
Hessian this is Newton's method. An L1 penalty is handled within an orthant (Andrew and Gao, 2007).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.solve.kernels.quasi_newton import add_step, make_block, measure_step
from fastsgd.solve.lbfgs.lasso import descend
from fastsgd.solve.lbfgs.preconditioner import Preconditioner, head_hessian
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Curvature, Derivatives, Sketch

_REFRESH = 4  # passes between two measurements of a curvature that is only a guide
_FIRST_WIDTH = 0.25
_SUFFICIENT = 1e-4  # of the decrease that the slope promises
_ROUNDING = 2e-7  # of a loss, whose terms are worked out in float32. Equal rows all err the same way.
_LENGTHENING = 2.5  # of the step, after one that had to be shortened
_STRETCH = 0.1, 4.0  # the range of a step that the sample chooses, in full steps
_MOST_GROWTH = 0.5  # of all the weights in one step
_L1_REACH = 0.05  # of the largest weight, that L1 alone may move one in a step under a partial Hessian
_FAR = 512.0**2  # a squared scaled value whose loss is as good as a wall at a weight of 0
_RECENT, _TINY = 4, 1e-300
_TAILED = 32.0**2  # a squared scaled value, and a squared change of a margin, that call for damping


class Subproblem(NamedTuple):
    """The objective over some coordinates."""

    objective: Objective
    l1: Floats  # (coordinates, 1)
    l2: Floats
    sketch: Sketch
    steps: int  # that L-BFGS keeps
    # Where the loss includes a memory of earlier rows: the penalty on the weights that those rows gave.
    remembered: Floats | None = None
    grows: bool = False  # whether to try steps along the weights themselves. The prior's rough fits do not.
    # From a point and a step: an estimate of the loss's second derivative along it, which takes no pass.
    estimate_bend: Callable[[Floats, Floats], Floats] | None = None

    @classmethod
    def of(cls, objective: Objective, factors: Floats, sketch: Sketch, steps: int = 10) -> "Subproblem":
        return cls(objective, objective.l1 * factors[:, None], objective.l2 * factors[:, None], sketch, steps)

    @property
    def is_newton(self) -> bool:
        return self.sketch.rank == len(self.l2) and not (self.objective.coupled or self.sketch.shared)

    def penalty(self, point: Floats) -> Floats:
        l1 = self.l1[:, 0] @ np.abs(point) if self.objective.l1 else 0
        return self.couple(self.l2[:, 0] @ np.square(point) / 2 + l1)

    def couple(self, sums: Floats) -> Floats:
        """Give coupled outputs, which are the last axis, the total of their sums, so that they step as one."""
        return np.zeros_like(sums) + sums.sum(axis=-1, keepdims=True) if self.objective.coupled else sums

    def dot(self, left: NDArray[np.floating], right: NDArray[np.floating]) -> Floats:
        """Give the product for each output, or the total of coupled ones."""
        if left.shape[1] == 1 or self.objective.coupled:
            return np.full(left.shape[1], np.vdot(left, right), np.float64)
        return np.einsum("jk,jk->k", left, right, dtype=np.float64)


@dataclass(frozen=True)
class Search:
    """Plain arrays, with a last axis for the outputs. The loss and its derivatives leave out the penalty."""

    point: Floats  # the best so far
    proposal: Floats  # to be measured by the next pass
    loss: Floats  # infinite until the point has been measured
    seen_loss: Floats  # the latest that is known, which outlives a fresh start
    gradient: Floats
    slack: Floats
    bend: Floats  # of the loss along the point itself
    gap: Floats  # how far the point's objective is estimated to lie above the optimum
    decreases: Floats  # (steps, outputs): of the objective, in the latest steps
    length: Floats  # of the proposed step, as a share of the full one
    moves: tuple[NDArray[np.float32], ...] = ()  # of the point in the latest steps
    changes: tuple[NDArray[np.float32], ...] = ()  # of the gradient
    curvature: Curvature | None = None
    width: float = _FIRST_WIDTH
    passes: int = 0
    damping: float = 0.0  # curvature that a step assumes for each dense column, in its largest square
    inverse: Preconditioner | None = None  # of the latest proposal, which may serve the next

    @classmethod
    def start(cls, point: Floats) -> "Search":
        unknown = np.full(point.shape[1], np.inf)
        zeros = np.zeros(len(unknown))
        return cls(
            point,
            point,
            unknown,
            unknown,
            np.zeros(point.shape),
            zeros,
            unknown,
            unknown,
            np.zeros((0, len(zeros))),
            zeros + 1,
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Give the search as a checkpoint holds it."""
        values = {name: value for name, value in vars(self).items() if name != "inverse"}
        if curvature := values.pop("curvature"):
            values |= {
                f"curvature/{field.name}": getattr(curvature, field.name) for field in fields(curvature)
            }
        return {name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "Search":
        values: dict[str, Any] = {field.name: arrays.get(field.name) for field in fields(cls)}
        values |= {name: tuple(values[name]) for name in ("moves", "changes")}
        values |= {name: values[name].item() for name in ("width", "passes")}
        values["damping"] = float(arrays.get("damping", 0.0))
        values["bend"] = arrays.get("bend", np.full_like(values["loss"], np.inf))
        if "curvature/head" in arrays:
            values["curvature"] = Curvature(
                *(arrays[f"curvature/{field.name}"] for field in fields(Curvature))
            )
        return cls(**values)

    @property
    def is_stuck(self) -> bool:
        """Whether rounding leaves no step that could help."""
        return bool(np.isfinite(self.loss).all()) and all(
            (np.abs(self.proposal[rows] - self.point[rows]) <= 1e-14 * np.abs(self.point[rows])).all()
            for rows in (slice(1), slice(None))  # The intercept alone nearly always settles it.
        )

    def wanted(self, problem: Subproblem) -> Sketch | None:
        """What the next pass should measure of the curvature."""
        due = problem.is_newton or self.passes % _REFRESH == 0 or np.isinf(self.loss).any()
        usual = 0.0 if self.curvature is None else float(self.curvature.diagonal[0].sum())
        usual = (
            0.0
            if problem.remembered is not None
            else usual / (len(self.loss) if problem.sketch.shared else 1)
        )
        return problem.sketch._replace(usual=usual) if due else None

    def value(self, problem: Subproblem) -> Floats:
        return self.loss + problem.penalty(self.point)

    def relative_gap(self, problem: Subproblem) -> float:
        """Give the gap as a share of the optimum's gain over a constant; infinite while it is unknown."""
        gap = float(np.mean(self.gap + self.slack))
        return gap / self._best_gain(problem) if np.isfinite(gap) else np.inf

    def relative_gain(self, problem: Subproblem) -> float:
        """Give likewise what the latest step gained."""
        return (
            float(np.mean(self.decreases[-1])) / self._best_gain(problem) if len(self.decreases) else np.inf
        )

    def relative_growth(self, problem: Subproblem) -> float:
        """Give likewise what the loss alone would gain if all the weights grew as far as the penalty lets them."""
        growth, gain = _find_growth(problem, self)
        paid = problem.penalty(self.point) * growth * (2 + growth)
        return float(np.mean(gain + paid)) / self._best_gain(problem)

    def _best_gain(self, problem: Subproblem) -> float:
        """New rows of a continued model may be too few, or too alike, to show any gain of their own."""
        baseline, least = problem.objective.baseline, float(np.mean(self.value(problem) - self.gap))
        if problem.remembered is None:
            return max(baseline - least, 1e-6 * baseline)
        return max(baseline + float(np.mean(problem.remembered)) - least, 0.02 * baseline)

    def has_converged(self, problem: Subproblem, tol: float) -> bool:
        """An estimate from part of the curvature is doubted until a few steps bear it out."""
        return (
            self.relative_gap(problem) * (1 if problem.is_newton or len(self.decreases) == _RECENT else 10)
            <= tol
        )


def _steepest(problem: Subproblem, point: Floats, gradient: Floats) -> Floats:
    """The objective's subgradient of least size."""
    gradient = gradient + problem.l2 * point
    if not problem.objective.l1:
        return gradient
    return np.where(
        point == 0,
        gradient - np.clip(gradient, -problem.l1, problem.l1),
        gradient + problem.l1 * np.sign(point),
    )


def advanced(problem: Subproblem, search: Search, found: Derivatives) -> Search:
    """Take the proposal where it is lower, and propose anew; else propose a shorter step."""
    move, unmeasured = search.proposal - search.point, np.isinf(search.loss)
    with np.errstate(all="ignore"):
        rise = found.loss + problem.penalty(search.proposal) - search.value(problem)
        slope = np.minimum(problem.dot(_steepest(problem, search.point, search.gradient), move), 0)
        taken = unmeasured | (rise <= _SUFFICIENT * slope + _ROUNDING * np.abs(search.loss))
        shorter = np.clip(np.nan_to_num(slope / (2 * (slope - rise))), 0.1, 0.5)

    def chosen(new: Floats, old: Floats) -> Floats:
        return new if taken.all() else np.where(taken, new, old)

    after = replace(
        search,
        point=chosen(search.proposal, search.point),
        loss=chosen(found.loss, search.loss),
        seen_loss=chosen(found.loss, search.loss),
        gradient=chosen(found.gradient, search.gradient),
        slack=chosen(found.slack, search.slack),
        bend=chosen(found.bend, search.bend),
        curvature=_chosen_curvature(taken, found.curvature, search.curvature),
        length=np.where(taken, np.minimum(1, _LENGTHENING * search.length), shorter * search.length),
        passes=search.passes + 1,
    )
    if not taken.any() and (damping := _find_damping(problem, search, move, rise - slope)):
        length = np.maximum(2 * shorter, 0.5) * search.length
        return proposed(problem, replace(after, damping=damping, length=length))
    after = replace(after, damping=search.damping / 2)
    if not taken.any():
        return replace(after, proposal=search.point + shorter * move)
    if not unmeasured.any():
        after = replace(after, decreases=np.vstack([search.decreases, -rise * taken])[-_RECENT:])
        if not problem.is_newton:
            moved, change = (
                each.astype(np.float32) for each in (move * taken, after.gradient - search.gradient)
            )
            after = replace(
                after,
                moves=(*search.moves, moved)[-problem.steps :],
                changes=(*search.changes, change)[-problem.steps :],
            )
    after = proposed(problem, after)
    if not (unmeasured.any() or problem.is_newton) and problem.sketch.head == len(problem.l2):
        # After a step that met a steep direction, L-BFGS takes all to be steep, and may see a fiftieth of the gap.
        # What the step did not gain of the gap before it is given up by degrees: by half, for a step of full length.
        left = (search.gap + rise * taken) * (1 - taken * search.length / 2)
        after = replace(after, gap=np.fmax(after.gap, left))
    if not taken.all():
        after = replace(after, proposal=chosen(after.proposal, search.point + shorter * move))
    if after.gap.sum() < after.slack.sum() / 2:  # The smoothing is now what hides most.
        return replace(
            Search.start(after.point), seen_loss=after.loss, width=after.width / 4, passes=after.passes
        )
    return after


def _find_damping(problem: Subproblem, search: Search, move: Floats, excess: Floats) -> float:
    """Blame a refused step on the heavy tails that it moved most, as Levenberg and Marquardt would. 0 if it has none.

    Rows far out have no curvature until their margins turn, and a shorter step would slow every other weight too.
    """
    if search.curvature is None or problem.objective.problems > 1 or problem.objective.l1:
        return 0.0
    peaks = search.curvature.peaks
    with np.errstate(over="ignore"):
        reach = peaks @ np.square(move[: len(peaks)]).sum(axis=1)
    is_tailed = peaks.max() > _TAILED and _TAILED < reach < np.inf and 0 < excess[0] < np.inf
    return float(search.damping + 2 * excess[0] / reach) if is_tailed else 0.0


def _chosen_curvature(
    taken: NDArray[np.bool_], new: Curvature | None, old: Curvature | None
) -> Curvature | None:
    if new is None or old is None or taken.all():
        return new or old
    own = taken if len(new.head) == len(taken) else np.array([taken.any()])
    cross, dense = np.where(taken, new.cross, old.cross), len(new.peaks)
    cross[:dense] = np.where(own, new.cross[:dense], old.cross[:dense])
    return Curvature(
        np.where(taken, new.diagonal, old.diagonal),
        cross,
        np.where(own[:, None, None], new.head, old.head),
        np.where(own, new.head_diagonal, old.head_diagonal),
        new.peaks,
    )


def proposed(problem: Subproblem, search: Search) -> Search:
    """With a full step from its point as the proposal, and the gap that this step implies."""
    assert search.curvature is not None
    point, steepest = search.point, _steepest(problem, search.point, search.gradient)
    free = (point != 0) | (steepest != 0) | (problem.l1 == 0) if problem.objective.l1 else None
    target = (
        _lasso_target(problem, search)
        if free is not None
        and problem.sketch.rank == problem.sketch.head
        and not (problem.objective.coupled or problem.sketch.shared)
        else None
    )
    if free is not None and target is not None:
        free[: len(target)] = (target != 0) | (problem.l1[: len(target)] == 0)
    if free is not None or not (search.inverse and search.inverse.serves(search.curvature, problem.l2)):
        search = replace(search, inverse=Preconditioner(search.curvature, _assume_l2(problem, point), free))
    assert search.inverse is not None
    step = -_inverse_hessian(problem, search, search.inverse, steepest, free)
    gap = np.maximum(-problem.dot(steepest, step) / 2, 0)
    if search.damping and search.curvature:  # The gap is judged without it.
        damped = problem._replace(l2=problem.l2.copy())
        damped.l2[: len(search.curvature.peaks), 0] += search.damping * search.curvature.peaks
        step = -_inverse_hessian(damped, search, Preconditioner(search.curvature, damped.l2), steepest, None)
    if problem.grows and not problem.is_newton:
        step, gap = _with_growth(problem, search, step, gap)
    length = _choose_length(problem, search, steepest, step)
    proposal = _projected(problem, search, steepest, step * length)
    if target is not None:  # Until the head's signs settle, its own Newton step serves better.
        head = len(target)
        unsettled = ((np.sign(target) != np.sign(point[:head])) & (problem.l1[:head] > 0)).any(axis=0)
        gained = -problem.dot(steepest[:head], target - point[:head]) / 2
        if (unsettled := unsettled & (gained > gap / 20)).any():
            proposal[:, unsettled] = point[:, unsettled]
            proposal[:head, unsettled] += ((target - point[:head]) * search.length)[:, unsettled]
        gap = np.maximum(gap, gained)
    # Far above a constant's loss, no quadratic model is any guide.
    if not problem.objective.loss.has_kink and problem.remembered is None:
        lost = ~(search.value(problem) <= 2 * problem.objective.baselines)
        proposal[:, lost], proposal[0, lost] = 0, problem.objective.constants[lost]
    if len(search.decreases) == _RECENT and not problem.is_newton:
        earlier, later = search.decreases.reshape(2, _RECENT // 2, -1).sum(axis=1)
        rate = np.minimum(later / np.maximum(earlier, 1e-300), 0.8)
        gap = np.maximum(gap, later * rate / (1 - rate))
    return replace(search, proposal=proposal, gap=np.minimum(gap, np.abs(search.value(problem))))


def _assume_l2(problem: Subproblem, point: Floats) -> Floats:
    """L1 has no curvature, so the Hessian is given some. Along collinear columns a step would have no end."""
    if not problem.objective.l1:
        return problem.l2
    reach = 1.0 if problem.is_newton else _L1_REACH
    return problem.l2 + problem.l1 / (reach * np.abs(point[1:]).max(initial=1.0))


def _choose_length(problem: Subproblem, search: Search, steepest: Floats, step: Floats) -> Floats:
    """Go to the least loss along the step, unless a pass has lately refused one.

    Slots that overlap each make the whole of a move that they should share, and the overshoot would cost a pass.
    """
    if problem.estimate_bend is None or search.damping or (search.length < 1).all():
        return search.length
    with np.errstate(all="ignore"):
        bend = problem.couple(problem.estimate_bend(search.point, step)) + 2 * problem.penalty(step)
        best = -problem.dot(steepest, step) / bend
    return np.where((search.length == 1) & (best > 0), best.clip(*_STRETCH), search.length)


def _find_growth(problem: Subproblem, search: Search) -> tuple[Floats, Floats]:
    """Give Newton's step along the weights themselves, as a share of them, and what it gains under an L2 penalty."""
    pull = 2 * problem.penalty(search.point)
    slope = problem.dot(search.gradient, search.point) + pull
    growth = np.clip(-slope / np.maximum(search.bend + pull, _TINY), -_MOST_GROWTH, _MOST_GROWTH)
    return growth, -slope * growth / 2


def _with_growth(problem: Subproblem, search: Search, step: Floats, gap: Floats) -> tuple[Floats, Floats]:
    """Add that step, where it alone would gain more than the whole gap.

    Under a strong signal only rows with small margins have curvature, so the loss is nearly flat along the weights.
    A partial Hessian misses that, and with it most of the gap.
    """
    growth, gain = _find_growth(problem, search)
    if not (is_missed := gain > gap).any():
        return step, gap
    return step + search.point * np.where(is_missed, growth, 0), np.where(is_missed, gap + gain, gap)


def _projected(problem: Subproblem, search: Search, steepest: Floats, step: Floats) -> Floats:
    """The end of the step, where a weight under L1, or of a column with far outliers, stops at zero.

    The step is halved until stopping them leaves it downhill.
    """
    assert search.curvature is not None
    point, walled = search.point, np.zeros((len(step), 1), bool)
    walled[: len(search.curvature.peaks), 0] = search.curvature.peaks > _FAR
    if not (problem.objective.l1 or walled.any()):
        return point + step
    side = np.where(point == 0, -np.sign(steepest) * (problem.l1 > 0), np.sign(point))
    bound = (problem.l1 > 0) | (walled & (point != 0))
    for _ in range(30):
        end = np.where(bound & ((point + step) * side <= 0), 0, point + step)
        if not (
            uphill := problem.dot(steepest, end - point) > problem.dot(steepest, step) * _SUFFICIENT
        ).any():
            break
        step = np.where(uphill, step / 2, step)
    return end


def _inverse_hessian(
    problem: Subproblem,
    search: Search,
    precondition: Preconditioner,
    vector: Floats,
    free: NDArray[np.bool_] | None,
) -> Floats:
    """Nocedal's two loops. The penalty's part of each change is added here, so that it may vary between steps."""
    count, objective, outputs = len(search.moves), problem.objective, vector.shape[1]
    vector = np.array(vector if free is None else vector * free, order="C")
    l2 = frozen(np.repeat(problem.l2, outputs) if count and outputs > 1 else problem.l2[:, 0])
    zeros = np.zeros(outputs)

    def pick(at: int) -> tuple[Any, Any, Floats]:
        own = search.moves[at], search.changes[at]
        move, change = (frozen(each if free is None else each * free).reshape(-1) for each in own)
        return move, change, l2

    def measure(step: tuple[Any, Any, Floats]) -> tuple[Floats, Floats, Floats]:
        """Give 1 over the curvature along a step, and the vector's products with its move and its change."""
        measure_step(*step, vector.reshape(-1), sums := make_block(np.zeros((3, outputs))))
        own, along, against = problem.couple(sums.reshape(3, -1, outputs).sum(axis=1))
        return (own > _TINY) / np.maximum(own, _TINY), along, against

    def add(step: tuple[Any, Any, Floats], moves: Floats, changes: Floats, target: Floats) -> None:
        add_step(*step, make_block(np.array([moves, changes])), target.reshape(-1))

    shares, scale = {}, zeros + 1
    for at in reversed(range(count)):
        rho, along, _ = measure(step := pick(at))
        shares[at] = rho * along
        add(step, zeros, -shares[at], vector)
        if at == count - 1:
            add(step, zeros, zeros + 1, change := np.zeros_like(vector))
            expected = problem.dot(change, precondition(change))
            scale = np.where(rho > 0, 1 / np.maximum(rho * expected, _TINY), 1)
    vector = objective.centre(precondition(vector))
    vector *= scale[: objective.problems]
    for at in range(count):
        rho, _, against = measure(step := pick(at))
        add(step, shares[at] - rho * against, zeros, vector)
    return vector


def _lasso_target(problem: Subproblem, search: Search) -> Floats:
    """Where the head would go, with the other weights held."""
    assert search.curvature is not None
    head = problem.sketch.head
    gradients = (search.gradient[:head] + problem.l2[:head] * search.point[:head]).T.copy()
    targets = search.point[:head].T.copy()
    for hessian, gradient, target in zip(
        head_hessian(search.curvature, problem.l2), gradients, targets, strict=True
    ):
        descend(hessian, gradient, problem.l1[:head, 0].copy(), target)
    return targets.T
