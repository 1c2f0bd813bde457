"""Programs are kept on disk and in memory, and whatever goes wrong there costs only time."""

import functools
import hashlib
import os
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from jaxdiff.numerics import cache, compiling, program

X = np.arange(3.0)
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@compiling.compiled
def scaled(x, factor):
    return {"product": factor * x, "factor": factor}


def forget():
    """Drop the loaded programs, as a new process would find them."""
    compiling._program.cache_clear()


def check(factor=2):
    found = scaled(X, factor)
    np.testing.assert_array_equal(found["product"], factor * X)
    assert found["factor"] == factor


@pytest.fixture
def configure():
    before = {}

    def update(name, value):
        before.setdefault(name, jax.config.values[name])
        jax.config.update(name, value)
        compilation_cache.reset_cache()

    yield update
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, configure):
    """An empty cache, on disk and in memory, that leaves the other tests' programs loaded."""
    configure("jax_compilation_cache_dir", None)
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    empty = functools.lru_cache(**compiling._program.cache_parameters())(compiling.Program)
    monkeypatch.setattr(compiling, "_program", empty)
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compilations(monkeypatch):
    """Whether each compilation so far was optimised."""
    log, original = [], compiling.Program._compile

    def logged(self, lowered, optimised):
        log.append(optimised)
        return original(self, lowered, optimised)

    monkeypatch.setattr(compiling.Program, "_compile", logged)
    return log


def test_a_second_load_compiles_nothing(compilations):
    check()
    forget()
    check()
    assert len(compilations) == 1
    check(3)
    assert len(compilations) == 2


SCRIPT = """
import jax, numpy as np
from jaxdiff.numerics.compiling import compiled
with jax.log_compiles():
    print(compiled(jax.numpy.cumsum)(np.arange(3.0)))
"""


def test_a_second_process_compiles_nothing(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    first, second = (
        subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stdout == second.stdout == "[0. 1. 3.]\n"
    assert "Compiling" in first.stderr
    assert second.stderr == ""


def test_another_version_does_not_share_programs(compilations, monkeypatch):
    check()
    forget()
    monkeypatch.setattr(jax, "__version__", "0.0.1")
    monkeypatch.setattr(cache, "_environment", cache._environment.__wrapped__)
    check()
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[: len(stored) // 2],
        lambda stored: stored[:-100] + bytes([stored[-100] ^ 1]) + stored[-99:],
        lambda stored: hashlib.sha256(b"no program").digest() + b"no program",
    ],
    ids=["empty", "cut short", "one bit", "right checksum"],
)
def test_a_damaged_file_is_replaced(folder, compilations, damage):
    check()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        forget()
        check()
        assert len(compilations) == 2


@posix
def test_a_folder_open_to_others_is_neither_read_nor_written(folder, compilations):
    check()
    (file,) = folder.iterdir()
    assert (folder.stat().st_mode | file.stat().st_mode) & 0o077 == 0
    folder.chmod(0o770)
    forget()
    check()
    check(3)
    assert len(compilations) == 3
    assert list(folder.iterdir()) == [file]


def test_a_location_that_cannot_be_made_costs_only_time(folder, compilations):
    folder.parent.write_text("a file in the way")
    check()
    forget()
    check()
    assert len(compilations) == 2


@posix
def test_a_read_only_folder_is_still_read(folder, compilations):
    check()
    folder.chmod(0o500)
    forget()
    check()
    check(3)
    assert len(compilations) == 2


def test_the_default_is_the_users_cache_folder_unless_it_is_off(tmp_path, monkeypatch):
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda name: str(tmp_path / name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(cache.VARIABLE, "off")
    check()
    assert not any(tmp_path.iterdir())
    monkeypatch.delenv(cache.VARIABLE)
    check(3)
    assert any((tmp_path / "jaxdiff" / "programs").iterdir())


def test_a_users_own_jax_cache_is_left_alone(tmp_path, folder, configure):
    configure("jax_compilation_cache_dir", str(tmp_path / "own"))
    settings = dict(jax.config.values)
    cache.write("key", b"program")
    assert cache.read("key") is None
    assert not folder.parent.exists()
    assert jax.config.values == settings


def test_switching_off_jaxs_cache_switches_off_this_one(folder, configure):
    configure("jax_enable_compilation_cache", False)
    cache.write("key", b"program")
    assert not folder.parent.exists()


def test_the_files_unused_for_longest_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    monkeypatch.setattr(cache, "_PRUNE_EVERY", 1)
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(cache._path(key), (age, age))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 3500


def test_loaded_programs_are_bounded_and_come_back_from_disk(compilations, monkeypatch):
    assert compiling._program.cache_info().maxsize == compiling.MOST_LOADED
    monkeypatch.setattr(compiling, "_program", functools.lru_cache(2)(compiling.Program))
    client = jax.devices()[0].client
    before = len(client.live_executables())
    for factor in [*range(6), 0]:
        check(factor)
    assert len(client.live_executables()) <= before + 2
    assert len(compilations) == 6


def test_a_hasty_program_is_optimised_after_its_patience(compilations, monkeypatch):
    ticks = iter(np.cumsum([0, 1] * 11))  # 1 s to compile, and 1 s for each run
    with monkeypatch.context() as patch:
        patch.setattr(program, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
        patch.setattr(program.Program, "hasty_seconds", program._GRACE - 2.5)
        for _ in range(3):
            check()
        assert compilations == [False]
        monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)  # in the foreground
        check()
    assert compilations == [False, True]
    forget()
    check()
    assert compilations == [False, True]


def test_heavy_work_is_optimised_at_once(compilations):
    scaled(X, 2, work=1e9)
    assert compilations == [True]


def test_an_option_that_xla_has_dropped_is_left_out(compilations, monkeypatch):
    monkeypatch.setitem(program._OPTIONS, "xla_cpu_long_gone", True)
    check()
    assert compilations == [False]
