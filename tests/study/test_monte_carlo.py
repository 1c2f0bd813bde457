import os
import pickle
import socket
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import jaxdiff as jd
from jaxdiff.__main__ import main
from jaxdiff.study.design import described
from jaxdiff.study.workloads import WORKLOADS

OU = WORKLOADS["ou"]
NOISE, KEY = jd.Gaussian(OU.noise_sd), jax.random.key(0)
EULER = {"euler": jd.Contrast(jd.Euler())}


def run(replications, methods=EULER, **changes):
    options = {"n": 2000, "dt": 1.0, "key": KEY, "fixed": OU.fixed, "progress": False} | changes
    return jd.monte_carlo(OU.model, NOISE, replications=replications, methods=methods, **options)


def test_the_main_job(tmp_path, capsys):
    main(["--replications", "96", "--output", str(tmp_path / "new")])
    assert "fits/s" in capsys.readouterr().out
    assert (tmp_path / "new" / "ou.png").stat().st_size > 5000
    table = np.genfromtxt(tmp_path / "new" / "ou.csv", delimiter=",", names=True)
    hermite, euler, exact = table["rmse"].reshape(3, 2)
    assert (3 * hermite < euler).all()
    np.testing.assert_allclose(hermite, exact, rtol=0.01)


def test_a_study_is_simulate_then_fit_each():
    study = run(20, EULER | {"first": lambda y, dt: {"y0": y[0]}})
    ys = jd.simulate(OU.model, NOISE, n=2000, dt=1.0, key=KEY, paths=20).y
    fits = jd.fit_each(
        jd.OrnsteinUhlenbeck, ys, dt=1.0, noise=NOISE, fixed=OU.fixed, method=EULER["euler"]
    )
    np.testing.assert_allclose(study.fits["euler"].estimate, fits.estimate, rtol=1e-8)
    np.testing.assert_allclose(study.fits["first"].params["y0"], ys[:, 0])

    errors, row = fits.params["rate"] - 0.7, study.summary().loc["euler", "rate"]
    expected = errors.mean(), errors.std(ddof=1) / np.sqrt(20), np.sqrt(np.mean(errors**2))
    np.testing.assert_allclose(row[["bias", "bias_se", "rmse"]], expected)


def test_only_the_simulated_model_or_a_named_truth_is_scored():
    def guess(y, dt):
        if y[0] > 0.2:
            raise RuntimeError("too high")
        return {"rate": 1.0, "sigma": 1.0}

    wrong = {"model": jd.BrownianMotion, "method": EULER["euler"], "fixed": None}
    study = run(16, {"wrong": wrong, "guess": guess}, truth={"rate": 0.7})
    table = study.summary()
    assert table["bias"].dropna().to_dict() == {("guess", "rate"): pytest.approx(0.3)}
    assert (
        0
        < table.loc[("guess", "rate"), "failures"]
        == study.statuses().loc["guess", "RuntimeError: too high"]
    )


def test_parts_join_and_mismatches_are_refused():
    first, second = run(range(5)), pickle.loads(pickle.dumps(run(range(5, 21))))
    np.testing.assert_allclose(
        second.join(first).fits["euler"].estimate, run(21).fits["euler"].estimate, rtol=1e-8
    )
    with pytest.raises(ValueError, match="two parts"):
        first.join(run(range(4, 6)))
    for changes in {"key": jax.random.key(1)}, {"dt": 1.0 + 1e-9}, {"fixed": {"mean": 1e-12}}:
        with pytest.raises(ValueError, match="differ in"):
            first.join(run(range(5, 7), **changes))


def test_functions_and_formulas_that_differ_do_not_join():
    def study(replications, factor):
        return run(replications, {"own": lambda y, dt: {"mean": factor * y.mean()}})

    assert len(study(range(2), 1).join(study(range(2, 4), 1)).replications) == 4
    with pytest.raises(ValueError, match="differ in methods"):
        study(range(2), 1).join(study(range(2, 4), 2))
    assert described(optax.adam(0.1)) == described(optax.adam(0.1)) != described(optax.adam(0.2))

    def model(power):
        class Own(jd.OrnsteinUhlenbeck):
            def drift(self, x):
                return -self.rate * x**power

        return Own(1.0, 0.0, 1.0)

    assert described(model(1)) == described(model(1)) != described(model(3))


def test_labels_truths_and_failures_are_each_methods_own(canvas):
    def partly(y, dt):
        return {"rate": y[0], ("a", 1): y[0] if y[0] > 0 else None}

    held = {"method": EULER["euler"], "fixed": {"sigma": 0.3}, "truth": {"rate": 0.5}}
    study = run(16, {("held", 1): held, "own": partly}, truth={"rate": 0.7})
    assert study.fits["held", 1].names == ("rate",)
    failures = study.summary()["failures"].to_dict()
    assert failures["own", "rate"] == 0 < failures["own", ("a", 1)] < 16
    assert study.statuses().index.tolist() == [("held", 1), "own"]
    lines = study.plot().axes[0].collections
    assert [line.get_segments()[0][0, 1] for line in lines] == [0.5, 0.7]
    assert len(study.plot_coverage().axes) == 1


def test_unknown_keywords_and_truths_are_refused():
    own = {"own": lambda y, dt: {"mean": y.mean()}}
    with pytest.raises(TypeError, match="fxed"):
        run(2, own, fxed={})
    for methods in own, EULER:
        with pytest.raises(ValueError, match="rte"):
            run(2, methods, truth={"rte": 1.0})


def test_an_interrupted_study_keeps_what_it_finished():
    calls = []

    def impatient(y, dt):
        calls.append(None)
        if len(calls) > 40:
            raise KeyboardInterrupt
        return {"mean": y.mean()}

    study = run(1000, EULER | {"own": impatient}, chunk=16)
    assert study.replications.tolist() == list(range(32))
    np.testing.assert_array_equal(
        study.fits["euler"].estimate, run(32, chunk=16).fits["euler"].estimate
    )


def test_a_request_too_large_is_refused_with_the_size_that_fits():
    with pytest.raises(MemoryError, match=r"at most [\d,]+"):
        run(4 * 10**9)


WORKER = """
import sys
import jax
rank, processes, address, output = int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]
if processes > 1:
    jax.distributed.initialize(address, processes, rank, coordinator_bind_address=address,
                               cluster_detection_method="deactivate")
import numpy as np
import jaxdiff as jd
from jaxdiff.study.workloads import WORKLOADS
ou = WORKLOADS["ou"]
study = jd.monte_carlo(ou.model, jd.Gaussian(ou.noise_sd), n=2000, dt=1.0, replications=11, chunk=3,
                       key=jax.random.key(0), fixed=ou.fixed,
                       methods={"euler": jd.Contrast(jd.Euler())})
assert jax.device_count() == 2
np.save(output, study.fits["euler"].estimate)
"""


@pytest.mark.parametrize(("devices", "processes"), [(2, 1), (1, 2)])
def test_results_do_not_depend_on_chunks_devices_or_processes(tmp_path, devices, processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    outputs = [tmp_path / f"{rank}.npy" for rank in range(processes)]
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, str(rank), str(processes), address, output],
            env=environment,
        )
        for rank, output in enumerate(outputs)
    ]
    try:
        assert [worker.wait(timeout=400) for worker in workers] == [0] * processes
    finally:
        for worker in workers:
            worker.kill()
    for output in outputs:
        np.testing.assert_allclose(np.load(output), run(11).fits["euler"].estimate, rtol=1e-7)
