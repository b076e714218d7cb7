"""A part whose rows are another's, with columns added or changed, or with some rows left out."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.io.base import Block, Chunk, Deferred, Layout, Part, Request


class WrappedPart(Part):
    _layout: Layout
    _drops_rows = False

    def __init__(self, inner: Part) -> None:
        self.inner, self.name, self.file, self.once = inner, inner.name, inner.file, inner.once
        self.addressable, self.in_memory, self.heeds = inner.addressable, inner.in_memory, inner.heeds

    @property
    def row_bytes(self) -> float:
        return self.inner.row_bytes  # type: ignore[attr-defined]

    def layout(self) -> Layout:
        return self._layout

    def blocks(self) -> list[Block]:
        return [block._replace(rows=None) if self._drops_rows else block for block in self.inner.blocks()]

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        with contextlib.closing(self.inner.read(block, self._stored(request))) as chunks:  # type: ignore[type-var]
            for deferred in chunks:
                yield functools.partial(self._finish, deferred, request)

    def take(
        self,
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        request: Request,
        into: NDArray[Any] | None = None,
    ) -> Chunk:
        return self._finish(lambda: self.inner.take(starts, lengths, self._stored(request)), request)

    def _stored(self, request: Request) -> Request:
        """What to ask of the inner part."""
        return request

    @abstractmethod
    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        """The inner part's chunk, as this part's."""
