import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from neurodx.errors import InputError
from neurodx.study.fit.methods import CLASSIFIERS, SELECTORS
from neurodx.study.settings import StudySettings
from neurodx.study.validation import permutation
from tests.study.cohorts import (
    cross_validate,
    make_classification_data,
    make_cohort,
    make_multimodal_cohort,
)
from tests.support.simulations import corrupt_sample, simulate_linear_data

METHODS = [*CLASSIFIERS, *(f"{selector}+lda" for selector in SELECTORS), "jfss+mmd-mkl", "pca+mc"]


def run_evaluation(cohort, *, jobs=1, checkpoint_dir=None, **options):
    settings = StudySettings(**{"folds": 3, "inner_folds": 2, **options})
    return cross_validate(cohort, settings, jobs=jobs, checkpoint_dir=checkpoint_dir)


def get_auc(result):
    return getattr(result, "scores", result).metrics["roc_auc"].value


@pytest.mark.parametrize("method", METHODS)
def test_every_estimator_learns_an_easy_problem_with_missing_values(method):
    x, is_case = make_classification_data(120, effect=2.5)
    x[np.random.default_rng(0).random(x.shape) < 0.03] = np.nan
    assert get_auc(run_evaluation(make_cohort(x, is_case), methods=[method]).methods[method]) > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_every_part_survives_a_tiny_awkward_cohort(method):
    x, is_case = make_classification_data(8, 20)
    x[:, 3], x[:, 4], x[2:, 5], x[:2, 10:] = 1, np.nan, np.nan, np.nan
    cohort = make_cohort(x, is_case, modality=np.arange(20) // 10, tiv=np.arange(8.0))
    evaluation = run_evaluation(cohort, methods=[method], folds=10, tune=False)
    assert evaluation.folds == 4
    assert evaluation.methods[method].predictions["probability"].between(0, 1).all()


def test_the_figures_are_those_of_the_predictions():
    cohort = make_cohort(*make_classification_data())
    result = run_evaluation(cohort, repeats=2).methods["jfss+rlda"]
    repeats = [part for _, part in result.predictions.groupby("repeat")]
    log_ratios = [logit(part["probability"]) - logit(part["threshold"]) for part in repeats]
    aucs = [roc_auc_score(cohort.y, item) for item in log_ratios]
    correct = result.predictions["prediction"].eq("patient") == np.tile(cohort.y, 2)
    assert [part["row"].tolist() for part in repeats] == [list(range(80))] * 2
    assert repeats[0]["fold"].tolist() != repeats[1]["fold"].tolist()
    assert get_auc(result) == pytest.approx(np.mean(aucs))
    assert result.scores.metrics["accuracy"].value == pytest.approx(correct.mean())


def test_a_model_that_knows_nothing_is_not_below_chance():
    is_case, site = np.arange(30) < 15, np.arange(30) // 10
    for options in ({"folds": 10}, {"leave_out": "site"}):
        evaluation = run_evaluation(make_cohort(np.ones((30, 3)), is_case, site=site), **options)
        assert get_auc(evaluation.methods["jfss+rlda"]) == 0.5


@pytest.mark.slow
def test_the_seed_decides_the_numbers_and_the_job_count_does_not():
    cohort = make_multimodal_cohort(age=np.arange(90.0))
    options = {"methods": ["mmd-mkl", "ransac+rlda"], "permutations": 2, "adjust": ["age"]}
    serial, parallel = run_evaluation(cohort, **options), run_evaluation(cohort, jobs=2, **options)
    for name, result in serial.methods.items():
        for table in ("predictions", "selection"):
            other = getattr(parallel.methods[name], table)
            pd.testing.assert_frame_equal(getattr(result, table), other, check_exact=True)
        assert result.permutation == parallel.methods[name].permutation
    assert serial.comparisons == parallel.comparisons
    reseeded = run_evaluation(cohort, adjust=["age"], seed=1)
    assert get_auc(reseeded.methods["mmd-mkl"]) != get_auc(serial.methods["mmd-mkl"])


def test_baselines_show_when_the_covariates_do_as_well():
    x, _ = make_classification_data(150, effect=0)
    is_case = np.arange(150) < 50
    site = np.where(is_case ^ (np.arange(150) % 10 == 0), "a", "b")
    evaluation = run_evaluation(make_cohort(x + (site == "a")[:, None] / 2, is_case, site=site))
    assert evaluation.baselines["majority"].metrics["accuracy"].value == pytest.approx(2 / 3)
    assert get_auc(evaluation.baselines["majority"]) == 0.5
    assert get_auc(evaluation.baselines["covariates"]) == pytest.approx(0.9, abs=0.04)
    assert evaluation.gain_over_covariates.value < -0.05


def test_selection_and_dropping_point_at_the_truth():
    data = simulate_linear_data(train_rows=300, features=100)
    train = corrupt_sample(data.train, "rows")
    result = run_evaluation(make_cohort(train.x, train.is_case), folds=5).methods["jfss+rlda"]
    informative = result.selection[data.informative]
    assert informative["frequency"].mean() > 0.9
    assert result.selection["frequency"][~data.informative].mean() < 0.4
    assert informative["shuffled_frequency"].mean() < 0.75
    assert (result.selection["shuffled_frequency"] == 1).sum() > 10
    assert result.dropped[train.is_corrupted].min() == 1
    assert result.dropped[~train.is_corrupted].mean() < 0.03


def test_methods_are_compared_with_the_first_in_a_grid_with_curves():
    evaluation = run_evaluation(
        make_cohort(*make_classification_data(160, effect=1.5)),
        methods=["jfss", "sr", "sfs+lda"],
        folds=5,
        parameters={"sr": {"fraction": 2}},
        curves={"jfss": {"fraction": [0.1, 2]}},
    )
    featureless, similar = evaluation.comparisons
    assert featureless.difference.low > 0.4
    assert (featureless.mark, similar.mark) == ("*\N{DAGGER}", "")
    accuracy = evaluation.grid.set_index("method")["balanced_accuracy"]
    assert featureless.comparison_metric_difference == pytest.approx(
        accuracy["jfss"] - accuracy["sr"]
    )
    assert evaluation.grid["selector"].tolist() == ["none", "none", "sfs"]
    assert evaluation.curves["roc_auc"].tolist() == pytest.approx(
        [get_auc(evaluation.methods["jfss"]), 0.5]
    )
    assert "sr selected no feature in 5 of 5 folds" in evaluation.notes[0]


def test_each_site_is_one_fold_even_with_one_class():
    x, is_case = make_classification_data(90)
    site = np.where(is_case & (np.arange(90) < 30), "cases only", np.arange(90) // 45)
    cohort = make_cohort(x, is_case, site=site)
    evaluation = run_evaluation(
        cohort, methods=["jfss", "lda"], leave_out="site", adjust=["site"], repeats=3
    )
    assert (evaluation.folds, evaluation.repeats) == (3, 1)
    assert (
        evaluation.methods["jfss"].predictions.groupby(site)["fold"].nunique().tolist() == [1] * 3
    )
    assert 0 < evaluation.comparisons[0].p_corrected_t <= 1
    with pytest.raises(InputError, match="One site holds everyone of a class"):
        run_evaluation(make_cohort(x, is_case, site=is_case), leave_out="site")


def test_permutations_distinguish_signal_from_site():
    x, is_case = make_classification_data(60, effect=1.5)
    test = (
        run_evaluation(make_cohort(x, is_case), methods=["jfss"], permutations=19)
        .methods["jfss"]
        .permutation
    )
    assert (test.p_value, test.within_site) == (1 / 20, False)
    assert np.mean(test.shuffled) == pytest.approx(0.5, abs=0.07)
    site = is_case ^ (np.arange(60) % 5 == 0)
    confounded = make_cohort(
        make_classification_data(60, effect=0)[0] + 3 * site[:, None], is_case, site=site
    )
    test = run_evaluation(confounded, methods=["jfss"], permutations=19).methods["jfss"].permutation
    assert test.observed > 0.7
    assert test.within_site
    assert test.p_value > 0.1


def test_interrupted_permutations_resume(tmp_path, monkeypatch):
    cohort = make_cohort(*make_classification_data(40))
    options = {"methods": ["jfss"], "permutations": 6}
    expected = run_evaluation(cohort, **options).methods["jfss"].permutation
    call_indices, shuffled_auc = [], permutation._compute_null_statistic

    def raise_on_fourth_call(*arguments):
        call_indices.append(arguments[-1])
        if len(call_indices) == 4:
            raise KeyboardInterrupt
        return shuffled_auc(*arguments)

    monkeypatch.setattr(permutation, "_compute_null_statistic", raise_on_fourth_call)
    with pytest.raises(KeyboardInterrupt):
        run_evaluation(cohort, checkpoint_dir=tmp_path, **options)
    assert (
        run_evaluation(cohort, checkpoint_dir=tmp_path, **options).methods["jfss"].permutation
        == expected
    )
    assert call_indices == [0, 1, 2, 3, 3, 4, 5]

    (checkpoint,) = tmp_path.iterdir()
    checkpoint.write_text(json.dumps(expected.shuffled)[:9])
    assert (
        run_evaluation(cohort, checkpoint_dir=tmp_path, **options).methods["jfss"].permutation
        == expected
    )
    call_indices.clear()
    changed = replace(cohort, features=cohort.features.assign(f3=0.0))
    run_evaluation(changed, checkpoint_dir=tmp_path, **options | {"permutations": 2})
    assert call_indices == [0, 1]


def test_several_tables_are_reported_by_pattern_alone_and_complete():
    evaluation = run_evaluation(make_multimodal_cohort(300))
    parts, result = evaluation.modalities, evaluation.methods["mmd-mkl"]
    assert {name: item.row_count for name, item in parts.patterns.items()} == {
        "mri+pet": 180,
        "mri": 100,
        "pet": 20,
    }
    assert parts.complete_cases.scores.row_count == parts.complete_cases.reference.row_count == 180
    for ablation in (parts.alone, parts.tested_alone):
        assert (ablation["mri"].scores.row_count, ablation["pet"].scores.row_count) == (280, 200)
        assert 0.75 < get_auc(ablation["pet"]) < get_auc(ablation["pet"].reference)
    top_features = result.kernel_weights.set_index("feature").iloc[:, 1:].sum(axis=1).nlargest(4)
    assert set(top_features.index) == {"f0", "f1", "f10", "f11"}


def test_tables_without_a_participant_in_common_are_evaluated():
    x, is_case = make_classification_data(80, effect=2)
    x[:40, :6], x[40:, 6:] = np.nan, np.nan
    cohort = make_cohort(x, is_case, modality=np.arange(12) // 6)
    evaluation = run_evaluation(cohort)
    assert get_auc(evaluation.methods["mmd-mkl"]) > 0.9
    assert evaluation.modalities.complete_cases is None
    with pytest.raises(InputError, match="Use --method mmd-mkl"):
        run_evaluation(cohort, methods=["svm"])
