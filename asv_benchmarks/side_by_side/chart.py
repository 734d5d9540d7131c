"""The README's chart: each library's speed on each workload, against the fastest peer's."""

from pathlib import Path

from asv_benchmarks.side_by_side.race import US
from asv_benchmarks.side_by_side.report import Record

_INK, _OURS, _THEIRS = "#24292f", "#0b6bcb", "#b4bcc6"
_FULL_NAMES = {"sklearn": "scikit-learn", "intelex": "scikit-learn-intelex"}


def draw(results: Record, path: Path) -> None:
    """Draw two bars for each race that has a ratio."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    races = [race for race in results["races"] if race["ratio"]]
    figure = Figure((8, 0.9 + 0.52 * len(races)), layout="constrained")
    axes = figure.subplots()
    for place, race in enumerate(races):
        best = {name: min(e["runs"]) for name, e in race["contenders"].items() if e["runs"]}
        ours, peer = best.pop(US), min(best, key=best.__getitem__)
        bars = axes.barh(
            [place - 0.2, place + 0.2], [race["ratio"], 1], 0.38, color=[_OURS, _THEIRS]
        )
        labels = (
            f"{race['ratio']:.1f}\N{MULTIPLICATION SIGN}  {US}, {ours:.2g} s",
            f"{_FULL_NAMES.get(peer, peer)}, {best[peer]:.2g} s",
        )
        axes.bar_label(bars, labels, padding=5, color=_INK, fontsize=9)[0].set_weight("bold")
    axes.set_yticks(range(len(races)), [race["name"] for race in races], color=_INK)
    axes.set(xticks=[], ylim=(len(races) - 0.5, -0.6))
    axes.margins(x=0.42)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    machine = "{cores} cores of {processor}".format(**results["machine"])
    figure.suptitle(f"Speed of fit plus search, against the fastest peer ({machine})", color=_INK)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": US}):
        figure.savefig(path, metadata={"Date": None})
