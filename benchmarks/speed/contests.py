"""Each job beside its best peer, on the same series: warm time against error."""

import contextlib
import functools
import io

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS

from .clock import once, timed

METHODS = {"contrast": jd.Contrast(), "likelihood": jd.Likelihood()}


def simulated(name, n=2000, paths=None, noisy=True):
    workload = WORKLOADS[name]
    noise = jd.Gaussian(workload.noise_sd) if noisy else None
    return np.asarray(
        jd.simulate(
            workload.model, noise, key=jax.random.key(0), n=n, dt=workload.dt, paths=paths
        ).y
    )


def options(name, method, noisy=True):
    workload = WORKLOADS[name]
    noise = jd.Gaussian(workload.noise_sd) if noisy else None
    return {"dt": workload.dt, "noise": noise, "fixed": workload.fixed, "method": METHODS[method]}


def pymle_cir(ys, *, dt, noise_sd):
    """Exact maximum likelihood without noise. It gives no standard errors."""
    from pymle.core.TransitionDensity import ExactDensity
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.models.CIR import CIR

    with contextlib.redirect_stdout(io.StringIO()):
        estimators = [AnalyticalMLE(y, [(0.01, 5.0)] * 3, dt, ExactDensity(CIR())) for y in ys]
        return (
            np.array([e.estimate_params(np.array([0.8, 0.8, 0.6])).params for e in estimators]),
        )


def contest(name, peer_name, peer, shared, single=True, noisy=True):
    """Errors are the root mean squared relative error, on the `shared` series that all fit."""
    workload, kind = WORKLOADS[name], type(WORKLOADS[name].model)
    truth = [
        getattr(workload.model, p) for p in vars(workload.model) if p not in (workload.fixed or {})
    ]
    ys, peer = (
        simulated(name, paths=1024, noisy=noisy),
        functools.partial(peer, dt=workload.dt, noise_sd=workload.noise_sd),
    )

    def error(estimates):
        return np.sqrt(np.mean((estimates[:shared] / np.array(truth) - 1) ** 2))

    batch = timed(lambda: peer(ys[:shared]))
    alone = timed(lambda: peer(ys[:1]), 1.0).warm if single else np.nan
    rows = {peer_name: (batch.warm / shared, alone, error(batch.result[0]))}
    for method in METHODS:
        count, settings = (
            1024 if method == "contrast" or name == "ou" else 64,
            options(name, method, noisy),
        )
        batch = timed(functools.partial(jd.fit_each, kind, ys[:count], **settings))
        alone = (
            timed(functools.partial(jd.fit, kind, ys[0], **settings), 1.0).warm
            if single
            else np.nan
        )
        rows[method] = (batch.warm / count, alone, error(batch.result.estimate))
    for who, (each, alone, miss) in rows.items():
        ratios = np.divide(rows[peer_name][:2], (each, alone))
        print(
            f"{name:12}{who:12} batch {1e3 * each:8.2f} ms ({ratios[0]:5.1f} times)",
            f"alone {1e3 * alone:7.1f} ms ({ratios[1]:4.1f} times) error {miss:.3f}",
            flush=True,
        )
    return rows


def long_series(peers):
    y, workload = simulated("ou", 10**6), WORKLOADS["ou"]
    theirs, found = once(lambda: peers.statsmodels_ou(y[None], dt=1.0, noise_sd=workload.noise_sd))
    print(f"ou, 10⁶ points: statsmodels {theirs:.1f} s {found.estimate[0].round(4)}")
    for method in METHODS:
        ours = timed(functools.partial(jd.fit, jd.OrnsteinUhlenbeck, y, **options("ou", method)))
        print(
            f"  {method} {ours.warm:.3f} s ({theirs / ours.warm:.0f} times)",
            ours.result.estimate.round(4),
            flush=True,
        )


def smoothing_and_simulation(peers):
    y, workload = simulated("ou"), WORKLOADS["ou"]
    fit = jd.fit(jd.OrnsteinUhlenbeck, y, **options("ou", "likelihood"))
    law, model = (
        fit.model.transition_law(1.0, 1.0),
        peers.SARIMAX(y, order=(1, 0, 0), measurement_error=True),
    )
    values = np.array([law.mean, workload.noise_sd**2, law.variance])
    ours, theirs = (
        timed(fit.smooth, 0.5),
        timed(lambda: model.smooth(values, cov_type="none").smoothed_state[0], 0.5),
    )
    gap = np.abs(ours.result["mean"] - theirs.result).max()
    print(
        f"smoothing: {1e3 * ours.warm:.1f} ms, statsmodels {1e3 * theirs.warm:.1f} ms,",
        f"apart by {gap:.0e}",
    )
    ours, theirs = (
        timed(lambda: simulated("ou"), 0.5),
        timed(lambda: model.simulate(values, 2000), 0.5),
    )
    print(
        f"simulation: {1e3 * ours.warm:.1f} ms, statsmodels {1e3 * theirs.warm:.1f} ms", flush=True
    )


def main(output):
    from benchmarks import peers

    results = {
        "ou": contest("ou", "statsmodels", peers.statsmodels_ou, 48),
        "well": contest("well", "dynamax", peers.dynamax_well, 32),
        "well-coarse": contest(
            "well-coarse",
            "dynamax",
            functools.partial(peers.dynamax_well, substeps=8),
            16,
            single=False,
        ),
        "cir, no noise": contest("cir", "pymle", pymle_cir, 16, noisy=False),
    }
    figure = Figure(figsize=(11, 3), layout="constrained")
    for ax, (name, rows) in zip(figure.subplots(1, 4, sharex=True), results.items(), strict=True):
        for colour, (who, (each, _, miss)) in zip(
            ("0.4", "tab:blue", "tab:orange"), rows.items(), strict=True
        ):
            ax.plot(1e3 * each, miss, "o", color=colour, markersize=8, label=who)
        ax.set(
            title=name,
            xscale="log",
            xlabel="ms a fit, in a batch",
            ylim=(0, 1.25 * ax.get_ylim()[1]),
        )
        ax.legend(frameon=False, loc="lower right", fontsize="small")
    figure.supylabel("relative error", fontsize="medium")
    figure.savefig(output / "time-against-error.png", dpi=100)
    smoothing_and_simulation(peers)
    long_series(peers)
