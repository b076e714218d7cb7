"""Further readings of a part that reading spends."""

import contextlib
import pickle
import tempfile
from collections.abc import Iterator

from fastsgd.core.scratch import writing_temporary
from fastsgd.io.base import Block, Deferred, Layout, Part, Request
from fastsgd.io.columns import ready


class Replayed(Part):
    """Each reading gives the chunks that are on tape, and then goes on with the part. All give what `request` asks.

    New chunks go on the tape until `recording` is turned off. A short tape stays in memory.
    """

    once = True

    def __init__(self, part: Part, request: Request, cleanup: contextlib.ExitStack) -> None:
        self.name, self.file, self.heeds, self.recording = part.name, part.file, part.heeds, True
        self._part, self._request, self._cleanup, self._taped = part, request, cleanup, 0
        self._tape = cleanup.enter_context(
            tempfile.SpooledTemporaryFile(request.memory // 4, dir=request.temp_dir)  # noqa: SIM115
        )
        self._rest: Iterator[Deferred] | None = None

    def layout(self) -> Layout:
        return self._part.layout()

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        if self._rest is None:
            self._rest = self._part.read(block, self._request)
            self._cleanup.enter_context(contextlib.closing(self._rest))  # type: ignore[type-var]
        self._tape.seek(0)
        for _ in range(self._taped):
            yield ready(pickle.load(self._tape))
        if not self.recording:
            self._tape.close()
            yield from self._rest
            return
        for deferred in self._rest:
            chunk = deferred()
            with writing_temporary(request.temp_dir):
                pickle.dump(chunk, self._tape, protocol=5)
                self._tape.flush()
            self._taped += 1
            yield ready(chunk)
