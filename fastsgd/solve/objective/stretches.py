"""*Stretches* of the data, which are held out whole where neighbouring rows are *related*.

The chunks of a document and the frames of a video are such rows. A model can learn their label from what they share,
which helps with no new document or video.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.sample import Sample
from fastsgd.stream.reading.ranges import Numbers

RUN = 32  # rows that are held out and judged together, since neighbours may be alike
_HELD = 8  # stretches
_INSIDE = 0.8  # of a stretch. The rows at its ends are related to some that are not held out.
_REACH = 1000  # rows of the data, on either side of one that is held out
_GROUPS = 100  # of related rows, at least. Fewer are likelier to be kinds or sources, which new rows share.
_PAIRS, _SLOTS, _NUMBERS = 2400, 60_000, 400_000  # that are compared, at most
_CHANGES = 50  # of label, for each label
_SURE = 4.0  # standard errors


class Stretches(NamedTuple):
    edges: Numbers  # the row numbers at which each begins and ends

    def cover(self, _: Tile, numbers: Numbers) -> NDArray[np.bool_]:
        return np.asarray(np.searchsorted(self.edges, numbers, "right") % 2 == 1)


def is_sorted(sample: Sample) -> bool:
    """Tell whether the labels change so seldom that a stretch may have only one."""
    codes = sample.rows.codes[np.argsort(sample.numbers)]
    return int(np.count_nonzero(np.diff(codes))) <= _CHANGES * len(np.unique(codes))


def pick_stretches(sample: Sample) -> tuple[Stretches, Numbers, Numbers]:
    """Take a third of the sample's rows, and the data's around them. Each label gives its share, even if sorted.

    Give too the sample's rows that lie well inside them, in the data's order, and those that lie outside.
    """
    order = np.argsort(sample.numbers)
    numbers, codes = sample.numbers[order], sample.rows.codes[order]
    _, first, labels, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    spans = len(codes) - np.unique(codes[::-1], return_index=True)[1] - first
    # Labels that are mixed share their stretches, or each would cut through the others' groups.
    first, spans = np.where(2 * sizes > spans, [first, spans], [[0], [len(codes)]])[:, labels]
    turns = (np.arange(len(codes)) - first + 0.5) / spans * np.ceil(_HELD * spans / len(codes))
    off_centre = 6 * np.abs(turns % 1 - 0.5)  # 1 at the ends of a stretch
    between = np.concatenate([[0], (numbers[:-1] + numbers[1:] + 1) // 2, numbers[-1:] + _REACH])
    edges = np.maximum(between[:-1], numbers - _REACH), np.minimum(between[1:], numbers + _REACH)
    stretches = Stretches(np.column_stack(edges)[off_centre < 1].ravel())
    return stretches, order[off_centre < _INSIDE], order[off_centre >= 1]


def are_related(sample: Sample, has_words: bool) -> bool:
    """Tell whether a row is like the next of its label, and most of that likeness is gone a little further on."""
    if not (has_words or sample.coordinates.tells_rows_apart):
        return False
    codes, order = sample.rows.codes, np.lexsort((sample.numbers, sample.rows.codes))
    work = len(codes) // _PAIRS, len(sample.rows.indices) // _SLOTS, sample.rows.dense.size // _NUMBERS
    picks = np.arange(0, len(codes), max(work) + 1)
    starts, ends = (np.searchsorted(codes[order], codes[order[picks]], side) for side in ("left", "right"))
    sizes = ends - starts
    lags = 0, 1, np.minimum(len(codes) // (2 * _GROUPS), sizes // 4).clip(2), sizes // 2
    rows, *others = (sample.rows.take(order[starts + (picks - starts + lag) % sizes]) for lag in lags)
    for near, further, far in zip(*(_compare(sample, rows, each, has_words) for each in others), strict=True):
        if (near - further).sum() > max(_SURE * np.linalg.norm(near - further), (further - far).sum()):
            return True
    return False


def _compare(sample: Sample, rows: Rows, others: Rows, has_words: bool) -> list[Floats]:
    numbers = [_compare_numbers(sample, rows, others)] if sample.coordinates.tells_rows_apart else []
    return numbers + (_compare_words(rows, others) if has_words else [])


def _compare_numbers(sample: Sample, rows: Rows, others: Rows) -> Floats:
    numbers = (Rows(sample.coordinates.scaling.transform(each).dense) for each in (rows, others))
    one, other = (sample.coordinates.make_tile(each, 1).dense[:, 1:] for each in numbers)
    return _find_cosines(
        *(np.einsum("ij,ij->i", *pair) for pair in ((one, other), (one, one), (other, other)))
    )


def _compare_words(rows: Rows, others: Rows) -> list[Floats]:
    """Compare them in all their slots, and in the rare ones alone, which chance seldom shares."""
    count, both = len(rows), (rows, others)
    owners = np.repeat(np.arange(2 * count), np.concatenate([np.diff(each.indptr) for each in both]))
    values = np.concatenate(
        [each.values if len(each.values) else np.ones(len(each.indices)) for each in both], dtype=np.float64
    )
    indices = np.append(rows.indices, others.indices)
    order = np.argsort(keys := owners % count << 32 | indices)
    one, other = np.array([order[:-1], order[1:]])[
        :, (np.diff(keys[order]) == 0) & (np.diff(owners[order]) != 0)
    ]
    uses = np.bincount(indices)[indices]
    return [
        _find_cosines(
            np.bincount(owners[one] % count, own[one] * own[other], count),
            *np.split(np.bincount(owners, np.square(own), 2 * count), 2),
        )
        for own in (values, values * (uses <= max(4, 2 * count / _GROUPS)))
    ]


def _find_cosines(products: NDArray[Any], *squares: NDArray[Any]) -> Floats:
    return np.asarray(products / (np.sqrt(squares).prod(axis=0) + 1e-300))
