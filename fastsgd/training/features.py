"""The features of a run: its columns in their roles, with the crosses and effects that the settings add."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, SettingError, option, quoted, warn
from fastsgd.core.settings import Settings
from fastsgd.features.names import Names
from fastsgd.features.ngrams import Ngrams, find_ngrams
from fastsgd.features.spec import RULES, Features
from fastsgd.io.base import Part
from fastsgd.io.dataset import Dataset
from fastsgd.model.fitted import Fitted
from fastsgd.render.progress import Progress
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.changes import changed
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.conventions import note_conventions
from fastsgd.stream.reading.infer import infer
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.replay import Replayed
from fastsgd.stream.reading.survey import Survey, choose_ngrams, find_namespaces, survey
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
        plain, types = changed(earlier, parts, data._roles, settings)
        names = Names(parts[0].name, list(dict.fromkeys((*plain.columns, *plain.used))), plain.columns)
        settings = _inherit(settings, init, plain)
    else:
        plain, names, types = earlier if init else infer(parts, data._roles), Names("", []), {}
        if plain.kind == "columns" and (settings.cross or settings.curves or settings.calendar):
            columns = MatchedColumns(parts, data._roles)
            names, types = columns.names, {name: list(kinds) for name, kinds in columns.types.items()}
    plain = replace(plain, rules=earlier.rules if earlier.hashed else RULES)
    plain = note_conventions(plain, data, parts, init.features if init else None, budget)
    _check_ngrams(settings, plain, earlier)
    if plain.kind != "columns":
        if roles := [role for role in _WISHES if getattr(settings, role) not in ((), "auto")]:
            raise DataError(f"{parts[0].name} has no columns for {option(roles[0])} to name. Leave it out.")
        if plain.kind == "terms" and (plain.namespaces or not init):
            with _surveying(data, parts, plain, budget, executor, cleanup) as (whole, parts):
                reader = _read_only(data, parts, whole, [], [])
                plain = replace(plain, namespaces=executor.call(find_namespaces, reader, budget))
        return plain, parts
    wished = wishes(settings, plain, names, types)
    numbers = to_survey(plain, wished)
    new = [name for name in plain.text if name not in earlier.text and plain.rules >= 3]
    texts = new if None in (settings.word_ngrams, settings.char_ngrams) else []
    found, usual = Survey(np.empty((0, 0)), 0), []
    if numbers or texts:
        with _surveying(data, parts, plain, budget, executor, cleanup) as (whole, parts):
            if texts:
                usual = executor.call(choose_ngrams, _read_only(data, parts, whole, [], texts), texts, budget)
            if numbers:
                reader = _read_only(data, parts, whole, numbers, [])
                progress.stage("Sampling", reader.rows)
                found = executor.call(
                    survey, reader, numbers, budget, None if executor.workers else progress.advance
                )
    ngrams = {own.column: own for own in earlier.ngrams}
    for name in new:
        own = find_ngrams(usual, name)
        characters = own.characters if settings.char_ngrams is None else settings.char_ngrams
        ngrams[name] = Ngrams(name, settings.word_ngrams or own.words, characters)
    features = with_effects(plain, wished, found, init)
    return replace(
        features,
        slots=features.reserved + earlier.hashed_slots * features.hashed,
        ngrams=tuple(ngrams[name] for name in plain.text if name in ngrams),
    ), parts


@contextlib.contextmanager
def _surveying(
    data: Dataset,
    parts: Sequence[Part],
    plain: Features,
    budget: Budget,
    executor: Executor,
    cleanup: contextlib.ExitStack,
) -> Iterator[tuple[Reader, Sequence[Part]]]:
    """Give a reader of all the features, and parts that will give again what is read of a stream meanwhile."""
    whole = Reader(data, parts, replace(plain, slots=int(plain.hashed)), labelled=True, training=True)
    executor.check_files(whole)
    tapes = {
        at: Replayed(part, whole.request(at, budget), cleanup) for at, part in enumerate(parts) if part.once
    }
    yield whole, [tapes.get(at, part) for at, part in enumerate(parts)]
    for tape in tapes.values():
        tape.recording = False


def _check_ngrams(settings: Settings, plain: Features, earlier: Features) -> None:
    """Refuse settings that would change what the text of a continued model means."""
    settled = [name for name in plain.text if name in earlier.text or plain.rules < 3]
    for setting, part in (("word_ngrams", "words"), ("char_ngrams", "characters")):
        if (given := getattr(settings, setting)) is None:
            continue
        if not (plain.text or earlier.used):
            warn(f"{option(setting).rstrip('=')} has no effect: no column is named with {option('text')}.")
        for name in settled:
            if given != (had := getattr(find_ngrams(earlier.ngrams, name), part)):
                raise SettingError(
                    f"The model reads column {quoted(name)} with {option(setting, had)}, which cannot change to "
                    f"continue. Leave out {option(setting, given)}, or train a new model without {option('init')}."
                )


def in_force(settings: Settings, init: Fitted, features: Features) -> Settings:
    """The settings of a continued model, without what names the columns that it has lost."""
    known, factors = Names("", [*features.used, *features.fields]), settings.penalty_factors
    if factors and features.kind != "indexed" and factors == init.settings.get("penalty_factors"):
        factors = {name: factor for name, factor in factors.items() if known.find(name)} or None
    return replace(
        settings,
        penalty_factors=factors,
        cross=features.cross,
        curves="auto" if settings.curves == "auto" else _list_curves(features, settings.curves, features),
        calendar="auto" if settings.calendar == "auto" else features.times,
    )


def _list_curves(owner: Features, wished: Sequence[Any], features: Features) -> tuple[str, ...]:
    """List those that stay. One that was asked for stays too, though its column has been too flat for it so far."""
    names = *(curve.column for curve in owner.curves), *(() if wished == "auto" else wished)
    return tuple(name for name in dict.fromkeys(names) if name in features.dense_places)


def _inherit(settings: Settings, init: Fitted, plain: Features) -> Settings:
    """Crosses and effects that are the earlier model's go when their columns do."""
    earlier, numbers, given = init.features, plain.dense_places, settings.to_json()
    left: dict[str, Any] = {
        "cross": [names for names in earlier.cross if set(names) <= set(plain.used)],
        "curves": _list_curves(earlier, init.settings.get("curves", ()), plain),
        "calendar": [name for name in earlier.times if name in numbers],
    }
    same = [role for role in _WISHES if given[role] == init.settings.get(role) != "auto"]
    return replace(settings, **{role: left[role] for role in same})


def _read_only(
    data: Dataset, parts: Sequence[Part], whole: Reader, numbers: list[str], texts: list[str]
) -> Reader:
    """Make a reader that decodes no other feature. Columns that go by position must all be there to be counted."""
    features = whole.features
    if features.named and all(part.layout().named for part in parts):
        numeric = tuple((name, None) for name in numbers)
        features = replace(
            features, numeric=numeric, categorical=(), text=tuple(texts), slots=int(bool(texts))
        )
    return Reader(data, parts, features, labelled=True, training=True)
