"""The presets of the two papers, and the settings that their protocols need."""

from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from neurodx.errors import UsageError
from neurodx.learn.jfss import JFSS
from neurodx.settings import load_settings
from neurodx.study.fit.methods import build_methods
from neurodx.study.settings import StudySettings
from tests.study.cohorts import (
    cross_validate,
    make_classification_data,
    make_cohort,
    make_multimodal_cohort,
)

COHORT = make_cohort(*make_classification_data(60))


def run_evaluation(cohort, **options):
    return cross_validate(cohort, StudySettings(folds=2, inner_folds=2, **options), jobs=1)


def test_the_adeli_preset_tunes_the_published_parameters():
    methods = build_methods(load_settings(StudySettings, "adeli2016"), COHORT.target, 1)
    tuned = {method.name: method.tuned_settings for method in methods}
    assert len(tuned) == 64
    assert tuned["jfss+rlda"] == ("jfss.fraction", "rlda.eta", "rlda.gamma", "rlda.kappa")
    assert tuned["rlda+jfss"] == ("rlda.eta", "rlda.gamma", "jfss.fraction")
    assert tuned["ransac+svm"] == ("ransac.trials", "ransac.threshold", "svm.C")


def test_the_zhu_preset_compares_single_table_methods_with_the_transfer_test():
    settings = load_settings(StudySettings, "zhu2017")
    names = [name for name in settings.methods if name.startswith(("mmd-mkl", "lasso"))]
    cohort = make_multimodal_cohort(60)
    evaluation = run_evaluation(cohort, methods=names, tune=False)
    assert {item.method: item.reference for item in evaluation.comparisons} == {
        "lasso+svm@1": "mmd-mkl",
        "mmd-mkl@test:2": "mmd-mkl",
        "lasso+svm@2": "mmd-mkl@test:2",
    }
    transfer, pet = evaluation.methods["mmd-mkl@test:2"], cohort.modalities[1].name
    assert set(transfer.predictions["modalities"]) == {pet}
    assert transfer.scores.metrics == evaluation.modalities.tested_alone[pet].scores.metrics


def test_a_transfer_test_never_reads_a_test_rows_other_table():
    cohort = make_multimodal_cohort(60, site=np.arange(60) // 30)
    features = cohort.features.copy()
    features.iloc[:30, :6] *= -1
    first, second = (
        run_evaluation(item, methods=["mmd-mkl@test:2"], leave_out="site")
        .methods["mmd-mkl@test:2"]
        .predictions.groupby("fold")["probability"]
        .agg(tuple)
        for item in (cohort, replace(cohort, features=features))
    )
    assert first[1] == second[1]
    assert first[2] != second[2]


def test_methods_that_share_a_selector_score_as_they_do_alone(monkeypatch):
    fit_selection, calls = JFSS.fit_selection, []
    monkeypatch.setattr(JFSS, "fit_selection", lambda *a: calls.append(1) or fit_selection(*a))
    names, options = ["jfss+lda", "jfss+rlda"], {"tune": True, "grids": {"rlda": {"eta": [1, 30]}}}
    together = run_evaluation(COHORT, methods=names, **options)
    # Each of 2 + 10 splits has 2 inner folds of 3 fractions; then at most 2 refits, and 4 nulls.
    assert len(calls) <= 12 * (2 * 3 + 2) + 4
    for name in names:
        alone = run_evaluation(COHORT, methods=[name], **options).methods[name]
        assert together.methods[name].tuned == alone.tuned
        assert_frame_equal(together.methods[name].predictions, alone.predictions)


def test_marks_curves_and_permutations_follow_their_settings():
    x, is_case = make_classification_data(90, effect=0.8)
    is_kept = is_case | (np.arange(90) < 30)
    evaluation = run_evaluation(
        make_cohort(x[is_kept], is_case[is_kept]),
        methods=["jfss", "jfss+lda", "sr"],
        tune=False,
        parameters={"sr": {"fraction": 2}},
        comparison_metric="accuracy",
        comparison_alpha=0.01,
        permutations=1,
        permute_all=False,
        curves={"jfss": {"fraction": [0.1]}},
        curve_methods=["jfss+lda", "sr"],
    )
    grid, comparison = evaluation.grid.set_index("method"), evaluation.comparisons[1]
    expected = grid["accuracy"]["jfss"] - grid["accuracy"]["sr"]
    assert comparison.comparison_metric_difference == pytest.approx(expected)
    assert replace(comparison, p_5x2cv=0.009, p_corrected_t=0.011).mark == "*"
    assert [bool(item.permutation) for item in evaluation.methods.values()] == [True, False, False]
    curves = evaluation.curves.set_index("method")["roc_auc"]
    assert curves.to_dict() == grid["roc_auc"].drop("sr").to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["svm@test:2"]}, "a method that can score a row with a table missing"),
        ({"grids": {"rlda": {"lambda": [1]}}}, "rlda has no setting 'lambda'"),
        ({"grids": {"rlda": {"gamma": [1, 0]}}}, "gamma == 0"),
    ],
)
def test_invalid_settings_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        build_methods(StudySettings(**options), COHORT.target, 2)
