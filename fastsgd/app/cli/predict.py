"""`fastsgd predict`."""

from typing import Annotated

import typer

from fastsgd.app.cli.console import Stopwatch, cost_line, show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
    AsJson,
    Data,
    ModelPath,
    Options,
    columns,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.app.cli.outputs import check_outputs
from fastsgd.core.errors import SettingError


@with_flags(reading=DATASET, resources=RESOURCES)
def predict(
    model: ModelPath,
    data: Data,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .parquet, .arrow or .csv file; or .npy, for the margins alone.",
            show_default=False,
        ),
    ],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL,...", help="Copy these columns to the output.")
    ] = None,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Score data: one row out for each row in, in file order."""
    import fastsgd
    from fastsgd.core.resources import Resources
    from fastsgd.model.room import check_room
    from fastsgd.model.scoring import Scoring
    from fastsgd.model.writers.predictions import write_predictions
    from fastsgd.model.writers.tables import format_of

    kind = format_of(output, ("parquet", "arrow", "csv", "npy"))
    if keep and kind == "npy":
        raise SettingError(
            "A .npy file holds the margins alone. To use --keep, write .parquet, .arrow or .csv."
        )
    check_outputs([output], [model, *inputs(data, reading)])
    checked, stopwatch = Resources.resolve(**resources), Stopwatch()
    check_room([model], checked)
    fitted = fastsgd.load(model)._fitted
    scoring = Scoring(fitted, dataset(data, reading), checked, labelled=False)
    rows = write_predictions(scoring, columns(keep or []), output, kind)
    result = {"rows": rows, **scoring.counts, **stopwatch.costs(rows), "output": output}
    show(result, as_json, f"Wrote {rows:,} rows to {output} in {cost_line(result)}.")
