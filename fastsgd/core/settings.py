"""The settings of training, declared once: `train`, `tune`, the command line and the estimator draw on this."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd.core.errors import SettingError, option

LOSS_NAMES = ("log_loss", "hinge", "squared_hinge", "modified_huber", "perceptron", "squared_error")
OPTIMIZER_NAMES = ("adagrad", "sgd", "asgd", "ftrl", "whitened")
SCHEDULE_NAMES = ("linear", "constant", "invscaling", "optimal")
MAX_HASH_BITS = 30


@dataclass(frozen=True)
class Rule:
    """What a setting may be. `convert` gives its plain form, or raises ValueError or TypeError."""

    expected: str
    convert: Callable[[Any], Any]


def _require(value: Any, condition: bool) -> Any:
    if not condition:
        raise ValueError
    return value


def _real(expected: str, allowed: Callable[[float], bool]) -> Rule:
    def convert(value: Any) -> float:
        _require(value, isinstance(value, numbers.Real) and not isinstance(value, bool))
        return _require(float(value), math.isfinite(value) and allowed(value))

    return Rule(expected, convert)


def _whole(low: int, high: float = math.inf) -> Rule:
    def convert(value: Any) -> int:
        _require(value, isinstance(value, numbers.Integral) and not isinstance(value, bool))
        return _require(int(value), low <= value <= high)

    return Rule(
        f"a whole number, {low} or more" if high == math.inf else f"a whole number from {low} to {high}",
        convert,
    )


def _one_of(*names: str) -> Rule:
    return Rule("one of " + ", ".join(names), lambda value: _require(value, value in names))


def _class_weights(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _require(value, value == "balanced")
    weights = {
        label.item() if isinstance(label, np.generic) else label: _NOT_NEGATIVE.convert(weight)
        for label, weight in value.items()
    }
    return _require(weights, all(isinstance(label, str | int | float) for label in weights))


def _factors(value: Any) -> dict[str, float]:
    """A cross may be given as a tuple of its columns, and a sparse index as a number."""
    return {
        " & ".join(name) if isinstance(name, tuple) else str(name): _POSITIVE.convert(factor)
        for name, factor in _require(value, isinstance(value, Mapping)).items()
    }


def _columns(value: Any) -> tuple[str | int, ...]:
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in value)
    return _require(names, all(isinstance(name, str | int) and not isinstance(name, bool) for name in names))


def _crosses(value: Any) -> tuple[tuple[str | int, ...], ...]:
    _require(value, not isinstance(value, str))
    crosses = [value] if len(value) and all(isinstance(name, str | int) for name in value) else value
    return tuple(
        _columns(_require(each, not isinstance(each, str) and 2 <= len(each) <= 3)) for each in crosses
    )


def _lengths(value: Any) -> tuple[int, ...]:
    lengths = tuple(map(_whole(1, 8).convert, _require(value, not isinstance(value, str))))
    return _require(lengths, not lengths or (len(lengths) == 2 and lengths[0] <= lengths[1]))


def _columns_or_auto(value: Any) -> tuple[str | int, ...] | str:
    if isinstance(value, str | int):
        return "auto" if value == "auto" else _columns([value])
    return _columns(value)


_COLUMNS = Rule('a list of columns, or "auto"', _columns_or_auto)
_FLAG = Rule("True or False", lambda value: bool(_require(value, isinstance(value, bool | np.bool_))))
_POSITIVE = _real("a number above 0", lambda value: value > 0)
_NOT_NEGATIVE = _real("a number, 0 or more", lambda value: value >= 0)
_SHARE = _real("a number above 0, up to 1", lambda value: 0 < value <= 1)
_BATCH = Rule(
    'a whole number, 1 or more, or "full"',
    lambda value: value if value == "full" else _whole(1).convert(value),
)


def _setting(default: Any, rule: Rule, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule, "help": help})


def intercept_shift(settings: Mapping[str, Any]) -> float:
    """From the margin that is learned where negatives are left out, to that of all the rows."""
    return math.log(settings["negative_rate"]) + math.log(settings.get("presampled_rate", 1.0))


@dataclass(frozen=True)
class Settings:
    """None means that the engine chooses."""

    loss: str = _setting("log_loss", _one_of(*LOSS_NAMES), "The loss: " + ", ".join(LOSS_NAMES) + ".")
    optimizer: str | None = _setting(
        None, _one_of(*OPTIMIZER_NAMES), "The update rule: " + ", ".join(OPTIMIZER_NAMES) + "."
    )
    learning_rate: float | None = _setting(None, _POSITIVE, "The first step size.")
    schedule: str | None = _setting(
        None, _one_of(*SCHEDULE_NAMES), "How the step falls: " + ", ".join(SCHEDULE_NAMES) + "."
    )
    alpha: float | None = _setting(
        None, _NOT_NEGATIVE, "The penalty's strength; by default learned from the data."
    )
    l1_ratio: float = _setting(
        0.0,
        _real("a number from 0 to 1", lambda value: 0 <= value <= 1),
        "The share of the penalty that is L1.",
    )
    penalty_factors: dict[str, float] | None = _setting(  # noqa: RUF009
        None,
        Rule("a number above 0 for each column named", _factors),
        "A multiple of alpha for each column named; learned, if alpha is too.",
    )
    tol: float | None = _setting(
        None, _POSITIVE, "Go on until the model lacks at most this share of the best one's gain."
    )
    epochs: int | None = _setting(None, _whole(1), "Passes over the data.")
    batch_size: int | str | None = _setting(
        None, _BATCH, 'Rows an update: 1 is plain SGD, "full" is gradient descent.'
    )
    fit_intercept: bool = _setting(True, _FLAG, "Learn an intercept.")
    shuffle: bool = _setting(True, _FLAG, "Visit the rows in a new random order each epoch.")
    scale: bool = _setting(True, _FLAG, "Scale the features for training.")
    class_weight: str | dict[Any, float] | None = _setting(  # noqa: RUF009
        None,
        Rule('"balanced", or a weight of 0 or more for each label', _class_weights),
        '"balanced", or a weight for each label.',
    )
    negative_rate: float = _setting(
        1.0,
        _SHARE,
        "The share of negative rows to learn from.",
    )
    presampled_rate: float = _setting(
        1.0, _SHARE, "The share of negative rows that the data was already cut to."
    )
    multiclass: str | None = _setting(
        None,
        _one_of("ovr", "softmax"),
        'For more than two labels: "softmax", or "ovr" (one against the rest).',
    )
    hash_bits: int | None = _setting(
        None, _whole(1, MAX_HASH_BITS), "Categories and words share 2^bits weights."
    )
    cross: tuple[tuple[str | int, ...], ...] = _setting(
        (),
        Rule("a list of pairs or triples of columns", _crosses),
        "Columns to cross, two or three at a time.",
    )
    curves: tuple[str | int, ...] | str = _setting(
        (), _COLUMNS, 'Numeric columns whose effect may bend, or "auto".'
    )
    calendar: tuple[str | int, ...] | str = _setting(
        (), _COLUMNS, 'Date or time columns that give hour, weekday and month effects, or "auto".'
    )
    word_ngrams: int | None = _setting(
        None, _whole(1, 3), "The longest run of adjacent words that is a feature of a text column."
    )
    char_ngrams: tuple[int, ...] | None = _setting(
        None,
        Rule("the shortest and the longest run, each from 1 to 8, such as (3, 5); or () for none", _lengths),
        "The shortest and longest run of characters within a word that is a feature.",
    )
    half_life: float | None = _setting(
        None, _POSITIVE, "With init: the number of new rows after which all earlier rows count half."
    )
    patience: int | None = _setting(
        None, _whole(1), "Stop after this many epochs without gain in validation, and keep the best."
    )
    cache: bool | None = _setting(None, _FLAG, "Keep decoded rows on disk for the run.")
    seed: int = _setting(0, _whole(0, 2**63 - 1), "Sets the order of the rows.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rule = getattr(self, field.name), field.metadata["rule"]
            if value is None and field.default is None:
                continue
            try:
                object.__setattr__(self, field.name, rule.convert(value))
            except (TypeError, ValueError):
                raise SettingError(
                    f"{option(field.name, value)} is not valid. It must be {rule.expected}."
                ) from None
        for name in ("negative_rate", "presampled_rate"):
            if getattr(self, name) < 1 and (self.loss != "log_loss" or not self.fit_intercept):
                raise SettingError(
                    f"{option(name)} is corrected for in the intercept, which needs "
                    f"{option('loss', 'log_loss')} and {option('fit_intercept', True)}. "
                    f"Or use {option('class_weight')}."
                )
            if getattr(self, name) < 1 and self.multiclass:
                raise SettingError(
                    f"{option(name)} is for two classes. Leave it or {option('multiclass')} out."
                )
        if self.multiclass == "softmax" and self.loss != "log_loss":
            raise SettingError(
                f"{option('multiclass', 'softmax')} needs {option('loss', 'log_loss')}. "
                f"For {option('loss', self.loss)}, use {option('multiclass', 'ovr')}."
            )
        if self.tol is not None and self.patience is not None:
            raise SettingError(
                f"{option('tol')} goes on to the optimum, and {option('patience')} stops short of it. Give one."
            )
        if self.tol is not None and self.loss == "perceptron":
            raise SettingError(
                f"The perceptron's optimum is zero, so it takes no {option('tol')}. Give {option('epochs')}."
            )
        if self.schedule == "optimal" and self.alpha == 0:
            raise SettingError(
                f"{option('schedule', 'optimal')} falls at a rate set by {option('alpha')}, which must be above 0."
            )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - names:
            near = "".join(f" Did you mean {each}?" for each in difflib.get_close_matches(name, names, n=1))
            raise SettingError(f"There is no setting {name}.{near} The settings are {', '.join(names)}.")
        return cls(**given)

    def to_json(self) -> dict[str, Any]:
        weights = self.class_weight
        if isinstance(weights, dict):
            weights = {str(label): weight for label, weight in weights.items()}
        return {
            **dataclasses.asdict(self),
            "class_weight": weights,
            "cross": [list(names) for names in self.cross],
            "char_ngrams": None if self.char_ngrams is None else list(self.char_ngrams),
            "curves": self.curves if isinstance(self.curves, str) else list(self.curves),
            "calendar": self.calendar if isinstance(self.calendar, str) else list(self.calendar),
        }
