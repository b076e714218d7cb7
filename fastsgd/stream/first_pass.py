"""The first pass over the data, which counts it and opens the feed of its route."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fastsgd.core.errors import DataError, StorageError, option, warn
from fastsgd.core.resources import format_bytes
from fastsgd.core.scratch import scratch_folder, temp_folder
from fastsgd.features.labels import LabelEncoder
from fastsgd.io.kinds import kind_of
from fastsgd.render.progress import Progress
from fastsgd.stream.borrow import borrow
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cache import SharedCache
from fastsgd.stream.counting import CountingTask, disk_holds
from fastsgd.stream.counts import Counts
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.feeds import BlockFeed, DirectFeed, Feed, MemoryFeed, PartStore, sample_rows
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.order import STRETCHES
from fastsgd.stream.plan import ROW_OVERHEAD, SMALL_BUFFER_BYTES, Plan, Route, round_rows
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.vocabulary import Vocabulary
from fastsgd.stream.route import Demands, Facts, choose_route

_LEAST_READ_BYTES = 1000
_UNLIKE = 0.004  # the most `Counts.likeness` of rows that count as mixed
_UNKNOWN_ROW_BYTES = 500.0  # until rows have been read


@dataclass(frozen=True)
class FirstPass:
    reader: Reader
    encoder: LabelEncoder
    budget: Budget
    footprint: Footprint
    demands: Demands
    executor: Executor
    progress: Progress
    cleanup: contextlib.ExitStack
    vocabulary: Vocabulary | None = None  # is shown the features, where this process reads them

    def open(self) -> tuple[Feed, Counts]:
        reader, demands, budget = self.reader, self.demands, self.budget
        self.executor.check_files(reader)
        if reader.rows == 0:
            self._check_rows(Counts())
        once = any(part.once for part in reader.parts)
        known = None if reader.skip_bad or once else reader.rows
        room = 0 if self.executor.workers else max(1, budget.held(self.footprint.bytes()))
        if (
            known
            and room
            and not demands.needs_cache
            and (found := borrow(reader, self.encoder, budget, room))
        ):
            return found
        row_bytes = self.executor.call(estimate_row_bytes, reader, budget) if known else _UNKNOWN_ROW_BYTES
        size = known * row_bytes if known else None
        addressable = all(
            part.addressable and getattr(part, "reads_per_range", 1) <= self._reads for part in reader.parts
        )
        has_disk, has_text = disk_holds(size or 0, budget), bool(reader.features.text)
        facts = Facts(size, room, len(reader.refs), addressable, once, has_disk, has_text)
        folder = None
        if self.executor.workers and choose_route(demands, facts) != "blocks":
            folder = self._shared_folder()
            facts = replace(facts, has_disk=facts.has_disk and folder is not None)
        feed, counts = self._read(facts, row_bytes, folder)
        if isinstance(feed, DirectFeed) and demands.shuffle and not self._is_mixed(feed, counts):
            unmixed = replace(facts, size=feed.rows * feed.row_bytes, room=0, addressable=False, mixed=False)
            if choose_route(demands, facts) == "direct" and choose_route(demands, unmixed) == "cache":
                feed, counts = self._read(unmixed, row_bytes, folder)
            if isinstance(feed, DirectFeed):
                self._object_to_order(feed, unshared=bool(self.executor.workers) and folder is None)
        elif isinstance(feed, DirectFeed) and demands.shuffle:
            feed.is_mixed = self._is_mixed(feed, counts, SMALL_BUFFER_BYTES)
        if isinstance(feed, BlockFeed):
            feed.is_mixed = counts.likeness < _UNLIKE
        return feed, counts

    @property
    def _reads(self) -> int:
        """The most reads that a block may be made of. Smaller ones cost more than the cache does."""
        return max(1, self.budget.buffer_bytes() // (STRETCHES // 4 * _LEAST_READ_BYTES))

    def _read(self, facts: Facts, row_bytes: float, folder: Path | None) -> tuple[Feed, Counts]:
        """One pass, for the route that these facts call for."""
        reader, encoder, budget, demands = self.reader, self.encoder, self.budget, self.demands
        route = choose_route(demands, facts)
        overflow: Route = choose_route(demands, replace(facts, size=None, room=0))
        keeps = route in ("memory", "cache")
        features = keeps or facts.size is None or reader.features.kind != "columns"
        step = (
            0 if route == "blocks" else max(256, int(budget.buffer_bytes() / 8 / (row_bytes + ROW_OVERHEAD)))
        )
        needs_cache = demands.needs_cache or facts.once or folder is not None
        task = CountingTask(
            reader, encoder, budget, self.footprint, route, overflow, needs_cache, features, step, folder
        )
        self.progress.stage("Reading" if keeps else "Counting", reader.rows)
        here = self.executor.workers is None
        watchers = (self.progress, self.vocabulary) if here else (None, None)
        shares, counts, stores = self.executor.split(reader), Counts(step), []
        results = self.executor.map(
            CountingTask.run, [self.executor.share(task)], [(each, *watchers) for each in shares]
        )
        for refs, (found, labels, kept) in zip(shares, results, strict=True):
            if kept is not None and not isinstance(kept, Buffer):
                self.cleanup.callback(kept.close)
            for label in labels:
                if (objection := encoder.admit(label)) is not None:
                    name = reader.parts[refs[0].part if refs else 0].name
                    raise DataError(f"{name}, or a file soon after it: {objection}")
            recode = np.array([encoder.code(label) for label in labels], np.uint16)
            counts.merge(found, recode)
            if isinstance(kept, SharedCache):
                kept.recode = recode
            stores.append(kept)
            self.progress.advance(0 if here else found.rows)
        self._check_rows(counts)
        reader.check_lengths(counts.rows + counts.skipped)
        self.footprint.grown(len(encoder.labels), counts.slots).check(budget)
        if keeps or facts.size is None:
            row_bytes = counts.nbytes / counts.rows
        if isinstance(stores[0], Buffer):
            return MemoryFeed(stores[0].view(), stores[0].nbytes), counts
        if stores[0] is not None:
            return BlockFeed("cache", stores, reader, row_bytes, budget), counts  # type: ignore[arg-type]
        if route == "blocks":
            parts = [PartStore(reader, number, encoder, budget) for number in range(len(reader.parts))]
            return BlockFeed("blocks", parts, reader, row_bytes, budget), counts
        sizes = [counts.block_rows.get(block, 0) for block in self._blocks()]
        return DirectFeed(reader, encoder, sizes, row_bytes, budget, watchers[1]), counts

    def _blocks(self) -> list[tuple[int, int]]:
        return [(ref.part, ref.block.number) for ref in self.reader.refs]

    def _check_rows(self, counts: Counts) -> None:
        if not counts.rows:
            bad = f" All {counts.skipped:,} were skipped; the first: {counts.first_skipped}"
            raise DataError(f"{self.reader.name} has no rows to learn from.{bad if counts.skipped else ''}")

    def _shared_folder(self) -> Path | None:
        """Where a cluster's cache can go, if anywhere."""
        if not self.demands.allows_cache:
            return None
        folder = self.cleanup.enter_context(scratch_folder(self.budget.temp_dir))
        if self.executor.all_see(str(folder)):
            return folder
        if self.demands.needs_cache or self.budget.temp_dir:
            raise StorageError(
                f"Not every worker sees {folder.parent}, where the cache goes. "
                f"Set {option('temp_dir')} to a shared folder."
            )
        return None

    def _is_mixed(self, feed: DirectFeed, counts: Counts, most: float = np.inf) -> bool:
        """Whether every buffer would be a fair sample, if the source's blocks were streamed as they are."""
        size = int(
            min(most, self.budget.buffer_bytes(self.footprint.grown(len(self.encoder.labels), 0).bytes()))
        )
        if workers := self.executor.workers:
            size = min(size, int(round_rows(feed.rows, workers) * (feed.row_bytes + ROW_OVERHEAD)))
        plan = Plan.make("direct", feed.rows, feed.row_bytes, size, 1, 1, True, self.demands.seed)
        if not counts.mixes(self._blocks(), plan):
            return False
        many = len(self.reader.refs) >= 64 * plan.buffers
        return many or not self.executor.call(_drifts, feed, sample_rows(self.budget, feed.row_bytes))

    def _object_to_order(self, feed: Feed, unshared: bool) -> None:
        """Only a caller who has turned the cache off is let go on."""
        problem = (
            f"{self.reader.name} is not in a random order, which would hurt the model without the cache."
        )
        shuffle = "or shuffle the data once with `fastsgd convert --shuffle`."
        if self.demands.cache is False:
            feed.is_sorted = True
            if not self.demands.finishes:
                warn(f"{problem} Leave out {option('cache', False)} or {option('epochs')}; {shuffle}")
            return
        size, folder = format_bytes(feed.rows * feed.row_bytes), temp_folder(self.budget.temp_dir)
        remedy = f"Free {size} in {folder} for it, or set {option('temp_dir')}"
        if unshared:
            remedy = f"The workers share no folder for it: set {option('temp_dir')} to one"
        raise StorageError(f"{problem} {remedy}; {shuffle}")


def _drifts(feed: DirectFeed, rows: int) -> bool:
    """Whether some column moves from block to block, as a date does."""
    dense = feed.sample(rows).rows.dense
    size = len(dense) // DirectFeed.HEADS
    if size < 100:
        return False
    groups = dense[: size * DirectFeed.HEADS].reshape(DirectFeed.HEADS, size, dense.shape[1])[:, :1024]
    with np.errstate(all="ignore"):
        groups = np.nan_to_num(groups.astype(np.float64) - groups[0, 0])
        return bool((groups.mean(axis=1).var(axis=0) > 0.25 * groups.var(axis=(0, 1))).any())


def estimate_row_bytes(reader: Reader, budget: Budget) -> float:
    features = reader.features
    weighted = reader.has_separate_values or any(binding.weight for binding in reader.bindings)
    row_bytes: float = features.dense * reader.dtype.itemsize + 2 + 8 * weighted
    schema = reader.parts[0].layout().schema
    lists = schema is not None and any(kind_of(kind) in ("strings", "numbers") for kind in schema.types)
    if features.fields and not (features.text or features.namespaces or lists):
        # A code, perhaps a value, and a share of the dictionary.
        row_bytes += 8 + (9 if features.expanded else 5) * (len(features.fields) + len(features.curves))
    elif features.kind != "columns" or features.fields:
        spread = reader.refs[:: -(-len(reader.refs) // 2)]
        for ref in spread if reader.rows and reader.rows > 100_000 else []:
            with contextlib.closing(reader.scan(budget.for_heads(), None, [ref])) as chunks:
                if encoded := next(chunks, None):
                    row_bytes = max(row_bytes, encoded.rows.nbytes / len(encoded.rows) + 2 + 8 * weighted)
    return row_bytes
