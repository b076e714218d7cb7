"""Matching a model's features to the columns of one part."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from fastsgd.core.errors import DataError, listing, option, quoted, suggestion
from fastsgd.features.names import Names, names_of, row_indexes
from fastsgd.features.spec import Features
from fastsgd.io.base import Layout, Part, Use
from fastsgd.io.kinds import fits_float32, held_by_type, kind_of, zone_of
from fastsgd.io.marks import marked
from fastsgd.io.roles import Roles

_NOUNS: dict[str | None, str] = {"date": "dates", "time": "times of day", "duration": "durations"}
_EXPECTED = {"columns": "columns", "indexed": "sparse rows with indices", "terms": "VW text"}


@dataclass(frozen=True)
class Binding:
    """Which of a part's columns serves each purpose."""

    features: Features
    # For each column of the model, the part's; a list of numbers may be spread over several.
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    label: str | None = None
    weight: str | None = None
    narrow: bool = True  # whether float32 holds the numbers exactly
    label_use: Use = "any"
    written: tuple[str, ...] = ()  # the model's columns of times that this part holds as text

    @functools.cached_property
    def conformed(self) -> list[str]:
        """The model's columns whose values may not be read as they are stored."""
        features = self.features
        hashed = {*features.categorical, *features.text}
        return [
            name for name in self.columns if features.na_values or name in hashed or features.held_by(name)
        ]

    def uses(self) -> dict[str, Use]:
        """The feature columns to read."""
        hashed = {*self.features.categorical, *self.features.text, *self.written}
        return {
            actual: "string" if name in hashed else "number"
            for name, found in self.columns.items()
            for actual in found
        }

    @functools.cached_property
    def dense_names(self) -> list[str]:
        """The part's name for each dense value."""
        names: list[str] = []
        for name, length in self.features.numeric:
            found = self.columns.get(name, (name,))
            names += (
                found if length in (None, len(found)) else [f"{found[0]}[{at}]" for at in range(length or 0)]
            )
        return names

    @functools.cached_property
    def positions(self) -> list[int]:
        """Where the dense values lie, in a matrix."""
        return [int(name[1:]) for name in self.dense_names]

    def takes_all(self, width: int) -> bool:
        """Whether the dense values are a whole matrix of this width, as it is."""
        return self.positions == list(range(width)) and not self.features.missing().numbers

    def target_uses(self) -> dict[str, Use]:
        uses: dict[str | None, Use] = {self.weight: "number", self.label: self.label_use}
        return {name: use for name, use in uses.items() if name is not None}


def anchored(roles: Roles, first: Part, part: Part) -> Roles:
    """Among named shards, a position means the column that it is in the first, wherever the others have it."""
    layouts = first.layout(), part.layout()
    if layouts[0] == layouts[1] or not all(layout.kind == "table" and layout.named for layout in layouts):
        return roles
    names = Names.of(first)
    label, weight = (
        names.get(column, role) if column is not None and names.is_position(column) else column
        for role, column in (("label", roles.label), ("weight", roles.weight))
    )
    return replace(roles, label=label, weight=weight)


def bind(
    features: Features,
    roles: Roles,
    part: Part,
    labelled: bool,
    optional: Collection[str],
    keeps_weight: bool,
) -> Binding:
    """`labelled` says whether labels are needed. The `optional` columns may be absent, and count as missing.

    With `keeps_weight`, the model's weight column counts even where only the labels are named.
    """
    layout = part.layout()
    if layout.kind in ("sparse", "terms") or features.kind != "columns":
        _check_sparse(features, part)
        binding = Binding(features, narrow=False)
    else:
        binding = _bind_columns(features, roles, part, labelled, optional, keeps_weight)
    if labelled and binding.label is None and not (roles.separate_labels or layout.labelled):
        how = f"Name their column with {option('label')}, or give them separately with {option('y')}."
        if features.label is not None and layout.named:
            how = f"It has no column {quoted(features.label)}. {suggestion(features.label, names_of(layout))} {how}"
        raise DataError(f"{part.name} has no labels. {how}")
    return binding


def _check_sparse(features: Features, part: Part) -> None:
    """Sparse and dense rows stand in for each other only where a declared width shows that they line up."""
    layout = part.layout()
    if (features.kind, layout.kind) == ("terms", "terms"):
        return
    if (features.kind, layout.kind, layout.width) == ("indexed", "sparse", None):
        return
    if features.kind == "terms" or features.hashed or features.calendar or layout.width is None:
        raise DataError(
            f"The model was trained on {_EXPECTED[features.kind]}, and {part.name} is another kind of data. "
            "Give it data like its training data."
        )
    if layout.width != (width := features.dense or features.slots):
        raise DataError(
            f"{part.name} has {layout.width:,} columns, but the model has {width:,}. Give it the same columns; "
            "note that index 1 of a libsvm file is column 1, not column 0."
        )


def _bind_columns(
    features: Features,
    roles: Roles,
    part: Part,
    labelled: bool,
    optional: Collection[str],
    keeps_weight: bool,
) -> Binding:
    layout = part.layout()
    names = Names.of(part)
    by_name = layout.named and (features.named or all(names.find(name) for name in features.used))

    def own(role: str) -> str | None:
        column = getattr(roles, role)
        if column is None:
            return None
        trained = getattr(features, role)
        if not by_name and trained and len(names.all) == len(features.columns) and column == trained:
            return names.all[features.columns.index(trained)]
        if not labelled and isinstance(column, str) and names.find(column) is None and by_name:
            return None
        return names.get(column, role)

    label, weight = own("label"), own("weight")
    columns: dict[str, tuple[str, ...]]
    if by_name:
        exact = set(features.columns).intersection(names.all)
        found = {name: names.find(name) for name in features.columns}
        # Of two columns that differ only in letter case, one cannot stand in for the other.
        found = {
            name: None if actual != name and actual in exact else actual for name, actual in found.items()
        }
        if absent := [name for name in features.used if not found[name] and name not in optional]:
            others = f" Also missing: {listing(absent[1:])}." if absent[1:] else ""
            spare = [name for name in names.all if name not in found.values()] or names.all
            raise DataError(
                f"{part.name} has no column {quoted(absent[0])}. {suggestion(absent[0], spare)}{others}"
            )
        columns = {name: (actual,) for name, actual in found.items() if actual is not None}
    else:
        ignored = [names.get(column, "ignore") for column in roles.ignore]
        columns = _by_position(features, names, layout, label, weight, ignored + row_indexes(layout))
    # With no word on labels, the data is taken to have the roles that the training data had.
    if is_bare := label is None and not roles.separate_labels:
        label = columns.get(features.label or "", (None,))[0]
    if is_bare or keeps_weight:
        weight = weight or columns.get(features.weight or "", (None,))[0]
    used = {name: columns[name] for name in features.used if name in columns}
    if label is not None and (label,) in used.values():
        raise DataError(f"{part.name}, column {quoted(label)} is one of the model's features, not a label.")
    written = _check_times(features, part, used)
    numbers = [actual for name, _ in features.numeric for actual in used.get(name, ())]
    targets = (label, weight) if labelled else (None, None)
    use = "string" if features.text_labels else label_use(roles, names, label)
    narrow = _is_narrow(layout, numbers) and not written
    return Binding(features, used, *targets, narrow, use, written)


def label_use(roles: Roles, names: Names, label: str | None) -> Use:
    """A label that is also named as categorical is read as it is written, so that 01 is not 1."""
    as_text = any(isinstance(column, str) and names.find(column) == label for column in roles.categorical)
    return "string" if as_text else "any"


def _check_times(features: Features, part: Part, used: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Refuse a number in place of a time, as it could count any unit from any day. Give the times that are text."""
    layout = part.layout()
    if layout.schema is None:  # A matrix has no type for times, so its numbers are seconds.
        return ()
    types = dict(zip(layout.schema.names, layout.schema.types, strict=True))
    written, zones = [], dict.fromkeys(marked(layout.schema, "offsets"), "offsets")
    for name in filter(used.__contains__, (*dict(features.numeric), *features.times)):
        actual = used[name][0]
        kind, there = types[actual], features.held_by(name)
        if there and kind_of(kind) == "string":
            written.append(name)
        if kind_of(kind) != "number":
            continue
        here, where = held_by_type(kind), f"{part.name}, column {quoted(actual)}"
        if features.held is None and here != "date":  # Such a model knows only which columns held dates.
            here = None
        if (nouns := [_NOUNS.get(held, "plain numbers") for held in (here, there)])[0] != nouns[1]:
            raise DataError(
                f"{where} holds {nouns[0]}, where the training data holds {nouns[1]}. "
                "Write it the same way in every file."
            )
        if here == "date":
            check_zone(features, name, zones.get(actual, zone_of(kind)), where)
    return tuple(written)


def check_zone(features: Features, name: str, zone: str | None, where: str) -> None:
    """Refuse times of which only one side has a zone: the other's clock could be the local one or UTC's."""
    for trained in {cycle.zone for cycle in features.calendar if cycle.column == name}:
        if None in (zones := {trained, zone}) and not zones <= {None, "UTC"}:
            words = {None: "no time zone", "offsets": "the offsets of a time zone"}
            here, there = (words.get(side, f"the time zone {side}") for side in (zone, trained))
            raise DataError(
                f"{where} has {here}, where the training data has {there}. Write it the same way in every file."
            )


def _by_position(
    features: Features,
    names: Names,
    layout: Layout,
    label: str | None,
    weight: str | None,
    ignored: list[str],
) -> dict[str, tuple[str, ...]]:
    """The first of the forms the training data could take that has this part's width."""
    lengths = dict(features.numeric) if layout.kind == "matrix" else {}
    taken = {features.label if label else None, features.weight if weight else None}
    used = set(features.used)
    inputs = [name for name in features.columns if name not in (features.label, features.weight)]
    forms = [
        inputs,
        [name for name in features.columns if name not in taken],
        [name for name in features.columns if name not in (*taken, features.weight)],
        [name for name in inputs if name in used]
        if features.hashed or features.calendar
        else list(features.used),
    ]
    present = [name for name in names.all if name not in (label, weight)]
    keys = [name for name in names.hidden if name in used and name in features.columns]
    if keys:  # They go by name, and the other columns by position.
        others = replace(features, columns=tuple(name for name in features.columns if name not in keys))
        return _by_position(others, names, layout, label, weight, ignored) | {key: (key,) for key in keys}
    for available in (present, [name for name in present if name not in ignored]):
        for form in forms:
            if sum(lengths.get(name) or 1 for name in form) == len(available):
                rest = iter(available)
                return {name: tuple(next(rest) for _ in range(lengths.get(name) or 1)) for name in form}
    raise DataError(
        f"{names.owner} has {len(present):,} columns{' besides its label' if label else ''}, but the model expects "
        f"{sum(lengths.get(name) or 1 for name in inputs):,}. Columns without names are matched by position."
    )


def _is_narrow(layout: Layout, columns: list[str]) -> bool:
    if layout.dtype is not None:
        return layout.dtype.kind in "biuf" and layout.dtype.itemsize <= (4 if layout.dtype.kind == "f" else 2)
    assert layout.schema is not None
    types = dict(zip(layout.schema.names, layout.schema.types, strict=True))
    return all(fits_float32(types[name]) for name in columns)
