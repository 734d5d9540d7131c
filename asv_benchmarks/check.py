"""Check a branch against main with asv, and exit with status 1 if a benchmark is worse or fails.

The two commits take turns. Those benchmarks that then look slower get more turns, and asv judges
all the samples.
"""

import argparse
import contextlib
import io
import itertools
import math
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from asv import util
from asv.commands.compare import Compare
from asv.commands.run import Run
from asv.config import Config
from asv.console import log
from asv.machine import Machine
from asv.results import Results, get_filename

from asv_benchmarks import CASES_VARIABLE

FACTOR = 1.1  # asv calls a figure worse if it grows by more than this, and not by chance.

# Noise can carry a ratio across the factor either way, so one well below it is still a suspect. The
# other limits bound the time spent on measuring again, however many benchmarks have slowed.
_SUSPECT_RATIO, _MOST_SUSPECTS, _MORE_LOOKS, _ROUNDS_A_LOOK = 1.04, 8, 2, 8


class Figure(NamedTuple):
    """What one benchmark gave on one commit, with one choice of its parameters."""

    benchmark: dict[str, Any]
    choice: tuple[str, ...]
    value: float | None  # It is None after a failure, and NaN if the benchmark was skipped.
    stats: dict[str, Any] | None
    samples: list[float] | None

    @property
    def name(self) -> str:
        return self.benchmark["name"] + (f"({', '.join(self.choice)})" if self.choice else "")

    def for_table(self) -> tuple[Any, ...]:
        """Return it as ``Compare.print_table`` takes a result, in a nameless environment."""
        params, results = [[each] for each in self.choice], ([each] for each in self[2:])
        return self.benchmark["name"], params, *results, self.benchmark["version"], "", ""


def _figures(conf: Config, run: dict[str, Any], commit: str) -> Iterator[Figure]:
    """Read a run's own figures. The commit's file may hold others, from earlier runs."""
    machine, (environment,) = run["machine_params"]["machine"], run["environments"]
    file = Path(conf.results_dir, get_filename(machine, commit, environment.name))
    results = Results.load(str(file))
    getters = results.get_result_value, results.get_result_stats, results.get_result_samples
    for name, benchmark in run["benchmarks"].items():
        columns = [get(name, benchmark["params"]) for get in getters]
        choices = list(itertools.product(*benchmark["params"]))
        for at in run["benchmarks"].benchmark_selection[name] or [0]:
            yield Figure(benchmark, choices[at], *(column[at] for column in columns))


def _suspects(before: list[Figure], after: list[Figure]) -> list[str]:
    """Name the timings that may be slower: first the least measured, and of those the worst."""
    ranked = sorted(
        (len(new.samples), old.value / new.value, new.name)
        for old, new in zip(before, after, strict=True)
        if old.samples and new.samples and new.value > _SUSPECT_RATIO * old.value
    )
    return [name for *_, name in ranked[:_MOST_SUSPECTS]]


def _faults(before: list[Figure], after: list[Figure], patterns: list[str]) -> Iterator[str]:
    """Describe what asv's verdict overlooks. It takes a failure on both commits for no change."""
    for old, new in zip(before, after, strict=True):
        sides = [side for side, each in (("base", old), ("branch", new)) if each.value is None]
        if sides:
            yield f"{new.name} failed on the {' and the '.join(sides)}."
        elif math.isnan(new.value) and not math.isnan(old.value):
            yield f"{new.name} ran on the base, but was skipped on the branch."
        elif new.benchmark["unit"] == "checksum" and abs(new.value - old.value) > 0:
            yield f"{new.name} shows that the two commits give different answers."
    tried = [each.name for each in after if each.value is None or not math.isnan(each.value)]
    for pattern in patterns:
        if not any(re.search(pattern, name) for name in tried):
            yield f"Nothing was measured for {pattern}, whose benchmarks are absent or skipped."


def compare(
    conf: Config, base: str, branch: str, patterns: list[str], rounds: int = _ROUNDS_A_LOOK
) -> int:
    """Measure two commits, print asv's table, and return the exit status.

    Each further look at a suspect takes this many ``rounds``.
    """
    measure = partial(
        Run.run,
        conf,
        [branch, base],
        interleave_rounds=True,
        record_samples=True,
        show_stderr=True,
        launch_method="forkserver" if sys.platform == "linux" else "spawn",
    )
    run: dict[str, Any] = {}
    has_failed = measure(bench=patterns, _returns=run)
    if not run:  # asv has said that the patterns select nothing.
        return 1
    for look in itertools.count():
        before, after = (list(_figures(conf, run, commit)) for commit in (base, branch))
        if has_failed or look == _MORE_LOOKS or not (names := _suspects(before, after)):
            break
        log.info(f"Measuring again: {', '.join(names)}")
        again = [f"^{re.escape(name)}$" for name in names]
        has_failed = measure(bench=again, attribute={"rounds": rounds}, append_samples=True)

    tables = (map(Figure.for_table, side) for side in (before, after))
    is_worse, _ = Compare.print_table(conf, base, branch, FACTOR, True, *tables, sort="ratio")
    faults = list(_faults(before, after, patterns))
    if has_failed:  # This includes a failure in one round, which a later round's figure hides.
        faults.append("asv reported a failure above.")
    if is_worse and not faults:  # asv also takes a new failure for a loss.
        faults.append(f"Performance decreased. A + marks a rise of more than {FACTOR - 1:.0%}.")
    print("", *faults or ["No benchmark got worse."], sep="\n")
    return 1 if faults else 0


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m asv_benchmarks.check", description=__doc__)
    add = parser.add_argument
    add("branch", nargs="?", default="HEAD", help="the commit to check (%(default)s)")
    add("--base", default="main", help="the commit to compare it with (%(default)s)")
    add("-b", "--bench", action="append", default=[], metavar="REGEX", help="not the core set")
    add("--cases", nargs="+", default=[], metavar="NAME", help="cases or groups of the race")
    add("--gpu", choices=("cuda12", "cuda13"), help="install this extra, and check the GPU too")
    arguments = parser.parse_args()

    changes = _git("status", "--short", "--", "../knn_numba", "../pyproject.toml")
    if arguments.branch == "HEAD" and changes:
        parser.error(f"asv measures only commits, so commit or stash these changes:\n{changes}")
    for name in ("base", "branch"):
        given = getattr(arguments, name)
        if not (commit := _git("rev-parse", "--quiet", "--verify", f"{given}^{{commit}}")):
            parser.error(f"no such commit: {given}")
        setattr(arguments, name, commit)
    if arguments.base == arguments.branch:
        parser.error("the branch and its base are the same commit; name another with --base")
    for pattern in arguments.bench:
        try:
            re.compile(pattern)
        except re.error as error:
            parser.error(f"{pattern} is not a regular expression: {error}")
    if arguments.cases:
        _choose_cases(arguments.cases, parser)
    return arguments


def _choose_cases(names: list[str], parser: argparse.ArgumentParser) -> None:
    """Tell the benchmarks' processes which cases of the race to run, and in what environment."""
    from asv_benchmarks.side_by_side.catalogue import cases_named

    for name in names:
        if not cases_named([name]):
            parser.error(f"no such case or group of cases: {name}")
    first, *others = cases = cases_named(names)
    if any(case.environment != first.environment for case in others):
        parser.error("these cases need different instruction sets, so check each group by itself")
    os.environ.update(first.environment, **{CASES_VARIABLE: " ".join(case.name for case in cases)})


def _requirements(commit: str) -> list[Any]:
    project = tomllib.loads(_git("show", f"{commit}:pyproject.toml")).get("project", {})
    return [project.get("dependencies"), project.get("optional-dependencies")]


def _caveats(base: str, branch: str) -> Iterator[str]:
    if n_behind := int(_git("rev-list", "--count", f"{branch}..{base}")):
        yield f"The branch lacks {n_behind} of the base's commits, whose gains look like losses."
    with contextlib.suppress(tomllib.TOMLDecodeError):  # The build will report that.
        if _requirements(base) != _requirements(branch):
            yield "The commits' dependencies differ, but both are measured on the same ones."


def main() -> int:
    os.chdir(Path(__file__).parent)  # The paths in asv's configuration start there.
    arguments = _parse_arguments()
    base, branch = arguments.base, arguments.branch
    print(f"Checking {branch[:8]} against {base[:8]}, in {Path.cwd().parent}.", flush=True)
    conf = Config.load("asv.conf.json")
    patterns = arguments.bench + [r"^races\."] * bool(arguments.cases) or [r"^core\."]
    if arguments.gpu:
        patterns.append(r"^gpu\.")
        conf.install_command.append(
            f"in-dir={{env_dir}} python -m pip install {{wheel_file}}[{arguments.gpu}]"
        )
    log.enable()
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints questions, and answers them.
            Machine.load(interactive=True, use_defaults=True)
        status = compare(conf, base, branch, patterns)
    except util.UserError as error:
        log.error(str(error))
        return 1
    finally:
        log.flush()
    for caveat in _caveats(base, branch):
        print(caveat)
    return status


if __name__ == "__main__":
    sys.exit(main())
