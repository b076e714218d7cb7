"""The `tune` function: a grid of settings, all trained on the same read of the data."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fastsgd.core.errors import DivergenceError, SettingError, option, quoted
from fastsgd.core.losses import LOSSES
from fastsgd.core.pickles import Picklable
from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources
from fastsgd.core.settings import Settings
from fastsgd.diagnose.verdict import Verdict
from fastsgd.io.dataset import as_dataset
from fastsgd.model.fitted import Fitted
from fastsgd.model.model import Model
from fastsgd.training.fit import fit, hand_over
from fastsgd.training.options import Callback, Options, settings_for
from fastsgd.training.train import takes_settings
from fastsgd.training.validation import ranking

# The settings that leave the features and the order of the rows alone, with their types in the results.
TUNABLE = {
    "loss": pa.string(),
    "optimizer": pa.string(),
    "learning_rate": pa.float64(),
    "schedule": pa.string(),
    "alpha": pa.float64(),
    "l1_ratio": pa.float64(),
    "class_weight": pa.string(),
}
_MEASURES = [
    f"validation_{name}" for name in ("loss", "log_loss", "accuracy", "roc_auc", "average_precision")
]
_SCHEMA = pa.schema(
    {
        **TUNABLE,
        "rank": pa.int64(),
        "epochs": pa.int64(),
        **dict.fromkeys(_MEASURES, pa.float64()),
        "diverged": pa.bool_(),
    }
)


class Tuning(Picklable):
    """What `tune` found."""

    def __init__(self, _best: Model, _results: pa.Table, _measure: str) -> None:
        self._best, self._results, self._measure = _best, _results, _measure

    @property
    def best(self) -> Model:
        """The model of rank 1."""
        return self._best

    @property
    def results(self) -> pa.Table:
        """A row for each combination, in the grid's order: its settings, `rank` and validation metrics."""
        return self._results

    def __repr__(self) -> str:
        [best] = [row for row in self._results.to_pylist() if row["rank"] == 1]
        varied = [name for name in TUNABLE if len(self._results[name].unique()) > 1]
        shown = ", ".join(f"{name}={best[name]!r}" for name in (*varied, self._measure))
        return f"<Tuning of {len(self._results)} combinations; the best has {shown}>"


@takes_settings
def tune(
    data: Any,
    grid: Mapping[str, Iterable[Any]],
    *,
    validation: Any,
    init: Model | None = None,
    callback: Callback | None = None,
    memory: Memory = DEFAULT_MEMORY,
    threads: int | None = None,
    temp_dir: PathLike | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Tuning:
    """Train every combination in `grid`, a dict of lists, on one read of the data per epoch.

    The grid may vary loss, optimizer, learning_rate, schedule, alpha, l1_ratio and class_weight. `validation`
    is a `Dataset`, or the share of rows to hold out. All the models together stay within `memory`.

    >>> data = Dataset([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])
    >>> tune(data, {"alpha": [0.01, 10.0]}, validation=data).best.settings["alpha"]
    0.01
    """
    resources = Resources.resolve(memory, threads, temp_dir, progress)
    if validation is None:
        raise SettingError(
            f"Tuning compares models on {option('validation')}: a dataset, or a share of the rows."
        )
    trials = [settings_for({**settings, **point}, init) for point in _points(grid, settings)]
    outcomes = fit(as_dataset(data), trials, Options(validation, init, callback), resources)
    results = {at: each for at, each in enumerate(outcomes) if isinstance(each, Verdict)}
    models = {at: each.fitted for at, each in results.items()}
    if not models:
        raise DivergenceError(f"Every combination in the grid diverged. The first: {outcomes[0]}")
    measure, scores = ranking([_record(each) for each in models.values()], _share_a_loss(trials))
    order = [at for _, at in sorted(zip(scores, models, strict=True))]
    rows = [
        _row(models[at].settings, rank=order.index(at) + 1, diverged=False, **_measures(models[at]))
        if at in models
        else _row(trial.to_json(), diverged=True)
        for at, trial in enumerate(trials)
    ]
    schema = _SCHEMA.with_metadata({"ranked_by": measure})
    return Tuning(hand_over(results[order[0]]), pa.Table.from_pylist(rows, schema), measure)


def _points(grid: Mapping[str, Iterable[Any]], fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise SettingError('The grid must name settings and their values, such as {"alpha": [1e-6, 1e-4]}.')
    axes = {}
    for name, values in grid.items():
        if name not in TUNABLE:
            raise SettingError(
                f"The grid cannot vary {quoted(name)}. On one read of the data it can vary {', '.join(TUNABLE)}."
            )
        if name in fixed and fixed[name] != getattr(Settings, name):
            raise SettingError(f"{option(name)} is given both in the grid and as a setting. Leave one out.")
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        axes[name] = list(values) if is_list else []
        if not axes[name]:
            raise SettingError(f"The grid needs a list of one or more values for {name}, not {values!r}.")
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _share_a_loss(trials: Sequence[Settings]) -> bool:
    """Whether validation losses can be compared."""
    first = trials[0]
    return LOSSES[first.loss].ranks_models and all(
        (each.loss, each.class_weight) == (first.loss, first.class_weight) for each in trials
    )


def _record(fitted: Fitted) -> dict[str, Any]:
    return fitted.history[fitted.training["kept_epoch"] - 1]


def _measures(fitted: Fitted) -> dict[str, Any]:
    record = _record(fitted)
    return {"epochs": record["epoch"], **{name: record[name] for name in _MEASURES}}


def _row(settings: Mapping[str, Any], **outcome: Any) -> dict[str, Any]:
    row = {name: settings[name] for name in TUNABLE}
    if isinstance(row["class_weight"], dict):
        row["class_weight"] = json.dumps(row["class_weight"])
    return row | outcome
