"""Show what a saved model predicts and how it prepares each column."""

import argparse
import sys
from pathlib import Path
from typing import Any

from knn_numba.cli import options, plotting, report
from knn_numba.cli.terminal import say

EXAMPLES = ("knn-numba info model.knn",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the columns' weights: .png, .svg or .pdf"
    )


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.loading import load

    model = _draw(arguments.model, arguments.plot) if arguments.plot else load(arguments.model)
    if hasattr(model, "describe"):
        text = model.describe()
    else:
        text = f"{model!r}, saved from Python, on {model.n_features_in_:,} features"
    say(*text.split("\n"), file=sys.stdout)
    if arguments.plot:
        say(f"Drew {arguments.plot}.")


def _draw(path: Path, plot: Path) -> Any:
    """Draw the weights of the model at ``path``, and return the model."""
    from knn_numba.batch.writing.formats import check_destination

    check_destination(plot, [str(path)])
    plotting.check_plot(plot)
    model = options.load_table_model(path)
    if not (weights := model._preparation.weights):
        raise ValueError(
            f"The columns of {path} count equally, so there are no weights to draw. "
            "They come from 'tune --learn-weights' or from --weight."
        )
    with plotting.plot_file(plot, "How much each column counts", report.name(path.name)) as axes:
        plotting.draw_weights(axes, weights)
    return model
