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
from fastsgd.metrics.comparison.accumulator import PairedRows, packed, unpacked
from fastsgd.metrics.comparison.entrant import Entrant
from fastsgd.metrics.comparison.paired import EntrantScores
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
    fitted, data = _loaded(models, resources), as_dataset(data)
    _check_classes({name: each.classes for name, each in fitted.items()})
    scorings = {}
    for name, each in fitted.items():
        with _blamed(name):
            scorings[name] = Scoring(each, data, resources, labelled=True)
    resources = beside_weights(resources, sum(each.linear.sparse.nbytes for each in fitted.values()))
    for scoring in scorings.values():
        scoring.resources = resources
    _check_repeatable(next(iter(scorings.values())))
    with contextlib.ExitStack() as stack:
        entrants = {
            name: Entrant(evaluation.score_kind(each.classes, each.settings), each.threshold)
            for name, each in fitted.items()
        }
        paired = stack.enter_context(PairedRows(entrants, resources))
        spools = [stack.enter_context(contextlib.closing(Spool(resources.temp_dir))) for _ in fitted]
        metrics = [
            evaluation.Accumulator(
                each.classes, each.settings, each.threshold, paired.share, resources.temp_dir
            )
            for each in fitted.values()
        ]
        labels = []
        for (name, scoring), spool in zip(scorings.items(), spools, strict=True):
            with _blamed(name):
                labels.append(_score(scoring, spool))
        rows = left_out = 0
        for blocks in _aligned(spools):
            block = _common(blocks, scorings)
            rows, left_out = rows + len(block.truth), left_out + len(blocks[0].truth) - len(block.truth)
            paired.add(block)
            for accumulator, margins in zip(metrics, block.scores, strict=True):
                accumulator.update(block.truth, margins, block.weights)
        reports = []
        for (name, scoring), accumulator, seen in zip(scorings.items(), metrics, labels, strict=True):
            with _blamed(name):
                found = evaluation.Evaluated.after(scoring, rows, accumulator, seen, np.empty((0, 3)))
                reports.append(evaluation.report(scoring, found, _file_of(models[name])))
        return paired.result(reports, _notes(scorings, left_out))


def _loaded(models: Any, resources: Resources) -> dict[Any, Fitted]:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise SettingError('Give two or more models by name, as in {"old": old, "new": new}.')
    for name, model in models.items():
        if not isinstance(model, Model | str | os.PathLike):
            raise SettingError(f"{quoted(name)} is a {type(model).__name__}, not a Model or a model's path.")
    check_room((os.fspath(each) for each in models.values() if not isinstance(each, Model)), resources)
    return {name: each._fitted if isinstance(each, Model) else read(each) for name, each in models.items()}


def _file_of(model: Model | PathLike) -> str | None:
    return model._file if isinstance(model, Model) else os.fspath(model)


@contextlib.contextmanager
def _blamed(name: Any) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"The model {quoted(name)} cannot be measured on this data. {error}") from error


def _check_classes(classes: Mapping[Any, Classes]) -> None:
    def within(some: Sequence[Label], others: Sequence[Label]) -> bool:
        return all(match(label, others) is not None for label in some)

    def described(each: Classes) -> str:
        positive = "" if each.positive is None else f" with {quoted(each.positive)} positive"
        return f"the labels {listing(each.labels)}{positive}"

    (baseline, first), *others = classes.items()
    for name, own in others:
        same = [match(label, first.outputs) for label in own.outputs] == list(range(len(first.outputs)))
        if not same or not (within(own.labels, first.labels) or within(first.labels, own.labels)):
            raise DataError(
                f"The model {quoted(name)} has {described(own)}, but {quoted(baseline)} has {described(first)}. "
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
                packed(EntrantScores(truth, [scored.margins], rows.weights if len(rows.weights) else None))
            )
    return encoder.labels


def _aligned(spools: Sequence[Spool]) -> Iterator[list[EntrantScores]]:
    """The same rows of each spool. Models read different columns, so their chunks end at different rows."""
    sources = [spool.batches() for spool in spools]
    heads: list[Any] = [next(source, None) for source in sources]
    while all(head is not None for head in heads):
        count = min(map(len, heads))
        yield [unpacked(head.slice(0, count)) for head in heads]
        heads = [
            head.slice(count) if len(head) > count else next(source, None)
            for head, source in zip(heads, sources, strict=True)
        ]
    if any(head is not None for head in heads):
        raise DataError(
            "The models found different numbers of rows. The data changed while it was read, or its header is "
            f"in doubt: say whether it has one with {option('header')}."
        )


def _common(blocks: Sequence[EntrantScores], scorings: Mapping[Any, Scoring]) -> EntrantScores:
    """The rows that no model skipped, on whose labels and weights all must agree."""
    good = np.logical_and.reduce([block.truth != _SKIPPED for block in blocks])
    names = list(scorings)

    def column(block: EntrantScores, role: str) -> np.ndarray:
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
    return EntrantScores(blocks[0].truth[good], [block.scores[0][good] for block in blocks], weights)


def _notes(scorings: Mapping[Any, Scoring], left_out: int) -> list[str]:
    notes = []
    if left_out:
        first = next(each.first_skipped for each in scorings.values() if each.first_skipped)
        notes.append(
            f"{left_out:,} rows that some model could not score were left out for all. One of them: {first}"
        )
    if weight := next(iter(scorings.values())).reader.bindings[0].weight:
        notes.append(f"Rows are weighted by the column {quoted(weight)}.")
    return notes
