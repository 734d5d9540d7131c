"""Cross-validate tuned kNN beside a linear model, a tree and a forest."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knn_numba.cli import cross_validation, options, outputs, plotting, report
from knn_numba.cli.terminal import note, progress_bar, say

if TYPE_CHECKING:
    from knn_numba.batch import Comparison, Contender

EXAMPLES = (
    "knn-numba compare train.csv --target species",
    "knn-numba compare sales.csv --target price --time date --plot models.png",
)
_KNN_COLOUR, _BASELINE_COLOUR = plotting.COLOURS[0], plotting.MUTED
_FAR = 30  # Times the span of the other models' scores.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training(parser)
    add = parser.add_argument
    add("--plot", type=Path, metavar="FILE", help="draw the scores and times: .png, .svg or .pdf")
    add("--json", action="store_true", help="print every fold's results as JSON")
    group = parser.add_argument_group("kNN's candidates, tried in each fold")
    cross_validation.add_candidates(group)
    options.add_ties(group)
    group.add_argument(
        "--learn-weights",
        action=argparse.BooleanOptionalAction,
        help="also run kNN on learned column weights (default: wherever they can be learned)",
    )
    cross_validation.add_validation(parser, "5")
    options.add_reading(parser)
    options.add_running(parser)


def run(arguments: argparse.Namespace) -> None:
    from knn_numba.batch import compare

    outputs.check(arguments, plot=arguments.plot)
    with progress_bar("Comparing") as advance:
        comparison = compare(**options.keywords(arguments, "plot", "json"), on_progress=advance)

    method = comparison.method
    if arguments.plot:  # It comes first, since printing fails if the reader of a pipe has left.
        with plotting.plot_file(arguments.plot, _headline(comparison), method.description) as axes:
            _draw(axes, comparison)
    if arguments.json:
        models = list(map(_as_json, comparison.models))
        report.show_json(cross_validation.as_json(method) | {"models": models})
    else:
        _show(comparison, name_metrics=len(set(arguments.metric or ())) > 1)
    note(*comparison.notes)
    if arguments.plot:
        say(f"Drew {arguments.plot}.")


def _figure(value: float, comparison: "Comparison") -> str:
    """Write a score with the decimals that suit the headline's two, of which one may be 0."""
    return report.figure(value, max(abs(comparison.knn.mean), abs(comparison.rival.mean)))


def _headline(comparison: "Comparison") -> str:
    """Set the best kNN against the best baseline."""
    knn, rival, best = comparison.knn, comparison.rival, comparison.models[0]
    gap = _figure(abs(knn.mean - rival.mean), comparison)
    subject = knn.name[0].upper() + knn.name[1:]
    if gap == _figure(0, comparison):
        return f"{subject} is level with the {rival.name}"
    return f"{subject} {'leads' if best is knn else 'trails'} the {rival.name} by {gap}"


def _tally(comparison: "Comparison") -> str:
    """Count the folds that kNN wins and loses. They are shared, so this says more than the std."""
    pairs = list(zip(comparison.knn.scores, comparison.rival.scores, strict=True))
    higher, lower = sum(a > b for a, b in pairs), sum(a < b for a, b in pairs)
    won, lost = (lower, higher) if comparison.method.score.negated else (higher, lower)
    return f"of {len(pairs)} folds it wins {won} and loses {lost}"


def _duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:,.{int(seconds < 100)}f} s"
    return f"{1000 * seconds:.{int(seconds < 0.01)}f} ms"


def _show(comparison: "Comparison", name_metrics: bool) -> None:
    rows = [["model", comparison.method.score.title, "std", "fit time", "scoring time"]]
    for result in comparison.models:
        figures = (_figure(value, comparison) for value in (result.mean, result.std))
        rows.append([result.name, *figures, *map(_duration, result.seconds)])
    choice = "{n_neighbors} ({metric})" if name_metrics else "{n_neighbors}"
    ks = ", ".join(map(choice.format_map, comparison.knn.chosen))
    report.show(comparison.method.description, f"{_headline(comparison)}; {_tally(comparison)}", "")
    report.show_table(rows, "<>>>>")
    report.show("", f"Times are for one fold. kNN's fit includes choosing k, which came to {ks}.")


def _as_json(result: "Contender") -> dict[str, Any]:
    return {
        "model": result.name,
        "score": result.mean,
        "std": result.std,
        "fit_seconds": result.seconds[0],
        "score_seconds": result.seconds[1],
        "fold_scores": result.scores,
    } | ({"chosen": result.chosen} if result.chosen else {})


def _draw(axes: Any, comparison: "Comparison") -> None:
    """Give each model a row, from the best: its scores on the left and its times on the right."""
    results, score = comparison.models, comparison.method.score
    left, right = axes.figure.add_gridspec(1, 2, width_ratios=[5, 3], wspace=0.06)
    axes.set_subplotspec(left)
    times = axes.figure.add_subplot(right, sharey=axes)
    for row, result in enumerate(results):
        colour = _KNN_COLOUR if result.is_knn else _BASELINE_COLOUR
        if result is results[-1] and _last_is_far_behind(results):
            text = f"{_figure(result.mean, comparison)}, off the scale"
            _label_at_edge(axes, text, row, right=score.negated, color=colour, fontweight="bold")
        else:
            _draw_scores(axes, row, result, colour, comparison)
        _draw_times(times, row, result, colour)

    axes.set_yticks(range(len(results)), [result.name for result in results], color=plotting.INK)
    for label, result in zip(axes.get_yticklabels(), results, strict=True):
        if result.is_knn:
            label.set(color=_KNN_COLOUR, fontweight="bold")
    axes.set(xlabel=plotting.score_label(score), ylim=(len(results) - 0.45, -0.95))
    axes.locator_params("x", nbins=6)
    axes.margins(x=0.08)
    times.set(xscale="log", xlabel="Time for one fold")
    times.xaxis.set_major_formatter(lambda t, _: f"{t:g} s" if t >= 1 else f"{1000 * t:g} ms")
    times.locator_params("x", numticks=5)
    times.minorticks_off()
    times.margins(x=0.17)
    times.tick_params(labelleft=False)
    for panel in (axes, times):
        panel.grid(axis="x")
        panel.spines.left.set_visible(False)
        panel.tick_params(left=False)
        key = panel.legend(
            *(part[:2] for part in panel.get_legend_handles_labels()),
            loc="upper left",
            ncols=2,
            borderaxespad=0,
            fancybox=False,
            handletextpad=0.5,
            frameon=True,
            framealpha=1,
            edgecolor="white",
            labelcolor=plotting.MUTED,
        )
        for handle in key.legend_handles:
            handle.set_color(_BASELINE_COLOUR)


def _last_is_far_behind(results: list["Contender"]) -> bool:
    """Say whether it would flatten the rest, as a linear model does after one outlier."""
    others = [score for result in results[:-1] for score in result.scores]
    return 0 < _FAR * (max(others) - min(others)) < abs(results[-1].mean - results[-2].mean)


def _draw_scores(
    axes: Any, row: int, result: "Contender", colour: str, comparison: "Comparison"
) -> None:
    mean, scores = result.mean, result.scores
    ends = plotting.band(comparison.method.score, mean, result.std)
    axes.plot(ends, [row, row], color=colour, linewidth=2)
    axes.plot(mean, row, "o-", color=colour, markersize=8, label="mean ± 1 std")
    # Folds go down the page in turn, so that equal scores do not hide each other.
    places = [row + 0.14 + 0.16 * fold / len(scores) for fold in range(len(scores))]
    axes.plot(scores, places, ".", color=colour, alpha=0.5, markeredgewidth=0, label="one fold")
    _label(axes, _figure(mean, comparison), (mean, row), 9, color=colour, fontweight="bold")


def _draw_times(axes: Any, row: int, result: "Contender", colour: str) -> None:
    fit, scoring = result.seconds
    axes.plot([fit, scoring], [row, row], color=colour, linewidth=1, alpha=0.35)
    axes.plot(scoring, row, "s", color=colour, markerfacecolor="white", label="scoring")
    axes.plot(fit, row, "s", color=colour, label="fit")
    _label(axes, _duration(fit), (fit, row), 8, color=colour, fontsize=9)
    _label(axes, _duration(scoring), (scoring, row), -16, color=colour, fontsize=9)


def _label_at_edge(axes: Any, text: str, row: int, right: bool, **style: Any) -> None:
    text, side = (f"{text} →", "right") if right else (f"← {text}", "left")
    axes.text(
        int(right), row, text, transform=axes.get_yaxis_transform(), ha=side, va="center", **style
    )


def _label(axes: Any, text: str, point: tuple[float, float], rise: int, **style: Any) -> None:
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}  # Hides a grid line.
    axes.annotate(
        text, point, (0, rise), textcoords="offset points", ha="center", bbox=backing, **style
    )
