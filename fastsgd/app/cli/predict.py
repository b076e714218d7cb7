"""`fastsgd predict`."""

from typing import Annotated

import typer

from fastsgd.app.cli.console import Stopwatch, check_outputs, cost_line, show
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
            help="A .parquet, .arrow, .jsonl or .csv file; or .npy, for the margins alone.",
            show_default=False,
        ),
    ],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL,...", help="Copy these columns to the output; '*' for all."),
    ] = None,
    min_probability: Annotated[
        float | None,
        typer.Option(
            metavar="P", help="Write only the rows this likely to be positive, or of their predicted class."
        ),
    ] = None,
    top_k: Annotated[
        int | None,
        typer.Option(metavar="K", help="Write the likeliest classes, in place of a score for each."),
    ] = None,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Score or filter data, in file order."""
    import fastsgd
    from fastsgd.core.resources import Resources
    from fastsgd.model.predictions import Predictions, ScoreColumns
    from fastsgd.model.room import check_room
    from fastsgd.model.scoring import Scoring
    from fastsgd.model.writers.tables import format_of

    kind = format_of(output, ("parquet", "arrow", "jsonl", "csv", "npy"))
    if kind == "npy" and (keep or min_probability is not None or top_k is not None):
        raise SettingError(
            "A .npy file holds the margins alone. To use --keep, --min-probability or --top-k, "
            "write .parquet, .arrow, .jsonl or .csv."
        )
    check_outputs([output], [model, *inputs(data, reading)])
    checked, stopwatch = Resources.resolve(**resources), Stopwatch()
    check_room([model], checked)
    fitted = fastsgd.load(model)._fitted
    scores = ScoreColumns(fitted, min_probability, top_k)
    scoring = Scoring(fitted, dataset(data, reading), checked, labelled=False)
    rows = Predictions(scoring, columns(keep or []), scores).write(output, kind)
    result = {
        "rows": rows,
        "rows_read": scoring.rows,
        **scoring.counts,
        **stopwatch.costs(scoring.rows),
        "output": output,
    }
    written = f"{rows:,}" if min_probability is None else f"{rows:,} of {scoring.rows:,}"
    show(result, as_json, f"Wrote {written} rows to {output} in {cost_line(result)}.")
