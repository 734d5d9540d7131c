"""Learn from a table and save the model, to predict or to search with."""

import argparse
from pathlib import Path

from knn_numba.cli import options
from knn_numba.cli.terminal import note, say

EXAMPLES = (
    "knn-numba fit train.csv --target species -o model.knn",
    "knn-numba fit sales.parquet --target price -k 15 --drop notes -o prices.knn",
)
_LINES_SHOWN = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training(parser, needs_target=False)
    add, count = parser.add_argument, options.positive_integer
    add("-o", "--output", required=True, type=Path, metavar="MODEL", help="the file to write")
    add("-k", dest="n_neighbors", type=count, metavar="K", help="how many neighbours (default: 5)")
    add("--weights", choices=["uniform", "distance"], help="of their votes (default: uniform)")
    group = parser.add_argument_group("votes")
    options.add_class_weight(group)
    options.add_sample_weight(group)
    options.add_ties(group)
    group = parser.add_argument_group("distance")
    options.add_column_weights(group)
    options.add_index(group)
    options.add_reading(parser)
    options.add_running(parser)


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.commands.fit import fit_final
    from knn_numba.batch.writing.formats import check_model_destination

    files = options.training_files(arguments)
    check_model_destination(arguments.output, files)
    params = options.index_params(arguments)
    params |= options.given(arguments, "n_neighbors", "weights", "ties")
    if arguments.target is None and (arguments.weights or arguments.class_weight or arguments.ties):
        raise ValueError(
            "--weights, --ties and --class-weight are for votes, which need a --target."
        )
    training = options.read_training(files, arguments)
    model = fit_final(
        training,
        arguments.scale,
        options.column_weights(arguments, training),
        **params,
        **options.class_weight_params(arguments, training.schema.task),
        **options.running_params(arguments),
    )
    model.estimator.set_params(n_jobs=None)  # The machine that scores may have other cores.
    model.save(arguments.output)

    lines = model.describe().split("\n")
    say(*lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        say(f"... and {len(lines) - _LINES_SHOWN:,} more columns, which 'knn-numba info' lists")
    say("")
    note(*model.notes)
    use = ". It has no --target, so it is only for search" if arguments.target is None else ""
    say(f"Saved {arguments.output}{use}.")
