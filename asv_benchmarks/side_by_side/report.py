"""Results as plain records, and those records as Markdown."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from operator import itemgetter
from typing import Any

from asv_benchmarks.side_by_side.race import US, Case, Entry, Probe, Reading, library
from asv_benchmarks.side_by_side.searches import MEAN_TARGETS

Record = dict[str, Any]

_RACE_COLUMNS = "| Case | knn_numba | Peers | Ratio | Target | Met |\n|---|---|---|---|---|---|"
RACE_HEADER = f"""
Seconds, warm, best of {{repeats}} in turns. A contender marked * ran once: its job is long, or it
took over twice the best peer's time. The ratio is the fastest peer's time over ours. "Wrong" is the
share of the checked answers that were, and is shown wherever it is not zero.

{_RACE_COLUMNS}"""
PROBE_HEADER = "\n| Measurement | Value | Beside it | Target | Met |\n|---|---|---|---|---|"
_FEWEST_FOR_MEAN = 4
_LONG_SECONDS, _N_WORST = 0.05, 10


def race_record(case: Case, entries: dict[str, Entry]) -> Record:
    """Sum up a race. It has no ratio if we, or all the peers, did not run."""
    best = {name: min(entry.runs) for name, entry in entries.items() if entry.runs}
    ours = best.pop(US, None)
    ratio = min(best.values()) / ours if best and ours else None
    verdicts = [False] if entries[US].share_wrong else []
    if ratio and case.target:
        verdicts.append(ratio >= case.target)
    if ours and case.most_seconds:
        verdicts.append(ours <= case.most_seconds)
    return {
        "group": case.group,
        "name": case.name,
        "ratio": ratio,
        "target": case.target,
        "most_seconds": case.most_seconds,
        "met": all(verdicts) if verdicts else None,
        "is_wrong": any(entries[name].share_wrong for name in entries if library(name) == US),
        "is_unchecked": bool(ours and case.judge) and entries[US].share_wrong is None,
        "contenders": {name: asdict(entry) for name, entry in entries.items()},
    }


def probe_record(probe: Probe, measured: float | Reading) -> Record:
    """Sum up a measurement."""
    value, beside = measured if isinstance(measured, Reading) else Reading(measured)
    is_met = bool((probe.low or -math.inf) <= value <= (probe.high or math.inf))
    return {
        "name": probe.name,
        "value": float(value),
        "unit": probe.unit,
        "beside": {name: float(figure) for name, figure in beside.items()},
        "low": probe.low,
        "high": probe.high,
        "met": is_met if probe.low or probe.high else None,
        "is_wrong": probe.checks_answers and not is_met,
    }


def _row(*cells: str, met: bool | None) -> str:
    return "| " + " | ".join([*cells, {True: "yes", False: "NO", None: "-"}[met]]) + " |"


def _timing(entry: Record, repeats: int) -> str:
    if entry["failure"]:
        return f"({entry['failure'].splitlines()[0]})"
    dropped = "*" if len(entry["runs"]) < repeats else ""
    wrong = f" ({100 * entry['share_wrong']:.3g}% wrong)" if entry["share_wrong"] else ""
    return f"{min(entry['runs']):.3g}{dropped}{wrong}"


def race_row(record: Record, repeats: int) -> str:
    """Format a line under ``RACE_HEADER``."""
    timings = {name: _timing(entry, repeats) for name, entry in record["contenders"].items()}
    ours = timings.pop(US) + " (no peer to check it)" * record["is_unchecked"]
    peers = ", ".join(f"{name} {timing}" for name, timing in timings.items())
    ratio = "-" if record["ratio"] is None else f"{record['ratio']:.2f}"
    wanted = {"{:.2g}": record["target"], "within {} s": record["most_seconds"]}
    target = ", ".join(form.format(figure) for form, figure in wanted.items() if figure)
    return _row(record["name"], ours, peers, ratio, target, met=record["met"])


def mean_rows(races: list[Record], cases: Iterable[Case]) -> Iterator[str]:
    """Format the geometric mean of each larger group, if all its ``cases`` have a ratio."""
    for group, size in Counter(case.group for case in cases).items():
        ratios = [race["ratio"] for race in races if race["group"] == group and race["ratio"]]
        if len(ratios) == size >= _FEWEST_FOR_MEAN:
            mean, target = statistics.geometric_mean(ratios), MEAN_TARGETS.get(group)
            cells = f"geometric mean of {group}", "", "", f"{mean:.2f}", f"{target or ''}"
            yield _row(*cells, met=target and mean >= target)


def worst_rows(races: list[Record], repeats: int) -> Iterator[str]:
    """Sum up the short jobs and the long ones, and format the long ones with the worst ratios."""
    ranked = sorted((race for race in races if race["ratio"]), key=itemgetter("ratio"))
    long = [race for race in ranked if min(race["contenders"][US]["runs"]) > _LONG_SECONDS]
    short = [race for race in ranked if race not in long]
    for words, some in (("at most", short), ("over", long)):
        if ratios := [race["ratio"] for race in some]:
            n_missed = sum(race["met"] is False for race in some)
            yield (
                f"\nJobs that took us {words} {_LONG_SECONDS} s: {len(some)}, of which {n_missed} "
                "missed the target. The geometric mean of their ratios is "
                f"{statistics.geometric_mean(ratios):.2f}, and the least {ratios[0]:.2f}."
            )
    if long:
        yield f"\n{_RACE_COLUMNS}"
        yield from (race_row(race, repeats) for race in long[:_N_WORST])


def probe_row(record: Record) -> str:
    """Format a line under ``PROBE_HEADER``."""
    value = f"{record['value']:.4g} {record['unit']}".strip()
    beside = ", ".join(f"{name} {figure:.4g}" for name, figure in record["beside"].items())
    limits = {"at least": record["low"], "at most": record["high"]}
    target = ", ".join(f"{words} {limit}" for words, limit in limits.items() if limit is not None)
    return _row(record["name"], value, beside, target, met=record["met"])


def machine_lines(machine: Record) -> str:
    """Format what ``machine.describe`` found."""
    lines = [
        "{processor}, {cores} cores, {system}; instruction set {instruction_set}".format(**machine),
        *machine["gpus"],
        ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
        *(
            ", ".join(f"{key} {value}" for key, value in pool.items() if value)
            for pool in machine["thread_pools"]
        ),
    ]
    return "\n".join(f"- {line}" for line in lines)
