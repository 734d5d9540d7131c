"""Choose k, the weighting, the metric and the columns' weights by cross-validation."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knn_numba.cli import cross_validation, options, plotting, report
from knn_numba.cli.terminal import progress_bar, say

if TYPE_CHECKING:
    from knn_numba.batch.commands.tune import Tuning
    from knn_numba.batch.encoding.weights import FeatureWeights

EXAMPLES = (
    "knn-numba tune train.csv --target species -o model.knn",
    "knn-numba tune sales.csv --target price --learn-weights --plot tuning.png",
)
_ROWS_SHOWN, _WEIGHTS_SHOWN = 10, 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="MODEL", help="save the best, refitted on every row")
    add("--plot", type=Path, metavar="FILE", help="draw score against k: .png, .svg or .pdf")
    add("--json", action="store_true", help="print every candidate's score as JSON")
    group = parser.add_argument_group("candidates")
    cross_validation.add_candidates(group)
    add = group.add_argument
    add("--weights", choices=["uniform", "distance"], help="only this one (default: both)")
    add("-p", "--p", type=float, help="the power of the minkowski metric")
    options.add_class_weight(group)
    options.add_sample_weight(group)
    options.add_ties(group)
    either = group.add_mutually_exclusive_group()
    options.add_column_weights(either)
    either.add_argument(
        "--learn-weights",
        action="store_true",
        help="learn how much each column should count, and score that on up to 5 folds",
    )
    cross_validation.add_validation(parser, default_folds=None)
    options.add_reading(parser)
    options.add_running(parser)


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch.commands.fit import fit_final
    from knn_numba.batch.commands.tune import tune
    from knn_numba.batch.jobs.validation.weighting import learn_table_weights, obstacle

    files = options.training_files(arguments)
    _check_outputs(arguments, files)
    options.check_power(arguments.p, arguments.metric or [])
    training = cross_validation.read_training(files, arguments)
    scoring = cross_validation.chosen_scoring(arguments, training.schema.task)
    grid = _grid(arguments)
    params = options.given(arguments, "p", "ties") | options.running_params(arguments)
    params |= options.class_weight_params(arguments, training.schema.task)
    if (learns := arguments.learn_weights) and (reason := obstacle(training, grid["metric"])):
        raise ValueError(reason)
    weights = options.column_weights(arguments, training)
    validation = cross_validation.Validation.of(training, arguments, needs_folds=learns)
    with progress_bar("Tuning") as advance:
        if learns:
            separation, n_jobs = validation.separation, arguments.n_jobs
            weights = learn_table_weights(training, arguments.scale, separation, n_jobs)
            if not weights:  # Nothing was fitted to the rows, so each can be left out in turn.
                validation = cross_validation.Validation.of(training, arguments)
        tuning = tune(
            training,
            grid,
            validation.folds,
            scoring=cross_validation.SCORINGS[scoring],
            scale=arguments.scale,
            separation=validation.separation,
            column_weights=None if learns and validation.folds else weights,
            on_progress=lambda share: advance(
                round(share * len(training) * len(grid["metric"])), share or None
            ),
            **params,
        )

    # Files are written first, since printing fails if the reader of a pipe has left.
    method, doubts, written = validation.describe(), validation.doubts(), []
    model = fit_final(training, arguments.scale, weights, **params, **tuning.best)
    if arguments.output:
        model.estimator.set_params(n_jobs=None)  # The machine that scores may have other cores.
        model.save(arguments.output)
        written.append(f"Saved {arguments.output}.")
    if arguments.plot:
        with plotting.plot_file(arguments.plot, _headline(tuning), method) as axes:
            plotting.draw_tuning(axes, tuning)
            if weights:
                plotting.draw_weights(plotting.panel_below(axes), weights)
        written.append(f"Drew {arguments.plot}.")
    if arguments.json:
        shown = {"column_weights": weights.ranked(), "mixed": list(weights.mixed)}
        fields = validation.as_json(scoring) | (shown if learns or weights else {})
        report.show_json(fields | _as_json(tuning))
    else:
        _show(tuning, method)
        if learns or weights:
            _show_weights(weights)
    cross_validation.note_doubts(training, [*model.notes, *doubts])
    ks = {candidate["n_neighbors"] for candidate in tuning.candidates}
    cross_validation.note_largest_k(tuning.best["n_neighbors"], ks, len(training))
    say(*written)


def _check_outputs(arguments: argparse.Namespace, files: list[str]) -> None:
    from knn_numba.batch.writing.formats import check_destination, check_model_destination

    model, plot = arguments.output, arguments.plot
    if model:
        check_model_destination(model, files)
    if plot:
        check_destination(plot, files)
        plotting.check_plot(plot)
    if model and plot and model.resolve() == plot.resolve():
        raise ValueError("The model and the plot need different names.")


def _grid(arguments: argparse.Namespace) -> dict[str, Any]:
    default = "euclidean" if arguments.p is None else "minkowski"
    weights = {"weights": [arguments.weights]} if arguments.weights else {}
    return (
        {"metric": cross_validation.chosen_metrics(arguments, default)}
        | weights
        | options.given(arguments, "n_neighbors")
    )


def _headline(tuning: "Tuning") -> str:
    return "Best: k = {n_neighbors}, {weights} weights, {metric}".format(**tuning.best)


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


def _show_weights(weights: "FeatureWeights") -> None:
    report.show("")
    if not weights:
        report.show("The columns keep equal weights: no others clearly won on held-out rows.")
        return
    ranked = [[report.name(name), f"{weight:.3g}"] for name, weight in weights.ranked().items()]
    report.show_table([["column", "weight"], *ranked[:_WEIGHTS_SHOWN]], "<<")
    if len(ranked) > _WEIGHTS_SHOWN:
        report.show(f"... and {len(ranked) - _WEIGHTS_SHOWN:,} more, which --json lists")
    if weights.mixed:
        report.show(f"A linear map also mixes {len(weights.mixed)} of the columns.")


def _as_json(tuning: "Tuning") -> dict[str, Any]:
    candidates = [
        tuning.candidates[i]
        | {"score": tuning.scores[i], "std": None if tuning.spreads is None else tuning.spreads[i]}
        for i in tuning.ranking
    ]
    return {"best": candidates[0], "candidates": candidates}
