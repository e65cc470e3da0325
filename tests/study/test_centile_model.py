"""The numerical parts of a normative model, against independent oracles and simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from neurodx.study.data.cohort import to_covariate_array
from neurodx.study.data.hemispheres import find_bilateral_pairs
from neurodx.study.normative.centile_model import fit_centile_model
from neurodx.study.normative.distribution import Distribution, PowerTransform, fit_shape
from neurodx.study.normative.mixed_model import Design, fit_mixed_model
from tests.study.normative_tables import FEATURES, compute_tail_percentages, simulate_controls

SEEDS = st.integers(0, 2**16)


def get_covariates(table):
    return {name: to_covariate_array(table[name]) for name in ("age", "sex", "site", "tiv")}


def score_held_out(train, test, uses_tiv=True):
    model = fit_centile_model(
        train[FEATURES].to_numpy(), get_covariates(train), np.full(10, uses_tiv)
    )
    return model.predict_distribution(get_covariates(test), len(test)).compute_z(
        test[FEATURES].to_numpy()
    )


@given(SEEDS, st.integers(1, 6))
def test_the_mixed_model_equals_dense_bayesian_regression(seed, site_count):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([np.ones(30), rng.normal(size=(30, 2))])
    design = Design(matrix, rng.integers(0, site_count, 30), site_count)
    y, weight = rng.normal(size=(30, 2)), rng.uniform(0, 3, (30, 2)) * (rng.random((30, 2)) > 0.2)
    prior, site_prior = rng.uniform(0.1, 5, (2, 3)), rng.uniform(0.1, 5, 2)
    model = fit_mixed_model(design, y, weight, prior, site_prior)
    test = Design(matrix, rng.integers(-1, site_count, 30), site_count)
    x, x_test = (np.hstack([matrix, np.eye(site_count + 1)[d.site]]) for d in (design, test))
    for column in range(2):
        variances = np.append(prior[column], [site_prior[column]] * (site_count + 1))
        covariance = np.linalg.inv(x.T * weight[:, column] @ x + np.diag(1 / variances))
        mean = x_test @ covariance @ x.T @ (weight * y)[:, column]
        np.testing.assert_allclose(model.predict_mean(test)[:, column], mean, atol=1e-9)
        np.testing.assert_allclose(
            model.predict_variance(test)[:, column], np.diag(x_test @ covariance @ x_test.T)
        )


@given(SEEDS)
def test_values_and_z_scores_are_monotone_inverses(seed):
    rng = np.random.default_rng(seed)
    transform = PowerTransform(
        rng.uniform(1, 9, 5), np.linspace(0, 2, 5), np.ones(5), np.full(5, 0.3), np.full(5, -np.inf)
    )
    distribution = Distribution(
        transform,
        *rng.uniform(0.5, 1, (2, 1, 5)),
        rng.uniform(8, 99, (1, 5)),
        rng.normal(0, 0.1, (4, 5)),
    )
    z = np.linspace(-4, 4, 17)[:, None] * np.ones(5)
    values = distribution.compute_values(z)
    assert (np.diff(values, axis=0) > 0).all()
    np.testing.assert_allclose(distribution.compute_z(values), z, atol=1e-6)


@pytest.mark.parametrize("df", [10, 30, 1000])
def test_a_symmetric_distribution_is_students_t(df):
    identity = PowerTransform(*np.array([[1.0], [1.0], [0.0], [1.0], [-np.inf]]))
    distribution = Distribution(identity, np.zeros(1), np.ones(1), np.full(1, df), np.zeros((4, 1)))
    t = np.linspace(-6, 6, 25)
    expected = stats.norm.ppf(stats.t.cdf(t, df))
    np.testing.assert_allclose(distribution.compute_z(t[:, None])[:, 0], expected, atol=0.02)


def test_the_shape_of_a_sinh_arcsinh_sample_is_recovered():
    normal = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    residuals = -0.2 + 0.7 * np.sinh((np.arcsinh(normal) + 0.25) / 0.8)
    expected = [-0.2, np.log(0.7), 0.25, np.log(0.8)]
    np.testing.assert_allclose(fit_shape(residuals)[:, 0], expected, atol=0.07)


@pytest.mark.parametrize(
    ("row_count", "sites", "site_sd"),
    [(30, "A", 0), (40, "A", 0), (40, "ABCD", 0.05), (400, "ABCDEF", 0.05), (400, "ABC", 1.0)],
)
def test_held_out_controls_are_calibrated_at_every_age(row_count, sites, site_sd):
    test = simulate_controls(600, 99, sites, site_sd)
    references = (simulate_controls(row_count, seed, sites, site_sd) for seed in range(15))
    z = np.stack([score_held_out(train, test) for train in references], axis=1)
    np.testing.assert_allclose(compute_tail_percentages(z), 5, atol=1.2)
    for low in (20, 42, 64):
        tails = compute_tail_percentages(z[test["age"].between(low, low + 22)])
        np.testing.assert_allclose(tails, 5, atol=2.5)


def test_missing_cells_and_gross_outliers_hardly_change_the_scores():
    train, test = simulate_controls(600), simulate_controls(300, 1)
    expected = score_held_out(train, test)
    train[FEATURES] = train[FEATURES].mask(np.random.default_rng(0).random((600, 10)) < 0.2)
    train.loc[:2, FEATURES] *= 4
    assert np.median(np.abs(score_held_out(train, test) - expected)) < 0.08


def test_tiv_affects_only_the_features_that_use_it():
    train, test = simulate_controls(200), simulate_controls(50, 1)
    larger = test.assign(tiv=1.2 * test["tiv"])
    assert (score_held_out(train, larger) < score_held_out(train, test))[:, :4].all()
    unaffected = (score_held_out(train, table, uses_tiv=False) for table in (test, larger))
    np.testing.assert_allclose(*unaffected, atol=1e-6)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("Lingual_L_gm", "Lingual_R_gm"),
        ("Lateral_Ventricle_L", "Lateral_Ventricle_R"),
        ("Left-Hippocampus", "Right-Hippocampus"),
        ("lh_lingual_thickness", "rh_lingual_thickness"),
        ("Lhippo", "Rhippo"),
        ("lHip_GM_Vol", "rHip_GM_Vol"),
        ("Volume of thalamus (left)", "Volume of thalamus (right)"),
    ],
)
def test_left_and_right_features_are_paired(left, right):
    assert find_bilateral_pairs(["lesions", right, left]).tolist() == [[2, 1]]
