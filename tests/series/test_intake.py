"""Input as people hold it gives the right numbers, or a message that names the cause."""

import datetime
import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxdiff.series import read_batch, read_series

VALUES = [3, 1, 4, 1, 5, 9, 2, 6]
GAPPED = [3, 1, np.nan, 1, 5, 9, 2, 6]
TIMES = [0.0, 1.0, 1.5, 4.0, 4.25, 5.0, 7.0, 8.0]


def dated(*args, **kwargs):
    index = pd.date_range(*args, **{"periods": 30} | kwargs)
    return pd.Series(np.sin(np.arange(len(index))), index)


def steps_of(series, path=0):
    return series.steps[series.paths[path]][1:]


@pytest.mark.parametrize(
    "y",
    [
        VALUES,
        tuple(VALUES),
        np.array(VALUES, dtype=np.uint8),
        np.array(VALUES, dtype=np.float32),
        np.array(VALUES, dtype=">f8"),
        jnp.array(VALUES),
        jnp.array(VALUES, dtype=jnp.bfloat16),
        pd.Series(VALUES, index=list("abcdefgh")),
        pd.DataFrame({"only": VALUES}),
        [decimal.Decimal(value) for value in VALUES],
        [str(value) for value in VALUES],
    ],
)
def test_containers(y):
    series, _ = read_series(y, dt=0.5)
    assert series.y.dtype == np.float64
    np.testing.assert_array_equal(series.y[:8], VALUES)
    assert (series.count, series.dt, series.steps) == (8, 0.5, None)


@pytest.mark.parametrize(
    "y",
    [
        [3, 1, None, 1, 5, 9, 2, 6],
        np.ma.masked_equal(VALUES, 4),
        pd.Series(GAPPED, dtype="Int64"),
        pd.Series(GAPPED, dtype="Float32"),
        pd.Series([3, 1, pd.NA, 1, 5, 9, 2, 6], dtype=object),
    ],
)
def test_missing_values(y):
    np.testing.assert_array_equal(read_series(y, dt=1)[0].y[:8], GAPPED)


@pytest.mark.parametrize("freq", ["MS", "ME", "BME", "BMS"])
@pytest.mark.parametrize("tz", [None, "Asia/Tokyo", "America/New_York"])
def test_months_are_regular(freq, tz):
    series, labels = read_series(dated("2019-11-01", freq=freq, tz=tz))
    assert (series.steps, labels.time_unit) == (None, "year")
    assert series.dt == pytest.approx(1 / 12, rel=1e-14)


@pytest.mark.parametrize(
    ("y", "unit", "dt", "name"),
    [
        (dated("1700", freq="YS", periods=500), None, 1.0, "year"),
        (dated("2000", freq="QE").to_period(), None, 0.25, "year"),
        (dated("2000", freq="MS"), "months", 1.0, "month"),
        (dated("2000", freq="W"), "day", 7.0, "day"),
        (dated("2000", freq="D"), None, 1 / 365.25, "year"),
        (dated("2021-03-20", freq="D", tz="Europe/Paris"), "D", 1.0, "day"),
        (dated("2021-03-27 12:00", freq="h", tz="Europe/Paris"), "h", 1.0, "hour"),
        (dated("2021-10-30 12:00", freq="h", tz="Europe/Paris"), None, 1 / 24, "day"),
        (dated("2021", freq="10ns"), None, 1e-8, "second"),
        (pd.Series(VALUES, pd.to_timedelta(range(8), unit="ms")), "ms", 1.0, "millisecond"),
        (pd.Series(VALUES, [datetime.date(2020, 1, d) for d in range(1, 9)]), "day", 1.0, "day"),
    ],
)
def test_date_indices(y, unit, dt, name):
    series, labels = read_series(y, time_unit=unit)
    assert (series.steps, labels.time_unit) == (None, name)
    assert series.dt == pytest.approx(dt, rel=1e-12)


@pytest.mark.parametrize("resolution", ["s", "ms", "us", "ns"])
def test_weekends_count_in_clock_time_but_not_with_dt(resolution):
    y = dated("2024-01-04", freq="B", periods=5, unit=resolution)
    np.testing.assert_allclose(steps_of(read_series(y, time_unit="day")[0]), [1, 3, 1, 1])
    series, _ = read_series(y, dt=1 / 252)
    assert (series.dt, series.steps) == (1 / 252, None)


def test_a_skipped_month_is_two_steps():
    y = dated("2020", freq="ME", periods=6).drop("2020-03-31")
    np.testing.assert_allclose(steps_of(read_series(y, time_unit="month")[0]), [1, 2, 1, 1])


def test_changing_utc_offsets():
    text = ["02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00"]
    times = [datetime.datetime.fromisoformat(f"2021-10-31T{stamp}") for stamp in text]
    series, _ = read_series(VALUES[:4], times=times, time_unit="minute")
    assert (series.dt, series.steps) == (30, None)


@pytest.mark.parametrize("start", ["2021-03-27 12:00", "2021-10-30 12:00"])
def test_zoneless_hours_across_a_clock_change_warn(start):
    with pytest.warns(UserWarning, match="daylight saving.*tz_localize"):
        read_series(dated(start, freq="h", tz="Europe/Paris").tz_localize(None))


@pytest.mark.parametrize(("freq", "periods"), [("MS", 30), ("D", 90), ("B", 70)])
def test_swapped_days_and_months_are_refused(freq, periods):
    y = dated("2020", freq=freq, periods=periods)
    y.index = pd.to_datetime(y.index.strftime("%d/%m/%Y"), format="mixed", dayfirst=False)
    with pytest.raises(ValueError, match="swapped"):
        read_series(y.sort_index())


@pytest.mark.parametrize("freq", ["D", "W", "MS"])
def test_seasonal_sampling_is_not_taken_for_a_swap(freq):
    y = dated("2015", end="2021", freq=freq, periods=None)
    y = y[y.index.month.isin([6, 7, 8])]
    assert read_series(y)[0].count == len(y)


@pytest.mark.parametrize("dt", [pd.Timedelta("90min"), "90min", pd.offsets.Minute(90)])
def test_a_duration_as_dt(dt):
    series, labels = read_series(VALUES, dt=dt, time_unit="hour")
    assert (series.dt, labels.time_unit) == (1.5, "hour")


@pytest.mark.parametrize("dt", ["1D", "D", pd.offsets.Day()])
def test_a_day_as_dt(dt):
    assert read_series(VALUES, dt=dt, time_unit="day")[0].dt == 1


@pytest.mark.parametrize(
    "y",
    [
        dated("2024-09-01", freq="h", periods=400, tz="UTC").tz_convert("America/Santiago"),
        dated("2021-03-20", freq="D", tz="Europe/Paris"),
        dated("2000", freq="MS"),
        pd.Series(VALUES, pd.to_timedelta(TIMES, unit="h")),
    ],
)
def test_arrow_and_polars_read_as_pandas_does(y):
    table = pa.table({"t": pa.array(y.index), "y": y.to_numpy(float)})
    arrow, polars = table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table)
    expected, labels = read_series(y)
    for series, other in (
        read_series(arrow.set_index("t")["y"]),
        read_series(arrow["y"], times=arrow["t"]),
        read_series(polars["y"], times=polars["t"]),
        read_series(polars.select("y"), times=polars["t"]),
    ):
        jax.tree.map(np.testing.assert_array_equal, series, expected)
        assert (other.time_unit, other.reading) == (labels.time_unit, labels.reading)


@pytest.mark.parametrize("revision", [np.eye(60)[0] * 1e-3, 1e-4])
def test_overlapping_downloads_are_refused(revision):
    y = dated("2020", periods=160)
    with pytest.raises(ValueError, match=r"20 rows.*overlap"):
        read_series(pd.concat([y[:120], y[100:] + revision]).sort_index(kind="stable"))


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (np.arange(5000, dtype=np.float32) * np.float32(0.1), 0.1),
        (np.round(np.arange(5000) / 1500, 7), 1 / 1500),
        (1.7e9 + np.arange(5000) * 1e-4, 1e-4),
        ((-2e9 + 8e5 * np.arange(5000)).astype(np.int32), 8e5),
        (1_700_000_000_000_000_000 + 3 * np.arange(5000), 3),
    ],
)
def test_rounded_regular_times_are_regular(times, dt):
    series, _ = read_series(np.sin(np.arange(5000)), times=times)
    assert series.steps is None
    assert series.dt == pytest.approx(dt, rel=1e-6)


def test_repeated_measurements_stay_and_copied_rows_go():
    times = [0, 1, 1, 2, 3, 3]
    np.testing.assert_array_equal(
        steps_of(read_series([1, 2, 2, 4, 5, 6], times=times)[0]), [1, 0, 1, 1, 0]
    )
    series, labels = read_series([1, 2, 2, 4, 5, 5], times=times)
    assert (series.count, series.dt, series.steps) == (4, 1, None)
    assert "2 rows repeat" in labels.notes[0]


def test_blank_rows_are_dropped():
    series, _ = read_series([*VALUES, np.nan], times=[*TIMES, np.nan])
    np.testing.assert_array_equal(steps_of(series), np.diff(TIMES))


def test_pooled_paths_keep_their_own_times_and_errors():
    series, _ = read_series(
        [VALUES, GAPPED[:4]], times=[TIMES, [10, 12, 14, 16]], y_sd=[0.5 + np.arange(8), [2] * 4]
    )
    assert series.paths == [slice(0, 8), slice(8, 12)]
    np.testing.assert_array_equal(steps_of(series, 0), np.diff(TIMES))
    np.testing.assert_array_equal(steps_of(series, 1), [2, 2, 2])
    np.testing.assert_array_equal(series.inputs["y_sd"][8:13], [2, 2, 1, 2, 1])
    assert series.dt == pytest.approx(14 / 10)


def test_pooled_dates_share_one_unit():
    series, labels = read_series([dated("2000", freq="MS"), dated("2010", freq="YS")])
    assert labels.time_unit == "year"
    np.testing.assert_allclose([steps_of(series, path)[0] for path in (0, 1)], [1 / 12, 1])


def test_a_members_bad_times_do_not_stop_its_batch():
    batch, labels = read_batch([dated("2000").rename("a"), dated("2000")[::-1].rename("b")])
    assert batch.dt[0] > 0 > batch.dt[1]
    assert labels.select(1).names == ("b",)


@pytest.mark.parametrize("timing", [{"dt": 0.5}, {"times": TIMES}, {"times": [TIMES, TIMES]}])
def test_traced_and_eager_input_agree(timing):
    ys = np.array([VALUES, GAPPED])
    for read, shaped in ((read_batch, ys), (read_series, list(ys))):

        def series(y, timing, read=read):
            return read(y, y_sd=0.1, **timing)[0]

        eager, traced = series(shaped, timing), jax.jit(series)(shaped, timing)
        jax.tree.map(np.testing.assert_allclose, eager, traced)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([], {"dt": 1}, "empty"),
        ([VALUES, []], {"dt": 1}, "Series 1.*empty"),
        ("data.csv", {"dt": 1}, "Read a file with pandas"),
        (set(VALUES), {"dt": 1}, "a list, an array"),
        ([1.0, np.nan, "n/a", 3.0], {"dt": 1}, "text.*'n/a' in row 2.*to_numeric"),
        (pd.Series(["1,5", "2,5"]), {"dt": 1}, "'1,5' in row 0.*decimal"),
        ([1.0, [2.0, 3.0]], {"dt": 1}, "mixes"),
        (np.array(VALUES) > 2, {"dt": 1}, "true/false"),
        (np.array(VALUES) * 1j, {"dt": 1}, "complex"),
        (dated("2020").index, {"dt": 1}, "dates"),
        (np.ones((2, 8)), {"dt": 1}, r"list\(y\).*fit_each"),
        (np.ones((8, 1)), {"dt": 1}, r"y\[:, 0\]"),
        (pd.DataFrame({"a": VALUES, "b": VALUES}), {"dt": 1}, "columns.*list.*fit_each"),
        (list(zip(TIMES, VALUES, strict=True)), {"dt": 1}, "pairs"),
        (VALUES, {}, "`dt`.*`times`"),
        (VALUES, {"dt": 1, "times": TIMES}, "not both"),
        (VALUES, {"dt": 0}, "dt > 0"),
        (VALUES, {"dt": np.nan}, "dt > 0"),
        (VALUES, {"dt": "0.5"}, "not a duration"),
        (VALUES, {"dt": pd.offsets.MonthBegin()}, "fixed length"),
        (dated("2020")[::-1], {"dt": 1}, "backwards.*sort_index"),
        (pl.DataFrame({"a": VALUES, "b": VALUES}), {"dt": 1}, "columns.*list.*fit_each"),
        (VALUES[:3], {"times": [20240130, 20240131, 20240201]}, "look like dates.*%Y%m%d"),
        (VALUES[:3], {"times": [202411.0, 202412, 202501]}, "look like dates.*%Y%m'"),
        (VALUES, {"times": np.float32(1.7e9 + 60 * np.arange(8))}, "float32"),
        (VALUES, {"times": np.float32(1.7e9 + 200 * np.arange(8)).astype(float)}, "float32"),
        (dated("2020"), {"y_sd": dated("2020-01-10") + 2}, "Align"),
        (VALUES, {"dt": np.diff(TIMES)}, "uneven"),
        (pd.Series(VALUES, TIMES), {}, "times=y.index"),
        (pd.Series(VALUES[:2], ["01/02/2020", "02/02/2020"]), {}, "text.*to_datetime"),
        (VALUES, {"times": TIMES[:5]}, "8 values but 5 times"),
        (VALUES, {"times": TIMES[::-1]}, "backwards.*ages"),
        (VALUES, {"times": np.arange(8, dtype=np.uint8)[::-1]}, "backwards"),
        (dated("2020")[::-1], {}, "backwards.*sort_index"),
        (VALUES, {"times": [0, 1, 2, 4, 3, 5, 6, 7]}, "out of order: 3 in row 4"),
        (VALUES, {"times": [0, 1, None, 3, 4, 5, 6, 7]}, "row 2 is missing"),
        (VALUES, {"times": np.ma.masked_equal(range(8), 2)}, "row 2 is missing"),
        (VALUES[:3], {"times": pd.to_datetime(["2020", None, "2022"])}, "row 1 is missing"),
        (VALUES, {"times": np.ones(8)}, "same time"),
        (
            dated("2021-10-31", freq="15min", tz="Europe/Paris").tz_localize(None),
            {},
            "daylight saving.*tz_localize",
        ),
        (dated("2020"), {"time_unit": "fortnight"}, "one of.*week"),
        ([VALUES, VALUES], {"times": [TIMES]}, "2 series.*1 items"),
        (VALUES, {"dt": 1, "y_sd": [1, 2]}, "8 rows"),
        (VALUES, {"dt": 1, "y_sd": np.arange(8) - 1}, "-1.0 in row 0"),
        (pd.Series(VALUES), {"dt": 1, "y_sd": pd.Series(VALUES)[::-1]}, "Align"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_series(y, **options)
