"""A whole run, from a dataset to fitted models. `train` and `tune` are both this."""

import contextlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastsgd.dataset import Dataset, as_dataset
from fastsgd.errors import DivergenceError, SettingError, option
from fastsgd.executors.threads import Threads
from fastsgd.features.classes import Classes
from fastsgd.model.fitted import Fitted
from fastsgd.model.model import Model
from fastsgd.render.progress import Progress
from fastsgd.resources import Resources
from fastsgd.settings import Settings
from fastsgd.stream.budget import Budget
from fastsgd.training import result
from fastsgd.training.job import prepare
from fastsgd.training.loop import LocalRounds, Loop
from fastsgd.training.start import first_position
from fastsgd.training.validation import Validation

Callback = Callable[[dict[str, Any]], object]

# A model that is continued keeps these unless told otherwise, and must keep those that shape its features.
_INHERITED = (
    "loss",
    "optimizer",
    "learning_rate",
    "alpha",
    "l1_ratio",
    "batch_size",
    "class_weight",
    "negative_rate",
)
_FIXED = ("fit_intercept", "scale", "multiclass", "hash_bits", "cross")


def settings_for(given: Mapping[str, Any], init: Model | None) -> Settings:
    settings = Settings.of(given)
    if init is None:
        return settings
    if not isinstance(init, Model):
        raise SettingError(f"{option('init')} takes a Model. Read a saved one with fastsgd.load.")
    earlier, chosen = init.settings, set(init._fitted.training["chosen"]) - {"optimizer"}
    for name in _FIXED:
        if given.get(name) not in (None, (), []) and settings.to_json()[name] != earlier[name]:
            raise SettingError(
                f"{option(name)} was {earlier[name]} for the model in {option('init')}, and cannot change."
            )
    if settings.optimizer not in (None, earlier["optimizer"]):
        chosen.add("learning_rate")
    inherited = {name: earlier[name] for name in _INHERITED if name not in chosen}
    return Settings.of(
        {
            **inherited,
            **given,
            "optimizer": settings.optimizer or earlier["optimizer"],
            **{name: earlier[name] for name in _FIXED},
        }
    )


@dataclass(frozen=True)
class Run:
    """What `train` takes besides data, `Settings` and resources."""

    validation: Any = None
    init: Model | None = None
    callback: Callback | None = None
    classes: Classes | None = None  # for an estimator's first `partial_fit`
    quiet: bool = False  # whether to keep from judging the result, which is only a step on the way

    def __post_init__(self) -> None:
        if isinstance(self.validation, numbers.Real) and not 0 < float(self.validation) < 1:
            raise SettingError(
                f"{option('validation', self.validation)} must be a share between 0 and 1, or a dataset."
            )
        if self.callback is not None and not callable(self.callback):
            raise SettingError(f"{option('callback')} must be a function that takes an epoch's record.")

    def fit(
        self, data: Dataset, all_settings: Sequence[Settings], resources: Resources
    ) -> list[Fitted | DivergenceError]:
        """A model for each of the settings, or the reason why there is none."""
        if all_settings[0].patience is not None and self.validation is None:
            raise SettingError(
                f"{option('patience')} watches the validation loss, so it needs {option('validation')}."
            )
        budget, init = Budget.of(resources), self.init._fitted if self.init else None
        share = float(self.validation) if isinstance(self.validation, numbers.Real) else 0.0
        with contextlib.ExitStack() as cleanup:
            progress = cleanup.enter_context(Progress(resources.progress))
            job = prepare(
                data, all_settings, budget, progress, cleanup, held_out=share, init=init, known=self.classes
            )
            cleanup.enter_context(job.naming_bad_cells())
            validation = Validation.share_of(job, budget) if share else None
            if self.validation is not None and not share:
                validation = Validation.on(as_dataset(self.validation), job, budget, progress, cleanup)
            rounds = LocalRounds(job, cleanup.enter_context(Threads(resources.threads)))
            loop = Loop(
                job,
                first_position(job, init),
                rounds,
                validation,
                self.callback,
                lambda position: None,
                progress,
            )
            position = loop.run()
            outcomes: list[Fitted | DivergenceError] = []
            for at, trial in enumerate(job.trials):
                try:
                    outcomes.append(fitted := result.fitted_of(job, position, at))
                except DivergenceError as error:
                    outcomes.append(error)
                    continue
                if len(job.trials) == 1 and not self.quiet and result.is_suspect(trial, fitted):
                    result.warn_of_loss(fitted, *result.loses_to_constant(job, trial, fitted))
            return outcomes

    def fit_one(self, data: Dataset, settings: Settings, resources: Resources) -> Model:
        [outcome] = self.fit(data, [settings], resources)
        if isinstance(outcome, DivergenceError):
            raise outcome
        return Model(outcome)
