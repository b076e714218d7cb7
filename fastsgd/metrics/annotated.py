"""What all reports share: facts added by their caller, and the ways to show them."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastsgd.core.pickles import Picklable
from fastsgd.core.resources import PathLike
from fastsgd.core.scratch import atomic_output
from fastsgd.metrics.units import ScoreUnit
from fastsgd.metrics.working_points import WorkingPoint
from fastsgd.render import charts, page, terminal
from fastsgd.render.model_charts import Boundary, boundary_chart, learning_chart
from fastsgd.render.summary import Summary

_SCREEN_ROWS = 30


@dataclass(frozen=True)
class Annotations:
    classes: Sequence[Any] | None = None
    notes: Sequence[str] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    history: Sequence[Mapping[str, Any]] = ()
    boundary: Boundary | None = None
    working_point: WorkingPoint | None = None
    unit: ScoreUnit | None = None  # where a model says more of its scores than their kind does
    unseen: Mapping[str, float] = field(default_factory=dict)
    effects: Sequence[charts.Chart] = ()  # of the model's curves and calendar columns
    model: str | None = None  # its file, or else what it is
    data: str | None = None

    def to_dict(self) -> dict[str, Any]:
        names = {name: value for name, value in (("model", self.model), ("data", self.data)) if value}
        return names | {"counts": self.counts, "unseen": self.unseen, "notes": self.notes}


class BaseReport(Picklable, ABC):
    """A report that can carry facts which its accumulator never saw."""

    _annotations = Annotations()

    @property
    def unseen(self) -> dict[str, float]:
        """For each of the model's columns of categories or text, the share of its values that training never saw."""
        return dict(self._annotations.unseen)

    @abstractmethod
    def _summary(self, most_rows: int) -> Summary:
        """The text of the report, with at most this many groups or classes in a table."""

    @abstractmethod
    def _pictures(self) -> list[charts.Chart | charts.Matrix]: ...

    def _annotated(self, **facts: Any) -> Self:
        """Give a copy with these fields of `Annotations` replaced."""
        report = copy.copy(self)
        report._annotations = replace(self._annotations, **facts)
        return report

    def to_html(self, path: PathLike) -> None:
        """Write one self-contained page, with pictures, that opens offline."""
        text = page.document(self._summary(sys.maxsize), self._all_pictures())
        with atomic_output(path) as file:
            file.write(text.encode())

    def _repr_html_(self) -> str:
        return page.fragment(self._summary(_SCREEN_ROWS), self._all_pictures())

    def __repr__(self) -> str:
        return terminal.plain_text(self._summary(_SCREEN_ROWS))

    def __rich__(self) -> Any:
        return terminal.rich_view(self._summary(_SCREEN_ROWS))

    def _all_pictures(self) -> list[charts.Chart | charts.Matrix]:
        pictures, extra = self._pictures(), self._annotations
        if extra.history:
            pictures.append(learning_chart(extra.history))
        if extra.boundary:
            pictures.append(boundary_chart(extra.boundary, extra.classes))
        return [*pictures, *extra.effects]


def json_safe(value: Any) -> Any:
    """Plain lists, dicts and scalars, with `None` for a number that JSON cannot hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def json_keys(values: Iterable[Any]) -> list[str]:
    """Distinct text for distinct values, even for a null beside the word "null"."""
    keys: dict[str, None] = {}
    for value in values:
        parts = value if isinstance(value, tuple) else (value,)
        key = ", ".join("null" if part is None else str(part) for part in parts)
        while key in keys:
            key += " (missing)" if value is None else f" ({type(value).__name__})"
        keys[key] = None
    return list(keys)
