"""Options that several commands share, and the arguments that they become."""

import argparse
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knn_numba.batch import ReadOptions, TableModel
    from knn_numba.batch.encoding.filter_keys import Filters
    from knn_numba.batch.encoding.weights import FeatureWeights
    from knn_numba.batch.parsing.training_set import TrainingSet

FEATURES = ("id", "features", "drop", "categorical", "numeric", "text", "lat", "lon")
_TRAINING = (*FEATURES, "task", "keep")
_RUNNING = ("n_jobs", "device")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the named options that were given, leaving the rest to their defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def add_columns(group: Any, flag: str, help: str) -> None:
    """Add an option that takes columns, as ``a,b`` or by being repeated."""
    group.add_argument(flag, action="extend", type=_columns, metavar="COL,...", help=help)


def _columns(text: str) -> list[str]:
    """Split at commas, except those written ``\\,``."""
    names = [name.replace("\\,", ",").strip() for name in re.split(r"(?<!\\),", text)]
    return [name for name in names if name]


def add_training(parser: argparse.ArgumentParser, *, needs_target: bool = True) -> None:
    """Add the training table, and what to make of its columns."""
    parser.add_argument("train", nargs="+", metavar="TRAIN", help="files, globs or folders, or -")
    add = parser.add_argument
    target = "the column to predict, or a .npy file"
    target += "" if needs_target else "; without one, the model is for search"
    add("--target", required=needs_target, metavar="COL", help=target)
    add("--id", metavar="COL", help="a column that names the rows; predict copies it")
    add("--task", choices=["classify", "regress"], help="needed unless the target makes it plain")
    group = parser.add_argument_group("columns")
    add_features(group, group)
    add_columns(group, "--keep", "store these in the model, for the filters and search's --take")


def add_features(choosing: Any, group: Any) -> None:
    """Add the options that name the features to ``choosing``, and the rest to ``group``."""
    add = choosing.add_argument
    add_columns(choosing, "--features", "use these alone (default: all that have no other use)")
    add_columns(choosing, "--text", "compare these by their spelling, and no others but --features")
    add("--lat", metavar="COL", help="latitude in degrees; with --lon, search by haversine")
    add("--lon", metavar="COL", help="longitude in degrees")
    add_columns(group, "--drop", "leave these out")
    add_columns(group, "--categorical", "these hold codes, even if they look like numbers")
    add_columns(group, "--numeric", "these hold amounts, even if they look like ids or gaps")
    group.add_argument(
        "--scale",
        choices=["standard", "minmax", "none"],
        help="default: standard, but none for .npy, coordinates and metrics that it would ruin",
    )


def add_index(group: Any) -> None:
    """Add the metric and the algorithm, which `index_params` reads."""
    add = group.add_argument
    add("--metric", help="euclidean (the default), manhattan, cosine and others")
    add("-p", "--p", type=float, help="the power of the minkowski metric")
    add(
        "--algorithm",
        choices=["auto", "brute", "kd_tree", "cover_tree", "ball_tree"],
        metavar="NAME",
        help="auto (the default), brute, kd_tree, cover_tree or ball_tree; all give one result",
    )
    add("--leaf-size", type=positive_integer, metavar="N", help="rows in a tree's leaf")


def index_params(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator's parameters that `add_index`'s options set."""
    check_power(arguments.p, [arguments.metric] if arguments.metric else [])
    return given(arguments, "metric", "p", "algorithm", "leaf_size")


def add_filters(parser: argparse.ArgumentParser) -> None:
    """Add the filters, which `filters` reads."""
    group = parser.add_argument_group("filters: a neighbour must have")
    add_columns(group, "--same", "the query's value in these columns")
    add_columns(group, "--different", "another value than the query's")
    add_columns(group, "--before", "a smaller number or an earlier date than the query's")


def filters(arguments: argparse.Namespace) -> "Filters":
    from knn_numba.batch.encoding.filter_keys import Filters

    return Filters(**given(arguments, *Filters._fields))


def add_bad_input(parser: argparse.ArgumentParser, skipping: str) -> None:
    """Add ``--rename``, which `renames` reads, and ``--on-error``, whose skip does ``skipping``."""
    group = parser.add_argument_group("input that does not fit")
    group.add_argument(
        "--on-error", choices=["stop", "skip"], help=f"skip {skipping} (default: stop)"
    )
    group.add_argument(
        "--rename",
        action="append",
        type=_renaming,
        metavar="THEIRS=OURS",
        help="read the input's column THEIRS as the model's or reference's OURS; repeatable",
    )


def _renaming(text: str) -> tuple[str, str]:
    names = [name.replace("\\=", "=").strip() for name in re.split(r"(?<!\\)=", text)]
    if len(names) != 2 or not all(names):
        raise argparse.ArgumentTypeError(
            f"expected one THEIRS=OURS, with \\= for an equals sign in a name, got {text!r}"
        )
    return names[0], names[1]


def renames(arguments: argparse.Namespace) -> dict[str, str]:
    pairs = dict.fromkeys(arguments.rename or ())
    if len(names := dict(list(pairs))) < len(pairs):
        raise ValueError("--rename gives one column two names.")
    return names


def training_files(arguments: argparse.Namespace) -> list[str]:
    """Return the files that ``TRAIN`` stands for."""
    from knn_numba.batch.reading.inputs import find_inputs

    return find_inputs(arguments.train)


def read_training(files: list[str], arguments: argparse.Namespace) -> "TrainingSet":
    """Read the table that `add_training`'s options describe."""
    from knn_numba.batch.parsing.training_reader import read_training_set

    columns, reading = given(arguments, *_TRAINING), read_options(arguments)
    columns["sample_weight"] = getattr(arguments, "sample_weight", None)
    from knn_numba.batch.options import ColumnOptions

    return read_training_set(files, ColumnOptions(target=arguments.target, **columns), reading)


def add_column_weights(group: Any) -> None:
    """Add ``--weight``, which `column_weights` reads."""
    group.add_argument(
        "--weight",
        action="append",
        type=_column_weight,
        metavar="COL=W",
        help="multiply a scaled feature by W, or with 0 leave it out; repeatable",
    )


def _column_weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition("=")
    with suppress(ValueError):
        if name.strip():
            return name.strip(), float(weight)
    hint = "" if name else ". The weighting of votes is --weights"
    raise argparse.ArgumentTypeError(f"expected one COL=W, such as age=0.5, got {text!r}{hint}")


def column_weights(arguments: argparse.Namespace, training: "TrainingSet") -> "FeatureWeights":
    from knn_numba.batch.encoding.weights import FeatureWeights

    return FeatureWeights.given(training, typed_weights(arguments))


def typed_weights(arguments: argparse.Namespace) -> dict[str, float]:
    pairs = dict.fromkeys(arguments.weight or ())
    if len(weights := dict(list(pairs))) < len(pairs):
        raise ValueError("--weight gives one column two weights.")
    return weights


def add_ties(group: Any) -> None:
    group.add_argument(
        "--ties",
        choices=["share", "first"],
        help="at the k-th distance all rows share the votes (the default), or the first rows vote",
    )


def add_sample_weight(group: Any) -> None:
    """Add ``--sample-weight``, which `read_training` reads."""
    group.add_argument(
        "--sample-weight", metavar="COL", help="a column of numbers that multiply the rows' votes"
    )


def add_class_weight(group: Any) -> None:
    """Add ``--class-weight``, which `class_weight_params` reads."""
    group.add_argument(
        "--class-weight", choices=["balanced"], help="make rare classes' votes count for more"
    )


def class_weight_params(arguments: argparse.Namespace, task: str) -> dict[str, Any]:
    """Return the estimator's ``class_weight``, if one was given."""
    if arguments.class_weight and task != "classify":
        raise ValueError("--class-weight needs classes, but the target is an amount.")
    return given(arguments, "class_weight")


def check_power(p: float | None, metrics: Sequence[str]) -> None:
    """Refuse a ``-p`` that all the named metrics would ignore."""
    from knn_numba.distances.resolve import choose_metric

    if p is None or not metrics:
        return
    if choose_metric("minkowski", p).name not in [choose_metric(m, p).name for m in metrics]:
        raise ValueError("-p is the power of the minkowski metric, which --metric does not name.")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that settle an ambiguous file."""
    group = parser.add_argument_group("reading, for when a message asks")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    either(
        "--no-header",
        dest="header",
        action="store_const",
        const=False,
        help="the first row is data, and the columns are called 0, 1, 2 and so on",
    )
    either("--header", action="store_const", const=True, help="it is a header, though like data")
    add("--header-rows", type=int, metavar="N", help="2 if the second row has names too, else 1")
    add("--sheet", metavar="NAME", help="of a workbook, if several could be the table")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add(
        "--separator", type=_separator, metavar="CHAR", help="or whitespace (default: , ; | or tab)"
    )
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (the other groups thousands)")
    add("--dates", choices=["dmy", "mdy", "ymd"], help="the order in dates such as 01/02/2024")
    add("--first-year", type=int, metavar="YEAR", help="for years of two digits (default: 1969)")
    add("--times", choices=["hm", "ms"], help="58:30 is hours and minutes, or minutes and seconds")
    add("--timezone", metavar="ZONE", help="of times that state none: Europe/Paris, +02:00, UTC")
    add("--case", choices=["keep", "ignore"], help="letter case in categories and filters' keys")
    add("--totals", choices=["drop", "keep"], help="what to do with a last row that says Total")
    add("--missing", action="append", metavar="TEXT", help="also means a missing cell; repeatable")


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def read_options(arguments: argparse.Namespace) -> "ReadOptions":
    from knn_numba.batch import ReadOptions

    return ReadOptions(**given(arguments, *(field.name for field in fields(ReadOptions))))


def add_running(parser: argparse.ArgumentParser, *, loads_model: bool = False) -> None:
    """Add the options that say where to search. They never change a result."""
    add = parser.add_argument_group("hardware").add_argument
    add("--jobs", dest="n_jobs", type=int, metavar="N", help="threads (default: every core)")
    add("--device", type=_device, help="cpu, cuda, cuda:N, cuda:N,M, cuda:all or auto")
    if loads_model:
        add("--mmap", action="store_true", help="leave the model's rows in its file, to be shared")


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|auto|cuda(:all|:[0-9]+(,[0-9]+)*)?", text):
        raise argparse.ArgumentTypeError(
            f"expected cpu, cuda, cuda:N, cuda:N,M, cuda:all or auto, got {text!r}"
        )
    return text


def running_params(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator's parameters that `add_running`'s options set."""
    return given(arguments, *_RUNNING)


def load_table_model(path: Path, *, map_rows: bool = False) -> "TableModel":
    """Load a model, which must be one that knows a table's columns."""
    from knn_numba.batch.model import read_table_model

    return read_table_model(path, map_rows=map_rows)
