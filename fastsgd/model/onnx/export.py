"""A model's inputs, margins and probabilities as an ONNX graph, all in float64."""

import functools
import json
from typing import Any

import numpy as np

from fastsgd.core.errors import SettingError, listing, option
from fastsgd.core.losses import LOSSES
from fastsgd.core.resources import PathLike
from fastsgd.core.scratch import atomic_output
from fastsgd.features.effects import Curve
from fastsgd.features.spec import Features
from fastsgd.features.values import Missing
from fastsgd.model.fitted import Fitted
from fastsgd.model.onnx.effects import curve_margins, cycle_margins
from fastsgd.model.onnx.graph import Graph, Tensor
from fastsgd.model.onnx.hashed import hashed_margins
from fastsgd.model.onnx.vocabulary import read_vocabulary

_OUTPUTS = ("margin", "probability")
_MOST_WEIGHTS = 200_000_000  # A file holds at most 2 GB.


def write_onnx(fitted: Fitted, path: PathLike, vocabulary: Any) -> None:
    features, outputs = fitted.features, len(fitted.linear.offset)
    _check(fitted, vocabulary)
    graph = Graph(features.used)
    if features.kind == "indexed":
        values = _replace_missing(graph.input("X", np.float64, features.slots), features.missing(), 0)
        parts = [values @ fitted.linear.sparse.T]
    else:
        parts = _column_margins(fitted, _inputs(graph, features), vocabulary)
    margins = functools.reduce(Tensor.__add__, parts) + fitted.linear.offset
    graph.output("margin", margins, outputs)
    if LOSSES[fitted.settings["loss"]].probability is not None:
        graph.output("probability", _probabilities(fitted, margins), outputs)
    metadata = {"classes": json.dumps(fitted.classes.names)}
    if outputs == 1:
        metadata["threshold_margin"] = repr(fitted.threshold)
    content = graph.serialised(metadata)
    with atomic_output(path) as file:
        file.write(content)


def _check(fitted: Fitted, vocabulary: Any) -> None:
    features, linear = fitted.features, fitted.linear
    if features.kind == "terms" or features.text:
        what = f"the text in {listing(features.text)}" if features.text else "hashed VW features"
        raise SettingError(
            f"ONNX cannot express {what}. Serve this model with fastsgd.Scorer, or train without."
        )
    if unusable := [name for name in features.used if name in ("", *_OUTPUTS)]:
        raise SettingError(
            f"An ONNX input cannot be named {listing(unusable)}. Rename the column, and train again."
        )
    if features.categorical and vocabulary is None:
        raise SettingError(
            f"ONNX cannot hash the categories of {listing(features.categorical)}, and must look them up. "
            f"Give data that holds them all, such as the training data, as {option('vocabulary')}."
        )
    if (np.count_nonzero(linear.sparse) if features.hashed else linear.sparse.size) > _MOST_WEIGHTS:
        raise SettingError("The model has too many weights for an ONNX file. Serve it with fastsgd.Scorer.")


def _inputs(graph: Graph, features: Features) -> dict[str, Tensor]:
    """Each column that is used, in the order of the training data."""
    lengths, used = dict(features.numeric), set(features.used)
    columns = [name for name in features.columns if name not in (features.label, features.weight)]
    if features.named or features.categorical:
        return {
            name: graph.input(
                name, object if name in features.categorical else np.float64, lengths.get(name) or 1
            )
            for name in columns
            if name in used
        }
    ends = np.cumsum([lengths.get(name) or 1 for name in columns]).tolist()
    matrix = graph.input("X", np.float64, ends[-1])
    return {
        name: matrix.apply("Gather", graph.constant(range(start, end), np.int64), axis=1)
        for name, start, end in zip(columns, [0, *ends], ends, strict=False)
        if name in used
    }


def _replace_missing(values: Tensor, missing: Missing, replacement: float) -> Tensor:
    for number in sorted(missing.numbers):
        values = values.where(values.apply("Equal", number), replacement)
    return values


def _column_margins(fitted: Fitted, inputs: dict[str, Tensor], vocabulary: Any) -> list[Tensor]:
    features, linear, parts = fitted.features, fitted.linear, []
    for name in (*features.dense_places, *features.times):
        inputs[name] = _replace_missing(inputs[name], features.missing(name), np.nan)
    for effect, first in zip(features.effects, features.first_slots, strict=True):
        weights, values = linear.weights_at(range(first, first + effect.size)).T, inputs[effect.column]
        if isinstance(effect, Curve):
            margins, inputs[effect.column] = curve_margins(effect, weights, values)
        else:
            margins = cycle_margins(effect, weights, values)
        parts.append(margins)
    if features.numeric:
        columns = [inputs[name] for name, _ in features.numeric]
        dense = columns[0].graph.side_by_side(columns)
        missing = dense.is_nan()
        parts.append((dense.where(missing, linear.fill) - linear.centre) @ linear.numeric.T)
        parts.append(missing.cast(np.float64) @ linear.indicator.T)
    if features.categorical:
        parts.append(hashed_margins(fitted, inputs, read_vocabulary(fitted, vocabulary)))
    return parts


def _probabilities(fitted: Fitted, margins: Tensor) -> Tensor:
    binary = fitted.classes.positive is not None
    if not binary and fitted.settings["multiclass"] == "softmax":
        return margins.apply("Softmax", axis=1)
    if not binary:
        # Where every margin is far below zero, all are raised alike so that their ratios survive.
        margins -= (margins.along("ReduceMax", 1) + 600).apply("Min", 0)
    if LOSSES[fitted.settings["loss"]].log_odds:
        chances = ((margins * -1).apply("Exp") + 1).apply("Reciprocal")
    else:
        chances = (margins.clip(-1, 1) + 1) / 2
    if binary:
        return chances
    # Classes share equally where all have none.
    chances = chances.where(chances.along("ReduceMax", 1) * -1 >= 0, 1)
    return chances / chances.along("ReduceSum", 1)
