"""The one interface through which work is handed out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from fastsgd.core.resources import Resources
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.shards import BlockRef

T = TypeVar("T")

_SHARES_A_WORKER = 4


class Executor:
    """Runs tasks that depend on their arguments alone. The defaults are those of a single process."""

    workers: int | None = None  # other processes that run the tasks; None where this one does

    def map(
        self, function: Callable[..., T], shared: Sequence[Any], each: Iterable[tuple[Any, ...]]
    ) -> Iterator[T]:
        """`function(*shared, *arguments)` for each of the arguments, in order. `shared` holds results of `share`."""
        raise NotImplementedError

    def share(self, *arguments: Any) -> Any:
        """Send arguments once, for many tasks."""
        return arguments

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run one task where the data can be read."""
        [result] = self.map(function, [], [arguments])
        return result

    def resources(self, resources: Resources) -> Resources:
        """What each task may use."""
        return resources

    def check_files(self, reader: Reader) -> None:
        """Raise unless the tasks can read what the reader does."""

    def all_see(self, folder: str) -> bool:
        return True

    def split(self, reader: Reader) -> Sequence[list[BlockRef] | None]:
        """A reader's blocks, as a share for each task. None stands for all of them."""
        refs = reader.refs
        # Separate labels line up only with rows whose numbers are known.
        if self.workers is None or (reader.rows is None and reader.has_separate_values):
            return [None]
        count = min(len(refs), self.workers * _SHARES_A_WORKER)
        return [refs[at * len(refs) // count : (at + 1) * len(refs) // count] for at in range(count)]
