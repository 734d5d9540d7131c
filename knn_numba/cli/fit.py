"""Learn from a labelled table and save the model."""

import argparse
from pathlib import Path

from knn_numba.cli.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("train", type=Path, metavar="TRAIN", help="a .csv or .parquet file of numeric features")
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the file to write")
    add("-k", type=_positive_integer, default=5, help="neighbours to consult (default: 5)")
    add(
        "--task",
        choices=["classify", "regress"],
        help="needed unless the target makes it plain",
    )
    add(
        "--scale",
        choices=["standard", "minmax", "none"],
        default="standard",
        help="how to bring the columns to one scale (default: standard)",
    )


def _positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.model import TableModel
    from knn_numba.batch.reading import open_table
    from knn_numba.batch.writing import check_destination

    table = open_table(arguments.train)
    check_destination(arguments.output, inputs=[arguments.train])
    model = TableModel.fit(
        table, arguments.target, k=arguments.k, task=arguments.task, scale=arguments.scale
    )
    model.save(arguments.output)
    say(
        f"Saved {arguments.output}: {model.task} {model.target!r} with k = {arguments.k}, "
        f"from {model.estimator.n_samples_fit_:,} rows of {len(model.features.names):,} features "
        f"(scale: {arguments.scale})."
    )
