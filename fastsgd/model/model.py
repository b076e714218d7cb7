"""The fitted model, as users hold it."""

import copy
import dataclasses
import functools
import io
import math
import numbers
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, option
from fastsgd.core.pickles import Picklable
from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources
from fastsgd.features.labels import Label
from fastsgd.features.names import Names
from fastsgd.io.roles import Column
from fastsgd.model import effects, evaluation
from fastsgd.model.archive import File
from fastsgd.model.describe import describe
from fastsgd.model.fitted import Fitted, read, write
from fastsgd.model.linear import Floats
from fastsgd.model.links import link_of
from fastsgd.model.predictions import Predictions, ScoreBatches, ScoreColumns
from fastsgd.model.scoring import Scoring, class_numbers, probabilities
from fastsgd.model.threshold import margin_for
from fastsgd.render import plots
from fastsgd.render.model_charts import boundary_chart, effect_chart, learning_chart
from fastsgd.render.page import fragment
from fastsgd.render.terminal import plain_text, rich_view
from fastsgd.stream.executors.cluster import Cluster


class _NoSuchForm(SettingError, AttributeError):
    """So that `hasattr`, and tools that list a model's members, pass over it."""


class Model(Picklable):
    """A linear classifier, with all that scoring a raw file needs. Get one from `train` or `load`.

    Wherever a method takes `data`, that is a `Dataset` or any source; a bare source gets the column roles of
    the training data. `memory`, `threads`, `temp_dir` and `progress` are as in `train`.
    """

    _file: str | None = None  # that it was loaded from

    def __init__(self, _fitted: Fitted) -> None:
        self._fitted = _fitted

    def __getstate__(self) -> bytes:
        self.save(file := io.BytesIO())
        return file.getvalue()

    def _set_state(self, state: bytes) -> None:
        self._fitted = read(io.BytesIO(state))

    @property
    def coef(self) -> Floats:
        """A weight for each numeric column or sparse index, in raw units. Multiclass: a row for each class."""
        effects.require_lines(self._fitted.features, "coef", _NoSuchForm)
        linear = self._fitted.linear
        return self._by_class(linear.sparse if self._fitted.features.kind == "indexed" else linear.numeric)

    @property
    def intercept(self) -> Any:
        """Multiclass: one for each class. For complete numeric rows the margin is `X @ coef + intercept`."""
        intercept = effects.intercept(self._fitted)
        return intercept if self._fitted.classes.positive is None else float(intercept[0])

    @property
    def classes(self) -> list[Label]:
        """`[negative, positive]`, or `[False, True]` where several labels were pooled as negative."""
        return self._fitted.classes.names

    @property
    def threshold(self) -> float:
        """A margin at or above this is a positive prediction."""
        return self._fitted.threshold

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record for each epoch."""
        return copy.deepcopy(self._fitted.history)

    @property
    def settings(self) -> dict[str, Any]:
        """The values in force. `train(data, **model.settings)` makes the model again."""
        return copy.deepcopy(self._fitted.settings)

    @property
    def plan(self) -> dict[str, Any]:
        """How training read the data: `route`, `buffers`, `buffer_rows`, `lanes` and `workers`."""
        return dict(self._fitted.training["plan"])

    @property
    def convergence(self) -> dict[str, Any] | None:
        """How near the optimum training ended: `gap`, `measured_on` and `passes`. None for a model of 0.1."""
        return copy.deepcopy(self._fitted.training.get("convergence"))

    def decision_function(
        self,
        data: Any,
        *,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> Floats:
        """Each row's margin; NaN where a row was skipped. Multiclass: a column for each class."""
        margins = self._scoring(data, memory, threads, temp_dir, progress).collect(np.asarray)
        return margins if self._fitted.classes.positive is None else margins[:, 0]

    def predict_proba(
        self,
        data: Any,
        *,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> Floats:
        """Each row's probabilities, with a column for each of `classes`."""
        link_of(self._fitted.settings["loss"])
        scoring = self._scoring(data, memory, threads, temp_dir, progress)
        return scoring.collect(functools.partial(probabilities, self._fitted))

    def predict(
        self,
        data: Any,
        *,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> NDArray[Any]:
        """Each row's class. None where a row was skipped."""
        scoring = self._scoring(data, memory, threads, temp_dir, progress)
        places = scoring.collect(functools.partial(class_numbers, self._fitted))
        found = np.array(self.classes)[places]
        return (
            np.where(places < 0, np.array(None), found.astype(object))
            if scoring.counts["skipped_rows"]
            else found
        )

    def predict_batches(
        self,
        data: Any,
        *,
        keep: Column | Iterable[Column] = (),
        min_probability: float | None = None,
        top_k: int | None = None,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> ScoreBatches:
        """Record batches in file order: the columns in `keep`, `margin`, `probability` and `prediction`.

        Iterate over them, or hand them to DuckDB, Polars or pyarrow as a table. `keep="*"` keeps every column.
        `min_probability` leaves out the rows below it: by the positive class, or past two classes by the predicted
        one. `top_k` gives that many of the likeliest classes, in place of the scores of every class.
        """
        scores = ScoreColumns(self._fitted, min_probability, top_k)
        scoring = self._scoring(data, memory, threads, temp_dir, progress)
        return ScoreBatches(Predictions(scoring, _listed(keep), scores))

    def evaluate(
        self,
        data: Any,
        *,
        exact: bool = False,
        group_by: Column | Iterable[Column] | None = None,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
        client: Any = None,
    ) -> Any:
        """A `Report` on labelled data, from one pass; a `MulticlassReport` with more than two classes.

        `exact` spills scores to disk rather than merge close ones. `group_by` names a column or several,
        and adds a report for each value or combination. With a Dask `client`, its workers share the pass.
        """
        scoring = self._scoring(data, memory, threads, temp_dir, progress, labelled=True)
        asked = evaluation.ReportOptions(exact, _listed(group_by))
        if client is None:
            return evaluation.report(scoring, evaluation.accumulate(scoring, asked), self._file)
        return evaluation.report(
            scoring, evaluation.accumulate_on(Cluster(client), scoring, asked), self._file
        )

    def with_threshold(self, threshold: float | None = None, *, probability: float | None = None) -> "Model":
        """A copy whose positive class starts at a margin, such as a working point's, or at a `probability`."""
        if self._fitted.classes.positive is None:
            raise SettingError(
                "A threshold is for two classes. This model predicts the class of largest margin."
            )
        if probability is not None:
            if threshold is not None:
                raise SettingError(f"Give the threshold as a margin or as {option('probability')}, not both.")
            threshold = margin_for(self._fitted, probability)
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise SettingError(f"The threshold must be a margin, which is a number, not {threshold!r}.")
        return Model(dataclasses.replace(self._fitted, threshold=float(threshold)))

    def plot_learning_curve(self, ax: Any = None) -> Any:
        """Draw the loss by epoch on matplotlib axes, and return them."""
        return plots.draw(learning_chart(self._fitted.history), ax)

    def plot_boundary(self, data: Any, ax: Any = None) -> Any:
        """Draw the decision boundary over a sample of labelled data, for a model of two features."""
        found = self.evaluate(data)._annotations.boundary
        if found is None:
            raise SettingError("A decision boundary needs a model of two numeric features and two classes.")
        return plots.draw(boundary_chart(found, self.classes), ax)

    def plot_curve(self, column: Column, ax: Any = None) -> Any:
        """Draw what a numeric or calendar column adds to the margin. A position counts the training data's columns."""
        columns = self._fitted.features.columns
        name = column if isinstance(column, str) else Names("The model", columns).get(column, "column")
        return plots.draw(effect_chart(effects.effects_of(self._fitted, name), self.classes), ax)

    def weights(self) -> pa.Table:
        """Every weight by name, hashed slots, missing-value indicators, knots and calendar levels included."""
        from fastsgd.model.weights import weights_table

        return weights_table(self._fitted)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn classifier with these weights, for a numeric model whose threshold is 0."""
        from fastsgd.model.export import to_sklearn

        return to_sklearn(self._fitted)

    def to_onnx(self, path: PathLike, *, vocabulary: Any = None) -> None:
        """Write an ONNX graph with an input for each column, and the outputs `margin` and `probability`.

        `vocabulary` is data whose categories the graph looks up; any other scores 0. It needs the `onnx` extra.
        """
        from fastsgd.model.onnx.export import write_onnx

        write_onnx(self._fitted, path, vocabulary)

    def save(self, path: File) -> None:
        """Write the model to a binary file object, or to a path, where it appears whole or not at all."""
        write(self._fitted, path)

    def __repr__(self) -> str:
        return plain_text(describe(self._fitted))

    def __rich__(self) -> Any:
        return rich_view(describe(self._fitted))

    def _repr_html_(self) -> str:
        return f'<div style="max-width:600px">{fragment(describe(self._fitted))}</div>'

    def _by_class(self, weights: Floats) -> Floats:
        return (weights if self._fitted.classes.positive is None else weights[0]).copy()

    def _scoring(self, data: Any, *resources: Any, labelled: bool = False) -> Scoring:
        return Scoring(self._fitted, data, Resources.resolve(*resources), labelled)


def _listed(columns: Column | Iterable[Column] | None) -> tuple[Column, ...]:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return tuple(columns)
    return () if columns is None else (columns,)


def load(path: File) -> Model:
    """Read a model that `Model.save` or `fastsgd train` wrote, from a path or a binary file object.

    Nothing in the file is ever run.
    """
    model = Model(read(path))
    model._file = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    return model
