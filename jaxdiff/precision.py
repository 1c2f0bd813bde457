"""JAX's 64-bit mode, which every estimator needs."""

import os

import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)


def require_x64() -> None:
    if jax.dtypes.canonicalize_dtype(float).itemsize < 8:
        raise RuntimeError(
            "jaxdiff needs JAX's 64-bit mode, which is off. Unset JAX_ENABLE_X64, or call "
            "jax.config.update('jax_enable_x64', True) before making any array."
        )
