import io
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console
from sklearn import metrics as sk

from fastsgd.core.errors import MissingExtraError, StorageError
from fastsgd.metrics import BinaryMetrics, MulticlassMetrics
from fastsgd.render import plots
from fastsgd.render.model_charts import Boundary, boundary_chart, learning_chart

AWKWARD = ('<b id="x">&', "_$\\oops{$")
HISTORY = [{"epoch": 1, "loss": 0.6, "validation_loss": 0.7}, {"epoch": 2, "loss": 0.5}]
RNG = np.random.default_rng(0)
Y = RNG.random(400) < 0.3
X = RNG.normal(size=(400, 2)) + Y[:, None]
SCORES = X.sum(axis=1) - 1.5
BOUNDARY = Boundary(X, Y, [1.0, 1.0], -1.5, AWKWARD)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def report():
    metrics = BinaryMetrics._within("logit", 10**8)
    metrics.update(Y, SCORES, None, pa.array(AWKWARD * 200))
    report = metrics.result()
    return report._annotated(
        classes=AWKWARD,
        notes=[AWKWARD[0]],
        counts={"skipped_rows": 1234},
        history=HISTORY,
        boundary=BOUNDARY,
        working_point=report.working_point(top_k=50),
    )


@pytest.fixture
def multiclass():
    metrics = MulticlassMetrics([*AWKWARD, "c"], "logit", 10**8)
    metrics.update([0, 1, 2, 2], np.eye(3)[[0, 1, 2, 0]])
    return metrics.result()._annotated(history=HISTORY)


@pytest.fixture
def axes():
    figure = pytest.importorskip("matplotlib.figure")
    return lambda: figure.Figure().subplots()


def test_the_page_holds_every_picture_and_needs_nothing_else(report, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    report.to_html(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(text)
    assert page.tags.count("svg") == 7
    assert not {"src", "href"} & page.attributes
    assert "script" not in page.tags
    assert "url(" not in text
    assert {f"{sk.roc_auc_score(Y, SCORES):.4f}", "1,234", "Working point for at most 50 alerts"} <= {
        *page.texts
    }
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_user_text_stays_text_in_html(report, multiclass):
    for text in (report._repr_html_(), multiclass._repr_html_()):
        page = Page(text)
        assert "b" not in page.tags
        assert set(AWKWARD) <= set(page.texts)


def test_many_classes_print_in_a_terminal(multiclass):
    console = Console(file=io.StringIO(), width=120)
    console.print(multiclass)
    for part in ("Macro F1", AWKWARD[0]):
        assert part in console.file.getvalue()


def test_an_unwritable_page_is_a_clear_error(report, tmp_path):
    with pytest.raises(StorageError, match="there is no folder"):
        report.to_html(tmp_path / "missing" / "report.html")


def test_plotted_curves_enclose_the_reported_areas(report, axes):
    x, y = report.plot_roc(axes()).lines[0].get_data()
    assert sk.auc(x, y) == pytest.approx(sk.roc_auc_score(Y, SCORES))
    x, y = report.plot_pr(axes()).lines[0].get_data()
    assert sk.auc(x, y) == pytest.approx(sk.average_precision_score(Y, SCORES))


def test_the_score_picture_is_each_classs_histogram(report, axes):
    for line, scores in zip(report.plot_scores(axes()).lines, (SCORES[~Y], SCORES[Y]), strict=False):
        x, y = line.get_data()
        np.testing.assert_allclose(y[1:-1:2], np.histogram(scores, x[::2])[0] / len(scores), atol=1e-12)


def test_user_text_is_not_read_as_mathematics_by_matplotlib(report, multiclass, axes):
    drawn = [
        *(draw(axes()) for draw in (report.plot_scores, report.plot_calibration, report.plot_confusion)),
        multiclass.plot_confusion(axes()),
        plots.draw(learning_chart(HISTORY), axes()),
        plots.draw(boundary_chart(BOUNDARY, AWKWARD), axes()),
    ]
    for ax in drawn:
        ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert [text.get_text() for text in drawn[-1].get_legend().get_texts()] == [*AWKWARD, "boundary"]


@pytest.mark.parametrize(("coef", "offset", "ends"), [([1, 2], -1, 2), ([3, 0], 1, 2), ([0, 0], 1, 0)])
def test_the_boundary_is_where_the_margin_is_zero(coef, offset, ends):
    line = boundary_chart(Boundary(X, Y, coef, offset, ("a", "b"))).series[-1].points()
    assert len(line) == ends
    np.testing.assert_allclose(line @ coef + offset, 0, atol=1e-12)


def test_plotting_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingExtraError, match='"plot" extra'):
        BinaryMetrics("logit").result().plot_roc()


def test_importing_render_loads_nothing_heavy():
    code = "import sys, fastsgd.render.plots; print({'numba', 'matplotlib', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) == b"set()\n"
