"""A whole run, from a dataset to fitted models. `train` and `tune` are both this."""

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastsgd._scratch import reclaim
from fastsgd.dataset import Dataset, as_dataset
from fastsgd.errors import DivergenceError, SettingError, option, warn
from fastsgd.executors.cluster import Cluster
from fastsgd.executors.threads import Threads
from fastsgd.features.classes import Classes
from fastsgd.model.fitted import Fitted
from fastsgd.model.model import Model
from fastsgd.model.weights import crowding
from fastsgd.reading.budget import Budget
from fastsgd.render.progress import Progress
from fastsgd.resources import PathLike, Resources
from fastsgd.settings import Settings
from fastsgd.training import identity, result
from fastsgd.training.checkpoint import Checkpoint
from fastsgd.training.job import Job, prepare
from fastsgd.training.loop import Loop
from fastsgd.training.position import Position
from fastsgd.training.rounds import ClusterRounds, LocalRounds, Rounds
from fastsgd.training.signals import unwinding_on_sigterm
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

    def fit(
        self, data: Dataset, all_settings: Sequence[Settings], resources: Resources
    ) -> list[Fitted | DivergenceError]:
        """A model for each of the settings, or the reason why there is none."""
        if all_settings[0].patience is not None and self.validation is None:
            raise SettingError(
                f"{option('patience')} watches the validation loss, so it needs {option('validation')}."
            )
        init = self.init._fitted if self.init else None
        checkpoint = self._checkpoint(all_settings[0], resources)
        if earlier := checkpoint.earlier if checkpoint else None:
            resources = dataclasses.replace(resources, memory=earlier.memory)
        cluster = None if self.client is None else Cluster(self.client)
        budget = Budget.of(resources if cluster is None else cluster.resources(resources))
        reclaim(resources.temp_dir)
        with unwinding_on_sigterm(), contextlib.ExitStack() as cleanup:
            progress = cleanup.enter_context(Progress(resources.progress))
            job = prepare(
                data,
                all_settings,
                budget,
                progress,
                cleanup,
                held_out=self._share,
                init=init,
                known=self.classes,
                earlier=earlier,
                cluster=cluster,
            )
            cleanup.enter_context(job.naming_bad_cells())
            validation = Validation.share_of(job, budget) if self._share else None
            if self.validation is not None and not self._share:
                validation = Validation.on(as_dataset(self.validation), job, budget, progress, cleanup)
            rounds: Rounds = LocalRounds(job, cleanup.enter_context(Threads(budget.threads)))
            if cluster is not None:
                rounds = ClusterRounds(job, cluster, budget.threads)
            loop = Loop(
                job,
                self._start(job, rounds, validation, checkpoint),
                rounds,
                validation,
                self.callback,
                progress,
            )
            position = loop.run(lambda position: None) if checkpoint is None else checkpoint.keep(loop)
            return [self._outcome(job, position, at, rounds) for at in range(len(job.trials))]

    @property
    def _share(self) -> float:
        return float(self.validation) if isinstance(self.validation, numbers.Real) else 0.0

    def _checkpoint(self, settings: Settings, resources: Resources) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        given = {
            **settings.to_json(),
            "validation": self._share or (None if self.validation is None else "a dataset"),
            "init": identity.model_record(self.init._fitted if self.init else None),
            "client": self.client is not None,
        }
        return Checkpoint(
            os.fspath(self.checkpoint), self.checkpoint_every, self.resume, given, resources.memory
        )

    def _start(
        self, job: Job, rounds: Rounds, validation: Validation | None, checkpoint: Checkpoint | None
    ) -> Position:
        position = None
        if checkpoint is not None:
            held = None
            if validation is not None and not self._share:
                held = {
                    "rows": validation.feed.rows,
                    "content": identity.checksum(validation.feed, validation.plan, job.row_bytes),
                }
            position = checkpoint.begin(job, rounds.near_data(identity.data_record, job), held)
        return position or rounds.near_data(first_position, job, self.init._fitted if self.init else None)

    def _outcome(self, job: Job, position: Position, at: int, rounds: Rounds) -> Fitted | DivergenceError:
        try:
            fitted = result.fitted_of(job, position, at)
        except DivergenceError as error:
            return error
        if len(job.trials) == 1 and not self.quiet and result.is_suspect(job.trials[at], fitted):
            result.warn_of_loss(
                fitted, *rounds.near_data(result.loses_to_constant, job, job.trials[at], fitted)
            )
        if at == 0 and not self.quiet and (crowd := crowding(fitted)) and crowd.warning:
            warn(crowd.warning)
        return fitted

    def fit_one(self, data: Dataset, settings: Settings, resources: Resources) -> Model:
        [outcome] = self.fit(data, [settings], resources)
        if isinstance(outcome, DivergenceError):
            raise outcome
        return Model(outcome)
