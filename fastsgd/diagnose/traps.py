"""Warnings about columns: those that name a row or give the label away, and shards that disagree."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.diagnose.columns import ColumnFacts, numbers_of
from fastsgd.features.numbers import list_lengths
from fastsgd.io.columns import values_of
from fastsgd.io.kinds import is_date, kind_of
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.glance import shortened
from fastsgd.stream.reading.suspects import doubt_numbers, doubt_strings

Warnings = Iterator[tuple[str, str]]

_LEAST_CLASS_ROWS = 10
_GIVEAWAY = 0.98  # balanced accuracy


def comparable(arrays: list[pa.Array], as_text: bool) -> NDArray[Any] | None:
    """A sampled column as numbers that are equal for equal values, and NaN for missing ones."""
    if not arrays or any(kind_of(array.type) not in ("number", "string", "null") for array in arrays):
        return None
    if not as_text:
        return np.concatenate([numbers_of(array) for array in arrays])
    texts = [array.cast(pa.string()) if kind_of(array.type) != "string" else array for array in arrays]
    return numbers_of(
        pa.concat_arrays([text.cast(pa.binary()) for text in texts]).dictionary_encode().indices
    )


def doubts(
    facts: ColumnFacts, arrays: list[pa.Array], classes: NDArray[np.int64], rows: int, columns: MatchedColumns
) -> Warnings:
    doubt = None
    if facts.role == "numeric" and not is_date(facts.type):
        doubt = doubt_numbers(facts.name, np.concatenate([numbers_of(array) for array in arrays]), rows)
    elif facts.role == "categorical":
        cast = (array if kind_of(array.type) == "string" else array.cast(pa.string()) for array in arrays)
        texts = [text for text in map(shortened, cast) if text is not None]
        if len(texts) == len(arrays):
            doubt = doubt_strings(facts.name, pa.concat_arrays(texts), classes, rows)
    if doubt and (doubt.kind in ("id_like", "free_text") or not columns.settles(doubt)):
        yield doubt.kind, doubt.message


def giveaway(facts: ColumnFacts, values: NDArray[Any], classes: NDArray[np.int64]) -> Warnings:
    """Learn each value's class on half of the sample, and try that on the other half."""
    values, classes = values[classes >= 0], classes[classes >= 0]
    sizes = np.bincount(classes)
    enough = sizes[classes] >= 2 * _LEAST_CLASS_ROWS
    if np.count_nonzero(sizes >= 2 * _LEAST_CLASS_ROWS) < 2:
        return
    order = np.flatnonzero(enough)[np.argsort(classes[enough], kind="stable")]
    learn, test = order[::2], order[1::2]
    known, which = np.unique(values[learn], return_inverse=True)
    pairs, counts = np.unique(which * len(sizes) + classes[learn], return_counts=True)
    owners, votes = np.divmod(pairs, len(sizes))
    ranked = np.lexsort((-counts / sizes[votes], owners))
    best = votes[ranked][np.searchsorted(owners[ranked], np.arange(len(known)))]
    asked = values[test]
    at = np.searchsorted(known, asked).clip(max=len(known) - 1)
    found = (known[at] == asked) | (np.isnan(known[at]) & np.isnan(asked))
    if facts.role == "numeric":  # A number that was not seen takes the class of the nearest.
        below = np.maximum(at - 1, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            at = np.where(found | (known[at] - asked <= asked - known[below]), at, below)
        guesses = best[at]
    else:
        lone = classes[learn][np.bincount(which)[which] == 1]
        guesses = np.where(found, best[at], np.bincount(lone, minlength=1).argmax())
    tried = np.bincount(classes[test])
    accuracy = (np.bincount(classes[test], guesses == classes[test])[tried > 0] / tried[tried > 0]).mean()
    if accuracy >= _GIVEAWAY:
        yield (
            "leak",
            f"Column {quoted(facts.name)} gives the label away: alone, it has a balanced accuracy of {accuracy:.1%}. "
            f"Unless it is known before the label, leave it out with {option('ignore', [facts.name])}.",
        )


def sparse_giveaway(arrays: list[pa.Array], classes: NDArray[np.int64]) -> Warnings:
    """An index or feature that is present in the rows of one of two classes, and in no others."""
    sizes = np.bincount(classes[classes >= 0])
    if len(sizes) != 2 or sizes.min() < 2 * _LEAST_CLASS_ROWS:
        return
    lists = pa.concat_arrays(arrays)
    coded = lists.flatten().dictionary_encode()
    if not (count := len(coded.dictionary)):
        return
    owners = np.repeat(np.arange(len(lists)), list_lengths(lists))
    owners, keys = np.divmod(np.unique(owners * count + values_of(coded.indices)), count)
    shares = [np.bincount(keys[classes[owners] == code], minlength=count) / sizes[code] for code in (0, 1)]
    accuracy = (1 + np.abs(shares[0] - shares[1])) / 2
    if accuracy.max() >= _GIVEAWAY:
        name = quoted(coded.dictionary[int(accuracy.argmax())].as_py())
        yield (
            "leak",
            f"Feature {name} gives the label away: alone, it has a balanced accuracy of {accuracy.max():.1%}.",
        )


def faults(facts: ColumnFacts, rows: int) -> Warnings:
    name = quoted(facts.name)
    if facts.role == "unusable":
        yield (
            "unusable",
            f"Column {name} has the type {facts.type}, which cannot be a feature. "
            f"Flatten it, or leave it out with {option('ignore', [facts.name])}.",
        )
    elif facts.infinite:
        yield (
            "infinite",
            f"Column {name} has {facts.infinite:,} infinite values. "
            f"Correct them, or drop their rows with {option('on_bad_row', 'skip')}.",
        )
    elif facts.missing == rows:
        yield "constant", f"Column {name} is missing in every row."
    elif facts.role == "numeric" and facts.low == facts.high and not facts.missing and rows > 1:
        yield "constant", f"Column {name} has the same value in every row."


def disagreements(facts: ColumnFacts, columns: MatchedColumns) -> Warnings:
    name, missing, means = quoted(facts.name), facts.shard_missing, facts.shard_means
    kinds = {
        "dates" if is_date(kind) else {"string": "text"}.get(kind_of(kind), "numbers"): shard.name
        for kind, shard in columns.types[facts.name].items()
        if kind_of(kind) in ("number", "string")
    }
    if facts.name in columns.lacking:
        yield (
            "shards",
            f"{columns.lacking[facts.name].name} lacks the column {name}, which other shards have.",
        )
    elif len(kinds) > 1:
        yield (
            "shards",
            f"Column {name} holds " + " but ".join(f"{k} in {shard}" for k, shard in kinds.items()) + ".",
        )
    elif missing.gap > 0.5:
        (low, first), (high, second) = missing.low, missing.high
        yield "shards", f"Column {name} is missing in {low:.0%} of {first}, but in {high:.0%} of {second}."
    elif (
        facts.role == "numeric"
        and means.gap > facts.shard_spread
        and not (facts.rising or is_date(facts.type))
    ):
        (low, first), (high, second) = means.low, means.high
        yield "shards", f"Column {name} has a mean of {low:.4g} in {first}, but of {high:.4g} in {second}."
