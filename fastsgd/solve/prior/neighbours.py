"""Finding near copies among rows of many numbers, such as the embeddings of one image's augmentations.

Those lie far closer to each other than to their further neighbours. Distances are squared, in a random projection.
"""

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.objective.sample import Sample
from fastsgd.stream.reading.ranges import Numbers

Points = NDArray[np.float32]
_DIRECTIONS, _PROBES, _ROWS_A_COLUMN = 64, 256, 256
_RANK, _NEAR = 32, 0.3  # A near copy lies within this share of the distance to the neighbour of that rank,
_VERY_NEAR = 0.08  # or within this share of the median distance, since there may be more copies than that.
_CROWD = 1024  # rows, among which that neighbour is sought at the least
_PAIRS = 500_000  # that are measured at a time
_SEED = 0x6E1B_0A25_C3D7  # No small one, which generated data may share.


def is_searchable(sample: Sample) -> bool:
    """With more rows a column, copies mislead a prior little, and to compare them all would take long."""
    return (
        sample.coordinates.tells_rows_apart and len(sample.rows) <= _ROWS_A_COLUMN * sample.coordinates.dense
    )


def project(sample: Sample) -> Points:
    shape, kind = (sample.coordinates.dense, _DIRECTIONS), sample.coordinates.choose_type(sample.outputs)
    directions = np.random.default_rng(_SEED).standard_normal(shape).astype(kind, copy=False)
    points = np.concatenate(sample.by_tile(lambda tile: tile.dense @ directions))
    points -= points.mean(axis=0)  # Unscaled rows may be too large or too far out for float32.
    return np.asarray(points / (np.abs(points).max() or 1), np.float32)


def probe(points: Points) -> tuple[Numbers, Numbers]:
    """Give some rows and a near copy of each, at a small share of the cost of them all."""
    picks = np.arange(0, len(points), -(-len(points) // _PROBES))
    others = _find_first(points, picks, len(points))
    return picks[others >= 0], others[others >= 0]


def link(points: Points, codes: NDArray[np.uint16]) -> Numbers:
    """Give for each row the first of its label that it is a near copy of, which may be itself."""
    links = np.arange(len(codes))
    for code in np.unique(codes):
        own = np.flatnonzero(codes == code)
        # In a small class the neighbour of that rank lies on its far side, so rows of other labels count too.
        rest = np.flatnonzero(codes != code)
        rest = rest[np.linspace(0, len(rest) - 1, np.clip(_CROWD - len(own), 0, len(rest)), dtype=np.int64)]
        others = _find_first(points[np.append(own, rest)], np.arange(len(own)), len(own))
        links[own] = np.where(others >= 0, np.minimum(own, own[others]), own)
    return links


def find_closest(points: Points, picks: Numbers, others: Numbers) -> tuple[Numbers, Points]:
    """Find for each of these rows the most like it among the others, and their cosine."""
    units = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)
    known, parts = units[others], np.array_split(picks, -(-len(picks) * len(others) // _PAIRS))
    found = others[np.concatenate([(units[some] @ known.T).argmax(axis=1) for some in parts])]
    return found, np.einsum("ij,ij->i", units[picks], units[found])


def _find_first(points: Points, picks: Numbers, among: int) -> Numbers:
    """Find for each of these rows the first other one that is near it among the first so many, or -1."""
    lengths, found = np.einsum("ij,ij->i", points, points), []
    for some in np.array_split(picks, -(-len(picks) * len(points) // _PAIRS)):
        distances = -2 * points[some] @ points.T
        distances += lengths
        distances += lengths[some, None]
        ranked = np.partition(distances, rank := min(_RANK, among - 1))[:, rank]
        median = np.median(distances[:, : among : -(-among // 64)], axis=1)
        is_near = distances[:, :among] < np.maximum(_NEAR * ranked, _VERY_NEAR * median)[:, None]
        is_near[np.arange(len(some)), some] = False
        found.append(np.where(is_near.any(axis=1), is_near.argmax(axis=1), -1))
    return np.concatenate(found)
