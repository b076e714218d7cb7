"""`fastsgd train`."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.app.cli.cluster import CLUSTER, connected
from fastsgd.app.cli.console import Stopwatch, cost_line, show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
    SETTINGS,
    AsJson,
    Data,
    Flag,
    Group,
    Options,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.app.cli.outputs import check_outputs
from fastsgd.core.errors import SettingError

if TYPE_CHECKING:
    from fastsgd.model.model import Model

Output = Annotated[
    str, typer.Option("--output", "-o", metavar="MODEL", help="Where to write the model.", show_default=False)
]
RUN = Group(
    "Run",
    (
        Flag("validation", list[str], "Data to validate on, or the share of rows to hold out.", "DATA|SHARE"),
        Flag("validation_label_file", list[str], "The validation data's labels, if separate.", "Y.npy"),
        Flag("init", str, "A model to continue from.", "MODEL"),
    ),
)
CHECKPOINTS = Group(
    "Run",
    (
        Flag("checkpoint", str, "Save the state of the run here as it goes.", "FILE"),
        Flag("checkpoint_every", float, "Seconds between checkpoints.", "SECONDS", default=60),
        Flag("resume", bool, "Continue from the checkpoint, if there is one.", negatable=False),
    ),
)


def run_arguments(run: Options, reading: Options) -> Options:
    """The flags of `RUN`, as `train` takes them."""
    import fastsgd

    arguments = dict(run)
    labels = arguments.pop("validation_label_file", None)
    if paths := arguments.get("validation"):
        try:
            arguments["validation"] = (
                float(paths[0]) if len(paths) == 1 and not os.path.exists(paths[0]) else None
            )
        except ValueError:
            arguments["validation"] = None
        if arguments["validation"] is None:
            shared = {name: value for name, value in reading.items() if name != "label_file"}
            if "label_file" in reading and shared.get("weight", "").endswith(".npy"):
                del shared["weight"]
            arguments["validation"] = dataset(paths, {**shared, "label_file": labels})
    if labels and isinstance(arguments.get("validation"), float | None):
        raise SettingError(
            "--validation-label-file goes with --validation DATA. Give that too, or leave it out."
        )
    if "init" in arguments:
        arguments["init"] = fastsgd.load(arguments["init"])
    return arguments


def training_result(model: "Model", stopwatch: Stopwatch) -> dict[str, Any]:
    training, history = model._fitted.training, model.history
    return {
        **{name: training[name] for name in ("rows", "positives", "missing_values", "skipped_rows")},
        "classes": model.classes,
        "epochs": len(history),
        **stopwatch.costs(training["rows"] * len(history)),
        "settings": model.settings,
        "plan": model.plan,
        "convergence": model.convergence,
        "history": history,
    }


@with_flags(
    reading=DATASET, settings=SETTINGS, run=RUN, saving=CHECKPOINTS, resources=RESOURCES, cluster=CLUSTER
)
def train(
    data: Data,
    output: Output,
    as_json: AsJson = False,
    *,
    reading: Options,
    settings: Options,
    run: Options,
    saving: Options,
    resources: Options,
    cluster: Options,
) -> None:
    """Train a model and save it."""
    import fastsgd

    check_outputs([output, saving.get("checkpoint")], inputs(data, reading | run))
    fit, source, stopwatch = fastsgd.train, dataset(data, reading), Stopwatch()
    arguments = settings | run_arguments(run, reading) | saving | resources
    with connected(cluster) as client:
        model = fit(source, **arguments, **client)
    model.save(output)
    result = training_result(model, stopwatch)
    show({**result, "output": output}, as_json, model, "", f"Saved {output} after {cost_line(result)}.")
