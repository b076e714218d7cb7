"""The features of a run: its columns in their roles, with the crosses and effects that the settings add."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastsgd._scratch import nameless_file
from fastsgd.dataset import Dataset
from fastsgd.executors.base import Executor
from fastsgd.features.spec import Features
from fastsgd.reading.budget import Budget
from fastsgd.reading.columns import MatchedColumns
from fastsgd.reading.infer import infer
from fastsgd.reading.reader import Reader
from fastsgd.reading.replay import Replayed
from fastsgd.reading.survey import Survey, survey
from fastsgd.reading.wishes import wishes
from fastsgd.render.progress import Progress
from fastsgd.settings import Settings
from fastsgd.sources.base import Part
from fastsgd.training.effects import to_survey, with_effects


def features_of(
    data: Dataset,
    parts: Sequence[Part],
    settings: Settings,
    budget: Budget,
    executor: Executor,
    progress: Progress,
    cleanup: contextlib.ExitStack,
) -> tuple[Features, Sequence[Part]]:
    """The features, as yet with no hashed slots, and the parts to read from now on."""
    plain, earlier = infer(parts, data._roles), Features("columns")
    if not (settings.cross or settings.curves or settings.calendar):
        return plain, parts
    columns = MatchedColumns(parts, data._roles)
    for role in ("cross", "curves", "calendar"):
        if getattr(settings, role) not in ((), "auto"):
            columns.require_table(role)
    if plain.kind != "columns":
        return plain, parts
    wished = wishes(
        settings, plain, columns.names, {name: list(kinds) for name, kinds in columns.types.items()}
    )
    found = Survey(np.empty((0, 0)), 0)
    if wanted := to_survey(plain, wished, earlier):
        whole = Reader(data, parts, replace(plain, slots=1), labelled=True, training=True)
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
    return with_effects(plain, wished, found, earlier), parts


def _only(features: Features, wanted: list[str], parts: Sequence[Part]) -> Features:
    """So that no other column is decoded. Columns that go by position must all be there to be counted."""
    if not (features.named and all(part.layout().named for part in parts)):
        return features
    return replace(features, numeric=tuple((name, None) for name in wanted), categorical=(), text=(), slots=0)
