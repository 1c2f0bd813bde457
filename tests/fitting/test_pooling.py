"""Pooled paths cost their total length, whatever the mix of lengths."""

import jax
import numpy as np

import jaxdiff as jd


def test_one_long_path_with_many_short_ones():
    model, noise = jd.OrnsteinUhlenbeck(rate=1.0, mean=5.0, sigma=1.0), jd.Gaussian(sd=0.25)
    y = np.asarray(jd.simulate(model, noise, n=250_000, dt=0.25, key=jax.random.key(0)).y)
    paths = [y[:200_000], *y[200_000:].reshape(500, 100)[:, -10:]]
    fit = jd.fit(jd.OrnsteinUhlenbeck, paths, dt=0.25)
    assert fit.converged
    assert fit.count == 205_000 <= fit.data.y.size < 1.25 * 205_000
    assert (np.abs(fit.estimate - [1.0, 5.0, 1.0, 0.25]) < 4 * np.diag(fit.cov) ** 0.5).all()
