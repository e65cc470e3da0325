import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline

from neurodx.learn.composed import Composed
from neurodx.learn.jfss import JFSS
from neurodx.learn.kernel_ridge import KernelRidgeRegressor, _fit_mixing_weight
from neurodx.learn.linear import LeastSquaresLDA
from neurodx.learn.matrices import PENALTIES, fit_ridge_loo
from neurodx.learn.rules import FourierRule
from neurodx.learn.selectors import MRMR


@given(st.integers(0, 999), st.sampled_from([5, 60]), st.sampled_from([1, 3]))
def test_grouped_leave_one_out_matches_ridge_cv(seed, features, repeats):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, features))
    y = x[:, 0] + rng.normal(size=30)
    y -= y.mean()
    oracle = RidgeCV(PENALTIES * 30 * x.var(axis=0).sum(), store_cv_results=True).fit(x, y)
    participant = np.repeat(np.arange(30), repeats)
    weight = np.full(len(participant), 1 / repeats)
    coefficients, loo_predictions = fit_ridge_loo(
        x[participant], y[participant, None], weight, participant
    )
    assert_allclose(coefficients[:, 0], [*oracle.coef_, oracle.intercept_], atol=1e-6)
    assert np.mean((loo_predictions[:, 0] - y[participant]) ** 2) == pytest.approx(
        -oracle.best_score_
    )


@given(st.integers(0, 999))
def test_fourier_contributions_sum_to_the_score(seed):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-3, 3, (9, 4)) * (np.arange(9) > 0)[:, None]
    frequencies = rng.normal(size=(4, 7))
    weights, (cosines, sines) = rng.normal(size=4), rng.normal(size=(2, 7))
    expected = z @ weights + np.cos(z @ frequencies) @ cosines + np.sin(z @ frequencies) @ sines + 2
    assert_allclose(
        FourierRule(weights, frequencies, cosines, sines, 2).score_rows(z).score, expected
    )


def test_it_learns_a_curve_as_well_as_the_exact_kernel():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1400, 6))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, 0.5, 1400)
    exact = KernelRidge(0.1, kernel="rbf", gamma=0.5 / 6)
    actual_r2, exact_r2 = (
        r2_score(y[400:], model.fit(x[:400], y[:400]).predict(x[400:]))
        for model in (KernelRidgeRegressor(), exact)
    )
    assert actual_r2 > max(exact_r2 - 0.02, 0.7)


def test_selectors_work_in_a_pipeline_and_a_grid_equals_its_fits():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 20)), np.arange(150) % 3
    x[:, :2] += 3 * np.eye(3)[y, :2]
    for selector in (JFSS(0.5), MRMR(2)):
        pipeline = make_pipeline(selector, LogisticRegression()).fit(x, y)
        assert pipeline.score(x, y) > 0.85
        assert selector.transform(x).shape[1] < 8
    grid = [{"selector__fraction": fraction, "classifier__rho": 2} for fraction in (0.1, 0.5)]
    for values, fitted in zip(
        grid, Composed(JFSS(), LeastSquaresLDA()).fit_grid(grid, x, y), strict=True
    ):
        expected = Composed(JFSS(), LeastSquaresLDA()).set_params(**values).fit(x, y)
        assert_allclose(fitted.decision_function(x), expected.decision_function(x))


@pytest.mark.parametrize(("row_count", "expected"), [(40, 0.5), (40_000, 0.9)])
def test_the_mixing_weight_leaves_one_half_only_with_evidence(row_count, expected):
    noise, difference = np.random.default_rng(0).normal(size=(2, row_count, 1)) * [[[1]], [[0.2]]]
    prior_sd, weight = KernelRidgeRegressor.mixing_prior_sd, np.ones(row_count)
    mixing = _fit_mixing_weight(difference, 0.9 * difference + noise, weight, prior_sd)
    assert mixing == pytest.approx(expected, abs=0.06)
