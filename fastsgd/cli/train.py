"""`fastsgd train`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.cli.console import Stopwatch, cost_line, show
from fastsgd.cli.options import (
    DATASET,
    RESOURCES,
    SETTINGS,
    AsJson,
    Data,
    Flag,
    Group,
    Options,
    dataset,
    with_flags,
)
from fastsgd.errors import SettingError

if TYPE_CHECKING:
    from fastsgd.model.model import Model

Output = Annotated[
    str, typer.Option("--output", "-o", metavar="MODEL", help="Where to write the model.", show_default=False)
]
RUN = Group(
    "Run",
    (
        Flag("validation", list[str], "Data to validate on, or the share of rows to hold out.", "DATA|SHARE"),
        Flag("validation_label_file", list[str], "The validation data's labels, if kept apart.", "Y.npy"),
        Flag("init", str, "A model to continue from.", "MODEL"),
    ),
)


def check_output(output: str, inputs: Iterable[str]) -> None:
    """Before any work: the output can be written, and is none of the inputs."""
    from fastsgd._scratch import check_writable

    if os.path.exists(output) and any(
        os.path.exists(path) and os.path.samefile(path, output) for path in inputs
    ):
        raise SettingError(f"{output} is also an input, and would be overwritten. Choose another output.")
    check_writable(output)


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
        "history": history,
    }


@with_flags(reading=DATASET, settings=SETTINGS, run=RUN, resources=RESOURCES)
def train(
    data: Data,
    output: Output,
    as_json: AsJson = False,
    *,
    reading: Options,
    settings: Options,
    run: Options,
    resources: Options,
) -> None:
    """Train a model and save it."""
    import fastsgd

    check_output(output, [*data, *reading.get("label_file", ()), *run.get("validation", ())])
    fit, source, stopwatch = fastsgd.train, dataset(data, reading), Stopwatch()
    model = fit(source, **settings, **run_arguments(run, reading), **resources)
    model.save(output)
    result = training_result(model, stopwatch)
    show({**result, "output": output}, as_json, model, "", f"Saved {output} after {cost_line(result)}.")
