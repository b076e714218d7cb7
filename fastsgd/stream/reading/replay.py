"""A second reading of a part that reading spends."""

import pickle
from collections.abc import Iterator
from typing import IO

from fastsgd.core.scratch import writing_temporary
from fastsgd.io.base import Block, Deferred, Layout, Part, Request
from fastsgd.io.columns import ready


class Replayed(Part):
    """The first reading goes to `tape`, a nameless file, and the second is of that. Both give what `request` asks."""

    once = True

    def __init__(self, part: Part, request: Request, tape: IO[bytes]) -> None:
        self.name, self.file, self._part, self._tape = part.name, part.file, part, tape
        self._request = request
        self._chunks: int | None = None

    def layout(self) -> Layout:
        return self._part.layout()

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        if self._chunks is None:
            self._chunks = 0
            for deferred in self._part.read(block, self._request):
                chunk = deferred()
                with writing_temporary(request.temp_dir):
                    pickle.dump(chunk, self._tape, protocol=5)
                    self._tape.flush()
                self._chunks += 1
                yield ready(chunk)
            return
        with self._tape:
            self._tape.seek(0)
            for _ in range(self._chunks):
                yield ready(pickle.load(self._tape))
