"""Decoded rows on disk for the length of a run, in a form that can be read in small blocks."""

import contextlib
import os
import uuid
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

_STEP = 1 << 20  # non-zeros


class Cache(Appender):
    """Each array of `Rows` in a file of its own. The files have no names, so no other run can ever use them.

    A buffer takes a few rows from everywhere, too few to share a dictionary, so the files have the slot and the
    field of each non-zero. Fields are left out while all are 0.
    """

    def __init__(self, width: int, dtype: DTypeLike, temp_dir: str | None) -> None:
        super().__init__(width, dtype)
        self.temp_dir = temp_dir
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
            entries = int(counts.sum())
            if self.sizes["values"]:  # Where earlier rows had none, their 1s are yet to be written.
                into = buffer.room("values", entries) if buffer.sizes["values"] == buffer.nonzeros else None
                arrays["values"] = self._read("values", firsts, counts, into)
            if self.sizes["slots"] and buffer.dictionary:
                arrays |= {name: self._read(name, firsts, counts) for name in ("slots", "fields")}
                arrays["indices"] = np.arange(entries, dtype=np.uint32)
                arrays["fields"] = arrays["fields"] if self.sizes["fields"] else np.zeros(entries, np.uint16)
            else:
                name = "slots" if self.sizes["slots"] else "indices"
                arrays["indices"] = self._read(name, firsts, counts, buffer.room("indices", entries))
        buffer.append(Rows(dense.reshape(count, self.width), **arrays))


class SharedCache(Cache):
    """One task's share of the cache, in named files that any worker can open."""

    def __init__(self, width: int, dtype: DTypeLike, folder: Path) -> None:
        super().__init__(width, dtype, str(folder.parent))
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
