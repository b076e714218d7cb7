"""Hashed rows in fewer slots than they were read with. A slot is a hash's low bits, so nothing is read again."""

import contextlib
from collections.abc import Generator

import numpy as np

from fastsgd.stream.feeds import BufferView, Feed, MemoryFeed
from fastsgd.stream.plan import Plan

_STRIDE = 1 << 16


def folded(feed: Feed, read: int, slots: int) -> Feed:
    """From `read` hashed slots to `slots`. It changes the feed's buffers in place, which are never the caller's own."""
    if not isinstance(feed, MemoryFeed):
        return _FoldedFeed(feed, read, slots)
    _fold(feed.sample(feed.rows), read, slots)
    return feed


def _fold(view: BufferView, read: int, slots: int) -> BufferView:
    indices = view.rows.indices.view()
    indices.flags.writeable = True
    if len(
        view.rows.values
    ):  # The slots of curves and cycles follow the hashed ones, and move down with them.
        for first in range(0, len(indices), _STRIDE):
            some = indices[first : first + _STRIDE]
            some[:] = np.where(some < read, some & np.uint32(slots - 1), some - np.uint32(read - slots))
    else:
        indices &= np.uint32(slots - 1)
    return view


class _FoldedFeed(Feed):
    def __init__(self, feed: Feed, read: int, slots: int) -> None:
        self._feed, self._sizes = feed, (read, slots)
        self.route, self.rows, self.row_bytes = feed.route, feed.rows, feed.row_bytes
        self.held_bytes, self.decodes, self.unchecked = feed.held_bytes, feed.decodes, feed.unchecked
        self.is_mixed, self.has_columns, self.on_any_thread = (
            feed.is_mixed,
            feed.has_columns,
            feed.on_any_thread,
        )

    def buffers(self, plan: Plan, epoch: int, buffers: range) -> Generator[BufferView, None, None]:
        with contextlib.closing(self._feed.buffers(plan, epoch, buffers)) as views:
            for view in views:
                yield _fold(view, *self._sizes)

    def sample(self, count: int) -> BufferView:
        return _fold(self._feed.sample(count), *self._sizes)
