"""`compare`: each model scores the data in turn, and the rows that all could score are paired."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted
from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources
from fastsgd.features.classes import Classes
from fastsgd.features.labels import Label, match
from fastsgd.io.dataset import as_dataset
from fastsgd.io.spool import Spool
from fastsgd.metrics.comparison.accumulator import PairedRows, pack, unpack
from fastsgd.metrics.comparison.paired import ComparedModel, ComparedRows
from fastsgd.metrics.comparison.result import Comparison
from fastsgd.model import evaluation
from fastsgd.model.fitted import Fitted, read
from fastsgd.model.model import Model
from fastsgd.model.room import beside_weights, check_room
from fastsgd.model.scoring import Scoring

_SKIPPED = -1  # In place of a class.


def compare(
    models: Mapping[Any, Model | PathLike],
    data: Any,
    *,
    memory: Memory = DEFAULT_MEMORY,
    threads: int | None = None,
    temp_dir: PathLike | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Measure models, or model files, on the same labelled rows. The first is the baseline.

    The data is read once for each model, and their margins wait in `temp_dir`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(4000, 2))
    >>> data = Dataset(X, X.sum(axis=1) > rng.logistic(size=4000))
    >>> rough, full = train(data, alpha=10), train(data)
    >>> estimate, low, high = compare({"rough": rough, "full": full}, data).difference("full", "log_loss")
    >>> high < 0
    True
    """
    resources = Resources.resolve(memory, threads, temp_dir, progress)
    fitted, data = _load_all(models, resources), as_dataset(data)
    _check_classes({name: model.classes for name, model in fitted.items()})
    scorings = {}
    for name, model in fitted.items():
        with _blame(name):
            scorings[name] = Scoring(model, data, resources, labelled=True)
    resources = beside_weights(resources, sum(model.linear.sparse.nbytes for model in fitted.values()))
    for scoring in scorings.values():
        scoring.resources = resources
    _check_repeatable(next(iter(scorings.values())))
    with contextlib.ExitStack() as stack:
        sides = {
            name: ComparedModel(evaluation.score_kind(model.classes, model.settings), model.threshold)
            for name, model in fitted.items()
        }
        paired = stack.enter_context(PairedRows(sides, resources))
        spools = [stack.enter_context(contextlib.closing(Spool(resources.temp_dir))) for _ in fitted]
        metrics = [
            evaluation.Accumulator(
                model.classes, model.settings, model.threshold, paired.share, resources.temp_dir
            )
            for model in fitted.values()
        ]
        labels = []
        for (name, scoring), spool in zip(scorings.items(), spools, strict=True):
            with _blame(name):
                labels.append(_score(scoring, spool))
        rows = left_out = 0
        for blocks in _align(spools):
            block = _common_rows(blocks, scorings)
            rows, left_out = rows + len(block.truth), left_out + len(blocks[0].truth) - len(block.truth)
            paired.add(block)
            for accumulator, margins in zip(metrics, block.scores, strict=True):
                accumulator.update(block.truth, margins, block.weights)
        reports = []
        for (name, scoring), accumulator, seen in zip(scorings.items(), metrics, labels, strict=True):
            with _blame(name):
                found = evaluation.Evaluated.after(scoring, rows, accumulator, seen, np.empty((0, 3)))
                reports.append(evaluation.report(scoring, found, _file_of(models[name])))
        return paired.result(reports, _notes(scorings, left_out))


def _load_all(models: Any, resources: Resources) -> dict[Any, Fitted]:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise SettingError('Give two or more models by name, as in {"old": old, "new": new}.')
    for name, model in models.items():
        if not isinstance(model, Model | str | os.PathLike):
            raise SettingError(f"{quoted(name)} is a {type(model).__name__}, not a Model or a model's path.")
    check_room((os.fspath(model) for model in models.values() if not isinstance(model, Model)), resources)
    return {
        name: model._fitted if isinstance(model, Model) else read(model) for name, model in models.items()
    }


def _file_of(model: Model | PathLike) -> str | None:
    return model._file if isinstance(model, Model) else os.fspath(model)


@contextlib.contextmanager
def _blame(name: Any) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"The model {quoted(name)} cannot be measured on this data. {error}") from error


def _check_classes(classes: Mapping[Any, Classes]) -> None:
    def within(some: Sequence[Label], others: Sequence[Label]) -> bool:
        return all(match(label, others) is not None for label in some)

    def describe(own: Classes) -> str:
        positive = "" if own.positive is None else f" with {quoted(own.positive)} positive"
        return f"the labels {listing(own.labels)}{positive}"

    (baseline, first), *others = classes.items()
    for name, own in others:
        same = [match(label, first.outputs) for label in own.outputs] == list(range(len(first.outputs)))
        if not same or not (within(own.labels, first.labels) or within(first.labels, own.labels)):
            raise DataError(
                f"The model {quoted(name)} has {describe(own)}, but {quoted(baseline)} has {describe(first)}. "
                "Compare models that predict the same classes."
            )


def _check_repeatable(scoring: Scoring) -> None:
    if any(part.once for part in scoring.reader.parts):
        raise DataError(
            f"{scoring.reader.name} can be read only once, and each model must read it. Write it to a file first."
        )


def _score(scoring: Scoring, spool: Spool) -> list[Label]:
    """Set aside every row, the skipped ones too, and give the labels that were seen."""
    mapping = evaluation.LabelMapping(scoring.fitted.classes, scoring.positive)
    encoder = mapping.encoder()
    numbers = np.empty(0, np.int64)
    with contextlib.closing(scoring.scan(encoder)) as scan:
        for scored in scan:
            rows, good = scored.rows, slice(None) if scored.bad is None else ~scored.bad
            numbers = np.append(numbers, mapping.numbers(encoder.labels[len(numbers) :]))
            truth = np.full(len(rows), _SKIPPED)
            truth[good] = numbers[rows.codes[good]]
            spool.add(
                pack(ComparedRows(truth, [scored.margins], rows.weights if len(rows.weights) else None))
            )
    return encoder.labels


def _align(spools: Sequence[Spool]) -> Iterator[list[ComparedRows]]:
    """The same rows of each spool. Models read different columns, so their chunks end at different rows."""
    sources = [spool.batches() for spool in spools]
    heads: list[Any] = [next(source, None) for source in sources]
    while all(head is not None for head in heads):
        count = min(map(len, heads))
        yield [unpack(head.slice(0, count)) for head in heads]
        heads = [
            head.slice(count) if len(head) > count else next(source, None)
            for head, source in zip(heads, sources, strict=True)
        ]
    if any(head is not None for head in heads):
        raise DataError(
            "The models found different numbers of rows. The data changed while it was read, or its header is "
            f"in doubt: say whether it has one with {option('header')}."
        )


def _common_rows(blocks: Sequence[ComparedRows], scorings: Mapping[Any, Scoring]) -> ComparedRows:
    """The rows that no model skipped, on whose labels and weights all must agree."""
    good = np.logical_and.reduce([block.truth != _SKIPPED for block in blocks])
    names = list(scorings)

    def column(block: ComparedRows, role: str) -> np.ndarray:
        values = block.truth if role == "label" else block.weights
        return np.ones(good.sum()) if values is None else values[good]

    def source(name: Any, role: str) -> str:
        found = getattr(scorings[name].reader.bindings[0], role)
        return f"{quoted(name)} takes them from " + ("no column" if found is None else quoted(found))

    for role in ("label", "weight"):
        for name, block in zip(names[1:], blocks[1:], strict=True):
            if not np.array_equal(column(block, role), column(blocks[0], role)):
                raise DataError(
                    f"The models see different {role}s: {source(names[0], role)}, and {source(name, role)}. "
                    f"Name one column for all with {option(role)}."
                )
    weights = None if blocks[0].weights is None else blocks[0].weights[good]
    return ComparedRows(blocks[0].truth[good], [block.scores[0][good] for block in blocks], weights)


def _notes(scorings: Mapping[Any, Scoring], left_out: int) -> list[str]:
    notes = []
    if left_out:
        first = next(scoring.first_skipped for scoring in scorings.values() if scoring.first_skipped)
        notes.append(
            f"{left_out:,} rows that some model could not score were left out for all. One of them: {first}"
        )
    if weight := next(iter(scorings.values())).reader.bindings[0].weight:
        notes.append(f"Rows are weighted by the column {quoted(weight)}.")
    return notes
