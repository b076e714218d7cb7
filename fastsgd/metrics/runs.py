"""Sorted runs on disk: the mass at each distinct score, from the highest score down."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastsgd.metrics.bins import CHUNK_BINS, HIGH, LOW, NEGATIVE, POSITIVE, Bins
from fastsgd.metrics.spill import SpillFile

_FAN_IN = 32  # Runs of one level that are merged into one of the next.


@dataclass(frozen=True)
class SortedRun:
    """Records are as narrow as loses nothing: 6 bytes for distinct float32 scores, 24 at most."""

    file: SpillFile
    offset: int
    count: int
    record: np.dtype
    most_mass: float
    level: int = 0

    @classmethod
    def of(cls, bins: Bins, file: SpillFile) -> "SortedRun":
        """Write bins that each hold a single score."""
        narrow, whole, most = True, True, 0.0
        for table in bins.chunks():
            with np.errstate(over="ignore"):
                narrow = narrow and np.array_equal(table[:, LOW].astype(np.float32), table[:, LOW])
            for masses in (table[:, NEGATIVE], table[:, POSITIVE]):
                whole = whole and np.array_equal(np.floor(masses), masses)
                most = max(most, float(masses.max()))
        record = _record(narrow, whole, most)
        columns = ((table[:, LOW], table[:, NEGATIVE], table[:, POSITIVE]) for table in bins.chunks())
        offset, _ = file.append(_packed(record, *three) for three in columns)
        return cls(file, offset, len(bins.table), record, most)

    def read(self, start: int, most: int) -> np.ndarray:
        size, count = self.record.itemsize, min(most, self.count - start)
        return np.frombuffer(self.file.read(self.offset + start * size, count * size), self.record)

    def chunks(self) -> Iterator[np.ndarray]:
        """The run as tables of bins, like `Bins.chunks`."""
        for start in range(0, self.count, CHUNK_BINS):
            records = self.read(start, CHUNK_BINS)
            table = np.empty((len(records), 4))
            table[:, LOW] = table[:, HIGH] = records["score"]
            table[:, NEGATIVE], table[:, POSITIVE] = records["negative"], records["positive"]
            yield table


def compacted(runs: tuple[SortedRun, ...], file: SpillFile, window: int) -> tuple[SortedRun, ...]:
    """Merge runs of a level once there are many, so that their number grows only as a logarithm."""
    level = 0
    while len(runs) >= _FAN_IN and level <= max(run.level for run in runs):
        if len(same := [run for run in runs if run.level == level]) >= _FAN_IN:
            runs = (*(run for run in runs if run.level != level), merge_runs(same, file, window))
        level += 1
    return runs


def merge_runs(runs: Sequence[SortedRun], file: SpillFile, window: int) -> SortedRun:
    """Write one run with the mass of all, holding about `window` records in memory."""
    narrow = all(run.record["score"] == np.float32 for run in runs)
    whole = all(run.record["positive"].kind == "u" for run in runs)
    record, most = _record(narrow, whole, sum(run.most_mass for run in runs)), 0.0

    def records() -> Iterator[np.ndarray]:
        nonlocal most
        for pieces in _in_step(runs, max(16, window // len(runs))):
            scores, negative, positive = _combined(pieces, record)
            most = max(most, float(negative.max()), float(positive.max()))
            yield _packed(record, scores, negative, positive)

    offset, size = file.append(records())
    return SortedRun(file, offset, size // record.itemsize, record, most, 1 + max(run.level for run in runs))


def _in_step(runs: Sequence[SortedRun], step: int) -> Iterator[list[np.ndarray]]:
    """Pieces of the runs, such that all scores of one round are above all scores of the next."""
    starts = [0] * len(runs)
    heads = {index: run.read(0, step) for index, run in enumerate(runs)}
    tops, bottoms = (np.array([float(head["score"][at]) for head in heads.values()]) for at in (0, -1))
    while heads:
        floor, pieces = bottoms.max(), []
        for index in np.flatnonzero(tops >= floor).tolist():
            taken = int(np.count_nonzero(heads[index]["score"] >= floor))
            pieces.append(heads.pop(index)[:taken])
            starts[index] += taken
            tops[index] = bottoms[index] = -np.inf
            if starts[index] < runs[index].count:
                head = heads[index] = runs[index].read(starts[index], step)
                tops[index], bottoms[index] = head["score"][0], head["score"][-1]
        yield pieces


def _combined(pieces: list[np.ndarray], record: np.dtype) -> list[np.ndarray]:
    """The columns of the pieces in descending order, with the masses of equal scores added."""
    names = ("score", "negative", "positive")
    columns = [np.concatenate([piece[name] for piece in pieces], dtype=record[name]) for name in names]
    order = columns[0].argsort()[::-1]
    scores, *masses = (column[order] for column in columns)
    first = np.r_[True, scores[1:] != scores[:-1]]
    if first.all():
        return [scores, *masses]
    starts = np.flatnonzero(first)
    return [scores[starts], *(np.add.reduceat(mass, starts) for mass in masses)]


def _record(narrow: bool, whole: bool, most_mass: float) -> np.dtype:
    mass = np.min_scalar_type(int(most_mass)) if whole and most_mass < 2**32 else np.float64
    return np.dtype([("score", np.float32 if narrow else np.float64), ("negative", mass), ("positive", mass)])


def _packed(record: np.dtype, scores: np.ndarray, negative: np.ndarray, positive: np.ndarray) -> np.ndarray:
    records = np.empty(len(scores), record)
    records["score"], records["negative"], records["positive"] = scores, negative, positive
    return records
