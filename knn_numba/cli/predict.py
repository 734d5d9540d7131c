"""Score every row of some tables with a saved model."""

import argparse
from contextlib import suppress
from pathlib import Path

from knn_numba.cli import jobs, options, report
from knn_numba.cli.terminal import note, say

EXAMPLES = (
    "knn-numba predict model.knn new.csv -o scored.csv",
    'knn-numba predict model.knn "days/*.csv" --proba --keep name -o scored.parquet',
)
_PASSED_ON = ("id", "keep", "proba", "neighbors", "interval", "on_error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file written by 'knn-numba fit'")
    add("inputs", nargs="+", metavar="INPUT", help="files, globs or folders of any size, or -")
    jobs.add_output(parser)
    add("--proba", action="store_true", help="add each class's probability")
    add("--neighbors", action="store_true", help="add each neighbour's id and distance")
    add(
        "--interval",
        type=_coverage,
        metavar="SHARE",
        help="add a low and a high end that should hold this share of true amounts, such as 0.9",
    )
    options.add_columns(parser, "--keep", "copy these columns from the input")
    group = parser.add_argument_group("output")
    group.add_argument("--id", metavar="COL", help="the id column (default: the one given to fit)")
    jobs.add_arguments(parser, group)


def _coverage(text: str) -> float:
    with suppress(ValueError):
        if 0 < (share := float(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, such as 0.9, got {text!r}")


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.commands.predict import prediction_job
    from knn_numba.batch.wording import counted

    with jobs.destination(arguments) as destination:
        destination.check([], [arguments.model])
        model = options.load_table_model(arguments.model, map_rows=arguments.mmap)
        model._voter.set_params(**options.running_params(arguments))
        job = prediction_job(
            model,
            arguments.inputs,
            destination,
            options.filters(arguments),
            reading=options.read_options(arguments),
            rename=options.renames(arguments),
            **options.given(arguments, *_PASSED_ON),
        )
        summary, where = jobs.run(arguments, job, destination, "Scoring")
    say(f"Wrote {counted(summary.rows - summary.skipped, 'prediction')} {where}.")
    jobs.report(summary)
    report.note_cells(summary, model._preparation.fills_gaps)
    report.note_uninformed(summary, model._schema.task)
    note(*summary.notes)
    if model._schema.id is not None and summary.id is None:
        say(f"The input has no column {model._schema.id!r}, so the output has no ids (see --id).")
