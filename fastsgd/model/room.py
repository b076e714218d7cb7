"""The share of a memory budget that a model's weights take while it scores."""

from collections.abc import Iterable
from dataclasses import replace

from fastsgd.core.errors import DataError, SettingError, listing
from fastsgd.core.resources import Resources, format_bytes, memory_option
from fastsgd.model.archive import stored_bytes
from fastsgd.stream.reading.reader import Reader

_UNCOUNTED = 16_000_000  # So much fits in what the process may take besides its budget.
_FOR_ROWS = 16_000_000


def beside_weights(resources: Resources, size: int) -> Resources:
    """What is left for the rows. A model that the caller already holds is never refused."""
    left = resources.memory - max(0, size - _UNCOUNTED)
    return replace(resources, memory=max(left, min(resources.memory, _FOR_ROWS)))


def check_width(reader: Reader, resources: Resources) -> None:
    """Refuse a table whose description alone exceeds the budget."""
    if reader.overhead_bytes > resources.memory:
        raise DataError(
            f"A memory budget of {format_bytes(resources.memory)} is too small for the "
            f"{len(reader.features.numeric):,} columns of {reader.name}. "
            f"{memory_option(1.5 * reader.overhead_bytes)} would do."
        )


def check_room(paths: Iterable[str], resources: Resources) -> None:
    """Refuse model files whose weights alone exceed the budget, before they are read."""
    paths = list(paths)
    size = sum(stored_bytes(path, "weights/") for path in paths)
    if size - _UNCOUNTED > resources.memory:
        raise SettingError(
            f"The weights of {listing(paths)} take {format_bytes(size)}, and the memory budget is "
            f"{format_bytes(resources.memory)}. {memory_option(1.1 * size + 4 * _FOR_ROWS)} would do."
        )
