"""Run whole jobs beside their peers, and print each one's time, peak memory and test loss.

The exit status is 1 if a contestant fails or miscounts its rows. A missed target is only reported.
"""

import dataclasses
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import options, report
from bench.race import Result, run_race
from bench.races import RACES
from bench.startup import run_startup
from fastsgd._scratch import atomic_output, check_writable
from fastsgd.errors import FastSGDError

ROWS: dict[str, Callable[..., Result]] = {race.name: partial(run_race, race) for race in RACES} | {
    "start-up": run_startup
}


def main() -> int:
    parser = options.parser("bench", __doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="NAME", help=f"of: {', '.join(ROWS)}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    args = parser.parse_args()
    if args.json:
        check_writable(args.json)

    options.limit_threads()
    machine, results = report.machine(), []
    print(*report.heading(machine, args.repeats, args.quick), sep="\n", flush=True)
    for name in args.only or ROWS:
        with options.open_store(args.data_dir) as store:
            results.append(ROWS[name](store, args.repeats, args.quick))
        print(*report.table(results[-1]), sep="\n", flush=True)
        if args.json:  # After each row, so that an interrupted run keeps what it measured.
            run = {"machine": machine, "quick": args.quick, "repeats": args.repeats}
            with atomic_output(args.json) as file:
                rows = [dataclasses.asdict(result) for result in results]
                file.write(json.dumps(run | {"results": rows}, indent=1).encode())
    print(report.summary(results))
    return int(any(score.error for result in results for score in result.scores.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FastSGDError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
