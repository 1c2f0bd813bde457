"""The whole pipeline lowers for CUDA, with nothing that leaves the device or serialises a batch."""

import re

import jax
import numpy as np
import pytest

import jaxdiff as jd

CKLS = jd.CKLS(1.0, 1.0, 0.5, 0.7)


@pytest.mark.parametrize(
    ("model", "method", "noise"),
    [
        (CKLS, jd.Contrast(), jd.Gaussian(0.1)),
        (CKLS, jd.Contrast(jd.Exact()), jd.Gaussian()),
        (CKLS, jd.Likelihood(), jd.Gaussian()),
        (CKLS, jd.Likelihood(jd.Euler()), jd.Gaussian(0.1)),
        (jd.CIR(1.0, 1.0, 0.5), jd.Likelihood(), None),
        (jd.OrnsteinUhlenbeck(1.0, 0.0, 0.5), jd.Likelihood(), jd.Gaussian()),
    ],
)
def test_simulation_fit_and_covariance_lower_for_cuda(model, method, noise):
    def study(seed):
        ys = jd.simulate(
            model, jd.Gaussian(0.1), key=jax.random.key(seed), n=500, dt=0.25, paths=8
        ).y
        fits = jd.fit_each(type(model), ys, dt=0.25, noise=noise, method=method)
        return fits.estimate, fits.cov

    text = jax.export.export(jax.jit(study), platforms=["cuda"])(np.int64(0)).mlir_module()
    # Callbacks, LAPACK and cuSOLVER are all custom calls.
    assert set(re.findall(r"custom_call @(\w+)", text)) <= {"cu_threefry2x32_ffi"}
    assert "stablehlo.while" in text
