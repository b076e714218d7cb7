"""Decoded rows on disk for the length of a run, in a form that can be read in small blocks."""

import contextlib
import itertools
import os
import uuid
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.errors import StorageError
from fastsgd.core.rows import Rows, look_up
from fastsgd.core.scratch import nameless_file, temp_folder, writing_temporary
from fastsgd.io.positioned import read_ranges
from fastsgd.stream.buffer import Appender, Buffer
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.runs import RUN, pack_runs, unpack_runs

_STEP = 1 << 20  # non-zeros


class Cache(Appender):
    """Each array of `Rows` in a file of its own. The files have no names, so no other run can ever use them.

    A buffer takes a few rows from everywhere, too few to share a dictionary, so the files have the slot and the
    field of each non-zero. Fields are left out while all are 0. Those of text, and its values, are kept `in_runs`.
    """

    def __init__(self, width: int, dtype: DTypeLike, in_runs: bool, temp_dir: str | None) -> None:
        super().__init__(width, dtype)
        self.dtypes |= {"runs": RUN, "run_indptr": self.dtypes["indptr"]}
        self.clear()
        self._in_runs, self.temp_dir = in_runs, temp_dir
        self._files: dict[str, IO[bytes]] = {}

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._files[name] = nameless_file(self.temp_dir)
        return self._files[name]

    def _write(self, name: str, values: NDArray[Any]) -> None:
        with writing_temporary(self.temp_dir):
            file = self._file(name)
            file.write(np.ascontiguousarray(values, self.dtypes[name]).data)
            file.flush()

    def append(self, rows: Rows) -> None:
        if not self._in_runs:
            return super().append(rows)
        self._fill_up_to("run_indptr", 1, 0)
        cuts = np.searchsorted(rows.indptr, np.arange(_STEP, len(rows.indices), _STEP))
        for start, stop in itertools.pairwise([0, *cuts.tolist(), len(rows)]):
            ends, runs = pack_runs(rows.slice(start, stop))
            self._add("run_indptr", ends + self.sizes["runs"])
            self._add("runs", runs)
        super().append(replace(rows, values=rows.values[:0], fields=rows.fields[:0]))

    def _add_entries(self, rows: Rows) -> None:
        for first in range(0, len(rows.indices), _STEP):
            indices = rows.indices[first : first + _STEP]
            if self.sizes["fields"] or rows.fields.any():
                self._fill_up_to("fields", self.sizes["slots"], 0)
                self._add("fields", look_up(rows.fields, indices))
            self._add("slots" if len(rows.slots) else "indices", rows.slots_of(indices))

    def close(self) -> None:
        while self._files:
            with contextlib.suppress(OSError):  # A write that failed fails again as the file is closed.
                self._files.popitem()[1].close()

    def _read(
        self, name: str, starts: Numbers, lengths: Numbers, into: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        if not self.sizes[name]:
            return np.empty(0, self.dtypes[name])
        out = np.empty(lengths.sum(), self.dtypes[name]) if into is None else into
        try:
            descriptor = self._file(name).fileno()
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
            if not read_ranges(descriptor, starts * out.itemsize, lengths * out.itemsize, out):
                raise OSError("it was cut short")
        except OSError as error:
            raise StorageError(f"Cannot read the cache in {temp_folder(self.temp_dir)}: {error}.") from error
        return out

    def find_offsets(self, rows: Numbers) -> Numbers:
        """Count the sparse values before each of these rows."""
        return self._read("indptr", rows, np.ones_like(rows)) if self.sizes["indptr"] else np.zeros_like(rows)

    def load(self, starts: Numbers, lengths: Numbers, buffer: Buffer) -> None:
        """Add these ranges of rows to the buffer. One that makes no dictionary gets the slots as their indices."""
        count = int(lengths.sum())
        dense = buffer.room("dense", count * self.width)
        self._read("dense", starts * self.width, lengths * self.width, dense)
        arrays = {name: self._read(name, starts, lengths) for name in ("codes", "weights")}
        if self.sizes["indptr"]:
            edges = self._read("indptr", starts, lengths + 1)
            lasts = np.cumsum(lengths + 1) - 1
            firsts, counts = edges[lasts - lengths], edges[lasts] - edges[lasts - lengths]
            arrays["indptr"] = np.append(0, np.cumsum(np.delete(np.diff(edges), lasts[:-1])))
            entries, dictionary = int(counts.sum()), buffer.dictionary if self.sizes["slots"] else None
            name = "slots" if self.sizes["slots"] else "indices"
            arrays["indices"] = self._read(name, firsts, counts, buffer.room("indices", entries))
            fields = self._read("fields", firsts, counts) if dictionary else np.empty(0, np.uint16)
            if self.sizes["values"] or self.sizes["runs"]:
                # Where earlier rows had no values, their 1s are yet to be written.
                is_next = buffer.sizes["values"] == buffer.nonzeros
                arrays["values"] = (
                    buffer.room("values", entries) if is_next else np.empty(entries, np.float32)
                )
            if self.sizes["runs"]:
                low, high = (
                    self._read("run_indptr", at, np.ones_like(at)) for at in (starts, starts + lengths)
                )
                runs = self._read("runs", low, high - low)
                fields = np.empty(entries if dictionary and runs["field"].any() else 0, np.uint16)
                unpack_runs(runs, arrays["values"], fields)
            elif self.sizes["values"]:
                self._read("values", firsts, counts, arrays["values"])
            if dictionary:
                dictionary.encode(arrays["indices"], fields)
        buffer.append(Rows(dense.reshape(count, self.width), **arrays))


class SharedCache(Cache):
    """One task's share of the cache, in named files that any worker can open."""

    def __init__(self, width: int, dtype: DTypeLike, in_runs: bool, folder: Path) -> None:
        super().__init__(width, dtype, in_runs, str(folder.parent))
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

    def find_offsets(self, rows: Numbers) -> Numbers:
        with contextlib.closing(self):
            return super().find_offsets(rows)
