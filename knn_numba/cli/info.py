"""Show what a saved model predicts and how it prepares each column."""

import argparse
import sys
from pathlib import Path

from knn_numba.cli.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file")


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.loading import load

    model = load(arguments.model)
    if hasattr(model, "describe"):
        text = model.describe()
    else:
        text = f"{model!r}, saved from Python, on {model.n_features_in_:,} features"
    say(*text.split("\n"), file=sys.stdout)
