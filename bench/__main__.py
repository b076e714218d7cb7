"""Run whole jobs beside their peers, and print each one's time, peak memory and test loss.

Results are printed as they come, and at the end as a Markdown table of their range over the runs. The exit
status is 1 if a contestant fails, miscounts its rows or gives a wrong result. A missed target is only marked.
"""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

from bench import options, report
from bench.memory import TENFOLD, run_tenfold
from bench.race import ONCE, Result, run_race
from bench.races import HEADLINES, RACES
from bench.startup import STARTUP, run_startup
from data_tools.__main__ import count
from fastsgd.core.errors import FastSGDError
from fastsgd.core.scratch import atomic_output, check_writable

ROWS = [*RACES, *TENFOLD, STARTUP]
# A second run of these would take long, and tell little.
_SINGLE = {*(name for name, race in RACES.items() if race.shows == "loss"), *TENFOLD, STARTUP}


def parse() -> argparse.Namespace:
    parser = options.parser("bench", __doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, metavar="NAME", help=f"of: {', '.join(ROWS)}")
    parser.add_argument(
        "--all", action="store_true", help="every row, not only the headlines; and the optional contestants"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out other libraries")
    parser.add_argument(
        "--runs", type=count, default=1, help="of the whole table, in new processes (default: 1)"
    )
    parser.add_argument(
        "--once",
        type=float,
        default=ONCE,
        metavar="SECONDS",
        help=f"a contestant that takes longer is timed only once (default: {ONCE:g})",
    )
    parser.add_argument(
        "--baseline",
        type=options.checkout,
        metavar="DIR",
        help="another checkout of fastsgd, to time as well",
    )
    parser.add_argument("--prepare", action="store_true", help="only write the data and compile the kernels")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    args = parser.parse_args()
    if args.prepare and not args.data_dir:
        parser.error("--prepare needs --data-dir, to keep the data in")
    if args.json:
        check_writable(args.json)
    return args


def measure(name: str, args: argparse.Namespace, first: Result | None) -> Result:
    """Run a row, whose result in the first run was `first`."""
    repeats = 0 if args.prepare else args.repeats
    with options.open_store(args.data_dir) as store:
        if name == STARTUP:
            return run_startup(store, args.repeats, args.quick, args.baseline)
        if name in TENFOLD:
            return run_tenfold(name, store, args.quick, args.prepare)
        race = RACES[name].among(args.all, not args.no_peers, args.baseline)
        return run_race(race, store, repeats, args.quick, args.once, first.scores if first else {})


def main() -> int:
    args, machine, start = parse(), report.machine(), time.monotonic()
    results: list[Result] = []
    options.limit_threads()
    print(*report.heading(machine, args.repeats, args.quick), sep="\n", flush=True)
    try:
        for run in range(1, args.runs + 1):
            for name in args.only or (ROWS if args.all else HEADLINES):
                first = next((result for result in results if result.name == name), None)
                if first and name in _SINGLE:
                    continue
                results.append(result := measure(name, args, first))
                errors = [
                    f"  {who} FAILED: {score.error}" for who, score in result.scores.items() if score.error
                ]
                print(
                    *([f"{name}: prepared", *errors] if args.prepare else report.table(result)),
                    sep="\n",
                    flush=True,
                )
                if args.json:
                    saved = {
                        "machine": machine,
                        "quick": args.quick,
                        "results": list(map(dataclasses.asdict, results)),
                    }
                    with atomic_output(args.json) as file:
                        file.write(json.dumps(saved, indent=1).encode())
            print(f"\nRun {run} of {args.runs} ended after {time.monotonic() - start:.0f} s.", flush=True)
    finally:  # An interrupted benchmark shows what it has measured.
        if results and not args.prepare:
            print(*report.markdown(results), sep="\n")
    return int(any(score.error for result in results for score in result.scores.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FastSGDError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
