import jax
import numpy as np
import pytest

import jaxdiff as jd
from jaxdiff.series import as_batch, as_series
from jaxdiff.series.wild import WILD, missing_code, wild_rows

OU = jd.OrnsteinUhlenbeck


def spoilt(y, rows, by):
    y = y.copy()
    y[rows] += by
    return y


@pytest.mark.parametrize("rows", [[0], [1999], [700], [700, 701, 702], [0, 1, 900, 1500]])
@pytest.mark.parametrize("gapped", [False, True])
def test_leaps_away_and_back_are_found(simulated, rows, gapped):
    y = spoilt(simulated(0), rows, 30.0 * (-1.0) ** np.arange(len(rows)))
    y[[5, 699]] = np.nan if gapped else y[[5, 699]]
    series = as_series(y, dt=1.0)
    assert np.flatnonzero(wild_rows(series, WILD)).tolist() == rows
    assert np.flatnonzero(jax.jit(wild_rows)(series, WILD)).tolist() == rows


def test_jumps_growth_transients_and_new_paths_are_not_wild(simulated):
    y, rows = simulated(0), np.arange(2000)
    growth = np.exp(np.random.default_rng(0).normal(0.01, 0.1, 2000).cumsum())
    for tame in y + 30 * (rows > 900), growth, y + 300 * 0.2**rows, [y, y[:2] + 30, y]:
        assert not wild_rows(as_series(tame, dt=1.0), WILD).any()


@pytest.mark.parametrize(("method", "status"), [(None, "WILD_ROWS"), (jd.Contrast(), "CONVERGED")])
@pytest.mark.filterwarnings("ignore::jaxdiff.ConvergenceWarning")
def test_a_wild_row_gives_the_clean_answer_or_is_named(simulated, method, status):
    options, y = {"dt": 1 / 12, "method": method, "noise": jd.Gaussian(0.25)}, simulated(0)
    clean, statuses = jd.fit(OU, y, **options), set()
    for rows, by in ([0], 100.0), ([800, 801], 40.0), ([1999], 4.5):
        fit = jd.fit(OU, spoilt(y, rows, by), **options)
        statuses.add(fit.status)
        if fit.converged:
            assert (abs(fit.estimate - clean.estimate) < np.sqrt(np.diag(clean.cov))).all()
        else:
            assert fit.status == jd.Status.WILD_ROWS
            assert ", ".join(map(str, rows)) + "." in fit.advice
    assert statuses == {jd.Status[status]}


@pytest.mark.parametrize(
    ("code", "rows"), [(-999, [50]), (9999.9, [3, 4]), (-32768, slice(100, 400)), (0, [7, 900])]
)
def test_a_code_for_missing_is_named(simulated, code, rows):
    y = (simulated(0) + 15).astype(np.float32)
    y[rows] = code
    for verb in (lambda y, dt: jd.fit(OU, y, dt=dt)), jd.fit_nonparametric:
        with pytest.raises(ValueError, match=f"NaN. It is {code}, in row"):
            verb(y, dt=1.0)


def test_counts_and_saturation_hold_no_code(simulated):
    counts = np.random.default_rng(0).poisson(0.3, 2000).clip(0, 1)
    counts[[5, 50]] = 6
    tame = np.stack([counts, simulated(0).clip(4.5, 6.0), simulated(0) * 100 + 499])
    assert np.isnan(missing_code(as_batch(tame, dt=1.0))).all()
