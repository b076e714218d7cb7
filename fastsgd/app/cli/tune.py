"""`fastsgd tune`."""

from typing import Annotated, Any

import typer

from fastsgd.app.cli.console import Stopwatch, cost_line, show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
    SETTINGS,
    AsJson,
    Data,
    Flag,
    Options,
    dataset,
    inputs,
    items,
    with_flags,
)
from fastsgd.app.cli.outputs import check_outputs
from fastsgd.app.cli.train import RUN, Output, run_arguments, training_result
from fastsgd.core.errors import SettingError, option, quoted
from fastsgd.render.summary import Summary, Table, number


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
