"""The commands that make a model: `train` and `tune`."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.app.cli.cluster import CLUSTER, connected
from fastsgd.app.cli.console import Stopwatch, check_outputs, cost_line, show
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
    items,
    with_flags,
)
from fastsgd.core.errors import SettingError, option, quoted
from fastsgd.render.summary import Summary, Table, number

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


def _value(flag: Flag, text: str) -> Any:
    try:
        if text.casefold() == "none":
            return None
        return flag.convert(flag.kind(text))
    except ValueError:
        raise SettingError(f"In --grid, {quoted(text)} for {flag.name} is not a number.") from None


def parse_grid(texts: list[str]) -> dict[str, list[Any]]:
    """A setting that is named twice gets the values of both."""
    from fastsgd.training.tuning import TUNABLE

    flags = {flag.name: flag for flag in SETTINGS.flags if flag.name in TUNABLE}
    grid: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = text.partition("=")
        name = name.strip().replace("-", "_")
        if not values:
            raise SettingError(
                f"{option('grid', text)} needs a setting and values, as in --grid alpha=1e-6,1e-4."
            )
        if name not in flags:
            raise SettingError(f"--grid cannot vary {quoted(name)}. It can vary {', '.join(flags)}.")
        grid.setdefault(name, []).extend(_value(flags[name], item.strip()) for item in items(values))
    return grid


def _results_summary(results: list[dict[str, Any]], grid: Options, measure: str) -> Summary:
    """The best first, and last those that diverged."""
    measures = list(dict.fromkeys([measure, "validation_roc_auc", "validation_accuracy"]))
    rows = [
        [
            str(row["rank"] or "diverged"),
            *(f"{row[name]:g}" if isinstance(row[name], float) else str(row[name]) for name in grid),
            *("" if row["diverged"] else number(row[name]) for name in measures),
        ]
        for row in sorted(results, key=lambda row: row["rank"] or len(results) + 1)
    ]
    header = ["rank", *grid, *(name.removeprefix("validation_") for name in measures)]
    return Summary(f"The grid, ranked by {measure.replace('_', ' ')}", [Table("", rows, header)])


@with_flags(reading=DATASET, settings=SETTINGS, run=RUN, resources=RESOURCES)
def tune(
    data: Data,
    output: Output,
    grid: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=A,B", help="A setting and the values to try. Repeatable.", show_default=False
        ),
    ],
    as_json: AsJson = False,
    *,
    reading: Options,
    settings: Options,
    run: Options,
    resources: Options,
) -> None:
    """Try a grid of settings on one read, and save the best model."""
    import fastsgd
    from fastsgd.metrics.annotated import json_safe
    from fastsgd.render.terminal import rich_view

    choices = parse_grid(grid)
    if "validation" not in run:
        raise SettingError("Tuning needs --validation: data to compare on, or a share of rows such as 0.1.")
    check_outputs([output], inputs(data, reading | run))
    search, source, stopwatch = fastsgd.tune, dataset(data, reading), Stopwatch()
    tuning = search(source, choices, **settings, **run_arguments(run, reading), **resources)
    tuning.best.save(output)
    results, result = json_safe(tuning.results.to_pylist()), training_result(tuning.best, stopwatch)
    best = {name: result["settings"][name] for name in choices}
    flags = " ".join(option(name, value) for name, value in best.items() if value is not None)
    show(
        {**result, "best": best, "ranked_by": tuning._measure, "results": results, "output": output},
        as_json,
        rich_view(_results_summary(results, choices, tuning._measure)),
        "",
        tuning.best,
        "",
        f"The best is {flags or 'the default'}.",
        f"Saved {output} after {cost_line(result)}.",
    )
