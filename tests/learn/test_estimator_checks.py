import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.utils import estimator_checks

from neurodx.learn import completion, components, linear, selectors
from neurodx.learn.averaged import AveragedJFSSRLDA
from neurodx.learn.composed import Composed
from neurodx.learn.imsf import IMSF
from neurodx.learn.jfss import JFSS
from neurodx.learn.kernel_ridge import KernelRidgeClassifier, KernelRidgeRegressor
from neurodx.learn.mmd_mkl import MMDMKL
from neurodx.learn.rlda import RLDA
from neurodx.learn.simple_mkl import SimpleMKL

TRANSDUCTIVE = (completion.MatrixCompletion, completion.LowRankMatrixCompletion)
ESTIMATORS = [
    JFSS(),
    RLDA(),
    AveragedJFSSRLDA(),
    MMDMKL(),
    IMSF(),
    KernelRidgeClassifier(),
    KernelRidgeRegressor(),
    selectors.MRMR(),
    selectors.RANSAC(),
    components.PrincipalComponents(),
    SimpleMKL(),
    linear.LeastSquaresLDA(),
    linear.Logistic(),
    linear.LinearSVM(),
    linear.SparseSVM(),
    linear.SparseRegression(),
    Composed(JFSS(), RLDA()),
    Composed(selectors.MRMR(), linear.LeastSquaresLDA()),
    Composed(components.PrincipalComponents(), linear.LeastSquaresLDA()),
    *(estimator() for estimator in TRANSDUCTIVE),
]
SELECTORS = [
    JFSS(),
    selectors.FeaturesThenSamples(),
    selectors.Impute(),
    selectors.MRMR(2),
    selectors.RANSAC(),
    selectors.RobustPCA(),
    selectors.RLDADenoiser(),
    selectors.LassoSelector(),
    components.PrincipalComponents(2),
    components.NonNegativeFactors(2),
    components.BoltzmannUnits(2),
]


def simulate_classes(class_count):
    """Return a DataFrame of 120 rows whose first `class_count` columns separate the classes."""
    x, y = np.random.default_rng(0).normal(size=(120, 6)), np.arange(120) % class_count
    x[np.arange(120), y] += 3
    return pd.DataFrame(x, columns=list("abcdef"), index=np.arange(120) + 1000), y


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_passes_scikit_learns_checks(estimator):
    known_failures = {"check_methods_subset_invariance": "test rows take part in the fit"}
    expected = known_failures if isinstance(estimator, TRANSDUCTIVE) else None
    estimator_checks.check_estimator(estimator, expected_failed_checks=expected, on_skip=None)


@pytest.mark.parametrize(
    ("estimator", "named"),
    [
        (JFSS(cap=1.0), "cap"),
        (RLDA(rho=0), "rho"),
        (MMDMKL(loss="hinge"), "loss"),
        (Composed(JFSS(fraction=-1), RLDA()), "fraction"),
    ],
)
def test_a_parameter_out_of_range_is_named(estimator, named):
    with pytest.raises(ValueError, match=named):
        estimator.fit(np.eye(4), [0, 0, 1, 1])


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("classifier", list(filter(is_classifier, ESTIMATORS)), ids=repr)
def test_calibrated_classifier_cv_gives_probabilities(classifier, class_count):
    x, y = simulate_classes(class_count)
    model = CalibratedClassifierCV(classifier, cv=2).fit(x[:60], y[:60])
    probabilities = model.predict_proba(x[60:])
    assert probabilities.shape == (60, class_count)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert roc_auc_score(y[60:] == 1, probabilities[:, 1]) > 0.9


@pytest.mark.parametrize("selector", SELECTORS, ids=repr)
def test_selectors_pass_the_feature_name_checks(selector):
    estimator_checks.check_transformer_get_feature_names_out(repr(selector), selector)
    estimator_checks.check_transformer_get_feature_names_out_pandas(repr(selector), selector)
    estimator_checks.check_get_feature_names_out_error(repr(selector), selector)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (JFSS(0.5), ["a", "b"]),
        (selectors.MRMR(2), ["a", "b"]),
        (selectors.Impute(), list("abcdef")),
        (components.PrincipalComponents(2), ["principalcomponents0", "principalcomponents1"]),
    ],
    ids=repr,
)
def test_set_output_returns_a_dataframe_with_the_selected_names(selector, expected):
    x, y = simulate_classes(2)
    frame = clone(selector).set_output(transform="pandas").fit_transform(x, y)
    assert (list(frame.columns), list(frame.index)) == (expected, list(x.index))
    assert_allclose(frame, clone(selector).fit_transform(x, y))
