"""The plots draw the numbers that they claim to."""

import io

import numpy as np
import pytest

from jaxdiff.report.studies import box_plot, coverage_plot

pytestmark = pytest.mark.usefixtures("canvas")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def test_series_state_and_forecast(fit, monthly):
    observed, state, forecast = drawn(fit.plot(horizon=10.0)).lines
    np.testing.assert_array_equal(observed.get_ydata(), monthly)
    np.testing.assert_allclose(state.get_ydata(), fit.smooth()["mean"])
    span = (forecast.get_xdata()[-1] - monthly.index[-1].to_numpy()) / np.timedelta64(1, "D")
    assert span == pytest.approx(3652.5, abs=1)


def test_residuals(fit):
    axes = fit.plot_residuals()
    np.testing.assert_allclose(drawn(axes[0]).lines[0].get_ydata(), fit.residuals()[1:])


def test_model(fit):
    drift, volatility, density = fit.plot_model()
    x, b = drawn(drift).lines[1].get_data()
    np.testing.assert_allclose(b, fit.params["rate"] * (fit.params["mean"] - x))
    np.testing.assert_allclose(volatility.lines[0].get_ydata(), fit.params["sigma"])
    for line in density.lines:
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", ["fit", "contrast"])
def test_the_surface_is_lowest_at_the_estimate(kind, request):
    found = request.getfixturevalue(kind)
    lowest = drawn(found.plot_surface("rate", "sigma")).collections[0].get_paths()[0]
    assert lowest.contains_point((found.params["rate"], found.params["sigma"]))
    with pytest.raises(ValueError, match="two different parameters"):
        found.plot_surface("rate", "speed")


def test_study_plots_skip_what_a_method_lacks():
    estimates = {"a": {"rate": np.array([1, 2, 3, np.nan]), "sd": np.ones(4)}, "$b": {"rate": [4]}}
    axes = box_plot(estimates, {"a": {"rate": 2.5}, "$b": {}}).axes
    assert [drawn(ax).get_title() for ax in axes] == ["rate", "sd"]
    assert [line.get_segments()[0][0, 1] for line in axes[0].collections] == [2.5]

    (ax,) = coverage_plot({"a": {"rate": 0.9}}, {"a": 100}).axes
    interval = drawn(ax).collections[0].get_segments()[0][:, 1]
    np.testing.assert_allclose(interval, [0.8256, 0.9448], atol=1e-4)  # Wilson's, for 90 of 100
