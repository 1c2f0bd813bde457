"""Bias, error and coverage of the contrast, by Monte Carlo.

python -m benchmarks.contrast_accuracy [section ...] [--replications R]
"""

import argparse
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS, Workload

N = 2000


class Hyperbolic(jd.Diffusion):
    """Not in the catalogue: a bounded pull, and a volatility that grows away from the centre."""

    pull: float = jd.positive()
    centre: float = jd.real()
    sigma: float = jd.positive()

    def drift(self, x):
        return -self.pull * jnp.tanh(x - self.centre)

    def volatility(self, x):
        return self.sigma * (1 + (x - self.centre) ** 2) ** 0.25


UNSEEN = Workload(Hyperbolic(pull=2.0, centre=3.0, sigma=0.8), 0.2, 0.15, (), ())


def run(workload, methods, replications, law=jd.Gaussian):
    return jd.monte_carlo(
        workload.model,
        law(sd=workload.noise_sd),
        n=N,
        dt=workload.dt,
        replications=replications,
        key=jax.random.key(0),
        methods=methods,
        fixed=workload.fixed,
        progress=False,
    )


def show(title, study, bound=()):
    for method in study.fits:
        table = study.summary().loc[method]
        columns = {
            "|bias|/sd": table["bias"].abs() / table["sd"],
            "rmse/bound" if bound else "rmse": table["rmse"] / (np.array(bound) if bound else 1),
            "coverage": table["coverage"],
        }
        cells = [
            f"{name} " + " ".join(f"{v:.3f}" for v in values) for name, values in columns.items()
        ]
        ends = study.statuses().loc[method]
        print(title, method, *cells, dict(ends[ends > 0].astype(str)), sep=" | ", flush=True)


def known(replications, law=jd.Gaussian):
    for name, workload in (WORKLOADS | {"hyperbolic": UNSEEN}).items():
        study = run(workload, {"hermite": jd.Contrast()}, replications, law)
        show(f"{name}, {law.__name__}", study, workload.bound if law is jd.Gaussian else ())
        print(
            "   orders:",
            pd.Series(study.fits["hermite"].method.transition.order).value_counts().to_dict(),
        )


def laplace(replications):
    known(replications, jd.Laplace)


def uniform(replications):
    known(replications, jd.Uniform)


def estimated(replications):
    methods = {"noise estimated": {"method": jd.Contrast(), "noise": jd.Gaussian()}}
    for name, workload in WORKLOADS.items():
        show(name, run(workload, methods, replications), workload.bound_noise_estimated)


def rivals(replications):
    methods = {
        "hermite": jd.Contrast(),
        "euler": jd.Contrast(jd.Euler()),
        "paper": jd.Contrast.paper(jd.Exact()),
    }
    show("ou", run(WORKLOADS["ou"], methods, replications), WORKLOADS["ou"].bound)


def truncation(replications):
    """How far the automatic order leaves each estimate from the exact contrast's."""
    for name, workload in WORKLOADS.items():
        fits = run(
            workload,
            {"hermite": jd.Contrast(), "exact": jd.Contrast(jd.Exact())},
            replications // 5,
        ).fits
        errors = np.stack(list(fits["exact"].std_err.values()), axis=1)
        shifts = np.abs(fits["hermite"].estimate - fits["exact"].estimate) / errors
        print(name, f"largest shift {np.nanmax(shifts):.3f} standard errors", flush=True)


def observations(workload, replications):
    noise = jd.Gaussian(sd=workload.noise_sd)
    return np.array(
        jd.simulate(
            workload.model, noise, n=N, dt=workload.dt, key=jax.random.key(0), paths=replications
        ).y
    )


def fit_each(workload, ys, **options):
    options = {
        "noise": jd.Gaussian(sd=workload.noise_sd),
        "method": jd.Contrast(),
        "fixed": workload.fixed,
    } | options
    return jd.fit_each(options.pop("model", type(workload.model)), ys, dt=workload.dt, **options)


def outliers(replications):
    """1% of the points are replaced by values ten stationary sds from the mean."""
    ou, rng = WORKLOADS["ou"], np.random.default_rng(0)
    clean = observations(ou, replications)
    far = 10 * float(ou.model.stationary().sd) * rng.choice([-1, 1], clean.shape)
    dirty = np.where(
        rng.permuted(np.tile(np.arange(N) < N // 100, (replications, 1)), axis=1), far, clean
    )
    truth = np.array([ou.model.rate, ou.model.sigma])
    for name, method in {
        "resistant": jd.Contrast(resistant=True),
        "default": jd.Contrast(),
        "likelihood": jd.Likelihood(),
    }.items():
        before, after = fit_each(ou, clean, method=method), fit_each(ou, dirty, method=method)
        shift = np.abs(after.estimate - before.estimate) / np.stack(
            list(before.std_err.values()), axis=1
        )
        rmse = np.sqrt(np.mean((before.estimate - truth) ** 2, axis=0)) / ou.bound
        print(
            name,
            "| mean shift in standard errors",
            shift.mean(0).round(2),
            "| clean rmse/bound",
            rmse.round(2),
            flush=True,
        )


def memory(replications):
    """Moving-average noise that remembers two rows."""
    workload = WORKLOADS["ou-monthly"]
    x = jd.simulate(
        workload.model, n=N, dt=workload.dt, key=jax.random.key(0), paths=replications
    ).x
    white = np.random.default_rng(0).normal(size=(replications, N + 2))
    ys = x + workload.noise_sd * (white[:, 2:] + white[:, 1:-1] + white[:, :-2]) / np.sqrt(3)
    truth = {
        "rate": workload.model.rate,
        "sigma": workload.model.sigma,
        "noise.sd": workload.noise_sd,
    }
    for noise in jd.Gaussian(sd=workload.noise_sd), jd.Gaussian():
        for lags in (1, 2, 4), (3, 6, 12):
            fits = fit_each(workload, ys, noise=noise, method=jd.Contrast(lags=lags))
            fits = fits[fits.converged]
            for name, (low, high) in fits.conf_int().items():
                bias, covered = (
                    fits.params[name].mean() - truth[name],
                    (low <= truth[name]) & (truth[name] <= high),
                )
                print(
                    f"noise sd {noise.sd} | lags {lags} | {name} |",
                    f"bias {bias:.4f} | coverage {covered.mean():.3f} of {len(low)}",
                    flush=True,
                )


def goodness(replications):
    def report(title, fits):
        p = jd.goodness_of_fit(fits).p_value
        print(
            f"{title} | rejected at 5%:",
            f"{np.mean(p[fits.converged] < 0.05):.3f} of {fits.converged.sum()}",
            flush=True,
        )

    for name, workload in WORKLOADS.items():
        ys = observations(workload, replications)
        report(name, fit_each(workload, ys))
    report(
        "Ornstein–Uhlenbeck on well-coarse",
        fit_each(workload, ys, model=jd.OrnsteinUhlenbeck, fixed={"mean": 0.0}),
    )


def bootstrap(replications):
    """Coverage on short series, where the estimates are skewed and biased."""
    workload, noise = WORKLOADS["ou-monthly"], jd.Gaussian(sd=WORKLOADS["ou-monthly"].noise_sd)
    ys = observations(workload, replications // 5)[:, :250]
    for method in jd.Contrast(), jd.Likelihood():
        fits, covered = (
            jd.fit_each(jd.OrnsteinUhlenbeck, ys, dt=workload.dt, noise=noise, method=method),
            [],
        )
        for r in np.flatnonzero(fits.converged):
            with warnings.catch_warnings(action="ignore"):
                intervals = (
                    fits[r].conf_int(),
                    jd.bootstrap(fits[r], key=jax.random.key(r), replications=199).conf_int(),
                )
            covered.append(
                [
                    [
                        low <= getattr(workload.model, name) <= high
                        for name, (low, high) in each.items()
                    ]
                    for each in intervals
                ]
            )
        normal, resampled = np.mean(covered, axis=0).round(3)
        print(
            type(method).__name__,
            fits.names,
            "| normal",
            normal,
            "| bootstrap",
            resampled,
            f"of {len(covered)}",
            flush=True,
        )


SECTIONS = {
    f.__name__: f
    for f in (
        known,
        laplace,
        uniform,
        estimated,
        rivals,
        truncation,
        outliers,
        memory,
        goodness,
        bootstrap,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--replications", type=int, default=1000)
    options = parser.parse_args()
    for section in options.sections or SECTIONS:
        print(f"\n{section}")
        SECTIONS[section](options.replications)
