"""A study's settings as text, to compare studies that were run apart."""

import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax

from ..fields import Parametrised
from ..formulas import Formulas


def described(value: Any, within: tuple[int, ...] = ()) -> str:
    """Exact for numbers. A function is its code, and the values that the code reads."""
    if id(value) in within:
        return "..."
    part = functools.partial(described, within=(*within, id(value)))
    if eqx.is_array(value):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return repr((jax.random.key_data(value) if is_key else value).tolist())
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{key!r}: {part(v)}" for key, v in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(part, value)) + "]"
    if isinstance(value, set | frozenset):
        return repr(sorted(map(part, value)))
    if isinstance(value, functools.partial):
        return part((value.func, value.args, value.keywords))
    if inspect.ismethod(value):
        return part((value.__func__, value.__self__))
    if inspect.iscode(value):
        return part((value.co_code, value.co_consts, value.co_names))
    if inspect.isfunction(value):
        read = inspect.getclosurevars(value)
        # Another module's functions are a library's, whose names will do.
        own = {
            name: found
            for name, found in read.globals.items()
            if not callable(found) or getattr(found, "__module__", None) == value.__module__
        }
        whole = part(
            (value.__code__, value.__defaults__, value.__kwdefaults__, read.nonlocals, own)
        )
        return f"{value.__name__}#{hashlib.sha256(whole.encode()).hexdigest()[:16]}"
    if inspect.isclass(value) or inspect.ismodule(value):
        return value.__name__
    if type(value).__repr__ is object.__repr__ or isinstance(value, eqx.Module):
        is_whole = isinstance(value, Parametrised) and not getattr(value, "unknown", ())
        formulas = f"#{Formulas.of(value).digest!s:.16}" if is_whole else ""
        return type(value).__name__ + formulas + part(getattr(value, "__dict__", {}))
    return repr(value).partition(" at 0x")[0]
