import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.decomposition import PCA
from sklearn.linear_model import LassoLars
from sklearn.metrics import mutual_info_score, roc_auc_score

from neurodx.learn import components, linear, selectors
from neurodx.learn.base import TrainingData
from neurodx.learn.composed import Composed
from neurodx.learn.imsf import IMSF
from neurodx.learn.jfss import JFSS
from neurodx.learn.matrices import center_and_weight
from neurodx.learn.simple_mkl import SimpleMKL
from tests.support.simulations import corrupt_sample, simulate_linear_data


def make_training_data(sample):
    rows, columns = sample.x.shape
    return TrainingData(sample.x, sample.is_case, np.ones(rows), np.zeros(columns, int))


def test_mrmr_follows_the_greedy_rule():
    training = make_training_data(simulate_linear_data(train_rows=200, features=25).train)
    levels = np.digitize(training.z, [-0.5, 0.5]).T

    def compute_information(a, b):
        table = np.zeros((3, 3))
        np.add.at(table, (a, b), np.round(training.class_weight * 1e8))
        return mutual_info_score(None, None, contingency=table)

    def compute_mrmr_score(j):
        redundancy = [compute_information(levels[j], levels[other]) for other in selected]
        return compute_information(levels[j], training.is_case * 1) - np.mean(redundancy or [0])

    selected = []
    for _ in range(5):
        selected.append(max(set(range(25)) - set(selected), key=compute_mrmr_score))
    assert set(np.flatnonzero(selectors.MRMR(5).fit_selection(training).columns)) == set(selected)


def test_principal_components_are_scikit_learns():
    training = make_training_data(simulate_linear_data(train_rows=100, features=12).train)
    actual = components.PrincipalComponents(3).fit_selection(training).encoder.transform(training.z)
    assert_allclose(abs(actual), abs(PCA(3).fit_transform(training.z.clip(-3, 3))), atol=1e-8)


def test_the_lasso_selector_keeps_the_support_of_the_lars_path():
    training = make_training_data(simulate_linear_data(train_rows=120, features=30).train)
    design, target, *_ = center_and_weight(training.z, training.y, training.class_weight)
    penalty = 0.5 * np.abs((training.class_weight * training.y) @ training.z).max()
    expected = LassoLars(penalty / 120, fit_intercept=False).fit(design, target).coef_ != 0
    assert 0 < expected.sum() < 30
    assert (selectors.LassoSelector(0.5).fit_selection(training).columns == expected).all()


@pytest.mark.parametrize(
    ("denoiser", "max_error"), [(selectors.RobustPCA(), 1.2), (selectors.RLDADenoiser(), 2.5)]
)
def test_denoisers_remove_corrupted_cells(denoiser, max_error):
    """The corruption averages 7.5. RLDA has twice the penalty on errors, so it removes less."""
    clean = simulate_linear_data(train_rows=150, features=40).train
    training = make_training_data(corrupt_sample(clean, "cells"))
    corrupted = training.z != clean.x
    cleaned = denoiser.fit_selection(training).cleaned
    assert np.abs(cleaned - clean.x)[corrupted].mean() < max_error


@pytest.mark.parametrize(
    "selector", [selectors.RANSAC(), selectors.FeaturesThenSamples()], ids=repr
)
def test_sample_selectors_prefer_to_drop_mislabelled_rows(selector):
    sample = corrupt_sample(simulate_linear_data(effect=1.0, features=30).train, "flips")
    dropped = ~selector.fit_selection(make_training_data(sample)).rows
    assert dropped[sample.is_corrupted].mean() > 0.7
    assert dropped[~sample.is_corrupted].mean() < 0.05


@pytest.mark.parametrize("sparse", [linear.SparseSVM, linear.SparseRegression, IMSF])
def test_a_fraction_of_one_is_where_selection_starts(sparse):
    train = simulate_linear_data(train_rows=100, features=30).train
    balanced = np.argsort(train.is_case, kind="stable")[:62]
    x, is_case = train.x[balanced], train.is_case[balanced]
    assert not sparse(1.02).fit(x, is_case).result_.selected.any()
    assert sparse(0.9).fit(x, is_case).result_.selected.any()


def test_a_composed_classifier_reports_choices_in_the_original_order():
    train = corrupt_sample(simulate_linear_data(train_rows=200, features=60).train, "rows")
    selector_fit = JFSS().fit(train.x, train.is_case).result_
    composed = Composed(JFSS(), linear.SparseRegression(0.5)).fit(train.x, train.is_case)
    contributions = composed.rule_.score_rows(train.x).contributions
    assert np.array_equal(composed.result_.kept, selector_fit.kept)
    assert np.array_equal(composed.result_.selected, contributions.any(axis=0))
    assert (
        0
        < composed.result_.selected.sum()
        == (composed.result_.selected & selector_fit.selected).sum()
    )


def test_imsf_matches_bfgs():
    train = simulate_linear_data(train_rows=60, features=6).train
    x, y = train.x.copy(), 2.0 * train.is_case - 1
    x[:25, 3:] = np.nan
    model = IMSF(0.3).fit(x, train.is_case, modalities=np.arange(6) // 3)
    z = np.nan_to_num((x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0))
    task = (np.arange(60) >= 25).astype(int)
    group = 2 * task + train.is_case
    c = 0.5 / np.bincount(group)[group]
    slopes = [(c * y * (task == index)) @ z for index in (0, 1)]
    penalty = 0.3 * np.linalg.norm(slopes, axis=0).max()

    def compute_scores(point):
        u, v, intercepts = point[:6], point[6:18].reshape(2, 6), point[18:]
        return (z * (u * v)[task]).sum(axis=1) + intercepts[task]

    def compute_objective(point):
        # Hadamard parametrisation: |w| is the minimum of (u^2 + |v|^2) / 2 over w = u v.
        return (c @ (compute_scores(point) - y) ** 2 + penalty * point[:18] @ point[:18]) / 2

    start = np.random.default_rng(0).normal(size=20)
    solution = minimize(compute_objective, start, jac="3-point", tol=1e-8)
    assert_allclose(model.decision_function(x), compute_scores(solution.x), atol=2e-3)


def test_simple_mkl_gives_its_weight_to_the_kernels_that_separate():
    x = np.random.default_rng(0).normal(size=(400, 4))
    inside = (x[:, :2] ** 2).sum(axis=1) < 1.4
    model = SimpleMKL().fit(x[:200], inside[:200], modalities=[0, 0, 1, 1])
    mixture = model.result_.rule.mixture
    assert mixture.sum() == pytest.approx(1)
    assert mixture[1:3].sum() > 0.9
    assert roc_auc_score(inside[200:], model.decision_function(x[200:])) > 0.98
