"""The features of a run: its columns in their roles, with the crosses and effects that the settings add."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.core.scratch import nameless_file
from fastsgd.core.settings import Settings
from fastsgd.features.names import Names
from fastsgd.features.spec import Features
from fastsgd.io.base import Part
from fastsgd.io.dataset import Dataset
from fastsgd.model.fitted import Fitted
from fastsgd.render.progress import Progress
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.changes import changed
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.infer import infer
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.replay import Replayed
from fastsgd.stream.reading.survey import Survey, survey
from fastsgd.stream.reading.wishes import wishes
from fastsgd.training.effects import to_survey, with_effects

_WISHES = ("cross", "curves", "calendar")


def features_of(
    data: Dataset,
    parts: Sequence[Part],
    settings: Settings,
    init: Fitted | None,
    budget: Budget,
    executor: Executor,
    progress: Progress,
    cleanup: contextlib.ExitStack,
) -> tuple[Features, Sequence[Part]]:
    """The features, with no hashed slots unless `init` had them, and the parts to read from now on."""
    earlier = init.features if init else Features("columns")
    if init and earlier.kind == "columns":
        plain, types = changed(earlier, parts, data._roles)
        names = Names(parts[0].name, list(dict.fromkeys((*plain.columns, *plain.used))), plain.columns)
        settings = _inherited(settings, init, plain)
    else:
        plain = earlier if init else infer(parts, data._roles)
        if not (settings.cross or settings.curves or settings.calendar):
            return plain, parts
        columns = MatchedColumns(parts, data._roles)
        names, types = columns.names, {name: list(kinds) for name, kinds in columns.types.items()}
    if plain.kind != "columns":
        if roles := [role for role in _WISHES if getattr(settings, role) not in ((), "auto")]:
            raise DataError(f"{parts[0].name} has no columns for {option(roles[0])} to name. Leave it out.")
        return plain, parts
    wished, found = wishes(settings, plain, names, types), Survey(np.empty((0, 0)), 0)
    if wanted := to_survey(plain, wished, earlier):
        whole = Reader(data, parts, replace(plain, slots=int(plain.hashed)), labelled=True, training=True)
        executor.check_files(whole)
        parts = [
            Replayed(part, whole.request(at, budget), cleanup.enter_context(nameless_file(budget.temp_dir)))
            if part.once
            else part
            for at, part in enumerate(parts)
        ]
        reader = Reader(data, parts, _only(whole.features, wanted, parts), labelled=False, training=True)
        progress.stage("Sampling", reader.rows)
        found = executor.call(survey, reader, wanted, budget, None if executor.workers else progress.advance)
    features = with_effects(plain, wished, found, earlier)
    return replace(features, slots=features.reserved + earlier.hashed_slots * features.hashed), parts


def in_force(settings: Settings, init: Fitted, features: Features) -> Settings:
    """The settings of a continued model, without what names the columns that it has lost."""
    known, factors = Names("", [*features.used, *features.fields]), settings.penalty_factors
    if factors and factors == init.settings.get("penalty_factors"):
        factors = {name: factor for name, factor in factors.items() if known.find(name)} or None
    return replace(
        settings,
        penalty_factors=factors,
        cross=features.cross,
        curves="auto" if settings.curves == "auto" else tuple(curve.column for curve in features.curves),
        calendar="auto" if settings.calendar == "auto" else features.times,
    )


def _inherited(settings: Settings, init: Fitted, plain: Features) -> Settings:
    """Crosses and effects that are the earlier model's go when their columns do."""
    earlier, numbers, given = init.features, plain.dense_places, settings.to_json()
    left: dict[str, Any] = {
        "cross": [names for names in earlier.cross if set(names) <= set(plain.used)],
        "curves": [curve.column for curve in earlier.curves if curve.column in numbers],
        "calendar": [name for name in earlier.times if name in numbers],
    }
    same = [role for role in _WISHES if given[role] == init.settings.get(role) != "auto"]
    return replace(settings, **{role: left[role] for role in same})


def _only(features: Features, wanted: list[str], parts: Sequence[Part]) -> Features:
    """So that no other column is decoded. Columns that go by position must all be there to be counted."""
    if not (features.named and all(part.layout().named for part in parts)):
        return features
    return replace(features, numeric=tuple((name, None) for name in wanted), categorical=(), text=(), slots=0)
