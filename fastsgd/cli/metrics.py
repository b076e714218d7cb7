"""`fastsgd metrics`."""

from typing import Annotated

import typer

from fastsgd.cli.console import show
from fastsgd.cli.options import (
    DATASET,
    RESOURCES,
    AsJson,
    Data,
    Flag,
    Group,
    Options,
    column,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.cli.outputs import check_outputs
from fastsgd.cli.reports import QUESTIONS, TARGET, ReportPath, check_target, finished, named_columns
from fastsgd.errors import SettingError

SCORES = Group(
    "Scores (choose one)",
    (
        Flag("logit", str, "The column of log odds, or margins.", "COL", column),
        Flag("probability", str, "The column of probabilities of the positive class.", "COL", column),
        Flag("score", str, "The column of scores that only rank the rows.", "COL", column),
    ),
)


@with_flags(scores=SCORES, questions=QUESTIONS, target=TARGET, reading=DATASET, resources=RESOURCES)
def metrics(
    data: Data,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="T", help="Scores from here up are positive: 0.5 for probabilities, else 0."),
    ] = None,
    report_path: ReportPath = None,
    as_json: AsJson = False,
    *,
    scores: Options,
    questions: Options,
    target: Options,
    reading: Options,
    resources: Options,
) -> None:
    """Measure any model, from a file of its scores and the labels."""
    from fastsgd.inspection.scores import measure
    from fastsgd.resources import Resources

    if len(scores) != 1:
        raise SettingError(
            "Name the column of scores with exactly one of --logit, --probability and --score."
        )
    check_target(target)
    check_outputs([report_path], inputs(data, reading))
    ((kind, name),) = scores.items()
    source = dataset(data, reading)
    questions["group_by"] = named_columns(questions.get("group_by", []), source)
    report = measure(source, kind, name, Resources.resolve(**resources), threshold, **questions)
    report, said = finished(report, target, report_path)
    show(report.to_dict(), as_json, report, *said)
