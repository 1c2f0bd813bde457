"""Every public verb, cold and warm, on models that nothing was tuned on.

Each model and length has a process of its own, in which the verbs run in order. So a cold call
reuses what the calls before it compiled, as it would for a user.
"""

import functools
import warnings

import jax
import jax.numpy as jnp

import jaxdiff as jd

from .clock import in_new_process, timed, with_peak


class Gompertz(jd.Diffusion):
    rate: float = jd.positive()
    size: float = jd.positive()
    sigma: float = jd.positive()
    domain = (0.0, float("inf"))

    def drift(self, x):
        return self.rate * x * jnp.log(self.size / x)

    def volatility(self, x):
        return self.sigma * x


MODELS = {
    "OrnsteinUhlenbeck": (jd.OrnsteinUhlenbeck(rate=35.0, mean=20.0, sigma=12.0), 0.5, 0.008),
    "Gompertz": (Gompertz(rate=0.4, size=300.0, sigma=0.2), 20.0, 0.7),
}


def measure(name, n):
    (model, sd, dt), key = MODELS[name], jax.random.key(0)
    kind, noise, batch = type(model), jd.Gaussian(sd), 32
    warnings.simplefilter("ignore", jd.ConvergenceWarning)

    def report(verb, call, count=1):
        timing, peak = with_peak(functools.partial(timed, call, 0.5))
        times = f"cold {timing.cold:6.1f} s  warm {1e3 * timing.warm / count:9.2f} ms"
        print(f"{name:18}{n:8} {verb:24}{times}  peak {peak:.1f} GB", flush=True)
        return timing.result

    y = report("simulate", lambda: jd.simulate(model, noise, key=key, n=n, dt=dt)).y
    for method in jd.Likelihood(), jd.Contrast():
        label, options = type(method).__name__.lower(), {"dt": dt, "noise": noise, "method": method}
        fit = report(f"fit, {label}", functools.partial(jd.fit, kind, y, **options))
        if label == "likelihood":
            report("smooth", fit.smooth)
        loss = jd.objective(kind, y, **options)
        report(
            f"gradient, {label}", functools.partial(jax.jit(jax.value_and_grad(loss)), loss.start)
        )
        if n > 10**5:  # long series are fitted one at a time, so a batch adds nothing
            continue
        ys = jd.simulate(model, noise, key=key, n=n, dt=dt, paths=batch).y
        study = {"n": n, "dt": dt, "key": key, "methods": {label: method}, "progress": False}
        report(f"fit_each, {label}", functools.partial(jd.fit_each, kind, ys, **options), batch)
        report(
            f"monte_carlo, {label}",
            functools.partial(jd.monte_carlo, model, noise, replications=batch, **study),
            batch,
        )
        report(
            f"bootstrap, {label}",
            functools.partial(jd.bootstrap, fit, key=key, replications=batch),
            batch,
        )
    report("fit_nonparametric", lambda: jd.fit_nonparametric(y, dt=dt, noise=noise))


def main(output):
    for n in 200, 2000, 10**6:
        for name in MODELS:
            in_new_process(measure, name, n)
