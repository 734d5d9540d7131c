"""Race knn_numba against the libraries that a user could pick instead, and print Markdown.

Run it from a clone with the 'bench' extra installed. The exit status is 1 if any of our answers
is wrong; a missed target only shows in the table.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from asv_benchmarks.side_by_side import chart, grid, machine, report
from asv_benchmarks.side_by_side.catalogue import (
    CASES,
    PROBES,
    cases_named,
    measure,
    named,
    run_case,
)
from asv_benchmarks.side_by_side.cells import Cell
from asv_benchmarks.side_by_side.processes import apart, process
from asv_benchmarks.side_by_side.race import US, Case, library


def _parse_arguments() -> argparse.Namespace:
    groups: dict[str, list[str]] = {}
    for item in (*CASES.values(), *PROBES.values()):
        groups.setdefault(item.group, []).append(item.name)
    groups[grid.GROUP][3:] = ["..."]
    libraries = sorted(
        {library(name) for case in CASES.values() for name in case.contenders} - {US}
    )
    parser = argparse.ArgumentParser(
        "python -m asv_benchmarks.side_by_side",
        description=__doc__,
        epilog="groups and their cases:\n"
        + "\n".join(f"  {group}: {' '.join(names)}" for group, names in groups.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=["wide", "narrow"], help="cases, groups or all (wide narrow)")
    add("--peers", default=",".join(libraries), help="other libraries, or none (%(default)s)")
    add("--repeats", type=int, default=3, help="timed runs of each contender (%(default)s)")
    add("--rows", type=int, help="cut plain searches to this many rows, to try the script out")
    add("--seconds", type=float, default=math.inf, help="start no case after this many seconds")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    add("--chart", type=Path, metavar="FILE", help="also draw the races, as SVG or PNG")
    arguments = parser.parse_args()

    arguments.peers = set(arguments.peers.split(",")) - {"none"}
    known = {"all", *groups, *CASES, *PROBES}
    if unknown := {name for name in arguments.names if name not in known and not Cell.named(name)}:
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}")
    if unknown := arguments.peers.difference(libraries):
        parser.error(f"no such peer: {', '.join(sorted(unknown))}")
    if arguments.repeats < 1 or (arguments.rows is not None and arguments.rows < 10):
        parser.error("--repeats must be at least 1, and --rows at least 10")
    for file in filter(None, (arguments.json, arguments.chart)):
        if not file.parent.is_dir():
            parser.error(f"no such folder: {file.parent}")
    return arguments


def _races(cases: list[Case], arguments: argparse.Namespace) -> Iterator[report.Record]:
    """Yield the record of each case, until the time is up."""
    deadline = time.monotonic() + arguments.seconds
    settings = arguments.peers, arguments.repeats, arguments.rows
    for _, together in groupby(cases, lambda case: case.group if case.shares_process else id(case)):
        together = list(together)
        with process(together[0].environment) as run:
            for case in together:
                if time.monotonic() > deadline:
                    return
                yield report.race_record(case, run(partial(run_case, case.name, *settings)))


def main() -> int:
    arguments = _parse_arguments()
    cases, probes = cases_named(arguments.names), named(PROBES.values(), arguments.names)
    machine.choose_best_blas()
    results = {"cut_to_rows": arguments.rows, "races": [], "probes": []}
    results["machine"] = apart(machine.describe)
    print(report.machine_lines(results["machine"]))
    if arguments.rows:
        print(
            f"- Plain searches are cut to {arguments.rows:,} rows, so their targets do not apply."
        )

    def keep(kind: str, record: report.Record, header: str, row: str) -> None:
        print(row if results[kind] else f"{header}\n{row}", flush=True)
        results[kind].append(record)
        if arguments.json:  # Written as it grows, so that an interrupted run keeps its figures.
            arguments.json.write_text(json.dumps(results, indent=1))

    header = report.RACE_HEADER.format(repeats=arguments.repeats)
    for record in _races(cases, arguments):
        keep("races", record, header, report.race_row(record, arguments.repeats))
    for row in report.mean_rows(results["races"], CASES.values()):
        print(row)
    of_grid = [record for record in results["races"] if record["group"] == grid.GROUP]
    for row in report.worst_rows(of_grid, arguments.repeats):
        print(row)
    if arguments.chart:
        chart.draw(results, arguments.chart)
    for probe in probes:
        record = report.probe_record(probe, apart(partial(measure, probe.name), probe.environment))
        keep("probes", record, report.PROBE_HEADER, report.probe_row(record))
    return any(record["is_wrong"] for record in results["races"] + results["probes"])


if __name__ == "__main__":
    sys.exit(main())
