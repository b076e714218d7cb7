"""What a run takes besides its data and resources, and what it inherits from a model that it continues."""

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastsgd.core.errors import SettingError, option
from fastsgd.core.resources import PathLike
from fastsgd.core.settings import MAX_HASH_BITS, Settings
from fastsgd.features.classes import Classes
from fastsgd.model.model import Model

Callback = Callable[[dict[str, Any]], object]

# A model that is continued keeps these unless told otherwise, and must keep those that shape its weights.
_INHERITED = (
    "loss",
    "optimizer",
    "learning_rate",
    "alpha",
    "penalty_factors",
    "l1_ratio",
    "batch_size",
    "class_weight",
    "negative_rate",
    "presampled_rate",
    "cross",
    "curves",
    "calendar",
    "half_life",
    "hash_bits",
)
_KEPT = ("half_life", "hash_bits")  # even where they are given as None
_FIXED = ("fit_intercept", "scale", "multiclass")


def settings_for(given: Mapping[str, Any], init: Model | None) -> Settings:
    settings = Settings.of(given)
    if init is None:
        return settings
    if not isinstance(init, Model):
        raise SettingError(f"{option('init')} takes a Model. Read a saved one with fastsgd.load.")
    earlier, chosen = init.settings, set(init._fitted.training["chosen"]) - {"optimizer"}
    fixed = {name: earlier[name] for name in _FIXED}
    for name in fixed:
        if given.get(name) is not None and getattr(settings, name) != earlier[name]:
            raise SettingError(
                f"{option(name)} was {earlier[name]} for the model in {option('init')}, and cannot change."
            )
    if (settings.hash_bits or MAX_HASH_BITS) < (earlier["hash_bits"] or 0) and init._fitted.features.hashed:
        raise SettingError(
            f"{option('hash_bits')} was {earlier['hash_bits']} for the model in {option('init')}, and cannot fall."
        )
    if settings.optimizer not in (None, earlier["optimizer"]):
        chosen.add("learning_rate")
    inherited = {name: earlier[name] for name in _INHERITED if name in earlier and name not in chosen}
    return Settings.of(
        {
            **inherited,
            **{name: value for name, value in given.items() if value is not None or name not in _KEPT},
            "optimizer": settings.optimizer or earlier["optimizer"],
            **fixed,
        }
    )


@dataclass(frozen=True)
class Options:
    """What `train` takes besides data, `Settings` and resources."""

    validation: Any = None
    init: Model | None = None
    callback: Callback | None = None
    classes: Classes | None = None  # for an estimator's first `partial_fit`
    quiet: bool = False  # whether the rows are only a chunk, too few to judge the columns or the result by
    checkpoint: PathLike | None = None
    checkpoint_every: float = 60.0
    resume: bool = False
    client: Any = None

    def __post_init__(self) -> None:
        if self.resume and self.checkpoint is None:
            raise SettingError(
                f"{option('resume', True)} needs {option('checkpoint')}, the file to resume from."
            )
        if not (isinstance(self.checkpoint_every, numbers.Real) and self.checkpoint_every >= 0):
            raise SettingError(
                f"{option('checkpoint_every', self.checkpoint_every)} must be seconds, 0 or more."
            )
        if isinstance(self.validation, numbers.Real) and not 0 < float(self.validation) < 1:
            raise SettingError(
                f"{option('validation', self.validation)} must be a share between 0 and 1, or a dataset."
            )
        if self.callback is not None and not callable(self.callback):
            raise SettingError(f"{option('callback')} must be a function that takes an epoch's record.")

    def check(self, settings: Settings) -> None:
        if settings.patience is not None and self.validation is None:
            raise SettingError(
                f"{option('patience')} watches the validation loss, so it needs {option('validation')}."
            )

    @property
    def held_out(self) -> float:
        """The share of the training rows that is for validation."""
        return float(self.validation) if isinstance(self.validation, numbers.Real) else 0.0
