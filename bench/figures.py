"""Draw the figures of docs/choosing.md."""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fastsgd
from fastsgd.core.errors import import_extra
from fastsgd.core.losses import LOSSES

OUTPUT = Path(__file__).parent.parent / "docs" / "images"
# Colours that stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
COLUMNS = 28
EXCESS = "Excess training loss"


class Problem:
    """Correlated columns with labels from a logistic model, and the least loss that any weights give."""

    def __init__(self, rows: int) -> None:
        rng = np.random.default_rng(0)
        mixing = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(range(COLUMNS), range(COLUMNS))))
        self.X = (rng.standard_normal((rows, COLUMNS)) @ mixing.T).astype(np.float32)
        self.y = rng.random(rows) < 1 / (1 + np.exp(-self.X @ rng.normal(0, 0.5, COLUMNS)))
        solver = import_extra("sklearn.linear_model", "bench", "Drawing the figures").LogisticRegression
        exact = solver(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(self.X.astype(float), self.y)
        self._least = self._loss(exact.decision_function(self.X))
        self._constant = self._loss(np.full(rows, np.log(self.y.mean() / (1 - self.y.mean()))))

    def _loss(self, margins: NDArray[np.float64]) -> float:
        return float(np.logaddexp(0, np.where(self.y, -margins, margins)).mean())

    def run(self, **settings: Any) -> tuple[float, float]:
        """The CPU seconds that plain SGD takes on one thread, and its excess loss."""
        start = time.process_time()
        with warnings.catch_warnings(action="ignore", category=fastsgd.FastSGDWarning):
            model = fastsgd.train(
                fastsgd.Dataset(self.X, self.y),
                optimizer="sgd",
                alpha=0,
                threads=1,
                progress=False,
                **settings,
            )
        seconds = time.process_time() - start
        return seconds, (self._loss(model.decision_function(self.X)) - self._least) / (
            self._constant - self._least
        )


def _excess_axis(axes: Any) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    axes.set_ylabel(EXCESS)


def losses(figure: Any) -> None:
    z = np.linspace(-2, 2.5, 451)
    panels = figure.subplots(1, 2, sharey=True)
    panels[0].set(title="Bound the zero-one loss from above", ylabel="Loss", ylim=(-0.15, 7))
    panels[1].set(title="Do not, as they stand")
    for axes in panels:
        axes.plot([-2, 0, 0, 2.5], [1, 1, 0, 0], color="black", label="zero-one")
        axes.set_xlabel("label * margin")
    for (name, loss), colour in zip(LOSSES.items(), COLOURS, strict=False):
        values = loss.value(z)
        bounds = bool((values >= (z <= 0)).all())
        style = "--" if name == "modified_huber" else "-"  # It lies on the squared hinge from -1 up.
        panels[0 if bounds else 1].plot(z, values, style, color=colour, label=name)
    for axes in panels:
        axes.legend()


def steps(figure: Any) -> None:
    problem, epochs, (left, right) = Problem(20_000), range(1, 13), figure.subplots(1, 2, sharey=True)
    for step, verdict in ((0.0005, "too small"), (0.02, "right"), (2, "too large")):
        excess = [problem.run(learning_rate=step, schedule="constant", epochs=count)[1] for count in epochs]
        left.plot(epochs, excess, marker=".", label=f"{step:g}, {verdict}")
    left.set(title="A constant step", xlabel="Epochs")
    firsts = np.logspace(-3, 1, 13)
    for schedule in ("constant", "linear", "invscaling"):
        excess = [problem.run(learning_rate=step, schedule=schedule, epochs=5)[1] for step in firsts]
        right.plot(firsts, excess, marker=".", label=schedule)
    right.set(title="After 5 epochs, by schedule", xlabel="First step", xscale="log")
    _excess_axis(left)
    left.legend(loc="upper center", ncols=3, columnspacing=1, handlelength=1)
    right.legend()


def batches(figure: Any) -> None:
    problem, axes = Problem(500_000), figure.subplots()
    problem.run(epochs=1)  # Loads the kernels.
    for name, size, most in (("SGD", 1, 8), ("Mini-batch of 16", 16, 32), ("Gradient descent", "full", 128)):
        counts = [2**power for power in range(most.bit_length())]
        points = [min(problem.run(batch_size=size, epochs=count) for _ in range(3)) for count in counts]
        [line] = axes.plot(*zip(*points, strict=True), marker=".", label=name)
        for count, point in zip(counts, points, strict=True):
            axes.annotate(
                count, point, (3, 4), textcoords="offset points", color=line.get_color(), fontsize=8
            )
    axes.set(title="500,000 rows of 28 columns; numbers are epochs", xlabel="CPU seconds", xscale="log")
    _excess_axis(axes)
    axes.legend()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.figures", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=OUTPUT, metavar="DIR", help="default: docs/images"
    )
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    matplotlib = import_extra("matplotlib", "bench", "Drawing the figures")
    figures = import_extra("matplotlib.figure", "bench", "Drawing the figures")
    style = {"axes.prop_cycle": matplotlib.cycler(color=COLOURS), "axes.grid": True, "grid.alpha": 0.25}
    with matplotlib.rc_context(style | {"font.size": 9}):
        for draw in (losses, steps, batches):
            figure = figures.Figure(figsize=(8, 3.2), layout="constrained")
            draw(figure)
            figure.savefig(path := folder / f"{draw.__name__}.png", dpi=90)
            print(path)


if __name__ == "__main__":
    main()
