"""`SGDClassifier`: training behind scikit-learn's estimator interface."""

# ruff: noqa: E402

import copy
import itertools
import numbers
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, SettingError, import_extra, listing, quoted

import_extra("sklearn", "sklearn", "fastsgd.SGDClassifier")

from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from fastsgd.core.losses import LOSSES
from fastsgd.core.pickles import Picklable
from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources, usable_cores
from fastsgd.core.settings import Settings
from fastsgd.features.classes import Classes
from fastsgd.io.dataset import Columns, Dataset
from fastsgd.io.objects import dimensions, is_a, text_column
from fastsgd.model.model import Model
from fastsgd.model.scoring import Scoring, class_numbers, probabilities
from fastsgd.training.defaults import BATCH
from fastsgd.training.fit import fit_one
from fastsgd.training.options import Options, settings_for

# The settings that scikit-learn has another name for.
_PARAMETERS = {
    "learning_rate": "eta0",
    "schedule": "learning_rate",
    "epochs": "max_iter",
    "patience": "n_iter_no_change",
    "seed": "random_state",
}
# The first chunk sets the scaling, so `partial_fit` starts over on all its rows until it has this many.
_EARLY_ROWS = 100
_TELLING = 20  # rows of a class
_NUMBERS_AS_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


class _Chunk(NamedTuple):
    X: Any  # a matrix, a frame, or a list of frames
    codes: NDArray[np.intp]
    weights: NDArray[np.float64]

    def join(self, other: "_Chunk") -> "_Chunk":
        X: Any
        if _is_frame(other.X) or isinstance(other.X, pa.Table):
            X = [*(self.X if isinstance(self.X, list) else [self.X]), other.X]
        else:
            X = (sparse.vstack if sparse.issparse(self.X) else np.vstack)([self.X, other.X])
        return _Chunk(X, np.append(self.codes, other.codes), np.append(self.weights, other.weights))


def _check_order(earlier: NDArray[np.intp], new: NDArray[np.intp], classes: NDArray[Any]) -> None:
    """Rows that lacked a class leave no memory of how they differ from it, so it would take them over."""
    late = (earlier < _TELLING) & (new >= _TELLING) & (new * earlier.sum() >= 10 * _TELLING * new.sum())
    for at in np.flatnonzero(late)[:1]:
        raise DataError(
            f"The class {quoted(classes.tolist()[at])} has {new[at]:,} of these {new.sum():,} rows, but had "
            f"{earlier[at]:,} of the {earlier.sum():,} before, which partial_fit cannot learn from again. If the rows "
            "are sorted by class, shuffle them. If the class is new, use fit on the old and new rows together."
        )


def _gives_probabilities(estimator: "SGDClassifier") -> bool:
    loss = estimator._model._fitted.settings["loss"] if estimator.__sklearn_is_fitted__() else estimator.loss
    if getattr(LOSSES.get(loss), "probability", None) is None:
        raise AttributeError(f'loss={loss!r} gives no probability. Fit with loss="log_loss".')
    return True


class SGDClassifier(Picklable, ClassifierMixin, BaseEstimator):
    """A linear classifier for arrays, memmaps, sparse matrices, data frames, and lists of texts.

    Parameters have scikit-learn's names and fastsgd's defaults, where None lets the engine choose: `eta0` is
    the first step, `learning_rate` its schedule, and `max_iter` the epochs. `l1_ratio` counts only with
    `penalty="elasticnet"`. docs/scikit-learn.md has the full list.

    >>> SGDClassifier().fit([[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]).predict([[2.5]]).tolist()
    ['yes']
    """

    _early: _Chunk | None = None
    _counts: NDArray[np.intp] | None = None  # of each class's rows, where `partial_fit` has seen them all
    _by_name = False  # whether the model was given a frame, and not its numbers as a matrix

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float | None = None,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        shuffle: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        random_state: Any = 0,
        learning_rate: str | None = None,
        eta0: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        optimizer: str | None = None,
        batch_size: int | str | None = None,
        scale: bool = True,
        negative_rate: float = 1.0,
        presampled_rate: float = 1.0,
        penalty_factors: Mapping[Any, float] | None = None,
        tol: float | None = None,
        multiclass: str = "ovr",
        categorical: Columns = None,
        text: Columns = None,
        cross: Any = (),
        curves: Columns = (),
        calendar: Columns = (),
        word_ngrams: int | None = None,
        char_ngrams: tuple[int, ...] | None = None,
        half_life: float | None = None,
        memory: Memory = DEFAULT_MEMORY,
        temp_dir: PathLike | None = None,
    ) -> None:
        self.loss, self.penalty, self.alpha, self.l1_ratio = loss, penalty, alpha, l1_ratio
        self.fit_intercept, self.max_iter, self.shuffle = fit_intercept, max_iter, shuffle
        self.verbose, self.n_jobs, self.random_state = verbose, n_jobs, random_state
        self.learning_rate, self.eta0, self.early_stopping = learning_rate, eta0, early_stopping
        self.validation_fraction, self.n_iter_no_change = validation_fraction, n_iter_no_change
        self.class_weight, self.warm_start, self.optimizer = class_weight, warm_start, optimizer
        self.batch_size, self.scale, self.negative_rate = batch_size, scale, negative_rate
        self.presampled_rate, self.penalty_factors, self.tol = presampled_rate, penalty_factors, tol
        self.multiclass, self.categorical, self.text = multiclass, categorical, text
        self.cross, self.curves, self.calendar = cross, curves, calendar
        self.word_ngrams, self.char_ngrams, self.half_life = word_ngrams, char_ngrams, half_life
        self.memory, self.temp_dir = memory, temp_dir

    @property
    def coef_(self) -> NDArray[np.float64]:
        """A weight for each input column, in its own units; 0 for one that is hashed or left out."""
        check_is_fitted(self)
        features = self._model._fitted.features
        if features.effects or any(length is not None for _, length in features.numeric):
            raise AttributeError(
                "coef_ needs one weight a column, and this estimator has lists, curves or calendar effects. "
                "To read their weights, train with fastsgd.train and call the model's weights()."
            )
        weights = np.atleast_2d(self._model.coef)
        if features.kind == "indexed":
            return weights
        places = {name: at for at, name in enumerate(features.columns)}
        coef = np.zeros((len(weights), self.n_features_in_))
        coef[:, [places[name] for name, _ in features.numeric]] = weights
        return coef

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from all the rows; with `warm_start`, from where the last fit ended."""
        given, resources = self._gather_settings(), self._resolve_resources()
        init = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        options = Options(validation=self.validation_fraction if self.early_stopping else None, init=init)
        X, y, weights = self._check_input(X, y, sample_weight, init)
        classes = self.classes_ if init else _find_classes(y)
        settings = settings_for(given | self._spell_classes(classes) | self._spell_columns(X), init)
        model = fit_one(
            self._make_dataset(X, _encode_labels(y, classes), weights), settings, options, resources
        )
        self._early, self._counts = None, None
        return self._keep(model, classes)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows, while the earlier ones still count. The first call must list the `classes`.

        Given a step, a schedule, an optimizer or a batch size, a call is one pass of plain updates instead.
        """
        if self.early_stopping or self.class_weight == "balanced":
            raise SettingError(
                'partial_fit sees a chunk at a time, so it takes neither early_stopping nor class_weight="balanced". '
                "Give a weight for each class, or use fit."
            )
        given, resources = self._gather_settings(), self._resolve_resources()
        init = self._model if self.__sklearn_is_fitted__() else None
        if init is None and classes is None:
            raise SettingError("classes must be passed on the first call to partial_fit.")
        known = self.classes_ if init else _find_classes(classes)
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise SettingError(f"classes is not the same as on the first call: {listing(known.tolist())}.")
        X, y, weights = self._check_input(X, y, sample_weight, init)
        chunk = _Chunk(X, _encode_labels(y, known), np.ones(len(y)) if weights is None else weights)
        given |= self._spell_classes(known) | self._spell_columns(X) | {"epochs": None, "tol": None}
        if init and not chunk.weights.any():
            return self
        starts_over = self._early is not None
        if self._early is not None:
            chunk, init = self._early.join(chunk), None
        counts = np.bincount(chunk.codes[chunk.weights > 0], minlength=len(known))
        if (self.eta0, self.learning_rate, self.optimizer, self.batch_size) != (None,) * 4:
            given |= {"epochs": 1, "schedule": self.learning_rate or "constant"}
            if starts_over:
                given["batch_size"] = self.batch_size or min(len(y), BATCH)
            if init and self.eta0 is None and self.optimizer in (None, init.settings["optimizer"]):
                given["learning_rate"] = init.settings["learning_rate"]
        elif init and self._counts is not None:
            _check_order(self._counts, counts, known)
        settings = settings_for(given, init)
        labels = Classes(tuple(range(len(known))), 1 if len(known) == 2 else None)
        options = Options(init=init, classes=labels, quiet=True)
        model = fit_one(self._make_dataset(chunk.X, chunk.codes, chunk.weights), settings, options, resources)
        too_few = init is None and len(chunk.codes) < _EARLY_ROWS
        self._early = copy.deepcopy(chunk) if too_few else None
        if init is None:
            self._counts = counts
        elif self._counts is not None:
            self._counts = self._counts + counts
        return self._keep(model, known)

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Each row's margin. Multiclass: a column for each class."""
        margins = self._score(X, np.asarray)
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's class."""
        numbers = self._score(X, lambda margins: class_numbers(self._model._fitted, margins))
        return self.classes_[numbers]

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each row's probabilities, with a column for each of `classes_`."""
        return self._score(X, lambda margins: probabilities(self._model._fitted, margins))

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _gather_settings(self) -> dict[str, Any]:
        ratios = {"l2": 0.0, "l1": 1.0, "elasticnet": self.l1_ratio, None: 0.0}
        if self.penalty not in ratios:
            raise SettingError(
                f"penalty={self.penalty!r} is not valid. It must be l2, l1, elasticnet or None."
            )
        given = {
            name: getattr(self, _PARAMETERS.get(name, name))
            for name in Settings.__dataclass_fields__
            if hasattr(self, _PARAMETERS.get(name, name))
        }
        given |= {"l1_ratio": ratios[self.penalty], "alpha": self.alpha if self.penalty else 0.0}
        if self.multiclass not in ("ovr", "softmax"):
            raise SettingError(f"multiclass={self.multiclass!r} is not valid. It must be ovr or softmax.")
        given |= {name: () for name in ("cross", "curves", "calendar") if given[name] is None}
        given["multiclass"] = None  # until the classes are known
        if not self.early_stopping:
            given["patience"] = None
        if not isinstance(self.random_state, numbers.Integral):
            given["seed"] = check_random_state(self.random_state).randint(2**31)
        for name, parameter in _PARAMETERS.items():
            try:
                Settings.of({name: given[name]})
            except SettingError as error:
                raise SettingError(str(error).replace(name, parameter, 1)) from None
        Settings.of(given)
        return given

    def _resolve_resources(self) -> Resources:
        jobs = self.n_jobs
        if isinstance(jobs, numbers.Integral) and jobs < 0:
            jobs = max(1, usable_cores() + 1 + int(jobs))
        return Resources.resolve(self.memory, jobs, self.temp_dir, bool(self.verbose))

    def _spell_classes(self, classes: NDArray[Any]) -> dict[str, Any]:
        """Give the settings that depend on the classes, which the engine knows by their place in `classes_`."""
        weights, labels = self.class_weight, classes.tolist()
        if isinstance(weights, Mapping):
            unknown = [label for label in weights if label not in labels]
            # A fold may lack a class, so a spare weight is a mistake only if some class has none.
            if unknown and any(label not in weights for label in labels):
                raise SettingError(
                    f"class_weight names {quoted(unknown[0])}, which is not a class. The classes are {listing(labels)}."
                )
            weights = {code: weights.get(label, 1.0) for code, label in enumerate(labels)}
        multiclass = self.multiclass if len(labels) > 2 else None
        return {"class_weight": weights, "multiclass": multiclass}

    def _spell_columns(self, X: Any) -> dict[str, Any]:
        """Columns go by a frame's names or by position, and a matrix knows them as c0, c1, ..."""
        if not isinstance(self.penalty_factors, Mapping):
            return {}
        places = {name: at for at, name in enumerate(getattr(self, "feature_names_in_", ()))}
        prefix = "" if sparse.issparse(X) else "c"
        names = [f"{prefix}{at}" for at in range(X.shape[1])]
        if self._by_name:
            names = list(map(str, X.column_names if isinstance(X, pa.Table) else X.columns))

        def spell(column: Any) -> Any:
            at = places.get(column, column)
            return names[at] if isinstance(at, numbers.Integral) and 0 <= int(at) < len(names) else column

        return {"penalty_factors": {spell(name): factor for name, factor in self.penalty_factors.items()}}

    def _make_dataset(self, X: Any, codes: NDArray[np.intp], weights: Any) -> Dataset:
        table = X[0] if isinstance(X, list) else X
        are_texts = isinstance(table, pa.Table) and self.categorical is None
        return Dataset(
            X, codes, weight=weights, categorical=self.categorical, text=0 if are_texts else self.text
        )

    def _check_input(self, X: Any, y: Any, weights: Any, init: Model | None) -> tuple[Any, NDArray[Any], Any]:
        """Pair rows, labels and weights by position, whatever pandas indexes they have."""
        if init is None:
            options = self.categorical, self.text, self.cross, self.curves, self.calendar
            names_columns = any(map(_is_given, options))
            self._by_name = _are_strings(X) or (_is_frame(X) and (names_columns or not _is_numeric(X)))
        if self._is_table(X):
            matrix, y = self._check_table(X, reset=init is None), column_or_1d(y, warn=True)
            check_consistent_length(X, check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        else:
            matrix, y = self._check_matrix(X, y, reset=init is None)
        if weights is not None:
            weights = np.full(len(y), weights) if isinstance(weights, numbers.Real) else weights
            weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
            if weights.ndim != 1:
                raise DataError("sample_weight must have one value for each row.")
            check_consistent_length(y, weights)
        if init is not None and sparse.issparse(matrix) != (init._fitted.features.kind == "indexed"):
            return matrix.toarray() if sparse.issparse(matrix) else sparse.csr_array(matrix), y, weights
        return X if isinstance(X, np.memmap) else matrix, y, weights

    def _check_matrix(self, X: Any, *y: Any, reset: bool) -> Any:
        """The engine finds infinities itself, and reads any numeric type, so a memmap is neither scanned nor copied."""
        dtype: Any = "numeric"
        if self._by_name or _is_given(self.categorical) or _is_given(self.text):
            # NumPy would spell a list's numbers as strings.
            dtype = object if isinstance(X, list | tuple) else None
        return validate_data(
            self, X, *y, reset=reset, accept_sparse="csr", ensure_all_finite=False, dtype=dtype
        )

    def _is_table(self, X: Any) -> bool:
        return self._by_name and (_is_frame(X) or dimensions(X) == 1)

    def _check_table(self, X: Any, reset: bool) -> Any:
        """Give a frame without its pandas index, which is no column of `X`, and strings as a table of one column."""
        if _is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return X.reset_index(drop=True) if is_a(X, "pandas", "DataFrame") else X
        if reset:
            validate_data(self, np.empty((0, 1)), skip_check_array=True)
        names = ("text",) if reset else self._model._fitted.features.columns
        if len(names) > 1:
            raise DataError(f"X is one column, but the estimator was fitted on {listing(names)}.")
        return pa.table([text_column(X)], names)

    def _keep(self, model: Model, classes: NDArray[Any]) -> Self:
        self._model, self.classes_, self.n_iter_ = model, classes, len(model.history)
        self.intercept_ = np.atleast_1d(model.intercept)
        return self

    def _score(self, X: Any, convert: Callable[[NDArray[np.float64]], NDArray[Any]]) -> NDArray[Any]:
        """Give what `convert` makes of the margins."""
        check_is_fitted(self)
        fitted = self._model._fitted
        if self._is_table(X):
            X = self._check_table(X, reset=False)
        else:
            matrix = self._check_matrix(X, reset=False)
            if (sparse.issparse(matrix) and not fitted.features.slots) or fitted.features.kind == "indexed":
                matrix = check_array(matrix, accept_sparse="csr", input_name="X")
                return convert(matrix @ self.coef_.T + self.intercept_)
            X = X if isinstance(X, np.memmap) else matrix
        return Scoring(fitted, X, self._resolve_resources(), labelled=False).collect(convert)


def _is_given(columns: Any) -> bool:
    return columns is not None and (not isinstance(columns, Sized) or len(columns) > 0)


def _are_strings(X: Any) -> bool:
    """Whether this is a list, an array or a series of strings, of which some may be missing."""
    return dimensions(X) == 1 and any(isinstance(value, str) for value in itertools.islice(X, 1000))


def _is_frame(X: Any) -> bool:
    return is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")


def _is_numeric(frame: Any) -> bool:
    """Whether its values make a matrix of numbers. Numbers that are marked as categories do not."""
    if is_a(frame, "polars", "DataFrame"):
        return all(kind.is_numeric() or kind.to_python() is bool for kind in frame.dtypes)
    from pandas.api.types import infer_dtype

    return all(
        kind.kind in "biufc" or infer_dtype(frame.iloc[:, at]) in _NUMBERS_AS_OBJECTS
        for at, kind in enumerate(frame.dtypes)
    )


def _find_classes(y: Any) -> NDArray[Any]:
    check_classification_targets(y)
    classes = np.unique(y)
    if len(classes) < 2:
        raise DataError(
            f"y has only one class: every label is {listing(classes.tolist())}. Training needs two."
        )
    return classes


def _encode_labels(y: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.intp]:
    unknown = ~np.isin(y, classes)
    if unknown.any():
        row = int(unknown.argmax())
        raise DataError(
            f"y[{row}] is {quoted(y[row])}, which is not one of the classes: {listing(classes.tolist())}."
        )
    return np.searchsorted(classes, y)
