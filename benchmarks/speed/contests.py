"""Each method beside its best peer, on the same series: warm time against error."""

import functools

from matplotlib.figure import Figure

import jaxdiff as jd

from .cases import CASES, METHODS
from .clock import row, timed

# How many series the peer fits, on which every error is measured, and how many each method does.
BATCHES = {
    "ou": (48, {"contrast": 1024, "likelihood": 1024}),
    "well": (32, {"contrast": 1024, "likelihood": 256}),
    "well-coarse": (32, {"contrast": 256, "likelihood": 256}),
    "cir, no noise": (32, {"contrast": 256, "likelihood": 256}),
}
# A colour, and how far above its point a label goes.
_STYLES = {"contrast": ("tab:blue", 12), "likelihood": ("tab:orange", -12)}


def contest(name):
    """For the peer and each method: the seconds of a fit in a batch, and alone, and its error."""
    case, (shared, counts) = CASES[name], BATCHES[name]
    ys, peer = case.series(paths=max(counts.values())), case.peer
    batch, alone = (timed(functools.partial(peer.fit, ys[:count])) for count in (shared, 1))
    results = {peer.name: (batch.warm / shared, alone.warm, case.error(batch.result))}
    for method in METHODS:
        batch = timed(functools.partial(case.run, jd.fit_each, ys[: counts[method]], method))
        alone = timed(functools.partial(case.run, jd.fit, ys[0], method), 1.0)
        error = case.error(batch.result.estimate[:shared])
        results[method] = (batch.warm / counts[method], alone.warm, error)
    for who, (each, alone, error) in results.items():
        theirs = results[peer.name]
        row(name, who, 1e3 * each, theirs[0] / each, 1e3 * alone, theirs[1] / alone, error)
    return results


def draw(results, path):
    figure = Figure(figsize=(11, 3), layout="constrained")
    for ax, (name, points) in zip(figure.subplots(1, 4, sharex=True), results.items(), strict=True):
        for who, (each, _, error) in points.items():
            colour, rise = _STYLES.get(who, ("0.4", 12))
            ax.plot(1e3 * each, error, "o", color=colour, markersize=8)
            place = {"textcoords": "offset points", "ha": "center", "va": "center"}
            ax.annotate(who, (1e3 * each, error), (0, rise), color=colour, **place)
        ax.set(title=name, xscale="log", xlabel="ms a fit, in a batch")
        ax.margins(x=0.2)
        ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
    figure.supylabel("relative error", fontsize="medium")
    figure.savefig(path, dpi=100)


def main(output):
    row("workload", "who", "batch, ms", "ratio", "alone, ms", "ratio", "error")
    draw({name: contest(name) for name in BATCHES}, output / "time-against-error.png")
