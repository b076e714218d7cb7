"""Hashes of some of a model's rows, by which a later run tells that it is given those rows again.

Each is of a *quartet*, four consecutive rows. A hash of one row would tell anyone who has the model's file whether
a person was in the data, and with which label.
"""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.spec import Features
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan
from fastsgd.stream.reading.ranges import Numbers

Keys = NDArray[np.uint32]  # of quartets: 31 bits from the features and the weights, above 1 from the labels
Hashes = NDArray[np.uint64]  # (2, rows): of the features and the weight, and that times the class
_QUARTET = 4
_SEED = 0x6E1D_94B7_3AC5  # Stored models depend on it.
_FACTORS = np.random.PCG64(_SEED).random_raw(2**16)  # by column, or by a slot's low bits
_PLACE_FACTORS = np.random.PCG64(_SEED + 1).random_raw(_QUARTET)
_VALUES = 300_000  # that are hashed at a time, which also limits a run's fingerprints


class Fingerprints(NamedTuple):
    keys: Keys
    stands_for: NDArray[np.float32]  # rows
    is_latest: NDArray[np.bool_]  # whether it is from the latest run

    @classmethod
    def draw(
        cls, sample: Rows, numbers: Numbers, features: Features, classes: Numbers, rows: int, most: int
    ) -> "Fingerprints":
        """From a uniform sample of so many rows, and its rows' numbers among them. `classes` is by label code."""
        # Quartets that overlapped would give away one row after another.
        firsts = np.flatnonzero(numbers[: 1 - _QUARTET] % _QUARTET == 0)
        firsts = firsts[numbers[firsts + _QUARTET - 1] - numbers[firsts] == _QUARTET - 1]
        if not (count := min(len(firsts), most, _count_affordable(sample))):
            return cls.from_arrays({})
        firsts = firsts[np.arange(count) * len(firsts) // count]
        hashes = np.array([_hash_rows(sample.take(firsts + at), features, classes) for at in range(_QUARTET)])
        # Copies of one row would hide it no better than a hash of its own.
        keys = _join(hashes)[np.diff(np.sort(hashes[:, 0], axis=0), axis=0).all(axis=0)]
        return cls(
            keys, np.full(len(keys), rows / max(len(keys), 1), np.float32), np.ones(len(keys), np.bool_)
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Fingerprints":
        """A model of an earlier release has none."""
        kinds = zip(cls._fields, (np.uint32, np.float32, np.bool_), strict=True)
        return cls(*(np.asarray(arrays.get(f"memory/{name}", ()), kind) for name, kind in kinds))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {f"memory/{name}": array for name, array in self._asdict().items()}

    def pick(self, chosen: NDArray[np.bool_]) -> "Fingerprints":
        return Fingerprints(self.keys[chosen], self.stands_for[chosen], self.is_latest[chosen])

    def followed_by(self, latest: "Fingerprints", most: int) -> "Fingerprints":
        """Keep at most about so many of these, each for as many rows, and add the next run's."""
        stands_for = np.maximum(self.stands_for, self.stands_for.sum() / most)
        lots = np.random.default_rng([_SEED, *latest.keys[:4].tolist()]).random(len(stands_for))
        stays = lots * stands_for < self.stands_for
        keys = np.append(self.keys[stays], latest.keys)
        is_latest = np.arange(len(keys)) >= np.count_nonzero(stays)
        return Fingerprints(keys, np.append(stands_for[stays], latest.stands_for), is_latest)


def hash_feed(
    feed: Feed, plan: Plan, features: Features, classes: Numbers, threads: int
) -> Generator[Keys, None, None]:
    """Give the keys of the quartets that begin at each of its rows, a few at a time."""

    def hash_some(rows: Rows, start: int, stop: int) -> Hashes:
        return _hash_rows(rows.slice(start, stop), features, classes)

    hashes = np.empty((2, 0), np.uint64)
    with Threads(threads) as pool, contextlib.closing(feed.everything(plan, merged=False)) as views:
        for view in views:
            edges = [*range(view.start, view.stop, _count_affordable(view.rows)), view.stop]
            for more in pool.map(hash_some, [pool.share(view.rows)], itertools.pairwise(edges)):
                hashes = np.hstack([hashes[:, 1 - _QUARTET :], more])
                if (count := hashes.shape[1] - _QUARTET + 1) > 0:
                    yield _join(hashes[:, place : place + count] for place in range(_QUARTET))


def _hash_rows(rows: Rows, features: Features, classes: Numbers) -> Hashes:
    """A hash stays the same as `hash_bits` and curves grow, and whatever the type that a number was read in."""
    sums = _bits(rows.weights if len(rows.weights) else np.ones(len(rows))) * _FACTORS[-1]
    sums += _bits(rows.dense) @ _FACTORS[~np.arange(1, 1 + rows.dense.shape[1]).astype(np.uint16)]
    if len(rows.indices):
        terms = _FACTORS.take((slots := rows.slots_of(rows.indices)).astype(np.uint16))
        terms *= _bits(rows.values if len(rows.values) else np.ones(1))
        if features.effects:
            terms *= slots < features.hashed_slots
        sums += np.diff(np.append(np.uint64(0), np.cumsum(terms))[rows.indptr])
    return np.stack([sums, sums * classes[rows.codes].astype(np.uint64)])


def _join(places: Iterable[Hashes]) -> Keys:
    """From the hashes of the quartets' first rows, of their second rows, and so on."""
    of_features, of_labels = np.sum(
        [own * factor for own, factor in zip(places, _PLACE_FACTORS, strict=True)], 0
    )
    return (of_features >> 33 << 1 | of_labels >> 63).astype(np.uint32)


def _bits(values: NDArray[Any]) -> NDArray[np.uint32]:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32).view(np.uint32)


def _count_affordable(rows: Rows) -> int:
    return max(1, int(_VALUES / (1 + rows.dense.shape[1] + len(rows.indices) / max(len(rows), 1))))
