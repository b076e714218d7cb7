"""The keys of a JSON Lines text, and the Arrow types that hold their values."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.jsonl import outline
from fastsgd.io.jsonl.outline import Outline, Path

# JSON's own types, each with the kinds of value that belong to it.
_TYPES = {
    "a string": [outline.STRING],
    "a number": [outline.WHOLE, outline.LONG, outline.HUGE, outline.FRACTION, outline.INFINITE],
    "true or false": [outline.BOOLEAN],
    "an object": [outline.OBJECT],
    "an array": [outline.ARRAY],
}


def name_kind(kind: int) -> str:
    return next(name for name, kinds in _TYPES.items() if kind in kinds)


class Keys:
    """Every path in some lines, in the order of first sight, with a count of each kind of value there."""

    def __init__(self) -> None:
        self.counts: dict[Path, NDArray[np.int64]] = {}
        self.children: dict[Path, list[Path]] = {(): []}

    def add(self, counts: Mapping[Path, NDArray[np.int64]]) -> "Keys":
        for path, more in counts.items():
            if path not in self.children:
                self.children[path] = []
                self.children[path[:-1]].append(path)
            self.counts[path] = more + self.counts.get(path, 0)
        return self

    def add_outline(self, found: Outline, paths: Mapping[int, Path]) -> "Keys":
        for number, path in paths.items():
            self.add({path: found.counts[number]})
        return self

    def usual_type(self, path: Path) -> str | None:
        """The JSON type of most of a path's values, so that a stray first value condemns no others."""
        counts = self.counts[path].tolist()
        totals = {name: sum(counts[kind] for kind in kinds) for name, kinds in _TYPES.items()}
        return max(totals, key=totals.__getitem__) if any(totals.values()) else None

    def plan(
        self, whole: Collection[Path], rounded: Collection[Path] = ()
    ) -> tuple[pa.Schema, dict[Path, int]]:
        """A schema for reading these paths, and the kinds of value that are allowed on the way to each and in it.

        Numbers that no numeric type holds exactly are text, unless their path is among the `rounded`.
        """
        allowed: dict[Path, int] = {}
        needed = {path[:depth] for path in whole for depth in range(1, len(path) + 1)}

        def find_fields(path: Path, all_of_it: bool) -> list[tuple[str, pa.DataType]]:
            return [
                (child[-1], find_type(child, all_of_it or child in whole))
                for child in self.children[path]
                if child[-1] is not None and (all_of_it or child in needed)
            ]

        def find_type(path: Path, all_of_it: bool) -> pa.DataType:
            usual, counts = self.usual_type(path), self.counts[path]
            kinds = [outline.NULL, outline.NAN, *_TYPES.get(usual or "", ())]
            allowed[path] = sum(1 << kind for kind in kinds if kind != outline.INFINITE)
            if usual == "an object":
                return pa.struct(find_fields(path, all_of_it))
            if usual == "an array":
                items = (*path, None)
                return pa.list_(find_type(items, True) if items in self.counts else pa.null())
            if usual != "a number":
                return {"a string": pa.string(), None: pa.null()}.get(usual, pa.bool_())
            if not (counts[outline.FRACTION] or counts[outline.HUGE]):
                return pa.int64()
            if not (counts[outline.LONG] or counts[outline.HUGE]) or path in rounded or path[:-1] in rounded:
                return pa.float64()
            allowed[path] |= outline.AS_TEXT
            return pa.string()

        return pa.schema(find_fields((), False)), allowed

    def schema(self) -> pa.Schema:
        """The columns. Whole numbers past 64 bits are codes, and any other numbers are numbers."""
        fractions = {path for path, counts in self.counts.items() if counts[outline.FRACTION]}
        return self.plan(set(self.children[()]), fractions)[0]
