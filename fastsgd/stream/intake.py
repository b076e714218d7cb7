"""The first look at training data, which counts it and chooses the route that its buffers take."""

import collections
import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastsgd._scratch import free_bytes, temp_folder
from fastsgd.errors import DataError, StorageError, option, warn
from fastsgd.features.kinds import kind_of
from fastsgd.features.labels import LabelEncoder
from fastsgd.reading.budget import Budget
from fastsgd.reading.reader import EncodedChunk, Reader
from fastsgd.render.progress import Progress
from fastsgd.resources import format_bytes, memory_option
from fastsgd.rows import Rows
from fastsgd.sources.files import File
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cache import Cache
from fastsgd.stream.feeds import BlockFeed, DirectFeed, Feed, MemoryFeed, PartStore
from fastsgd.stream.plan import Plan, Route
from fastsgd.stream.survey import LabelMap, Survey

_DISK_MARGIN = 100_000_000


@dataclass(frozen=True)
class Wishes:
    """The settings that bear on the route."""

    cache: bool | None
    shuffle: bool
    seed: int
    epochs: Callable[[int], int]  # given the rows
    state_bytes: Callable[[int], int]  # given the sparse slots; raises if the budget cannot hold them
    route: Route | None = None  # that of a run being resumed


@dataclass
class Intake:
    reader: Reader
    encoder: LabelEncoder
    budget: Budget
    wishes: Wishes
    progress: Progress
    watch: Callable[[EncodedChunk], None] = lambda piece: (
        None
    )  # is shown chunks of features, where they are read

    def __post_init__(self) -> None:
        self.survey, self.row_bytes, self.held_bytes = Survey(), 0.0, 0

    def open(self) -> Feed:
        """Afterwards `survey`, `row_bytes` and `held_bytes` describe the data."""
        reader, wishes = self.reader, self.wishes
        if reader.rows == 0:
            self._check_rows()
        if not self._models_fit():
            self._count(None)
            self._room(self.survey.slots)
        if wishes.cache or wishes.route == "cache":
            return self._spool(self._cache())
        if reader.rows is None or reader.skip_bad or any(part.once for part in reader.parts):
            return self._spool(None)
        if (feed := self._borrow()) is not None:
            return feed
        self._estimate_row_bytes()
        if reader.rows * self.row_bytes <= self._room(reader.features.slots) and wishes.route != "direct":
            return self._spool(None)
        if all(part.addressable for part in reader.parts):
            self._count(None)
            stores = [
                PartStore(reader, number, self.encoder, self.budget) for number in range(len(reader.parts))
            ]
            return BlockFeed(
                "blocks", stores, reader.features.dense, reader.dtype, self.row_bytes, self.budget
            )
        size = reader.rows * self.row_bytes
        can_cache = wishes.cache is None and wishes.route is None and self._disk_holds(size)
        if can_cache and (wishes.epochs(reader.rows) > 1 or len(reader.places) < DirectFeed.HEADS // 2):
            return self._spool(self._cache())
        labels = self._label_map()
        self._count(labels)
        feed = self._direct()
        if not wishes.shuffle or (self._mixes(labels) and not self._drifts(feed)):
            return feed
        if can_cache:
            return self._spool(self._cache())
        self._warn_of_order(size)
        return feed

    def sample_rows(self) -> int:
        """How many rows the scaling is taken from."""
        return max(64, min(65_536, int(min(8_000_000, self.budget.memory / 8) / self.row_bytes)))

    def _room(self, slots: int) -> int:
        return self.budget.held(self.wishes.state_bytes(max(slots, self.reader.features.slots)))

    def _models_fit(self) -> bool:
        """If they do not, the rest of the data is still counted, so that the error names a budget that will do."""
        try:
            self._room(self.survey.slots)
        except DataError:
            return False
        return True

    def _disk_holds(self, size: float) -> bool:
        return size + _DISK_MARGIN <= free_bytes(self.budget.temp_dir)

    def _cache(self) -> Cache:
        return Cache(self.reader.features.dense, self.reader.dtype, self.budget.temp_dir)

    def _check_rows(self) -> None:
        if not self.survey.rows:
            bad = f" All {self.survey.skipped:,} were skipped; the first: {self.survey.first_skipped}"
            raise DataError(
                f"{self.reader.name} has no rows to learn from.{bad if self.survey.skipped else ''}"
            )

    def _pieces(self, stage: str, features: bool = True) -> Generator[tuple[EncodedChunk, Rows], None, None]:
        """One pass, surveyed."""
        self.survey = Survey()
        self.progress.stage(stage, self.reader.rows)
        # Labels alone are so little work that local threads would only take turns at the interpreter.
        local = all(part.file is None or type(part.file) is File for part in self.reader.parts)
        budget = self.budget.for_a_glance if local and not features else self.budget
        with contextlib.closing(self.reader.scan(budget, self.encoder, features=features)) as pieces:
            for piece in pieces:
                rows = piece.good()
                self.survey.add(piece, rows)
                if features:
                    self.watch(piece)
                self.progress.advance(len(piece.rows))
                yield piece, rows
        self._check_rows()

    def _count(self, labels: LabelMap | None) -> None:
        for piece, rows in self._pieces("Counting", features=self.reader.features.kind != "columns"):
            if labels is not None:
                labels.add(piece, rows)

    def _estimate_row_bytes(self) -> None:
        features = self.reader.features
        weighted = self.reader.has_separate_values or any(binding.weight for binding in self.reader.bindings)
        self.row_bytes = features.dense * self.reader.dtype.itemsize + 2 + 8 * weighted
        schema = self.reader.parts[0].layout().schema
        lists = schema is not None and any(kind_of(kind) in ("strings", "numbers") for kind in schema.types)
        if features.categorical and not (features.text or lists):
            self.row_bytes += 8 + 4 * (len(features.categorical) + len(features.cross))
        elif features.kind != "columns" or features.hashed:
            spread = self.reader.places[:: -(-len(self.reader.places) // 2)]
            for place in spread if self.reader.rows and self.reader.rows > 100_000 else []:
                with contextlib.closing(self.reader.scan(self.budget.for_a_glance, None, [place])) as pieces:
                    if piece := next(pieces, None):
                        self.row_bytes = max(
                            self.row_bytes, piece.rows.nbytes / len(piece.rows) + 2 + 8 * weighted
                        )

    def _borrow(self) -> Feed | None:
        """The caller's own array or sparse matrix, where the kernel can use it without a copy."""
        reader, part, count = self.reader, self.reader.parts[0], self.reader.rows or 0
        if len(reader.parts) > 1 or not part.in_memory or reader.features.hashed or count >= 2**32:
            return None
        request, binding = reader.request(0, self.budget), reader.bindings[0]
        head = part.take(np.array([0]), np.array([min(count, 2)]), request)
        extra = 16.0 * count  # for labels and weights
        if head.matrix is not None and reader.features.kind == "columns":
            usable = head.matrix.dtype == reader.dtype and head.matrix.flags.c_contiguous
            if not (usable and head.matrix.base is not None and binding.takes_all(head.matrix.shape[1])):
                return None
        elif head.sparse is not None and reader.features.kind == "indexed":
            _, indices, values = head.sparse
            copied = 4 * (indices.base is None) + 4 * (values.dtype != np.float32) + 8 * (values.base is None)
            extra += count * (16 + copied * getattr(part, "row_bytes", 0) / (4 + values.itemsize))
        else:
            return None
        if extra > self._room(0):
            return None
        starts, lengths = np.array([0]), np.array([count])
        chunk = part.take(starts, lengths, request)
        piece = reader.encode(reader.places[0], chunk, features=chunk.matrix is None)
        reader.label(piece, self.encoder, starts, lengths)
        # The kernel notices an infinity, so a matrix needs no pass of its own.
        rows = piece.rows if chunk.matrix is None else replace(piece.rows, dense=chunk.matrix)
        self.survey.add(piece, rows)
        self.row_bytes, self.held_bytes = rows.nbytes / count, int(extra)
        return MemoryFeed(rows)

    def _spool(self, cache: Cache | None) -> Feed:
        """Decode everything once: into memory while it fits, and from then on into the cache."""
        reader, size = self.reader, 0
        memory = None if cache else Buffer(reader.features.dense, reader.dtype, self.budget.held())
        rereadable = not any(part.once for part in reader.parts)
        labels = LabelMap(max(1024, self.budget.buffer_bytes() // 4096))
        try:
            with contextlib.closing(self._pieces("Reading")) as pieces:
                for piece, rows in pieces:
                    size += rows.nbytes
                    if not self._models_fit():
                        collections.deque(pieces, maxlen=0)
                    room = self._room(self.survey.slots)
                    if memory is not None and size > room:
                        cache, memory = self._spill(memory.view(), rereadable), None
                    optional = rereadable and not self.wishes.cache and self.wishes.route is None
                    if cache is not None and optional and not self._disk_holds(rows.nbytes):
                        cache.close()
                        cache = None
                    if (target := memory or cache) is not None:
                        target.append(rows)
                    if rereadable:
                        labels.add(piece, rows)
        except BaseException:
            if cache is not None:
                cache.close()
            raise
        self.row_bytes = size / self.survey.rows
        if memory is not None:
            self.held_bytes = memory.nbytes
            return MemoryFeed(memory.view())
        if cache is not None:
            return BlockFeed("cache", [cache], cache.width, reader.dtype, self.row_bytes, self.budget)
        if self.wishes.shuffle and not self._mixes(labels):
            self._warn_of_order(size)
        return self._direct()

    def _spill(self, rows: Rows, rereadable: bool) -> Cache | None:
        if self.wishes.cache is False or self.wishes.route == "direct":
            if rereadable:
                return None
            raise StorageError(
                f"{self.reader.name} can be read only once and does not fit in {memory_option(self.budget.memory)}, "
                f"so it must be cached. Leave out {option('cache', False)}, or raise {option('memory')}."
            )
        if rereadable and self.wishes.route is None and not self._disk_holds(rows.nbytes):
            return None
        cache = self._cache()
        try:
            cache.append(rows)
        except BaseException:
            cache.close()
            raise
        return cache

    def _blocks(self) -> list[tuple[int, int]]:
        return [(place.part, place.block.number) for place in self.reader.places]

    def _direct(self) -> DirectFeed:
        sizes: Sequence[int] = [self.survey.block_rows.get(block, 0) for block in self._blocks()]
        return DirectFeed(self.reader, self.encoder, sizes, self.budget)

    def _direct_plan(self, rows: int) -> Plan:
        buffer_bytes = self.budget.buffer_bytes(self.wishes.state_bytes(self.reader.features.slots))
        return Plan.make("direct", rows, self.row_bytes, buffer_bytes, 1, 1, True, self.wishes.seed)

    def _label_map(self) -> LabelMap:
        return LabelMap(max(256, self._direct_plan(self.reader.rows or 1).buffer_rows // 8))

    def _mixes(self, labels: LabelMap) -> bool:
        return labels.mixes(self._blocks(), self._direct_plan(self.survey.rows))

    def _drifts(self, feed: DirectFeed) -> bool:
        """Whether some column moves from block to block, as a date does, while a buffer holds few blocks."""
        if len(self.reader.places) >= 64 * self._direct_plan(self.survey.rows).buffers:
            return False
        dense = feed.sample(self.sample_rows()).rows.dense
        size = len(dense) // DirectFeed.HEADS
        if size < 100:
            return False
        groups = dense[: size * DirectFeed.HEADS].reshape(DirectFeed.HEADS, size, dense.shape[1])[:, :1024]
        with np.errstate(all="ignore"):
            groups = np.nan_to_num(groups.astype(np.float64) - groups[0, 0])
            return bool((groups.mean(axis=1).var(axis=0) > 0.25 * groups.var(axis=(0, 1))).any())

    def _warn_of_order(self, size: float) -> None:
        remedy = f"Leave out {option('cache', False)}"
        if self.wishes.cache is None:
            folder = temp_folder(self.budget.temp_dir)
            remedy = f"Free {format_bytes(size)} in {folder} for the cache, or set {option('temp_dir')}"
        warn(
            f"{self.reader.name} is not in a random order and is being streamed without the cache, so the order "
            f"will hurt the model. {remedy}; or shuffle the data once with `fastsgd convert --shuffle`."
        )
