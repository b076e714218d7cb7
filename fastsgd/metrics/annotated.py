"""What the caller of an evaluation adds to its report."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Annotations:
    classes: tuple[Any, ...] | None = None
    notes: tuple[str, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()


class Annotated:
    """A report that can carry facts which its accumulator never saw."""

    _annotations = Annotations()

    def _annotated(
        self,
        *,
        classes: Sequence[Any] | None = None,
        notes: Sequence[str] = (),
        counts: Mapping[str, int] | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
    ) -> Self:
        """A copy with these added. Notes and counts join earlier ones; the others replace them."""
        old, report = self._annotations, copy.copy(self)
        report._annotations = replace(
            old,
            classes=old.classes if classes is None else tuple(classes),
            notes=(*old.notes, *notes),
            counts={**old.counts, **(counts or {})},
            history=old.history if history is None else tuple(history),
        )
        return report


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
