import io
import json

import numpy as np
from rich.console import Console

from fastsgd.metrics import BinaryMetrics


def small_report():
    metrics = BinaryMetrics("probability")
    metrics.update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    return metrics.result()


def printed(view):
    console = Console(file=io.StringIO(), width=120)
    console.print(view)
    return console.file.getvalue()


def test_annotations_show_in_every_rendering():
    plain = small_report()
    report = plain._annotated(classes=("ham", "spam"), notes=["Mind this."], counts={"skipped_rows": 1234})
    for text in (repr(report), printed(report)):
        for part in ("0.7500", "predicted spam", "actual ham", "Mind this.", "Skipped rows", "1,234"):
            assert part in text
    assert report.to_dict()["counts"] == {"skipped_rows": 1234}
    assert plain.to_dict()["classes"] is None


def test_numpy_annotations_are_json_safe():
    report = small_report()._annotated(classes=np.array([3, 7]), counts={"skipped_rows": np.int64(2)})
    assert json.loads(json.dumps(report.to_dict()))["classes"] == [3, 7]


def test_user_text_is_neither_markup_nor_control_codes():
    report = small_report()._annotated(classes=("[/bold]", "\x1b[2J:smile:"), notes=["[red]x[/red]"])
    for text in (repr(report), printed(report)):
        assert "\x1b" not in text
        for part in ("[/bold]", "\\x1b[2J:smile:", "[red]x[/red]"):
            assert part in text
