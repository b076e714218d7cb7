"""Options of a dataset that cannot have the effect that they ask for."""

from collections.abc import Sequence

from fastsgd.core.errors import DataError, option, quoted, warn
from fastsgd.features.binding import Binding
from fastsgd.features.names import Names
from fastsgd.features.spec import Features
from fastsgd.io.base import Part
from fastsgd.io.dataset import Dataset
from fastsgd.io.roles import Column, Roles
from fastsgd.io.text.dialect import TEXT_OPTIONS
from fastsgd.stream.reading.separate import name_of

_HELD = {"numeric": "numbers", "categorical": "categories", "text": "text"}


def _named(options: Sequence[str]) -> str:
    names = [option(name).rstrip("=") for name in options]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]])) + (" have" if names[1:] else " has")


def warn_of_reading_options(data: Dataset, parts: Sequence[Part]) -> None:
    """An option is in use if any of the parts heeds it."""
    heeded = {name for part in parts for name in part.heeds}
    idle = [name for name in TEXT_OPTIONS if getattr(data._dialect, name) is not None and name not in heeded]
    if not heeded and all(part.file is None for part in parts):
        idle += [name for name in ("format", "filesystem") if getattr(data, f"_{name}") is not None]
    if idle:
        purpose = "tables in text" if set(idle) <= set(TEXT_OPTIONS) else "files"
        warn(f"{_named(idle)} no effect on {name_of(parts)}, being for {purpose} only. Leave it out.")


def warn_of_roles(roles: Roles, part: Part, binding: Binding, labelled: bool) -> None:
    """For data to score, whose columns keep the roles that the model has for them."""
    features = binding.features
    if part.layout().kind in ("sparse", "terms"):
        if labelled and roles.weight is not None:
            raise DataError(
                f"{part.name} has no columns for {option('weight')} to name. Give the weights as an array or a "
                ".npy file."
            )
        asked = ("label",) * labelled + ("features", "ignore")
        if idle := [role for role in asked if getattr(roles, role) not in (None, ())]:
            warn(f"{_named(idle)} no effect on {part.name}, whose features are not columns. Leave it out.")
        return
    names = Names.of(part)
    # A position counts the same columns as in training only if none has been taken out since.
    in_place = len(names.all) == len(features.columns)
    used = {actual: name for name, found in binding.columns.items() for actual in found}

    def found(columns: Sequence[Column]) -> list[str]:
        actual = (_find(names, column) for column in columns if in_place or not names.is_position(column))
        return [used[name] for name in actual if name in used]

    clashes = [(name, "ignore") for name in found(roles.ignore)]
    clashes += [
        (name, role)
        for role in _HELD
        for name in found(getattr(roles, role))
        if _role(features, name) != role
    ]
    if roles.features is not None and (in_place or not any(map(names.is_position, roles.features))):
        listed = set(found((*roles.features, *roles.numeric, *roles.categorical, *roles.text)))
        clashes += [(name, "features") for name in used.values() if name not in listed]
    for role, name in {role: name for name, role in reversed(clashes)}.items():
        warn(
            f"{_named([role])} no effect on column {quoted(name)}, which the model reads as "
            f"{_HELD[_role(features, name)]}. To change that, train again."
        )


def _find(names: Names, column: Column) -> str | None:
    try:
        return names.get(column, "")
    except DataError:
        return None


def _role(features: Features, name: str) -> str:
    return "text" if name in features.text else "categorical" if name in features.categorical else "numeric"
