"""Plot test loss against training time, for fastsgd and its peers at several numbers of epochs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import options, report
from bench.race import OURS, Contestant, Race, Result, run_race
from bench.races import SKLEARN, SNAP, SPARSE, VW, dense, dense_contestants, sparse_contestants
from bench.store import Data, Store
from fastsgd.core.errors import FastSGDError, import_extra
from fastsgd.core.scratch import atomic_output, check_writable

OUTPUT = Path(__file__).parent.parent / "docs" / "images" / "loss-against-time.png"
EPOCHS = (1, 2, 5, 10)
PANELS: dict[str, tuple[Data, Callable[[int], tuple[Contestant, ...]]]] = {
    "Dense, 28 columns": (dense(4_000_000, 28), dense_contestants),
    "Sparse, 39 non-zeros of 2^20": (SPARSE, sparse_contestants),
}
# Colours that stay apart for colour-blind readers, each with a marker of its own.
STYLES = {OURS: ("#0072B2", "o"), SKLEARN: ("#E69F00", "s"), SNAP: ("#009E73", "^"), VW: ("#CC79A7", "D")}
# Excess loss can be zero or below, so its axis is linear up to here and logarithmic beyond.
_LINEAR_PERCENT = 0.1


def measure(title: str, store: Store, repeats: int, quick: bool) -> dict[int, Result]:
    data, contestants = PANELS[title]
    results = {}
    for epochs in EPOCHS:
        race = Race(f"epochs={epochs}", title, data, contestants(epochs))
        results[epochs] = run_race(race, store, repeats, quick)
        print(*report.table(results[epochs]), sep="\n", flush=True)
    return results


def _label(axis: Any, least: float, unit: str) -> None:
    """Ticks at 0, and at 1 and 3 times each power of ten from `least` up."""
    low, high = axis.get_view_interval()
    steps = (step * 10.0**power for power in range(-3, 5) for step in (1, 3))
    ticks = [tick for tick in (0, *(step for step in steps if step >= least)) if low <= tick <= high]
    axis.set_ticks(ticks, [f"{tick:g}{unit}" for tick in ticks])


def draw(axes: Any, results: dict[int, Result]) -> None:
    first, shown = results[EPOCHS[0]], []
    for name in first.scores:
        scores = {epochs: result.scores[name] for epochs, result in results.items()}
        points = {n: (s.median, 100 * s.excess_loss) for n, s in scores.items() if s.excess_loss is not None}
        if points:
            colour, marker = STYLES[name]
            axes.plot(*zip(*points.values(), strict=True), color=colour, marker=marker, label=name)
            shown += [excess for _, excess in points.values()]
            for epochs, point in points.items():
                axes.annotate(epochs, point, (4, 5), textcoords="offset points", color=colour, fontsize=8)
    axes.set_xscale("log")
    _label(axes.xaxis, 0, " s")
    if shown and 0 < max(shown) < 10 * min(shown):
        axes.yaxis.set_major_formatter("{x:g}%")
    elif shown:
        axes.set_yscale("symlog", linthresh=_LINEAR_PERCENT)
        axes.set_ylim(min(0, *shown) - 0.01, 2 * max(shown))
        _label(axes.yaxis, _LINEAR_PERCENT, "%")
    if shown:
        axes.legend(frameon=False)
    axes.minorticks_off()
    axes.set(title=f"{first.title}, {first.rows:,} rows", xlabel="Training time (labels count epochs)")
    axes.set_ylabel("Excess test loss (0% is the true model)")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def main() -> int:
    parser = options.parser("bench.plot", __doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=OUTPUT, help=f"a PNG (default: {OUTPUT.name} in docs)"
    )
    args = parser.parse_args()
    figure = import_extra("matplotlib.figure", "plot", "The plot").Figure((11, 4.4), layout="constrained")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    check_writable(args.output)

    options.limit_threads()
    print(*report.heading(report.machine(), args.repeats, args.quick), sep="\n", flush=True)
    for title, axes in zip(PANELS, figure.subplots(1, len(PANELS)), strict=True):
        with options.open_store(args.data_dir) as store:
            results = measure(title, store, args.repeats, args.quick)
        if any(score.error for result in results.values() for score in result.scores.values()):
            print("error: a contestant failed, so no plot was written.", file=sys.stderr)
            return 1
        draw(axes, results)
    with atomic_output(args.output) as file:
        figure.savefig(file, format="png", dpi=130)
    print(f"\nWrote {args.output}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FastSGDError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
