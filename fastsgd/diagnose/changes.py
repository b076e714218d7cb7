"""Checking the rows that a model is continued on as scoring would, since nothing takes back what they teach."""

from dataclasses import replace

import numpy as np

from fastsgd.core.errors import warn
from fastsgd.core.rows import Rows
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.novelty import find_shift, word_changes
from fastsgd.model.sizes import Sizes

_LEAST_EARLIER = 100  # rows, that tell what is usual
_THEN = "the earlier runs"


def check_changes(earlier: Fitted, features: Features, sample: Rows, source: str, quiet: bool) -> None:
    """Refuse indices that are one off, and warn of numbers that have changed unless `quiet`.

    New categories, words and dates are what a continued run is for.
    """
    if earlier.training["rows_seen"] < _LEAST_EARLIER:
        return
    is_indexed = features.kind == "indexed" and len(sample.indices) and earlier.seen.index_shares
    shift = find_shift(earlier, sample, source) if is_indexed else 0
    if quiet:
        return
    ranges, scaling = earlier.seen.ranges, earlier.scaling
    if features.kind == "columns" and ranges.size:
        places = earlier.match_dense(features, scaling)
        # A curve that comes or goes changes what the numbers are.
        for name in {own.column for own in earlier.features.curves} ^ {own.column for own in features.curves}:
            if name in features.dense_places:
                places[features.dense_places[name]] = -1
        ranges = np.where(places < 0, np.nan, ranges[:, places])
        scaling = replace(scaling, mean=scaling.mean[places])
    sizes = Sizes(features, scaling, ranges)
    counts = sizes.count(replace(sample, slots=earlier.find_parents(sample.slots)))
    kinds = sizes.find_empty(counts, _THEN), sizes.find_rescaled(counts, _THEN)
    for message in word_changes(earlier, source, kinds, shift):
        warn(message)
