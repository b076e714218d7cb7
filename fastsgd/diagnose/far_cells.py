"""Naming the few cells that keep any linear fit from using their column."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.features.scaling.dense import find_reaching, fit_scaling
from fastsgd.features.scaling.scaling import FAR, OUTLYING, TAILED, Scaling
from fastsgd.model.fitted import Fitted
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample

_FEW = 10  # outlying cells, or different far values. More are the column's own tail.
_HARM, _FAR_HARM = 0.02, 0.01  # of the gain over a constant; for cells too far to be any column's own tail
_CHANCE = 4.0  # standard errors
_MARGINS = 1_000_000
_SCALED_ROWS = 16_384
_MOST_NAMED = 5
_NARROW = 256  # columns


def find_far_cells(fitted: Fitted, objective: Objective, sample: Sample, far: Floats) -> list[str]:
    """`far` is what SGD noted of the cells that it passed over, as in its `State`."""
    found = sorted(_harmful(fitted, objective, sample, far), reverse=True)
    return [_message(fitted, column, value) for _, column, value in found[:_MOST_NAMED]]


def _harmful(
    fitted: Fitted, objective: Objective, sample: Sample, far: Floats
) -> Iterator[tuple[float, int, float]]:
    """The share of the gain that is lost, the column, and the worst value.

    The loss is what one Newton step on that column would gain on the other rows.
    """
    scaling = fitted.scaling
    if not (len(scaling.scale) and fitted.settings["scale"] and objective.loss.ranks_models):
        return
    rows = scaling.transform(sample.rows)
    # Their scales may be widened to cover the tail.
    if len(tailed := find_reaching(scaling, rows, TAILED)):
        scale = scaling.scale.copy()
        scale[tailed] = fit_scaling(
            rows.dense[:: -(-len(rows) // _SCALED_ROWS), tailed], scale=True, centred=True
        ).scale
        scaling = replace(scaling, scale=np.minimum(scale, scaling.scale))
    reaching = find_reaching(scaling, rows, OUTLYING)
    if not len(suspects := np.union1d(reaching, np.flatnonzero(far[:, :, 0].any(axis=1)))):
        return
    sample = sample.thinned(max(1024, _MARGINS // objective.outputs))
    objective, rows = sample.weighed(objective), sample.rows
    weights, matrix = objective.weights(rows), scaling.transform(rows).dense
    with np.errstate(all="ignore"):
        margins = fitted.linear.score(rows).margins - objective.shift
        *_, slopes, curvatures = objective.differentiate(rows.codes, margins, np.ones(len(rows)), 0.5)
        losses, constant = (objective.losses(rows.codes, each) for each in (margins, objective.constants))
    apart = functools.cache(
        lambda: _set_apart(scaling, matrix, weights * np.nan_to_num(curvatures).mean(axis=1))
    )
    for column in suspects.tolist():
        values = matrix[:, column].astype(np.float64)
        scaled = _scaled(scaling, values, column)
        out = np.abs(scaled) > OUTLYING
        if np.count_nonzero(out) > _FEW:
            out = np.abs(scaled) > FAR
            if not far[column].any() or len(np.unique(values[out])) > _FEW:
                continue
        rest, near = weights * ~out, np.where(out, 0, scaled)
        if far[column].any() and matrix.shape[1] <= _NARROW:
            near = np.where(out, 0, apart()[:, column])
        lost, gradient = _forgone(
            near, np.where(out[:, None], 0, rest[:, None] * slopes), rest[:, None] * np.nan_to_num(curvatures)
        )
        lost /= 1 if objective.coupled else len(gradient)
        share = float(lost / (lost + np.maximum(rest[~out] @ (constant - losses)[~out], 0) + 1e-300))
        if not share > (_FAR_HARM if far[column].any() else _HARM):
            continue
        # The weight would rise where the gradient is negative, and the first of the two sides holds it down.
        if (opposing := far[column, int(gradient[np.abs(gradient).argmax()] > 0)])[0]:
            yield share, column, float(opposing[1])
            continue
        # They are to blame only if it is their pull that balances the other rows'.
        pulls = -(weights * scaled)[out] * (slopes[out] @ gradient)
        if pulls.sum() > gradient @ gradient / 2:
            yield share, column, float(values[out][pulls.argmax()])


def _set_apart(scaling: Scaling, matrix: NDArray[np.floating], curvatures: Floats) -> Floats:
    """Take from each scaled column what the others can stand in for, since their weights have done so."""
    with np.errstate(over="ignore"):
        values = np.nan_to_num((matrix - scaling.centre) / scaling.scale)
    values[np.abs(values) > OUTLYING] = 0
    products = values.T @ (values * curvatures[:, None])
    inverse = np.linalg.inv(products + (1e-6 * curvatures.sum() + 1e-300) * np.eye(len(products)))
    return values @ (inverse / np.diag(inverse))


def _scaled(columns: Scaling, values: Floats, column: int) -> Floats:
    with np.errstate(over="ignore"):
        return np.nan_to_num((values - columns.centre[column]) / columns.scale[column])


def _forgone(scaled: Floats, slopes: Floats, curvatures: Floats) -> tuple[float, Floats]:
    """The gain of a Newton step for the outputs whose gradient is beyond chance, and that gradient."""
    spread = scaled[:, None] - scaled @ curvatures / (curvatures.sum(axis=0) + 1e-300)
    gradient, curvature = (spread * slopes).sum(axis=0), (spread**2 * curvatures).sum(axis=0)
    gradient *= np.abs(gradient) > _CHANCE * np.linalg.norm(spread * slopes, axis=0)
    return float((gradient**2 / (2 * curvature + 1e-300)).sum()), gradient


def _message(fitted: Fitted, column: int, value: float) -> str:
    slots, features = fitted.scaling.dense_slots, fitted.features
    if len(slots):
        subject = fitted.name_slot(int(slots[column]))
        subject = subject[0].upper() + subject[1:]
        remedy = "correct it. If not, bound the values or take their logarithm"
    else:
        subject = f"Column {quoted(features.dense_names[column])}"
        remedy = f"make it missing. If not, name the column in {option('curves')}, which are flat beyond their ends"
    return (
        f"{subject} holds {value:.9g}, so far from its other values that a linear fit can learn little from them. "
        f"If that value is a mistake or a code, {remedy}."
    )
