"""How raw rows become a model's inputs."""

import functools
import itertools
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.effects import Curve, Cycle, Slope
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.values import Missing, Spelling
from fastsgd.io.roles import Held
from fastsgd.io.text.dialect import MISSING

RULES = 3  # of hashing, for a new model


@dataclass(frozen=True)
class Features:
    """How raw rows become a model's inputs.

    `kind` is "columns" for tables and matrices, "indexed" for sparse rows that bring their own indices, and
    "terms" for rows of named values, which are hashed.
    """

    kind: Literal["columns", "indexed", "terms"]
    named: bool = False
    columns: tuple[str, ...] = ()  # all of the training data's, in order, used or not
    label: str | None = None
    weight: str | None = None
    numeric: tuple[tuple[str, int | None], ...] = ()  # a name, and a length if the column holds lists
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    cross: tuple[tuple[str, ...], ...] = ()  # of two or three columns, of which one may be numeric
    dates: tuple[str, ...] = ()  # the numeric and calendar columns that held dates or timestamps
    optional: tuple[str, ...] = ()  # columns that some training shards lacked
    slots: int = 0  # sparse weights: a power of two if hashed, then those of `effects`; or one for each index
    rules: int = RULES  # of hashing
    ngrams: tuple[Ngrams, ...] = ()  # one for each text column, from rules 3 on
    namespaces: tuple[str, ...] = ()  # of terms, that are fields of their own
    # Categories that were stored as UUIDs or INT96 times. None for a model of 0.1, which hashes those as 0.1 did.
    respelled: tuple[str, ...] | None = None
    curves: tuple[Curve, ...] = ()
    calendar: tuple[Cycle, ...] = ()  # Their columns are not among the numeric ones.
    slopes: tuple[Slope, ...] = ()  # one for each numeric column that is in a cross
    # How the training data was written. Data that comes later is read likewise, unless its options differ.
    na_values: tuple[str, ...] | None = None
    literals: tuple[str, ...] = ()  # usual marks of a missing value, such as "NA", that were values
    day_first: bool | None = None
    decimal: str | None = None
    text_labels: bool = False
    held: tuple[tuple[str, Held], ...] | None = None  # by categories, times of day and durations, if known
    lists: tuple[str, ...] = ()  # the categorical columns that held lists, from rules 3 on
    widths: tuple[tuple[str, int], ...] = ()  # likewise, those of codes that zeros pad to so many digits

    @functools.cached_property
    def _held(self) -> dict[str, Held]:
        return dict(self.held or ()) | dict.fromkeys(self.dates, "date")

    def held_by(self, column: str) -> Held | None:
        """Tell what a column held in training, where that decides how its values are read."""
        return self._held.get(column)

    @functools.cached_property
    def missing_texts(self) -> tuple[str, ...]:
        """The cells that are missing in a text file's column of words."""
        usual = tuple(text for text in MISSING if text not in self.literals)
        return usual if self.na_values is None else self.na_values

    def missing(self, column: str = "") -> Missing:
        """Give the values that are missing in a column of numbers, dates or labels, or in sparse rows."""
        return Missing.of(self.na_values or (), self.held_by(column))

    def spelling(self, column: str) -> Spelling:
        """Give the rules for the values of a column of categories or text."""
        held, texts = self.held_by(column), self.missing_texts if self.rules >= 3 else self.na_values or ()
        width = dict(self.widths).get(column, 0)
        return Spelling(held, Missing.of(texts, held), self.rules, self.respelled is not None, width)

    @property
    def words(self) -> NDArray[np.bool_]:
        """Marks the fields that are text, or crosses with it. Sparse rows without any count as one."""
        words = [any(name in self.text for name in names) for names in self.sources]
        return np.array(words + [False] * (len(self.fields) - len(words)) or [False])

    @property
    def hashed(self) -> bool:
        return self.kind == "terms" or bool(self.categorical or self.text)

    @functools.cached_property
    def dense(self) -> int:
        return sum(1 if length is None else length for _, length in self.numeric)

    @property
    def used(self) -> tuple[str, ...]:
        return (*(name for name, _ in self.numeric), *self.categorical, *self.text, *self.times)

    @property
    def times(self) -> tuple[str, ...]:
        """The columns that give calendar effects."""
        return tuple(dict.fromkeys(cycle.column for cycle in self.calendar))

    @property
    def effects(self) -> tuple[Curve | Cycle, ...]:
        """What has slots of its own, after the hashed ones."""
        return (*self.curves, *self.calendar)

    @property
    def expanded(self) -> bool:
        """Whether a row has sparse entries whose values come from its numbers."""
        return bool(self.curves or self.calendar or self.slopes)

    @functools.cached_property
    def reserved(self) -> int:
        return sum(effect.size for effect in self.effects)

    @property
    def hashed_slots(self) -> int:
        return self.slots - self.reserved if self.hashed else 0

    @functools.cached_property
    def first_slots(self) -> list[int]:
        """Of each of `effects`."""
        sizes = (effect.size for effect in self.effects)
        return list(itertools.accumulate(sizes, initial=self.slots - self.reserved))[:-1]

    @property
    def sources(self) -> tuple[tuple[str, ...], ...]:
        """The columns of each hashed field."""
        return (*((name,) for name in (*self.categorical, *self.text)), *self.cross)

    @property
    def fields(self) -> tuple[str, ...]:
        """What a row's sparse entries come from, in order: a column, a cross, a curve or a cycle; or a namespace."""
        if self.namespaces:
            return tuple(f"{name}*" for name in (*self.namespaces, ""))
        return (*map(" & ".join, self.sources), *(effect.field for effect in self.effects))

    @functools.cached_property
    def dense_places(self) -> dict[str, int]:
        """Where each numeric column begins among the dense values."""
        lengths = (1 if length is None else length for _, length in self.numeric)
        starts = itertools.accumulate(lengths, initial=0)
        return {name: start for (name, _), start in zip(self.numeric, starts, strict=False)}

    @property
    def dense_names(self) -> list[str]:
        return [
            name if length is None else f"{name}[{at}]"
            for name, length in self.numeric
            for at in range(1 if length is None else length)
        ]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Features":
        def tuples(value: Any) -> Any:
            return tuple(map(tuples, value)) if isinstance(value, list) else value

        found = {name: tuples(value) for name, value in fields.items()}
        for name, record in (("curves", Curve), ("calendar", Cycle), ("slopes", Slope), ("ngrams", Ngrams)):
            found[name] = tuple(
                record(**{key: tuples(value) for key, value in each.items()}) for each in found.get(name, ())
            )
        return cls(**found)
