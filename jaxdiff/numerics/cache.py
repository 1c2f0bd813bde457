"""Compiled programs on disk, so that a new process need neither trace nor compile them."""

import contextlib
import functools
import hashlib
import itertools
import os
import platform
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import optax
import platformdirs

VARIABLE = "JAXDIFF_CACHE"
MOST_BYTES = 2**29

_WRITES = itertools.count()
_PRUNE_EVERY = 32  # writes, since listing a full folder takes as long as a small compilation


def read(key: str) -> bytes | None:
    """What was written under `key`, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        if path := _path(key):
            stored = path.read_bytes()
            checksum, content = stored[:32], stored[32:]
            if hashlib.sha256(content).digest() == checksum:
                with contextlib.suppress(OSError):
                    path.touch()
                return content
    return None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if path := _path(key):
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(content).digest() + content)
            os.replace(file.name, path)
            if next(_WRITES) % _PRUNE_EVERY == 0:
                _prune(path.parent)


def _path(key: str) -> Path | None:
    setting, config = os.environ.get(VARIABLE), jax.config.values
    # Users who have set up JAX's own cache, or switched it off, have said what they want.
    decided = config["jax_compilation_cache_dir"] or not config["jax_enable_compilation_cache"]
    if setting == "off" or decided:
        return None
    folder = Path(setting or platformdirs.user_cache_dir("jaxdiff")).expanduser() / "programs"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Loading a program runs it, so nobody else may have had a hand in the folder.
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o077):
        return None
    return folder / hashlib.sha256((_environment() + key).encode()).hexdigest()


def _prune(folder: Path) -> None:
    """Drop the programs that have gone unused for longest."""
    files = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda f: -f[0].st_mtime)
    totals = itertools.accumulate(status.st_size for status, _ in files)
    for total, (_, path) in zip(totals, files, strict=True):
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


@functools.cache
def _environment() -> str:
    """All that a program depends on besides its key: the source, the compiler and the machine."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    processor, description = platform.processor(), Path("/proc/cpuinfo")
    if description.exists():  # a cluster's nodes share a home folder, but not an instruction set
        lines = description.read_text().splitlines()
        processor = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    versions = jax.__version__, jax.lib.__version__, eqx.__version__, optax.__version__
    machine = platform.python_version(), platform.machine(), processor, os.environ.get("XLA_FLAGS")
    return repr((source.hexdigest(), versions, machine))
