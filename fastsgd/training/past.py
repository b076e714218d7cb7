"""Weighing the rows of earlier runs against this one's, so that each counts once and old ones fade."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, option, warn
from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import Settings
from fastsgd.model.fitted import Fitted
from fastsgd.solve.fingerprints import Fingerprints, Keys, hash_feed
from fastsgd.solve.problem import Past, Problem, Units
from fastsgd.solve.repeats import Repeats, find_repeats
from fastsgd.stream.plan import Plan
from fastsgd.training.origin import RunOrigin
from fastsgd.training.sample import Drawn
from fastsgd.training.scan import Context, TrainingSet
from fastsgd.training.targets import Targets

_FINGERPRINTS_A_WEIGHT, _FINGERPRINTS = 8, (512, 16_384)  # Repeats harm a model of many weights most.
_FARTHEST = 1e6  # between two runs' mean weights, so that the lighter one's do not vanish in float32


def weigh_past(
    data: TrainingSet,
    drawn: Drawn,
    plan: Plan,
    rows: float,
    weights: int,
    origin: RunOrigin,
    context: Context,
) -> Past:
    """The run learns so many `weights` from so many `rows`. If it continues a model, its feed has been folded."""
    most = int(np.clip(_FINGERPRINTS_A_WEIGHT * weights, *_FINGERPRINTS))
    own = Fingerprints.draw(
        drawn.uniform, drawn.uniform_numbers, data.features, data.targets.numbers, data.feed.rows, most
    )
    if (earlier := origin.earlier) is None:
        return Past(rows, Repeats(), own, 1.0)
    before, now = earlier.settings["loss"], {settings.loss for settings in origin.candidates}
    if forgetting := sorted(loss for loss in now if loss != before and LOSSES[loss].probability):
        if len(forgetting) < len(now):
            raise SettingError(
                f"With {option('loss', forgetting[0])} the rows that {option('init')} has learned would no "
                "longer count, while with another loss of the grid they would. Tune those losses apart."
            )
        warn(
            f"The earlier rows no longer count, since they were learned with {option('loss', before)}, whose margins "
            "would give wrong probabilities under another loss. To use them, train a new model on all the rows."
        )
        return Past(rows, Repeats(remembered=0.0), own, 0.0)
    if not earlier.settings["alpha"] and earlier.features.hashed and LOSSES[before].ranks_models:
        warn(
            "The earlier model has no penalty, so its rare categories and words fit their rows perfectly, which "
            f"leaves no memory of them. It may get far worse. Begin the chain without {option('alpha', 0)}."
        )
    repeats, known, leaked = context.executor.call(
        _recognise, data, plan, earlier, own, context.budget.threads
    )
    fading = 0.5 ** (rows * (1 - repeats.share) / (origin.candidates[0].half_life or np.inf))
    rows_seen = rows * repeats.worth + earlier.training["rows_seen"] * fading * repeats.remembered
    weighing = rows * repeats.worth / rows_seen, earlier.training.get("mean_weight")
    return Past(rows_seen, repeats, known.followed_by(own, most), fading, *weighing, leaked)


def compare_weights(problem: Problem, targets: Targets, settings: Settings, earlier: Fitted | None) -> Units:
    """Weigh the earlier rows as these settings would have, which may have other class weights."""
    own = targets.mean_weight(settings)
    had = Settings.of({"class_weight": earlier.settings["class_weight"]}) if earlier else settings
    if had.class_weight == settings.class_weight:
        return _find_units(problem.past, own, 1.0)
    numbers = targets.classes.numbers(targets.classes.labels)
    mass = (pool_classes(targets, problem.past, earlier) / np.bincount(numbers))[numbers]
    mass += 1 / problem.past.rows_seen
    targets = Targets(targets.classes, targets.classes.labels, mass, mass)
    both = replace(settings, class_weight=had.class_weight), settings
    before, now = (targets.state_plainly(each, problem.features, problem.scaling) for each in both)
    units = _find_units(problem.past, own, targets.mean_weight(settings) / targets.mean_weight(both[0]))
    gain = now.curvatures.sum() / before.curvatures.sum()
    return units._replace(gain=gain, shift=now.constants - before.constants)


def pool_classes(targets: Targets, past: Past, earlier: Fitted | None) -> NDArray[np.float64]:
    """Give each class's share of all the rows' own weights. New rows stand for those of an earlier release."""
    own = targets.class_mass / targets.mass.sum()
    before = np.array(earlier.training.get("class_shares", own)) if earlier else own
    return np.asarray(past.own_share * own + (1 - past.own_share) * before)


def _find_units(past: Past, own: float, growth: float) -> Units:
    """Given the mean weight of this run's rows, and by how much new class weights make it grow."""
    own = own or past.mean_weight or 1.0
    earlier = min(max((past.mean_weight or 0) * growth or own, own / _FARTHEST), own * _FARTHEST)
    pooled = past.own_share * own + (1 - past.own_share) * earlier
    return Units(pooled, own / pooled, earlier / pooled)


def _recognise(
    data: TrainingSet, plan: Plan, earlier: Fitted, own: Fingerprints, threads: int
) -> tuple[Repeats, Fingerprints, float]:
    """Give too the share of the held-out rows that are repeats."""
    if not len((known := Fingerprints.from_arrays(earlier.state)).keys):
        return Repeats(), known, 0.0
    selection, is_held = data.selection, np.zeros(len(known.keys), np.bool_)

    def noting(keys: Iterable[Keys], first: int = 0) -> Iterator[Keys]:
        for some in keys:
            is_held[np.isin(known.keys, some[selection.holds_out(first + np.arange(len(some)))])] = True
            first += len(some)
            yield some

    with contextlib.closing(hash_feed(data.feed, plan, data.features, data.targets.numbers, threads)) as keys:
        rows = data.feed.rows
        repeats, left = find_repeats(
            known, own, noting(keys) if selection.held_out else keys, rows, earlier.training["rows_seen"]
        )
    leaked = float(known.stands_for[is_held].sum()) / (rows * selection.held_out or 1)
    return repeats, left, min(leaked, repeats.share)  # Without repeats, any match is chance.
