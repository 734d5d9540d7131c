"""Choose k, the weighting and the metric by cross-validation."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knn_numba.cli import options, plotting, report
from knn_numba.cli.fit import note_doubtful_amounts
from knn_numba.cli.terminal import progress_bar, say

if TYPE_CHECKING:
    from knn_numba.batch.training import TrainingSet
    from knn_numba.batch.tuning import Tuning

SCORINGS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced_accuracy",
    "auc": "roc_auc",
    "r2": "r2",
    "mae": "neg_mean_absolute_error",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
}
_CLASS_SCORINGS = ("accuracy", "balanced_accuracy", "auc")
_MOST_KS = 1_000
_ROWS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="MODEL", help="save the best, refitted on every row")
    add("--plot", type=Path, metavar="FILE", help="draw score against k: .png, .svg or .pdf")
    add("--json", action="store_true", help="print every candidate's score as JSON")
    group = parser.add_argument_group("candidates")
    add = group.add_argument
    add("-k", dest="n_neighbors", type=_ks, metavar="K,...", help="3,5,9 or 1-50 (the default)")
    add("--weights", choices=["uniform", "distance"], help="only this one (default: both)")
    add("--metric", action="extend", type=_names, metavar="NAME,...", help="default: euclidean")
    add("-p", "--p", type=float, help="the power of the minkowski metric")
    options.add_class_weight(group)
    group = parser.add_argument_group("validation")
    group.add_argument(
        "--folds",
        type=options.positive_integer,
        metavar="N",
        help="shuffled, stratified folds (default: leave each row out in turn)",
    )
    add_scoring(group)
    options.add_reading(parser)
    options.add_running(parser)


def add_scoring(group: Any) -> None:
    """Add ``--seed`` and ``--scoring``, which `chosen_scoring` reads."""
    group.add_argument("--seed", type=_seed, default=0, help="shuffles the folds (default: 0)")
    group.add_argument(
        "--scoring",
        choices=SCORINGS,
        metavar="NAME",
        help="accuracy (the default), balanced_accuracy or auc; r2 (the default), mae, mse or rmse",
    )


def chosen_scoring(arguments: argparse.Namespace, task: str) -> str:
    """Return the ``--scoring`` in force, which is a key of `SCORINGS`."""
    suitable = [name for name in SCORINGS if (name in _CLASS_SCORINGS) == (task == "classify")]
    if arguments.scoring not in (None, *suitable):
        raise ValueError(
            f"The task is to {task}, so --scoring must be one of {', '.join(suitable)}; "
            f"got {arguments.scoring}."
        )
    return str(arguments.scoring or suitable[0])


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.model import fit_training_set
    from knn_numba.batch.tuning import table_folds, tune

    _check_outputs(arguments)
    options.check_power(arguments.p, arguments.metric or [])
    training = options.read_training(arguments)
    scoring = chosen_scoring(arguments, training.layout.task)
    grid = _grid(arguments)
    params = options.given(arguments, "p") | options.running_params(arguments)
    params |= options.class_weight_params(arguments, training.layout.task)
    folds = table_folds(training, arguments.folds, arguments.seed) if arguments.folds else None
    with progress_bar("Tuning") as advance:
        tuning = tune(
            training,
            grid,
            folds,
            scoring=SCORINGS[scoring],
            scale=arguments.scale,
            on_progress=lambda share: advance(
                round(share * len(training) * len(grid["metric"])), share or None
            ),
            **params,
        )

    if arguments.json:
        report.show_json(_as_json(tuning, training, scoring, arguments.folds))
    else:
        _show(tuning, _method(training, arguments.folds))
    _advise(tuning, training)
    if arguments.output:
        model = fit_training_set(training, arguments.scale, **params, **tuning.best)
        model.estimator.set_params(n_jobs=None)  # The machine that scores may have other cores.
        model.save(arguments.output)
        say(f"Saved {arguments.output}.")
    if arguments.plot:
        subtitle = _method(training, arguments.folds)
        with plotting.plot_file(arguments.plot, _headline(tuning), subtitle) as axes:
            plotting.draw_tuning(axes, tuning)
        say(f"Drew {arguments.plot}.")


def _ks(text: str) -> list[int]:
    """Read a list of numbers and ranges. A range may have a step, as in 1-49:2."""
    ks: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part.replace(" ", ""))
        span = found and range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not span or span[0] == 0:
            raise argparse.ArgumentTypeError(
                f"expected numbers from 1 up, such as 3,5,9 or 1-50 or 1-49:2; got {text!r}"
            )
        ks.update(span[: _MOST_KS + 1])
        if len(ks) > _MOST_KS:
            raise argparse.ArgumentTypeError(f"at most {_MOST_KS:,} values; give the range a step")
    return sorted(ks)


def _names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2^32, got {text!r}")
    return int(text)


def _check_outputs(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.writing import check_destination, check_model_destination

    model, plot = arguments.output, arguments.plot
    if model:
        check_model_destination(model, [arguments.train])
    if plot:
        check_destination(plot, [arguments.train])
        plotting.check_plot(plot)
    if model and plot and model.resolve() == plot.resolve():
        raise ValueError("The model and the plot need different names.")


def _grid(arguments: argparse.Namespace) -> dict[str, Any]:
    metrics = arguments.metric or ["euclidean" if arguments.p is None else "minkowski"]
    weights = {"weights": [arguments.weights]} if arguments.weights else {}
    return (
        {"metric": list(dict.fromkeys(metrics))} | weights | options.given(arguments, "n_neighbors")
    )


def _headline(tuning: "Tuning") -> str:
    return "Best: k = {n_neighbors}, {weights} weights, {metric}".format(**tuning.best)


def _method(training: "TrainingSet", n_folds: int | None) -> str:
    return (
        f"Predicting {report.name(training.layout.target)} from {len(training):,} rows, "
        f"by {f'{n_folds}-fold' if n_folds else 'leave-one-out'} cross-validation"
    )


def _show(tuning: "Tuning", method: str) -> None:
    best, spreads = tuning.best_score, tuning.spreads
    rows = [["k", "weights", "metric", tuning.score.title, "" if spreads is None else "std"]]
    for i in tuning.ranking[:_ROWS_SHOWN]:
        settings = [
            str(tuning.candidates[i][name]) for name in ("n_neighbors", "weights", "metric")
        ]
        spread = "" if spreads is None else report.figure(spreads[i], best)
        rows.append([*settings, report.figure(tuning.scores[i], best), spread])
    report.show(method, f"{_headline(tuning)}; {tuning.score.title} {report.figure(best)}", "")
    report.show_table(rows, "><<>>")
    if len(tuning.candidates) > _ROWS_SHOWN:
        report.show(f"... and {len(tuning.candidates) - _ROWS_SHOWN:,} more, which --json lists")


def _as_json(
    tuning: "Tuning", training: "TrainingSet", scoring: str, n_folds: int | None
) -> dict[str, Any]:
    candidates = [
        tuning.candidates[i]
        | {"score": tuning.scores[i], "std": None if tuning.spreads is None else tuning.spreads[i]}
        for i in tuning.ranking
    ]
    return {
        "target": training.layout.target,
        "task": training.layout.task,
        "rows": len(training),
        "folds": n_folds,
        "scoring": scoring,
        "best": candidates[0],
        "candidates": candidates,
    }


def _advise(tuning: "Tuning", training: "TrainingSet") -> None:
    """Say what may make the scores mislead."""
    if n_unlabelled := training.layout.n_unlabelled:
        say(f"Rows left out for want of a target: {n_unlabelled:,}.")
    note_doubtful_amounts(training)
    if (training.targets == training.targets[0]).all():
        say("Note: every row has the same target, so the scores tell nothing.")
    ks, best = {c["n_neighbors"] for c in tuning.candidates}, tuning.best["n_neighbors"]
    if len(ks) > 1 and best == max(ks) < len(training) // 2:
        say(f"Note: {best} is the largest k tried, so a larger one may do better (see -k).")
