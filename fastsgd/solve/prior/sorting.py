"""Noticing where rows that are sorted by label would mislead a prior.

In a log that is sorted by label and then by user, a user's rows of each label lie in a stretch of their own.
Neighbours that are drawn or held out together then make the user seem to settle the label.
"""

import numpy as np

from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.stretches import RUN, Stretches, is_sorted, pick_stretches
from fastsgd.solve.prior.copies import count_differing, score_gain
from fastsgd.solve.prior.excerpt import Excerpt
from fastsgd.solve.prior.faint import ReadAll
from fastsgd.solve.prior.neighbours import find_closest, project
from fastsgd.stream.reading.ranges import Numbers

_ALIKE, _SURE = 0.1, 3.0  # the correlation between neighbours' labels; and its standard errors
_OPPOSED = 5.0  # standard errors. Some twenty bands are tried.
_PROBES = 1000  # rows
_LEAST_EFFECT = 2.0**-6


def is_confounded(excerpt: Excerpt) -> bool:
    """Tell whether the sample has slots, and neighbours that share their labels although they are no copies.

    A sample of all the rows misleads only by which equal rows it keeps together.
    """
    if not len(excerpt.sample.rows.indices) or (excerpt.drawn.is_whole and not excerpt.has_equal_rows):
        return False
    earlier = np.flatnonzero(np.diff(excerpt.keys))
    differing, by_chance = count_differing(excerpt.sample.rows.codes, earlier + 1, earlier)
    return bool(differing < (1 - _ALIKE) * by_chance - _SURE * by_chance**0.5)


def are_opposed(read_all: ReadAll, excerpt: Excerpt, has_words: bool) -> bool:
    """Tell whether held-out stretches would contradict the other rows, in which case any weight seems to lose."""
    if not is_sorted(sample := excerpt.drawn):
        return False
    hidden, judged, kept = pick_stretches(sample)
    if not (len(judged) and len(kept)):
        return False
    if sample.coordinates.tells_rows_apart and _oppose_in_numbers(sample, judged, kept):
        return True
    return has_words and _oppose_in_words(read_all, excerpt, hidden, judged)


def _oppose_in_numbers(sample: Sample, judged: Numbers, kept: Numbers) -> bool:
    """Tell whether rows that have a close match among the others share its label less often than by chance."""
    picks, codes = np.arange(0, len(judged), -(-len(judged) // _PROBES)), sample.rows.codes
    matches, cosines = find_closest(project(sample), judged[picks], kept)
    own, weights = codes[judged[picks]], np.square((cosines - np.median(cosines)).clip(0))
    chances = np.bincount(codes[kept], minlength=codes.max() + 1)[own] / len(kept)
    return score_gain(weights * (chances - (codes[matches] == own)), weights, picks // RUN) > _OPPOSED


def _oppose_in_words(read_all: ReadAll, excerpt: Excerpt, hidden: Stretches, judged: Numbers) -> bool:
    """Slots that do so hide among truthful ones, so they are judged in bands of like frequency or effect."""
    sample, objective = excerpt.state(1)
    coordinates, held, weighed = sample.coordinates, sample.subset(judged), sample.weighed(objective)
    constants, sketch = objective.place_constants(coordinates.size), Sketch.diagonal(coordinates)
    found = read_all(Query(objective, coordinates, constants, sketch, 0, hidden, excerpt.choose_share()))
    assert found.curvature is not None
    curvatures = found.curvature.diagonal + 1e-300
    errors = found.curvature.find_means(slice(None)) * found.gradient[0] - found.gradient
    errors[: coordinates.dense] = 0
    frequencies = np.log2(curvatures.sum(axis=1, keepdims=True)) // 2
    effects = np.log2(np.abs(errors / curvatures).max(axis=1, keepdims=True).clip(_LEAST_EFFECT)) // 1
    weights, runs = weighed.weights(held.rows), np.arange(len(judged)) // RUN
    slopes = weighed.differentiate(held.rows.codes, np.tile(constants[0], (len(judged), 1)), weights).slopes
    steps = errors / np.sqrt(curvatures)
    margins = (
        held.measure_margins(steps * (bands == band))
        for bands in (frequencies, effects)
        for band in np.unique(bands)
    )
    return any(score_gain((slopes * each).sum(axis=1), weights, runs) > _OPPOSED for each in margins)
