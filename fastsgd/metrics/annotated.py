"""What all reports share: facts added by their caller, and the ways to show them."""

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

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
    classes: tuple[Any, ...] | None = None
    notes: tuple[str, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()
    boundary: Boundary | None = None
    working_point: WorkingPoint | None = None
    unit: ScoreUnit | None = None  # where a model says more of its scores than their kind does
    unseen: Mapping[str, float] = field(default_factory=dict)
    effects: tuple[charts.Chart, ...] = ()  # of the model's curves and calendar columns


class Annotated(ABC):
    """A report that can carry facts which its accumulator never saw."""

    _annotations = Annotations()

    @property
    def unseen(self) -> dict[str, float]:
        """For each of the model's columns of categories or text, the share of its values that training never saw."""
        return dict(getattr(self._annotations, "unseen", {}))  # A pickle of 0.1 has none.

    @abstractmethod
    def _summary(self, most_rows: int) -> Summary:
        """The text of the report, with at most this many groups or classes in a table."""

    @abstractmethod
    def _pictures(self) -> list[charts.Chart | charts.Matrix]: ...

    def _annotated(
        self,
        *,
        classes: Sequence[Any] | None = None,
        notes: Sequence[str] = (),
        counts: Mapping[str, int] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        boundary: Boundary | None = None,
        working_point: WorkingPoint | None = None,
        unit: ScoreUnit | None = None,
        unseen: Mapping[str, float] | None = None,
        effects: Sequence[charts.Chart] = (),
    ) -> Self:
        """A copy with these added. Notes and counts join earlier ones; the others replace them."""
        old, report = self._annotations, copy.copy(self)
        report._annotations = Annotations(
            old.classes if classes is None else tuple(classes),
            (*old.notes, *notes),
            {**old.counts, **(counts or {})},
            old.history if history is None else tuple(history),
            boundary or old.boundary,
            working_point or old.working_point,
            unit or old.unit,
            unseen or self.unseen,
            tuple(effects) or old.effects,
        )
        report._pass_on_annotations()
        return report

    def _pass_on_annotations(self) -> None:  # noqa: B027
        """Give the reports inside this one what concerns them."""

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
