"""Score every row of a table with a saved model."""

import argparse
from pathlib import Path

from knn_numba.cli.terminal import progress_bar, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file written by 'knn-numba fit'")
    add("input", type=Path, metavar="INPUT", help="a .csv or .parquet file of any size")
    add("-o", "--output", required=True, type=Path, help="the .csv or .parquet file to write")


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.model import TableModel
    from knn_numba.batch.reading import open_table
    from knn_numba.batch.scoring import score_table
    from knn_numba.batch.writing import check_destination
    from knn_numba.loading import load

    table = open_table(arguments.input)
    check_destination(arguments.output, inputs=[arguments.model, arguments.input])
    model = load(arguments.model)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{arguments.model} holds a {type(model).__name__} saved from Python, which has no "
            "table columns. Make the model with 'knn-numba fit'."
        )
    with progress_bar("Scoring") as advance:
        written = score_table(model, table, arguments.output, advance)
    say(f"Wrote {written.rows:,} predictions to {arguments.output}.")
    if written.escaped_cells:
        say(
            f"{written.escaped_cells:,} cells that a spreadsheet would run as formulas now start "
            "with an apostrophe. Parquet output keeps them as they are."
        )
