from types import SimpleNamespace

import jax
import pytest

from jaxdiff.numerics import batching


@pytest.mark.parametrize("stats", [None, {}, {"bytes_limit": 123}])
def test_a_device_need_not_know_its_memory(monkeypatch, stats):
    monkeypatch.setattr(batching, "workers", lambda: [SimpleNamespace(memory_stats=lambda: stats)])
    assert batching.device_memory() == (123 if stats else batching._host_memory())


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/job/step", "job/memory.max"),
        ("4:memory:/job/step", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_memory_limit_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / "cgroup").write_text(f"5:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(batching, "_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(batching, "_CGROUP_ROOT", tmp_path)
    assert batching._host_memory.__wrapped__() == 1_000_000


def test_workers_run_in_the_callers_context():
    def job(_):
        return jax.enable_x64.value, jax.default_matmul_precision.value

    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        assert set(batching.map_chunks(job, range(4), 1)) == {(False, "highest")}
