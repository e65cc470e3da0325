from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

from neurodx.study.data.target import BinaryTarget, ContinuousTarget, MulticlassTarget
from neurodx.study.validation.curves import (
    compute_calibration_curve,
    compute_confusion_matrix,
    compute_roc_curve,
)
from neurodx.study.validation.method_tests import compute_5x2cv_p, compute_corrected_t_p
from neurodx.study.validation.scores import compute_predictive_values, score_with_intervals

BINARY_TARGET = BinaryTarget(("no", "yes"))


def score_predictions(y_true, probability, y_pred, participants):
    predictions = {
        "prediction": BINARY_TARGET.decode_labels(np.array(y_pred)),
        "probability": probability * 1.0,
        "threshold": 0.4,
    }
    return score_with_intervals(
        BINARY_TARGET, pd.DataFrame(predictions | {"y": y_true * 1, "person": participants})
    )


@given(st.integers(0, 999))
def test_metrics_match_scikit_learn_with_participants_weighted_equally(seed):
    rng = np.random.default_rng(seed)
    participants, probability = rng.integers(25, size=60), rng.random(60).round(1)
    y_true, y_pred = participants % 3 == 0, probability >= 0.4
    weighted = {"sample_weight": 1 / np.bincount(participants)[participants]}
    scores = score_predictions(y_true, probability, y_pred, participants.astype(str))
    specificity = metrics.recall_score(~y_true, ~y_pred, **weighted)
    assert {name: item.value for name, item in scores.metrics.items()} == pytest.approx(
        {
            "roc_auc": metrics.roc_auc_score(y_true, probability, **weighted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred, **weighted),
            "accuracy": metrics.accuracy_score(y_true, y_pred, **weighted),
            "sensitivity": metrics.recall_score(y_true, y_pred, **weighted),
            "specificity": specificity,
            "false_positive_rate": 1 - specificity,
            "brier": metrics.brier_score_loss(y_true, probability, **weighted),
        }
    )
    assert_allclose(
        compute_confusion_matrix(BINARY_TARGET, scores),
        metrics.confusion_matrix(y_true, y_pred, **weighted),
    )
    assert metrics.auc(*compute_roc_curve(BINARY_TARGET, scores, 1).to_numpy().T) == pytest.approx(
        scores.metrics["roc_auc"].value
    )
    assert compute_calibration_curve(BINARY_TARGET, scores, 1)["people"].sum() == pytest.approx(
        scores.participant_count
    )


def test_intervals_are_binomial_and_no_narrower_for_repeated_rows():
    participants = np.arange(400)
    y_true = participants % 2 == 0
    y_pred = y_true ^ (participants < 100)
    single = score_predictions(y_true, y_pred, y_pred, participants).metrics["accuracy"]
    columns = (np.tile(item, 5) for item in (y_true, y_pred, y_pred, participants))
    repeated = score_predictions(*columns).metrics["accuracy"]
    expected = np.array(stats.binom.interval(0.95, 400, 0.75)) / 400
    assert [single.low, single.high] == pytest.approx(expected, abs=0.008)
    assert [repeated.low, repeated.high] == pytest.approx([single.low, single.high])


def test_ten_of_ten_has_wilsons_interval():
    y_true = np.arange(20) < 10
    estimates = score_predictions(y_true, y_true, y_true, np.arange(20)).metrics
    expected = stats.binomtest(10, 10).proportion_ci(method="wilson")
    assert (estimates["sensitivity"].low, estimates["sensitivity"].high) == pytest.approx(expected)
    assert 0.8 < estimates["roc_auc"].low < 0.9
    values = compute_predictive_values(
        estimates | {"specificity": replace(estimates["specificity"], value=0.9)}, 0.1
    )
    assert values["ppv"].value == pytest.approx(0.1 / (0.1 + 0.09))
    assert values["npv"].value == 1


def test_one_participants_error_has_no_interval():
    columns = {"prediction": [60.0], "low": 50, "high": 70, "y": 63, "person": 0}
    error = score_with_intervals(ContinuousTarget("age"), pd.DataFrame(columns)).metrics["mae"]
    assert f"{error:.0f}" == "3"


def test_one_class_has_no_auc():
    scores = score_predictions(np.ones(2, int), np.array([0.9, 0.2]), [1, 0], ["a", "b"])
    assert (scores.participant_count, scores.metrics["sensitivity"].value) == (2, 0.5)
    assert np.isnan(scores.metrics["roc_auc"].value)
    assert compute_roc_curve(BINARY_TARGET, scores, 1).empty


@given(st.integers(0, 999))
def test_several_classes_and_quantities_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    target, y = MulticlassTarget(("a", "b", "c")), np.arange(45) % 3
    predictions = target.build_predictions(
        rng.normal(size=(45, 3)) + np.eye(3)[y], None, np.array([0.5, 0.3, 0.2])
    )
    estimates = score_with_intervals(target, predictions.assign(y=y, person=np.arange(45))).metrics
    assert estimates["roc_auc"].value == pytest.approx(
        metrics.roc_auc_score(y, target.get_probabilities(predictions), multi_class="ovr")
    )
    assert estimates["balanced_accuracy"].value == pytest.approx(
        metrics.balanced_accuracy_score(target.decode_labels(y), predictions["prediction"])
    )
    observed = rng.normal(50, 5, 45)
    predicted = observed + rng.normal(0, 3, 45)
    predictions = pd.DataFrame(
        {"prediction": predicted, "low": predicted - 3, "high": predicted + 3}
    )
    estimates = score_with_intervals(
        ContinuousTarget("age"), predictions.assign(y=observed, person=np.arange(45))
    ).metrics
    assert {name: estimate.value for name, estimate in estimates.items()} == pytest.approx(
        {
            "r2": metrics.r2_score(observed, predicted),
            "mae": metrics.mean_absolute_error(observed, predicted),
            "rmse": metrics.root_mean_squared_error(observed, predicted),
            "r": stats.pearsonr(observed, predicted).statistic,
            "coverage": np.mean(abs(observed - predicted) <= 3),
        }
    )


def test_tests_between_methods_follow_their_formulas():
    differences = np.array([4, 2, 1, 3, 5, 1, 2, 2, 0, 4]) / 100
    variances = np.array([2, 2, 8, 0, 8]) / 100**2
    assert compute_5x2cv_p(differences) == pytest.approx(
        2 * stats.t.sf(0.04 / variances.mean() ** 0.5, 5)
    )
    uncorrected = stats.ttest_1samp(differences, 0).statistic
    corrected = uncorrected / np.sqrt(1 + 10 / 9)
    assert compute_corrected_t_p(differences, 10) == pytest.approx(2 * stats.t.sf(corrected, 9))
    assert compute_5x2cv_p(np.zeros(10)) == compute_corrected_t_p(np.zeros(10), 10) == 1
