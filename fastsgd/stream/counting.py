"""The tasks that count some blocks. Those of the first pass keep their rows, in memory or in the cache."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastsgd.core.errors import StorageError, option
from fastsgd.core.resources import memory_option
from fastsgd.core.rows import Rows
from fastsgd.core.scratch import free_bytes
from fastsgd.features.labels import Label, LabelEncoder
from fastsgd.render.progress import Progress
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cache import Cache, SharedCache
from fastsgd.stream.counts import Counts
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.plan import Route
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.shards import BlockRef
from fastsgd.stream.reading.vocabulary import Vocabulary

_DISK_MARGIN = 100_000_000


def disk_holds(size: float, budget: Budget) -> bool:
    return size + _DISK_MARGIN <= free_bytes(budget.temp_dir)


class Counted(NamedTuple):
    counts: Counts
    labels: list[Label]
    kept: Buffer | Cache | None


@dataclass(frozen=True)
class CountingTask:
    reader: Reader
    encoder: LabelEncoder
    budget: Budget
    footprint: Footprint
    route: Route
    overflow: Route  # for rows that outgrow memory
    needs_cache: bool  # else it is given up when the disk runs short
    features: bool  # whether to read them, or the labels alone
    step: int
    folder: Path | None  # of a cluster's cache

    def run(
        self, refs: list[BlockRef] | None, progress: Progress | None, vocabulary: Vocabulary | None
    ) -> Counted:
        reader, budget, counts = self.reader, self.budget, Counts(self.step)
        kept: Buffer | Cache | None = self._cache() if self.route == "cache" else None
        if self.route == "memory":
            kept = Buffer(reader.features.dense, reader.dtype, budget.held())
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(lambda: _close(kept))
            with contextlib.closing(reader.scan(budget, self.encoder, refs, features=self.features)) as scan:
                for chunk in scan:
                    rows = chunk.good()
                    counts.add(chunk, rows)
                    if vocabulary is not None and self.features:
                        vocabulary.note(chunk)
                    if progress is not None:
                        progress.advance(len(chunk.rows))
                    if (kept := self._with_room(kept, counts, rows)) is not None:
                        kept.append(rows)
            if self.folder is None:  # A shared cache is opened again by whoever reads it.
                unless_kept.pop_all()
        return Counted(counts, self.encoder.labels, kept)

    def _cache(self) -> Cache:
        features = self.reader.features
        form = features.dense, self.reader.dtype, bool(features.text) and features.rules >= 3
        return SharedCache(*form, self.folder) if self.folder else Cache(*form, self.budget.temp_dir)

    def _with_room(self, kept: Buffer | Cache | None, counts: Counts, rows: Rows) -> Buffer | Cache | None:
        """Where these rows can go, with those before them."""
        if kept is None:
            return None
        models = self.footprint.grown(len(self.encoder.labels), counts.slots)
        # With no room for the models, the rest is still counted, so that the error names a budget that will do.
        if not models.fits(self.budget):
            return _close(kept)
        if isinstance(kept, Cache):
            return kept if self.needs_cache or disk_holds(rows.nbytes, self.budget) else _close(kept)
        if counts.nbytes <= self.budget.held(models.bytes()):
            return kept
        if self.overflow != "cache" and any(part.once for part in self.reader.parts):
            raise StorageError(
                f"{self.reader.name} can be read only once and does not fit in {memory_option(self.budget.memory)}, "
                f"so it must be cached. Leave out {option('cache', False)}, or raise {option('memory')}."
            )
        if self.overflow != "cache" or not (self.needs_cache or disk_holds(counts.nbytes, self.budget)):
            return None
        with contextlib.ExitStack() as unless_kept:
            cache = unless_kept.enter_context(contextlib.closing(self._cache()))
            cache.append(kept.view())
            unless_kept.pop_all()
        return cache


def _close(kept: Buffer | Cache | None) -> Cache | None:
    if isinstance(kept, Cache):
        kept.close()
    return None


def count_distinct(
    reader: Reader, budget: Budget, executor: Executor, progress: Progress, most: int
) -> float:
    """Count the hashed features, in a pass that ends as soon as they are more than `most`."""
    progress.stage("Counting", reader.rows)
    shared, total = executor.share(reader, budget, most), Counts()
    tasks = [(refs, None if executor.workers else progress) for refs in executor.split(reader)]
    for counts in executor.map(_count_slots, [shared], tasks):
        total.keep_lowest(counts.lowest)
    return total.distinct


def _count_slots(
    reader: Reader, budget: Budget, most: int, refs: list[BlockRef] | None, progress: Progress | None
) -> Counts:
    counts = Counts()
    with contextlib.closing(reader.scan(budget, None, refs)) as scan:
        for chunk in scan:
            counts.keep_lowest(chunk.rows.slots)
            if progress is not None:
                progress.advance(len(chunk.rows))
            if counts.distinct > most:
                break
    return counts
