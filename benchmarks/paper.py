"""El Kolei and Navarro's Figures 1 to 4 and Table 1, and their comparison on two more models.

python -m benchmarks.paper [--output FOLDER] [--replications R]
"""

import argparse
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxdiff as jd
from jaxdiff.report.studies import box_plot
from jaxdiff.study.workloads import WORKLOADS

OU, KEY = WORKLOADS["ou"], jax.random.key(0)
RATE, VARIANCE = 0.7, 0.08
STEPS = {"1/5": 1 / 5, "1/12": 1 / 12, "1/252": 1 / 252}
APPROXIMATIONS = {"Euler": jd.Euler()} | {f"Hermite {k}": jd.Hermite(k) for k in range(1, 5)}
FEATURED = {"exact": jd.Exact(), "Euler": jd.Euler(), "Hermite 2": jd.Hermite(2)}
LAWS = {"Gaussian": 0.0, "Laplace": 1.0}


class EitherLaw(jd.Noise):
    """Gaussian or Laplace noise. As a value, the choice costs no second compilation."""

    sd: float = jd.positive()
    laplace: float = jd.constant()

    def characteristic_function(self, u):
        laws = jd.Laplace(self.sd), jd.Gaussian(self.sd)
        return jnp.where(self.laplace, *(law.characteristic_function(u) for law in laws))

    def sample(self, key, shape=()):
        laws = jd.Laplace(self.sd), jd.Gaussian(self.sd)
        return jnp.where(self.laplace, *(law.sample(key, shape) for law in laws))


def transform_errors():
    """Figure 1: the largest error of the density's transform on [-5, 5], from one sd out."""
    x0, v = np.sqrt(VARIANCE / (2 * RATE)), np.linspace(-5, 5, 201)
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    ax = figure.subplots()
    for label, dt in STEPS.items():
        x = x0 + np.sqrt(VARIANCE * dt) * np.linspace(-9, 9, 401)

        def error(transition, x=x, dt=dt):
            approximate, exact = (
                t.density(OU.model, x, x0=x0, dt=dt) for t in (transition, jd.Exact())
            )
            return np.abs(
                np.trapezoid((approximate - exact) * np.exp(-1j * v[:, None] * x), x)
            ).max()

        (line,) = ax.semilogy([error(jd.Hermite(k)) for k in range(5)], "o-", label=f"Δ = {label}")
        ax.axhline(error(jd.Euler()), color=line.get_color(), linestyle=":")
    ax.set(xlabel="Hermite order (dotted: Euler)", ylabel="largest error", xticks=range(5))
    ax.legend(frameon=False)
    return figure


def limit_contrast(rate, variance):
    """Proposition 5.1, corrected, at Δ = 1."""
    a, a0 = np.exp(-rate), np.exp(-RATE)
    g, g0 = variance * (1 - a**2) / (2 * rate), VARIANCE * (1 - a0**2) / (2 * RATE)
    spread = g + g0 + (a - a0) ** 2 * VARIANCE / (2 * RATE)
    return 1 / (2 * np.sqrt(np.pi * g)) - 2 / np.sqrt(2 * np.pi * spread)


def surfaces(law):
    """Figures 2 and 3: the paper's own contrast on one series, and its contours."""
    noise = EitherLaw(OU.noise_sd, LAWS[law])
    y = jd.simulate(OU.model, noise, n=2000, dt=1.0, key=KEY).y
    rate, variance = np.meshgrid(np.linspace(0.3, 1.1, 41), np.linspace(0.035, 0.135, 41))
    heights = {"limit": limit_contrast(rate, variance)}
    for name, transition in FEATURED.items():
        method = jd.Contrast.paper(transition)
        loss = jd.objective(
            jd.OrnsteinUhlenbeck, y, dt=1.0, noise=noise, fixed=OU.fixed, method=method
        )
        points = jax.vmap(loss.space.coordinates)(
            np.column_stack([rate.ravel(), variance.ravel() ** 0.5])
        )
        heights[name] = np.asarray(jax.lax.map(loss, points)).reshape(rate.shape)
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    for column, (name, height) in enumerate(heights.items(), start=1):
        surface = figure.add_subplot(2, 4, column, projection="3d", title=f"{name}, {law} noise")
        surface.plot_surface(rate, variance, height, cmap="viridis")
        surface.set(xlabel="rate", ylabel="σ²", zticks=[])
        ax = figure.add_subplot(2, 4, 4 + column, xlabel="rate", ylabel="σ²")
        ax.contour(rate, variance, height, np.quantile(height, np.linspace(0.1, 0.95, 12) ** 2))
        ax.plot(rate.flat[height.argmin()], variance.flat[height.argmin()], "o", color="tab:blue")
        ax.plot(RATE, VARIANCE, "o", color="tab:red", fillstyle="none", markersize=10)
    return figure


def study(workload, law, transitions, replications, **changes):
    methods = {name: jd.Contrast(transition, lags=1) for name, transition in transitions.items()}
    options = {"n": 2000, "dt": workload.dt, "fixed": workload.fixed, "methods": methods} | changes
    noise = EitherLaw(workload.noise_sd, LAWS[law])
    return jd.monte_carlo(
        workload.model, noise, replications=replications, key=KEY, progress=False, **options
    )


def plugged_in_noise(replications):
    """Figure 4: half the quadratic variation in place of the noise variance, and the true one."""
    ys = np.asarray(
        jd.simulate(
            OU.model, jd.Gaussian(OU.noise_sd), n=2000, dt=1.0, key=KEY, paths=replications
        ).y
    )
    plugged, estimates = np.sqrt(np.mean(np.diff(ys) ** 2) / 2), {}
    print(f"Half the quadratic variation: {plugged**2 / OU.noise_sd**2:.1f} noise variances")
    for label, sd in {"plug-in": plugged, "true": OU.noise_sd}.items():
        for name, transition in FEATURED.items():
            fits = jd.fit_each(
                jd.OrnsteinUhlenbeck,
                ys,
                dt=1.0,
                noise=EitherLaw(sd, 0.0),
                fixed=OU.fixed,
                method=jd.Contrast(transition, lags=1),
            )
            kept = fits[fits.converged].params
            estimates[f"{name}, {label}"] = {"rate": kept["rate"], "σ²": kept["sigma"] ** 2}
            print(f"  {name}, {label}: {fits.converged.sum()} converged", flush=True)
    return box_plot(estimates, {"rate": RATE, "σ²": VARIANCE})


def distances(found, parameter):
    """The exact contrast's distance from the truth, and each approximation's from it: medians."""
    exact = found.fits["exact"]
    row = {
        "exact - truth": np.median(
            np.abs(exact.params[parameter] - found.truth["exact"][parameter])[exact.converged]
        )
    }
    for name in APPROXIMATIONS:
        both = found.fits[name].converged & exact.converged
        row[name] = np.median(
            np.abs(found.fits[name].params[parameter] - exact.params[parameter])[both]
        )
    return row | {"failures": sum(int((~fits.converged).sum()) for fits in found.fits.values())}


def table(replications):
    transitions, rows = {"exact": jd.Exact()} | APPROXIMATIONS, {}
    cases = {f"ou, Δ = {label}": (OU, {"n": 1000, "dt": dt}) for label, dt in STEPS.items()}
    cases |= {name: (WORKLOADS[name], {}) for name in ("cir", "well")}
    for case, (workload, changes) in cases.items():
        for law in LAWS:
            found = study(workload, law, transitions, replications, **changes)
            for parameter in found.fits["exact"].names[0], "sigma":
                rows[case, law, parameter] = distances(found, parameter)
    return pd.DataFrame.from_dict(rows, orient="index")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=pathlib.Path, default="results")
    parser.add_argument("--replications", type=int, default=100)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    figures = (
        transform_errors(),
        surfaces("Gaussian"),
        surfaces("Laplace"),
        plugged_in_noise(options.replications),
    )
    for number, figure in enumerate(figures, start=1):
        figure.savefig(options.output / f"paper-figure-{number}.png", dpi=80)
    print(table(options.replications).to_string(float_format="{:.2g}".format))


if __name__ == "__main__":
    main()
