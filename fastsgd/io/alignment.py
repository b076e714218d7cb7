"""Signs that rows and their labels, which are paired by position, are not in the same order."""

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError
from fastsgd.io.base import Part


def check_indexes(rows: Any, values: Any, noun: str) -> None:
    """Refuse pandas objects, or lists of them, that pandas would pair otherwise than by position."""
    own, other = _index_of(rows), _index_of(values)
    if own is None or other is None or len(own) != len(other) or own.equals(other):
        return
    # A fresh index says nothing of the order, unless the other is the same numbers rearranged.
    fresh = [np.array_equal(index, np.arange(len(index))) for index in (own, other)]
    if not any(fresh) or (own.is_unique and other.is_unique and own.isin(other).all()):
        raise DataError(
            f"The {noun} have another pandas index than the rows, or have it in another order. "
            f"To pair them by index, pass {noun}.loc[X.index]; if the positions are right, "
            f"pass {noun}.to_numpy()."
        )


def _index_of(value: Any) -> Any:
    pandas, items = sys.modules.get("pandas"), value if isinstance(value, list) else [value]
    if not (pandas and items and all(isinstance(item, pandas.DataFrame | pandas.Series) for item in items)):
        return None
    return items[0].index.append([item.index for item in items[1:]]) if items[1:] else items[0].index


def check_order(parts: Sequence[Part], separate: Sequence[Part], noun: str) -> None:
    """Refuse files that seem to be listed in two orders, as when a shell lists 10 before 2."""
    numbers = _numbers(parts), _numbers(separate)
    if None not in numbers and len(parts) == len(separate) and _ranks(numbers[0]) != _ranks(numbers[1]):
        at = next(at for at, pair in enumerate(zip(*map(_ranks, numbers), strict=True)) if pair[0] != pair[1])
        problem = f"{parts[at].name} is paired with {separate[at].name}"
    elif len(parts) == len(separate):
        sizes = [(_rows(part), _rows(other)) for part, other in zip(parts, separate, strict=True)]
        known = all(rows is not None for rows, _ in sizes)
        if not known or sorted(rows for rows, _ in sizes) != sorted(rows for _, rows in sizes):  # type: ignore[type-var]
            return
        if (odd := next((at for at, pair in enumerate(sizes) if pair[0] != pair[1]), None)) is None:
            return
        problem = (
            f"{parts[odd].name} has {sizes[odd][0]:,} rows, but {separate[odd].name} has {sizes[odd][1]:,}"
        )
    elif not (problem := _first_descent(parts, numbers[0]) or _first_descent(separate, numbers[1])):
        return
    raise DataError(
        f"The rows and their {noun} may be in different orders: {problem}. List the files in the order of the "
        "other side; a glob in quotes is read in the order of its numbers. If this order is right, give the "
        f"{noun} as a list of arrays, one for each of the data's parts."
    )


def _numbers(parts: Sequence[Part]) -> list[list[int]] | None:
    """The numbers in each file's name, if the names differ in nothing else."""
    pieces = [re.split(r"([0-9]+)", part.name) for part in parts]
    if any(part.file is None for part in parts) or len({tuple(split[::2]) for split in pieces}) > 1:
        return None
    return [list(map(int, split[1::2])) for split in pieces]


def _ranks(numbers: Any) -> list[int]:
    return list(np.argsort(sorted(range(len(numbers)), key=numbers.__getitem__)))


def _rows(part: Part) -> int | None:
    rows = [block.rows for block in part.blocks()]
    return None if None in rows else sum(rows)  # type: ignore[arg-type]


def _first_descent(parts: Sequence[Part], numbers: list[list[int]] | None) -> str:
    pairs = enumerate(itertools.pairwise(numbers or ()))
    return next((f"{parts[at].name} comes before {parts[at + 1].name}" for at, (a, b) in pairs if a > b), "")
