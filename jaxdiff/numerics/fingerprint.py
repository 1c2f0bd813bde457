"""What a user's function computes, read off its trace.

Programs are looked up by this and not by the function, which may read globals that have changed.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from .tracing import Captured, is_traced

_LINEAR = {"add", "add_any", "sub", "neg", "reduce_sum"}
_REARRANGING = {"copy", "broadcast_in_dim", "reshape", "squeeze"}


def trace(function: Callable, *arguments: Any) -> ClosedJaxpr:
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
    return jax.make_jaxpr(lambda *arguments: function(*arguments))(*shapes)  # a new one: no cache


def fingerprint(jaxpr: ClosedJaxpr) -> str | Captured:
    """A digest of the operations and their constants."""
    digest = hashlib.sha256()
    for part in _parts(jaxpr):
        if is_traced(part):
            return Captured()
        digest.update(np.asarray(part).tobytes() if eqx.is_array(part) else repr(part).encode())
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, ClosedJaxpr) and value.jaxpr is not value:
        yield from _parts([*value.consts, value.jaxpr])
    elif isinstance(value, Jaxpr):
        names = {id(var): n for n, var in enumerate([*value.constvars, *value.invars])}
        yield from _parts(list(getattr(value, "consts", ())))

        def named(variables: Any) -> Iterator[Any]:
            for var in variables:
                is_literal = isinstance(var, Literal)
                yield np.asarray(var.val) if is_literal else names.setdefault(id(var), len(names))
                yield var.aval.shape, str(var.aval.dtype)

        for step in value.eqns:
            yield step.primitive.name
            yield from named([*step.invars, *step.outvars])
            yield from _parts(sorted(step.params.items()))
        yield from named(value.outvars)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        yield jax.random.key_data(value)
    elif hasattr(value, "call_wrapped"):  # a custom derivative, which follows from its function
        yield None
    else:
        yield np.asarray(value) if hasattr(value, "__array__") and not is_traced(value) else value


def degrees(jaxpr: Jaxpr, of_inputs: list[int]) -> list[int]:
    """Whether each output is constant (0), affine (1) or neither (2), given that of each input."""
    known = {id(var): degree for var, degree in zip(jaxpr.invars, of_inputs, strict=True)}
    for step in jaxpr.eqns:
        name, given = step.primitive.name, [known.get(id(var), 0) for var in step.invars]
        if name == "jit":
            found = degrees(step.params["jaxpr"].jaxpr, given)
        else:
            widens = name == "convert_element_type" and step.params["new_dtype"] == np.float64
            scales = step.params.get("y") == 1 or (name == "div" and not given[1])
            if name in _LINEAR | _REARRANGING or widens or scales:
                degree = max(given)
            else:
                degree = sum(given) * (1 if name in ("mul", "dot_general") else 2)
            found = [min(degree, 2)] * len(step.outvars)
        known |= {id(var): degree for var, degree in zip(step.outvars, found, strict=True)}
    return [known.get(id(var), 0) for var in jaxpr.outvars]
