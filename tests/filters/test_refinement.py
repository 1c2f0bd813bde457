"""Each refinement, forced by starting from a filter that is too coarse in that one size."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdiff as jd
from jaxdiff.estimation import filtered
from jaxdiff.estimation.findings import Findings
from jaxdiff.filters import refinement
from jaxdiff.filters.adaptive import Adaptive
from jaxdiff.filters.point_mass import PointMass
from jaxdiff.numerics.batching import take

from ..conftest import quickly_jitted
from .helpers import UserCIR, UserOU, cir_path, ou_path

ROWS = 300


def starting_from(used, initial="stationary"):
    return jd.Likelihood(
        initial=initial, found=take(Findings.of(np.ones(1, bool), np.zeros(1), used), 0)
    )


def noisy_ou(dt, sd):
    rng = np.random.default_rng(0)
    return ou_path(1.0, 1.0, dt * np.arange(ROWS), rng) + sd * rng.standard_normal(ROWS)


def assert_agrees_with_kalman(fit, y, dt, noise):
    method = jd.Likelihood(initial="stationary")
    exact = jd.fit(jd.OrnsteinUhlenbeck, y, dt=dt, noise=noise, fixed={"mean": 0.0}, method=method)
    assert fit.converged
    assert fit.loglik == pytest.approx(exact.loglik, abs=0.01)
    errors = np.sqrt(np.diag(exact.cov))
    assert np.abs((fit.estimate - exact.estimate) / errors).max() < 0.06
    assert np.sqrt(np.diag(fit.cov)) == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize(
    ("coarse", "dt", "sd", "grown"),
    [
        (PointMass(32), 0.1, 0.12, lambda used: used == PointMass(64)),
        (PointMass(32), 0.5, 0.01, lambda used: isinstance(used, Adaptive)),
        (Adaptive(8), 0.02, 0.8, lambda used: used.nodes > 8),
        (Adaptive(8), 1.5, 0.01, lambda used: used.lattice > 0),
    ],
    ids=["point masses", "family", "nodes", "lattice"],
)
def test_a_coarse_filter_is_refined_until_it_agrees_with_kalman(coarse, dt, sd, grown):
    y, noise = noisy_ou(dt, sd), jd.Gaussian(sd)
    fit = jd.fit(UserOU, y, dt=dt, noise=noise, method=starting_from(coarse))
    assert grown(fit.method.found.filter)
    assert_agrees_with_kalman(fit, y, dt, noise)


def test_steps_are_cut_where_no_lattice_spans_the_path(monkeypatch):
    monkeypatch.setitem(refinement._MOST, "lattice", 0)
    y = noisy_ou(1.0, 0.0)
    fit = jd.fit(UserOU, y, dt=1.0, noise=None, method=jd.Likelihood(initial="stationary"))
    assert fit.method.found.filter.parts > 1
    assert_agrees_with_kalman(fit, y, 1.0, None)


def test_a_wall_is_allowed_for_once_the_state_is_seen_near_it():
    x = cir_path(1.7, 0.1, ROWS, np.random.default_rng(0))
    fit = jd.fit(UserCIR, x, dt=0.1, noise=None, method=starting_from(Adaptive(1), "flat"))
    rate, mean, sigma = fit.estimate
    scale = -(sigma**2) * np.expm1(-0.1 * rate) / (4 * rate)
    law = stats.ncx2(4 * rate * mean / sigma**2, x[:-1] * np.exp(-0.1 * rate) / scale, scale=scale)
    assert fit.converged and fit.method.found.filter.walls == (True, False)
    assert fit.loglik == pytest.approx(law.logpdf(x[1:]).sum(), abs=0.01)


@pytest.mark.parametrize(("sd", "nodes"), [(0.4, 32), (0.12, 64)])
def test_a_lighter_filter_gives_the_hessian_only_where_it_nearly_resolves(monkeypatch, sd, nodes):
    y, noise, used, hessian = noisy_ou(0.1, sd), jd.Gaussian(sd), [], filtered.Filtered._hessian
    monkeypatch.setattr(filtered, "_MUCH", 0)
    monkeypatch.setattr(
        filtered.Filtered,
        "_hessian",
        lambda self, *a: used.append(self.filter) or hessian(self, *a),
    )
    fit = jd.fit(UserOU, y, dt=0.1, noise=noise, method=starting_from(PointMass(64)))
    assert used == [PointMass(nodes)]
    assert_agrees_with_kalman(fit, y, 0.1, noise)


def test_what_no_filter_resolves_is_a_status_or_nan(monkeypatch):
    monkeypatch.setitem(refinement._MOST, "nodes", 8)
    y, options = (
        noisy_ou(0.02, 0.8),
        {"dt": 0.02, "noise": jd.Gaussian(0.8), "method": starting_from(Adaptive(8))},
    )
    with pytest.warns(jd.ConvergenceWarning, match="too coarse"):
        fit = jd.fit(UserOU, y, **options)
    assert fit.status == jd.Status.UNRESOLVED
    assert np.isnan(jd.log_likelihood(fit.model, y, **options))


def test_a_traced_fit_climbs_as_an_eager_one_does():
    @quickly_jitted
    def traced(y, dt, sd):
        fit = jd.fit(
            UserOU, y, dt=dt, noise=jd.Gaussian(sd), method=jd.Likelihood(initial="stationary")
        )
        return dataclasses.replace(fit, series=None)

    used = set()
    for dt, sd in (0.5, 0.3), (0.5, 0.01), (0.001, 0.1):
        y = noisy_ou(dt, sd)
        fit = jax.device_get(traced(y, dt, sd))
        assert_agrees_with_kalman(fit, y, dt, jd.Gaussian(sd))
        used.add(fit.method.found.filter)
    assert len(used) > 1
