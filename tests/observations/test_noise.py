import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxdiff as jd

SD = 0.3
LAWS = [
    (jd.Gaussian(SD), stats.norm(scale=SD)),
    (jd.Laplace(SD), stats.laplace(scale=SD / np.sqrt(2))),
    (jd.Uniform(SD), stats.uniform(-np.sqrt(3) * SD, np.sqrt(12) * SD)),
    (jd.StudentT(SD, 5.0), stats.t(5, scale=SD * np.sqrt(3 / 5))),
    (jd.LogChiSquare(), stats.loggamma(0.5, loc=-special.digamma(0.5))),
]


class Skewed(jd.Noise):
    """A centred gamma law, given by its characteristic function alone."""

    scale: float = jd.positive()

    def characteristic_function(self, u):
        return (1 - 1j * self.scale * u) ** -4 * jnp.exp(-4j * self.scale * u)


@pytest.mark.parametrize(
    ("noise", "law"), [*LAWS, (Skewed(1e-6), stats.gamma(4, loc=-4e-6, scale=1e-6))]
)
def test_noise_matches_scipy(noise, law):
    errors = law.ppf([0.02, 0.4, 0.9])
    assert noise.level == pytest.approx(law.std(), rel=1e-6)
    np.testing.assert_allclose(noise.log_density(errors), law.logpdf(errors), atol=1e-4)
    np.testing.assert_allclose(noise.cdf(errors), law.cdf(errors), atol=1e-5)
    assert stats.kstest(noise.sample(jax.random.key(0), (20_000,)), law.cdf).pvalue > 1e-3

    u = np.array([-1.3, 0.4, 2.0]) / law.std()
    quantiles = law.ppf((np.arange(40_000) + 0.5) / 40_000)
    expected = np.exp(1j * u[:, None] * quantiles).mean(axis=1)
    np.testing.assert_allclose(noise.characteristic_function(u), expected, atol=2e-4)


@pytest.mark.parametrize("df", [2.2, 4.0, 60.0])
def test_student_characteristic_function_matches_bessel(df):
    u = np.array([0.01, 0.5, 3.0])
    z = np.sqrt(df - 2) * u
    expected = special.kv(df / 2, z) * z ** (df / 2) / special.gamma(df / 2) / 2 ** (df / 2 - 1)
    np.testing.assert_allclose(jd.StudentT(1.0, df).characteristic_function(u), expected, atol=1e-6)
