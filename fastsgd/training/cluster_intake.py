"""The first look at training data, taken by a cluster's workers."""

import contextlib
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._scratch import scratch_folder
from fastsgd.errors import DataError, StorageError, option, warn
from fastsgd.executors.cluster import Cluster
from fastsgd.features.labels import Label, LabelEncoder
from fastsgd.reading.budget import Budget
from fastsgd.reading.joined import Numbers
from fastsgd.reading.reader import BlockRef, Reader
from fastsgd.render.progress import Progress
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cache import Cache
from fastsgd.stream.feeds import BlockFeed, DirectFeed, Feed, PartStore
from fastsgd.stream.intake import Intake, Wishes
from fastsgd.stream.plan import Plan
from fastsgd.stream.survey import LabelMap, Survey

_ROUNDS = 4  # an epoch, at least


class SharedCache(Cache):
    """One task's share of the cache, in named files that any worker can open."""

    def __init__(self, reader: Reader, folder: Path) -> None:
        super().__init__(reader.features.dense, reader.dtype, str(folder.parent))
        self._stem = folder / uuid.uuid4().hex  # A task that is done again never meets its first attempt.
        self._mode = "ab"
        self.recode = np.empty(0, np.uint16)  # from the task's own label codes to the run's

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._files[name] = open(f"{self._stem}.{name}", self._mode)  # noqa: SIM115
        return self._files[name]

    def close(self) -> None:
        super().close()
        self._mode = "rb"

    def _read(
        self, name: str, starts: Numbers, lengths: Numbers, into: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        found = super()._read(name, starts, lengths, into)
        return self.recode[found] if name == "codes" else found

    def load(self, starts: Numbers, lengths: Numbers, buffer: Buffer) -> None:
        with contextlib.closing(self):  # There may be more shares than a process can keep open.
            super().load(starts, lengths, buffer)


@dataclass
class _Look:
    """What one task found."""

    survey: Survey
    labels: list[Label]
    label_map: LabelMap
    cache: SharedCache | None
    size: int = 0  # of the encoded rows, where the features were read


def _look(
    reader: Reader,
    encoder: LabelEncoder,
    budget: Budget,
    folder: Path | None,
    features: bool,
    places: list[BlockRef],
) -> _Look:
    look = _Look(
        Survey(), encoder.labels, LabelMap(8192), None if folder is None else SharedCache(reader, folder)
    )
    with contextlib.ExitStack() as stack:
        if look.cache is not None:
            stack.callback(look.cache.close)
        for piece in stack.enter_context(
            contextlib.closing(reader.scan(budget, encoder, places, features=features))
        ):
            rows = piece.good()
            look.survey.add(piece, rows)
            look.size += rows.nbytes
            if look.cache is None:
                look.label_map.add(piece, rows)
            else:
                look.cache.append(rows)
    return look


def _row_bytes(reader: Reader, encoder: LabelEncoder, budget: Budget) -> float:
    intake = Intake(reader, encoder, budget, Wishes(None, False, 0, int, int), Progress())
    intake._estimate_row_bytes()
    return intake.row_bytes


def round_rows(rows: int, workers: int) -> int:
    """The most rows in a buffer for which every worker still gets several an epoch."""
    return -(-rows // (_ROUNDS * workers))


@dataclass
class ClusterIntake(Intake):
    """Rows are never held in memory, since a task may run on any worker."""

    cluster: Cluster = field(kw_only=True)
    cleanup: contextlib.ExitStack = field(kw_only=True)

    def open(self) -> Feed:
        reader, wishes = self.reader, self.wishes
        self.cluster.check_files(reader)
        counted = reader.rows is not None and not reader.skip_bad
        if counted:
            self.row_bytes = self.cluster.call(_row_bytes, reader, self.encoder, self.budget)
        if counted and not wishes.cache and all(part.addressable for part in reader.parts):
            self._gather(None, features=False)
            stores = [
                PartStore(reader, number, self.encoder, self.budget) for number in range(len(reader.parts))
            ]
            return BlockFeed(
                "blocks", stores, reader.features.dense, reader.dtype, self.row_bytes, self.budget
            )
        size = reader.rows * self.row_bytes if reader.rows else sum(part.file.size for part in reader.parts)
        folder = self._shared_folder(size)
        several = wishes.epochs(reader.rows or 1) > 1 or len(reader.places) < DirectFeed.HEADS // 2
        if folder is None or (counted and not (several or wishes.cache or wishes.route == "cache")):
            _, labels = self._gather(None, features=not counted or reader.features.kind != "columns")
            if not wishes.shuffle or self._mixes(labels):
                return self._direct()
            if folder is None:
                self._warn_of_order(size)
                return self._direct()
        caches, _ = self._gather(folder, features=True)
        return BlockFeed("cache", caches, reader.features.dense, reader.dtype, self.row_bytes, self.budget)

    def _shared_folder(self, size: float) -> Path | None:
        """Where the cache can go, if anywhere."""
        wishes, self._unshared = self.wishes, False
        needed = wishes.cache or wishes.route == "cache"
        if not needed and (wishes.cache is False or wishes.route == "direct" or not self._disk_holds(size)):
            return None
        folder = self.cleanup.enter_context(scratch_folder(self.budget.temp_dir))
        self._unshared = not self.cluster.all_see(str(folder))
        if self._unshared and (needed or self.budget.temp_dir):
            raise StorageError(
                f"Not every worker sees {folder.parent}, where the cache goes. "
                f"Set {option('temp_dir')} to a shared folder."
            )
        return None if self._unshared else folder

    def _warn_of_order(self, size: float) -> None:
        if not self._unshared:
            return super()._warn_of_order(size)
        warn(
            f"{self.reader.name} is not in a random order, and the workers share no folder for the cache, "
            f"so the order will hurt the model. Set {option('temp_dir')} to one, "
            "or shuffle the data with `fastsgd convert --shuffle`."
        )

    def _direct_plan(self, rows: int) -> Plan:
        plan = super()._direct_plan(rows)
        size = min(plan.buffer_rows, round_rows(rows, self.cluster.workers))
        return replace(plan, buffers=-(-rows // size), buffer_rows=size)

    def _gather(self, folder: Path | None, features: bool) -> tuple[list[SharedCache], LabelMap]:
        reader, total = self.reader, Survey()
        groups, caches, label_map, size = self.cluster.groups(reader), [], LabelMap(0), 0
        shared = [self.cluster.share(reader, self.encoder, self.budget, folder, features)]
        self.progress.stage("Reading" if features else "Counting", reader.rows)
        for places, look in zip(
            groups, self.cluster.map(_look, shared, [(group,) for group in groups]), strict=True
        ):
            for label in look.labels:
                if (objection := self.encoder.admit(label)) is not None:
                    raise DataError(
                        f"{reader.parts[places[0].part].name}, or a file soon after it: {objection}"
                    )
            recode = np.array([self.encoder.code(label) for label in look.labels], np.uint16)
            _add(total, look.survey, recode, len(self.encoder.labels))
            for block, pieces in look.label_map.pieces.items():
                label_map.pieces[block] = [
                    (rows, _recoded(counts, recode, len(self.encoder.labels))) for rows, counts in pieces
                ]
            if look.cache is not None:
                look.cache.recode = recode
                caches.append(look.cache)
            size += look.size
            self.progress.advance(look.survey.rows)
        self.survey = total
        self._check_rows()
        reader._check_lengths(total.rows + total.skipped)
        if features:
            self.row_bytes = size / total.rows
        return caches, label_map


def _recoded(values: NDArray[np.float64], recode: NDArray[np.uint16], codes: int) -> NDArray[np.float64]:
    known = min(len(values), len(recode))
    return np.bincount(recode[:known], values[:known], codes).astype(float)


def _add(total: Survey, more: Survey, recode: NDArray[np.uint16], codes: int) -> None:
    total.counts = total.by_code(total.counts, codes) + _recoded(more.counts, recode, codes)
    total.mass = total.by_code(total.mass, codes) + _recoded(more.mass, recode, codes)
    total.block_rows |= more.block_rows
    total.first_skipped = total.first_skipped or more.first_skipped
    total.rows, total.skipped, total.nonzeros = (
        total.rows + more.rows,
        total.skipped + more.skipped,
        total.nonzeros + more.nonzeros,
    )
    total.slots, total.largest = max(total.slots, more.slots), max(total.largest, more.largest)
