"""Models that an earlier release pickled, whose parts lack the fields that have been added since."""

import dataclasses
from typing import Any, TypeVar

from fastsgd.features.scaling.dense import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear

T = TypeVar("T", Features, Fitted, Linear, Scaling)


def _with_defaults(kind: type[T], old: Any, **parts: Any) -> T:
    known = {each.name for each in dataclasses.fields(kind) if each.init}
    return kind(**{name: value for name, value in vars(old).items() if name in known} | parts)


def upgraded(old: Fitted) -> Fitted:
    kinds: dict[str, Any] = {"features": Features, "linear": Linear, "scaling": Scaling}
    return _with_defaults(
        Fitted, old, **{name: _with_defaults(kind, getattr(old, name)) for name, kind in kinds.items()}
    )
