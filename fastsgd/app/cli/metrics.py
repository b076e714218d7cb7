"""`fastsgd metrics`."""

from typing import Annotated, Any

import typer

from fastsgd.app.cli.console import show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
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
from fastsgd.app.cli.reports import QUESTIONS, TARGET, ReportPath, check_target, finished, named_columns
from fastsgd.core.errors import SettingError, option

SCORES = Group(
    "Scores (several columns are compared with the first)",
    (
        Flag("logit", list[str], "Columns of log odds, or margins.", "COL,..."),
        Flag("probability", list[str], "Columns of probabilities of the positive class.", "COL,..."),
        Flag("score", list[str], "Columns of scores that only rank the rows.", "COL,..."),
    ),
)


@with_flags(scores=SCORES, questions=QUESTIONS, target=TARGET, reading=DATASET, resources=RESOURCES)
def metrics(
    context: typer.Context,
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
    from fastsgd.app.score_files import compare_columns, measure
    from fastsgd.core.resources import Resources

    if not scores:
        raise SettingError("Name the column of scores with --logit, --probability or --score.")
    check_target(target)
    check_outputs([report_path], inputs(data, reading))
    source, limits = dataset(data, reading), Resources.resolve(**resources)
    # The context has the flags in the order in which they were typed.
    named = [(name, kind) for kind in context.params for name in named_columns(scores.get(kind, []), source)]
    report: Any
    if len(named) == 1:
        questions["group_by"] = named_columns(questions.get("group_by", []), source)
        report = measure(source, named[0][1], named[0][0], limits, threshold, **questions)
    else:
        if single := [*target, *questions.keys() & {"group_by"}]:
            raise SettingError(f"{option(single[0])} is for one column of scores. Measure each alone.")
        if threshold is not None and len(scores) > 1:
            raise SettingError("--threshold cannot serve scores of different kinds. Leave it out.")
        report = compare_columns(source, named, limits, threshold, **questions)
    report, said = finished(report, target, report_path)
    show(report.to_dict(), as_json, report, *said)
