"""Telling which rows of a sample are copies of each other, which are no news and must be held out together."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.near_copies import Originals
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.neighbours import is_searchable, link, probe, project

_MOST_COPIES = 30
# Of the labels that chance would make differ among equal rows, the share beyond which those are no copies.
_DIFFERING = 0.1
_APART, _FEWEST_PAIRS = 1 / 8, 20  # of the sample; and that would differ by chance
_UNLIKELY = 0.01  # equal rows that a row's values would bring by chance
_WINDOWS = 64  # into which a sample is cut
# Of the labels that chance would make differ between visits. More differ only where a row counts each label's visits.
_RECURRING = _DIFFERING, 1.5
_ENOUGH_PAIRS = 200  # that would differ by chance
_BEYOND_POISSON = 8  # times as many rows with some number of visits as chance would give
_LABELS = 8  # whose visits are counted apart, since one may have been copied to balance the classes
_KEYS = 0x51C3_77AB_90DE  # No small seed, which generated data may share.


def find_originals(sample: Sample, has_words: bool) -> NDArray[np.int64] | None:
    """Give for each row the first that it is a near copy of, by way of others or not; or else the row itself.

    It is None unless the sample shows copies. Rows that are merely alike differ in their labels.
    """
    codes, originals = sample.rows.codes, None
    if has_words:
        listed = Originals.of(sample, fewest_uses=2)
        links = listed.find(listed)
        if are_copies(*count_differing(codes, np.flatnonzero(links >= 0), links[links >= 0])):
            originals = np.where(links < 0, np.arange(len(codes)), links)
    elif is_searchable(sample) and are_copies(*count_differing(codes, *probe(points := project(sample)))):
        originals = link(points, codes)
    while originals is not None and ((further := originals[originals]) != originals).any():
        originals = further
    return originals


def count_differing(
    codes: NDArray[np.uint16], rows: NDArray[np.integer], others: NDArray[np.integer]
) -> tuple[int, float]:
    """Count the pairs of rows whose labels differ, and those that would by chance."""
    by_chance = np.sum(1 - np.bincount(codes)[codes[rows]] / len(codes))
    return int(np.count_nonzero(codes[rows] != codes[others])), float(by_chance)


def key_rows(sample: Sample, originals: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Number the rows by their features, or by their originals', so that copies share a number, in a random order."""
    direction = np.random.default_rng(_KEYS).standard_normal((sample.coordinates.size, 1))
    # Rounding hides that a product's last bits depend on the row's place in its tile.
    keys = sample.measure_margins(direction)[:, 0].round(9)
    keys = keys if originals is None else keys[originals]
    _, first, numbers, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # Many rows with the same features and different labels are no copies, and new rows will be like them.
    differing = np.bincount(numbers, sample.rows.codes != sample.rows.codes[first][numbers])
    common = ((sizes > max(_MOST_COPIES, len(keys) / 100)) & (differing > 0))[numbers]
    numbers[common] = len(sizes) + np.arange(np.count_nonzero(common))
    return _renumber(numbers)


def _renumber(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number the different keys from 0, in a random order."""
    distinct, numbers = np.unique(keys, return_inverse=True)
    return np.random.default_rng(_KEYS).permutation(len(distinct))[numbers]


def find_visits(sample: Sample, keys: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """Key the rows by their *visits* instead, if equal rows *recur*, as queries or pairs of a user and an ad do.

    A visit is some equal rows in one window of the sample. Rows recur if their visits come by chance, each with a
    label of its own. New rows will then be further visits, so a fit must be judged on those.
    """
    codes, windows = sample.rows.codes, number_windows(len(keys))
    _, firsts, visits = np.unique(keys * _WINDOWS + windows, return_index=True, return_inverse=True)
    own, labels = keys[firsts], codes[firsts]
    # Neighbours may lie on both sides of a window's end.
    later = 1 + np.flatnonzero((own[1:] == own[:-1]) & (np.diff(windows[firsts]) > 1))
    sizes, chances = np.bincount(own)[own[later]], 1 - np.bincount(codes)[labels[later]] / len(codes)
    # Those with the fewest visits have the say. They are the likeliest to be copies, if there are any.
    by_chance = np.cumsum(np.bincount(sizes, chances, 1))
    differing = np.cumsum(np.bincount(sizes, labels[later] != labels[later - 1], 1))
    most = np.searchsorted(by_chance, min(_ENOUGH_PAIRS, by_chance[-1]))
    if (
        by_chance[most] < _FEWEST_PAIRS
        or not _RECURRING[0] < differing[most] / by_chance[most] < _RECURRING[1]
    ):
        return None
    apart, commonest = np.diff(keys, prepend=-1) != 0, np.argsort(np.bincount(codes))[-_LABELS:]
    if any(_is_regular(keys[apart & some]) for some in (True, *(codes == code for code in commonest))):
        return None
    return _renumber(visits)


def find_templates(
    keys: NDArray[np.integer], codes: NDArray[np.uint16], windows: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Mark the *templates*: rows that come again all over the data, as spam does, among others that come once.

    New rows will have them too. They are met in far more windows than Poisson's law allows, given how many rows of
    their label are met once and twice. Copies of all the rows, or of all of a label's, are not.
    """
    _, firsts, keys = np.unique(keys, return_index=True, return_inverse=True)
    sizes = np.bincount(np.unique(keys * _WINDOWS + windows) // _WINDOWS)
    labels = np.unique(codes[firsts], return_inverse=True)[1]
    counts = np.zeros((labels.max() + 1, _WINDOWS + 1))
    np.add.at(counts, (labels, sizes), 1)
    # Among many classes, one that has little else is judged by the others.
    is_scant = (counts[:, 1:2] < _FEWEST_PAIRS) & (len(counts) > 2)
    once, twice = (np.where(is_scant, counts[:, at].sum(), counts[:, at : at + 1]) for at in (1, 2))
    rates = np.minimum(2 * (twice + 1) / once.clip(1), _WINDOWS)
    expected = once * np.cumprod(rates / np.arange(2, _WINDOWS + 1), axis=1)[:, 1:]
    is_odd = (counts[:, 3:] > _BEYOND_POISSON * expected) & (once >= np.maximum(twice, _FEWEST_PAIRS))
    is_odd, classes = np.pad(is_odd, [(0, 0), (3, 0)])[labels, sizes][keys], labels[keys]
    # A join, or a shard that was loaded again, copies some rows of every label alike.
    odd, rows = np.bincount(classes, is_odd), np.bincount(classes)
    is_apart = odd * (len(keys) - rows) > 2 * rows * (odd.sum() - odd)
    return np.asarray(is_odd & (is_apart[classes] | (sizes[keys] > _WINDOWS // 4)))


def number_windows(rows: int) -> NDArray[np.int64]:
    return np.arange(rows) * _WINDOWS // rows


def part_templates(keys: NDArray[np.int64], codes: NDArray[np.uint16]) -> NDArray[np.int64]:
    """Give each window's rows of a template a key of their own."""
    windows = number_windows(len(keys))
    if not (is_template := find_templates(keys, codes, windows)).any():
        return keys
    return _renumber(keys * _WINDOWS + windows * is_template)


def _is_regular(keys: NDArray[np.int64]) -> bool:
    """Tell whether some number of equal keys is commoner than chance allows.

    So it is in a log that was loaded twice, or where each text has three ratings. In any mixture of Poisson counts,
    a count's frequency times its factorial is convex on a log scale.
    """
    counts = np.append(np.bincount(np.unique(keys, return_counts=True)[1])[1:], 0)
    middle = np.arange(2, len(counts))
    least, most = (np.square((np.sqrt(counts) + errors / 2).clip(0)) for errors in (-3, 3))
    return bool((least[1:-1] ** 2 * middle > 1.5 * (middle + 1) * most[:-2] * most[2:]).any())


def estimate_copies(sample: Sample, keys: NDArray[np.int64]) -> float:
    """Estimate how often the data holds each of its rows, beyond the copies that a sample of it shows.

    Chance brings some of them together, and they agree on the label where other equal rows would not.
    """
    codes = sample.rows.codes
    order, sizes = np.argsort(keys, kind="stable"), np.bincount(keys)[keys]
    # Large clusters may be common rows, so the estimate rests on those of up to the usual size, and of one more.
    usual, ends = int(np.median(sizes)), np.cumsum(clusters := np.bincount(keys))
    chosen = (clusters > 1) & (clusters <= usual + 1)
    first, second = order[(ends - clusters)[chosen]], order[ends[chosen] - 1]
    if len(first) < _FEWEST_PAIRS:
        return 1.0
    # Neighbours are drawn together, so only pairs from different stretches of the data tell of all of it.
    telling = (second - first > _APART * len(keys)) & (_expect_equals(sample)[first] < _UNLIKELY)
    first, second = first[telling], second[telling]
    by_chance = len(first) - np.square(np.bincount(codes[first])).sum() / max(len(first), 1)
    differing, stands_for = np.count_nonzero(codes[first] != codes[second]), sample.stands_for[codes]
    if not are_copies(int(differing), by_chance):
        return 1.0
    met = (sizes * stands_for * (stands_for - 1))[first].sum() * (1 - differing / by_chance)
    copies = 1 + met / (1 - _APART) ** (2 / usual) / max((stands_for / sizes)[sizes <= usual].sum(), 1)
    # Rows that are merely common, with a label that their features settle, come in far larger numbers too.
    likely = 3 + 4 * copies / stands_for.mean()
    return float(copies * np.mean(1 / sizes)) if np.sum(sizes > likely) < len(first) else 1.0


def count_shown(sample: Sample) -> float:
    """Count the copies of the usual row that the sample itself has."""
    keys = key_rows(sample)
    return 1.0 if labels_differ(sample, keys) else float(np.median(np.bincount(keys)[keys]))


def are_copies(differing: int, by_chance: float) -> bool:
    """Tell it of some pairs of rows, from how many differ in their labels and how many would by chance."""
    return by_chance >= _FEWEST_PAIRS and differing <= 3 * _DIFFERING * by_chance


def _expect_equals(sample: Sample) -> Floats:
    """Find for each row how many others would have the same slots, if slots came independently."""
    rows = sample.rows
    if not len(rows.indices):
        return np.zeros(len(rows))
    sums = np.append(0, np.cumsum(np.log(np.bincount(rows.indices).clip(1) / len(rows))[rows.indices]))
    return len(rows) * np.exp(np.diff(sums[rows.indptr - rows.indptr[0]]))


def score_gain(gains: Floats, weights: Floats, keys: NDArray[np.integer]) -> float:
    """Measure the sum of these weighted gains in standard errors, with the copies of a row counted as one."""
    spread = np.linalg.norm(np.bincount(keys, gains - weights * (gains.sum() / (weights.sum() or 1))))
    return float(gains.sum() / spread) if spread > 0 else 0.0


def labels_differ(sample: Sample, keys: NDArray[np.int64]) -> bool:
    """Tell whether rows that share a key differ in their labels too often to be copies."""
    codes, firsts = sample.rows.codes, np.unique(keys, return_index=True)[1]
    by_chance = (len(keys) - len(firsts)) * (1 - np.square(np.bincount(codes) / len(codes)).sum())
    return bool(np.count_nonzero(codes != codes[firsts][keys]) > _DIFFERING * by_chance)
