"""The one place that says how programs are compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax

from .tracing import is_staged

Function = TypeVar("Function", bound=Callable)

# These programs are hundreds of small loops, which XLA's defaults compile slowly for no gain.
_OPTIONS: dict[str, Any] = {
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 2,
}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False  # twice as fast, to compile and to run
# Only a batch repays XLA's ways with sums on the CPU: three loops for each, or a library call.
_OPTIONS_FOR_ONE = _OPTIONS | {
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def compiled(function: Function, options: dict[str, Any] = _OPTIONS_FOR_ONE) -> Function:
    """`jit`, with every argument that is not an array held static."""
    jit_options: dict[str, Any] = {"compiler_options": options}
    outermost = eqx.filter_jit(function, **jit_options)
    nested = eqx.filter_jit(function)  # only the outermost program may carry options

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (nested if is_staged(args, kwargs) else outermost)(*args, **kwargs)

    return cast(Function, call)


def compiled_for_each(function: Callable, *batched: bool) -> Callable:
    """Likewise, mapped over the leading axis of the arguments marked as `batched`."""
    in_axes = tuple(eqx.if_array(0) if is_batched else None for is_batched in batched)
    return compiled(eqx.filter_vmap(function, in_axes=in_axes), _OPTIONS)
