"""Whether curves or calendar effects would clearly help, by a score test on the sample.

A weight for each bin of a column would lower the loss by about the sum of gradient^2 / (2 * curvature).
"""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features import cycles
from fastsgd.features.choosing import worth_a_curve
from fastsgd.features.effects import LEVELS
from fastsgd.features.spec import Features
from fastsgd.model.linear import Floats, Linear
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.problem import Trial

_VALUES, _ROWS, _COLUMNS, _OUTPUTS = 250_000, 16_384, 128, 3  # at most, so that it takes milliseconds
_EDGES = (0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97)
_BEYOND_CHANCE = 30  # in chi-square, above its degrees of freedom
# The least that is worth a word, of the model's gain and of a constant's loss.
_OF_GAIN, _OF_LOSS = 0.03, 0.001


def hint(features: Features, trial: Trial, linear: Linear, sample: Sample) -> dict[str, list[str]]:
    """For each of the two settings that was left out and would help, the columns, those that gain most first."""
    settings, objective = trial.settings, sample.weighed(trial.objective)
    names = [name for name, length in features.numeric if length is None]
    names = (
        names
        if len(names) <= _COLUMNS and not settings.curves
        else [each for each in names if each in features.dates]
    )
    if not names or settings.loss != "log_loss" or not objective.baseline > 0:
        return {}
    rows = sample.rows.take(
        np.arange(0, len(sample.rows), -(-len(sample.rows) // min(_ROWS, _VALUES // len(names))))
    )
    weights = objective.weights(rows) + 1e-300
    weights /= weights.sum()
    with np.errstate(all="ignore"):
        margins = linear.score(rows).margins - objective.shift
        gain = weights @ (
            objective.losses(rows.codes, objective.constants) - objective.losses(rows.codes, margins)
        )
        some = np.argsort(-objective.rates, kind="stable")[:_OUTPUTS]
        *_, slopes, curvatures = objective.differentiate(rows.codes, margins, weights)
        terms = slopes[:, some], curvatures[:, some]
        found = {
            "curves": {} if settings.curves else _curve_gains(features, names, rows, terms),
            "calendar": {} if settings.calendar else _calendar_gains(features, names, rows, terms),
        }
    least = max(_OF_GAIN * float(gain), _OF_LOSS * objective.baseline)
    least *= 1 if objective.coupled else len(some)  # whose losses are averaged
    if sum(found["calendar"].values()) > least:
        found["curves"] = {
            name: each for name, each in found["curves"].items() if name not in found["calendar"]
        }
    return {
        setting: sorted(gains, key=gains.__getitem__, reverse=True)
        for setting, gains in found.items()
        if sum(gains.values()) > least
    }


def _curve_gains(
    features: Features, names: list[str], rows: Rows, terms: tuple[Floats, Floats]
) -> dict[str, float]:
    values = rows.dense[:, [features.dense_places[name] for name in names]]
    ordered = np.sort(values[:: -(-len(values) // 256)], axis=0)
    present, bins = np.count_nonzero(~np.isnan(ordered), axis=0), np.zeros(values.shape, np.uint8)
    for share in _EDGES:
        bins += values > ordered[(share * present).astype(int), np.arange(len(names))]
    bins[np.isnan(values)] = len(_EDGES) + 1
    gains = _gains(bins, len(_EDGES) + 2, terms)
    found = {}
    for at in np.intersect1d(
        np.flatnonzero(gains), worth_a_curve(values, len(values) * 10) if gains.any() else []
    ):
        # What a better line would gain, as where training stopped early, is no reason for a curve.
        column = values[:, int(at), None].astype(np.float64)
        line = np.column_stack(
            [
                np.ones_like(column),
                np.isnan(column),
                np.nan_to_num((column - np.nanmean(column)) / np.nanstd(column)),
            ]
        )
        steps = [
            np.linalg.lstsq(line.T @ (line * each[:, None]), line.T @ own)[0]
            for own, each in zip(terms[0].T, terms[1].T, strict=True)
        ]
        left = terms[0] - terms[1] * (line @ np.transpose(steps))
        if gain := _gains(bins[:, int(at), None], len(_EDGES) + 2, (left, terms[1]))[0]:
            found[names[int(at)]] = float(gain)
    return found


def _calendar_gains(
    features: Features, names: list[str], rows: Rows, terms: tuple[Floats, Floats]
) -> dict[str, float]:
    found = {}
    for name in filter(features.dates.__contains__, names):
        if any(curve.column == name for curve in features.curves):  # Its rows hold the curve's input.
            continue
        seconds = rows.dense[:, features.dense_places[name]].astype(np.float64)
        local = cycles.local_seconds(seconds, name, None)
        units = [
            unit
            for unit in LEVELS
            if unit != "month" or cycles.spans_months(np.fmin.reduce(seconds), seconds)
        ]
        if gain := _gains(np.column_stack([cycles.levels(local, unit) for unit in units]), 24, terms).sum():
            found[name] = float(gain)
    return found


def _gains(bins: NDArray[np.integer], size: int, terms: tuple[Floats, Floats]) -> Floats:
    """For each column of `bins`, net of what noise would give; 0 unless it is far beyond chance."""
    cells, gains = (bins + size * np.arange(bins.shape[1])).ravel("F"), np.zeros(bins.shape[1])

    def summed(by_row: Floats) -> Floats:
        sums = np.bincount(cells, np.tile(by_row, len(gains)), size * len(gains))
        return np.asarray(sums, np.float64).reshape(-1, size)

    for slopes, curvatures in zip(terms[0].T, terms[1].T, strict=True):
        gradient, curvature = summed(slopes), summed(curvatures)
        noise = np.maximum(summed(slopes**2), curvature * (slopes @ slopes) / curvatures.sum()) + 1e-300
        # Where the model is sure and wrong, the curvature is near 0 and the gradient bounds the step.
        net = (
            (gradient**2 - noise)
            / (2 * np.maximum(curvature, np.abs(gradient) / 4) + 1e-300)
            * (curvature > 0)
        )
        beyond = (gradient**2 / noise - (curvature > 0)).sum(axis=1)
        gains += np.where(beyond > _BEYOND_CHANCE, net.sum(axis=1).clip(0), 0)
    return gains
