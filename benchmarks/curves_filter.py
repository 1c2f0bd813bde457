"""The three pieces that the curves do not share with `fit`, each beside the shared one.

    python -m benchmarks.curves_filter [filter] [exponential] [first-state]

Times are the process's CPU time, the least of five warm calls.
"""

import argparse
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

import jaxdiff as jd
from jaxdiff.estimation.plan import ONE
from jaxdiff.models.domain import Domain
from jaxdiff.nonparametric.axis import choose_axis
from jaxdiff.nonparametric.blocks import average, observed
from jaxdiff.nonparametric.cumulants import HORIZONS, step_cumulants
from jaxdiff.nonparametric.family import Family, pilot_fit
from jaxdiff.nonparametric.quasi_likelihood import QuasiLikelihood
from jaxdiff.nonparametric.scoring import maximise
from jaxdiff.numerics.compiling import compiled
from jaxdiff.numerics.splines import bspline_basis
from jaxdiff.series import as_series
from jaxdiff.transitions.generator import SpectralGrid, hermite_coefficients

INTERVALS, EDGE, DT = 24, 2.5, 0.25
KNOTS = EDGE * (2 * np.arange(-1, INTERVALS + 2) / INTERVALS - 1)


class Splines(jd.Diffusion):
    """As many coefficients as the curves have, with the noise level."""

    drifts: jax.Array
    log_variances: jax.Array
    line: jax.Array

    def _basis(self, x):
        return bspline_basis((x + EDGE) / (2 * EDGE), INTERVALS, 3)

    def drift(self, x):
        return self._basis(x) @ self.drifts + self.line[0] + self.line[1] * x

    def volatility(self, x):
        return jnp.exp((self._basis(x) @ self.log_variances + self.line[2]) / 2)


def well(bump=0.0):
    """A double well, with a bump in log σ² that spans about four knot intervals."""
    log_variances = bump * np.exp(-4 * (KNOTS - 0.4) ** 2)
    return Splines(-(KNOTS**3), log_variances, np.array([0.0, 1.0, np.log(0.49)]))


def milliseconds(call):
    times = []
    for _ in range(6):
        began = time.process_time()
        jax.block_until_ready(call())
        times.append(time.process_time() - began)
    return 1e3 * min(times[1:])


def optimised(function):
    """Compiled as the library compiles a long-running program."""
    program = compiled(function, stored=False)
    return lambda *args: program(*args, work=np.inf)


@optimised
def quasi_likelihood(series):
    blocks = average(observed(series), jnp.int32(1))
    axis, step = choose_axis(blocks.sample(), *blocks.range()), blocks.typical_gap()
    return QuasiLikelihood.of(Family(axis, pilot_fit(blocks, step), None, INTERVALS), blocks, step)


def compare_filters(n=20_000):
    print(f"The value and the scores of 58 coefficients, on {n} points, in ms")
    scores = optimised(lambda likelihood: likelihood.scores(likelihood.family.start()))
    for noise_sd in (0.25, 0.05):
        truth, noise = jd.DoubleWell(a=1.0, b=1.0, sigma=0.7), jd.Gaussian(sd=noise_sd)
        y = np.array(jd.simulate(truth, noise, n=n, dt=DT, key=jax.random.key(0)).y)
        likelihood = quasi_likelihood(as_series(y, dt=DT))
        moments = milliseconds(lambda likelihood=likelihood: scores(likelihood))
        loss = jd.objective(well(), y, dt=DT).criterion
        exact = milliseconds(lambda loss=loss: loss.local(loss.problem.start, ONE))
        print(f"  noise {noise_sd}: moment filter {moments:.0f}, {loss.filter} {exact:.0f}")


def compare_exponentials():
    print("Four moments of a step, and the slopes of two: ms, and the worst error of the variance")
    inner = np.linspace(-1.5, 1.5, 61)

    def differences(model, size, lengths, orders, parts=1):
        x = np.linspace(-EDGE, EDGE, size)
        variance = model.volatility_at(x) ** 2
        table = step_cumulants(x, model.drift_at(x), variance, DT, lengths, orders)
        return table, jnp.interp(inner, x, table[7, :, 1])

    def spectral(model, size, lengths, orders, parts=1):
        grid = SpectralGrid(Domain(None, None), jnp.array([-EDGE, EDGE]), size)
        times = jnp.asarray(DT * (HORIZONS if lengths == len(HORIZONS) else HORIZONS[7:8]))
        table = hermite_coefficients(model, grid, times, orders, parts)
        first, second = table[7 % len(times), :, :2].T
        return table, grid.interpolation(inner) @ (1 + 2 * second - first**2)

    def with_slopes(method, size, lengths):
        def run(model):
            slopes = jax.jacfwd(lambda model: method(model, size, lengths, 2)[0])(model)
            return method(model, size, lengths, 4), slopes

        return optimised(run)

    model = well(bump=1.0)
    for method, sizes, finest in ((differences, [97], 1537), (spectral, [32, 48, 64], 192)):
        exact = eqx.filter_jit(method)(model, finest, 8, 2, 4)[1]
        for size in sizes:
            for steps, lengths in (("regular", 8), ("irregular", len(HORIZONS))):
                run = with_slopes(method, size, lengths)
                error = np.abs(run(model)[0][1] / exact - 1).max()
                cost = milliseconds(lambda run=run: run(model))
                print(f"  {method.__name__}, {size} nodes, {steps} steps: {cost:.1f}, {error:.2%}")


def compare_first_states(replications=10, paths=200, length=40, dt=0.1):
    print(f"The error of σ² on {paths} paths of {length} points, whose state has an sd of 0.7")
    x, decay, rng = np.linspace(-1, 1, 49), np.exp(-dt), np.random.default_rng(0)

    @optimised
    def error(likelihood, widening):
        start = likelihood.filter.start.at[1].multiply(widening)
        mode = maximise(eqx.tree_at(lambda q: q.filter.start, likelihood, start))
        variance = jnp.exp(likelihood.family.log_variance_basis(jnp.asarray(x)) @ mode.theta)
        return jnp.sqrt(jnp.mean((variance - 1) ** 2))

    for origin, noise_sd in ((None, 0.3), (None, 0.7), (2.0, 0.3), (2.0, 0.7)):
        errors = []
        for _ in range(replications):
            shocks = rng.normal(0, ((1 - decay**2) / 2) ** 0.5, (paths, length))
            shocks[:, 0] = rng.normal(0, 0.5**0.5, paths) if origin is None else origin
            y = signal.lfilter([1], [1, -decay], shocks) + rng.normal(0, noise_sd, shocks.shape)
            likelihood = quasi_likelihood(as_series(list(y), dt=dt))
            errors.append([error(likelihood, np.array(widening)) for widening in (1.0, 1e6)])
        own, flat = np.mean(errors, axis=0)
        start = "stationary" if origin is None else f"from {origin}"
        print(f"  {start}, noise {noise_sd}: the data's law {own:.1%}, a flat law {flat:.1%}")


PARTS = {
    "filter": compare_filters,
    "exponential": compare_exponentials,
    "first-state": compare_first_states,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    for part in parser.parse_args().parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
