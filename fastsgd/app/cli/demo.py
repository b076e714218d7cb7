"""`fastsgd demo`."""

import sys
from typing import Annotated

import typer

from fastsgd.app.cli.console import Stopwatch, check_outputs, cost_line, show
from fastsgd.app.cli.evaluate import ReportPath
from fastsgd.app.cli.options import RESOURCES, AsJson, Options, with_flags
from fastsgd.app.cli.train import training_result

_COLUMNS, _POSITIVE_RATE = 28, 0.05
_ROW_GROUP_ROWS = 100_000


@with_flags(resources=RESOURCES.without("memory"))
def demo(
    rows: Annotated[int, typer.Option(min=10_000, help="Training rows to generate.")] = 3_000_000,
    memory: Annotated[str, typer.Option(metavar="SIZE", help="The budget.")] = "64MB",
    report_path: ReportPath = None,
    as_json: AsJson = False,
    *,
    resources: Options,
) -> None:
    """Train and evaluate on generated data.

    The data is Parquet, sorted by label and several times the budget.
    """
    import fastsgd
    from fastsgd.app.synthetic import DenseProblem, write_parquet
    from fastsgd.core.resources import Resources, format_bytes
    from fastsgd.core.scratch import scratch_folder

    check_outputs([report_path], [])
    checked = Resources.resolve(memory, **resources)
    problem, test_rows = DenseProblem(_COLUMNS, _POSITIVE_RATE), rows // 6
    with scratch_folder(checked.temp_dir) as folder:
        print(
            f"Generating {rows:,} rows of {_COLUMNS} columns, sorted by label, in {folder}", file=sys.stderr
        )
        write_parquet(problem, folder / "train.parquet", rows, sort=True, row_group_rows=_ROW_GROUP_ROWS)
        write_parquet(problem, folder / "test.parquet", test_rows, seed=1, row_group_rows=_ROW_GROUP_ROWS)
        size, stopwatch = (folder / "train.parquet").stat().st_size, Stopwatch()
        model = fastsgd.train(
            fastsgd.Dataset(folder / "train.parquet", label="label"), memory=memory, **resources
        )
        trained = training_result(model, stopwatch)
        report = model.evaluate(folder / "test.parquet", memory=memory, **resources)
    best = fastsgd.BinaryMetrics("logit", memory=memory)
    for features, labels in problem.chunks(test_rows, seed=1, chunk_rows=_ROW_GROUP_ROWS):
        best.update(labels, problem.margins(features))
    true_loss = best.result().log_loss
    if report_path:
        report.to_html(report_path)
    result = {
        "data_bytes": size,
        "memory_bytes": checked.memory,
        "train": trained,
        "evaluate": report.to_dict(),
        "true_log_loss": true_loss,
    }
    show(
        result,
        as_json,
        model,
        "",
        report,
        "",
        f"Trained on {format_bytes(size)} of Parquet, {size / checked.memory:.1f} times the budget of "
        f"{format_bytes(checked.memory)}, in {cost_line(trained)}.",
        f"Test log loss is {report.log_loss:.5f}; the model that generated the data scores {true_loss:.5f}.",
        *([f"Wrote the report to {report_path}."] if report_path else []),
    )
