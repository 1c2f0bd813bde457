"""The one place that says how programs are compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax

from .tracing import is_traced

Function = TypeVar("Function", bound=Callable)

# These programs are hundreds of small loops, which XLA's defaults compile slowly for no gain.
OPTIONS: dict[str, Any] = {
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 2,
}
if jax.__version_info__ < (0, 11):
    OPTIONS["xla_cpu_use_fusion_emitters"] = False  # twice as fast, to compile and to run


def compiled(function: Function) -> Function:
    """`jit`, with every argument that is not an array held static."""
    jit_options: dict[str, Any] = {"compiler_options": OPTIONS}
    outermost = eqx.filter_jit(function, **jit_options)
    nested = eqx.filter_jit(function)  # only the outermost program may carry options

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        inside = is_traced(args, kwargs, jax.lax.neg(0))
        return (nested if inside else outermost)(*args, **kwargs)

    return cast(Function, call)
