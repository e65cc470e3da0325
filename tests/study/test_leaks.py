"""Nothing about a test row may inform its model, and nothing but its features its prediction."""

from dataclasses import replace

import joblib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from neurodx.study.data.dataset import Dataset
from neurodx.study.fit import tuning
from neurodx.study.fit.folds import assign_stratified_folds, permute_labels
from neurodx.study.settings import StudySettings
from neurodx.study.tables.assembly import assemble_study
from neurodx.study.validation import out_of_fold
from tests.study.cohorts import (
    cross_validate,
    fit_model,
    make_classification_data,
    make_cohort,
    make_multimodal_cohort,
)


def compute_cv_auc(cohort, **options):
    settings = StudySettings(folds=5, inner_folds=3, **options)
    result, *_ = cross_validate(cohort, settings, jobs=1).methods.values()
    return result.scores.metrics["roc_auc"].value


@pytest.mark.parametrize("method", ["jfss+rlda", "mmd-mkl", "pca+logistic", "mrmr+svm"])
def test_changing_a_test_fold_changes_nothing_fitted_for_it(method, monkeypatch):
    rng = np.random.default_rng(0)
    site = np.arange(90) // 30
    covariates = {"tiv": rng.normal(size=90), "site": site, "sex": rng.choice(["f", "m"], 90)}
    cohort = make_multimodal_cohort(**covariates)
    other = replace(
        cohort,
        features=cohort.features.mask(np.tile(site == 0, (12, 1)).T, cohort.features * 9 + 5),
        covariates=cohort.covariates.assign(tiv=np.where(site == 0, 40.0, covariates["tiv"])),
        y=cohort.y ^ (np.arange(90) < 20),
    )
    fits = []

    def record_train(*arguments):
        (trained,) = tuning.tune_and_fit_methods(*arguments)
        fits[-1].append(joblib.hash((trained.fitted, trained.calibration)))
        return [trained]

    monkeypatch.setattr(out_of_fold, "tune_and_fit_methods", record_train)
    settings = StudySettings(methods=[method], adjust=["sex"], leave_out="site", inner_folds=2)
    for item in (cohort, other):
        fits.append([])
        cross_validate(item, settings, jobs=1)
    assert fits[0][0] == fits[1][0]
    assert fits[0][1] != fits[1][1]


def test_no_participant_is_on_both_sides_of_any_fit(monkeypatch):
    participants = np.repeat(np.arange(24), 3)
    x, is_case = make_classification_data(24)
    cohort = make_cohort(
        x[participants], is_case[participants], participants=participants, site=np.arange(72) // 25
    )
    has_all_rows, fit_scorers = [], tuning.fit_uncalibrated_models

    def record_fit(rows, *estimator):
        has_all_rows.append(set(np.unique(rows.participant, return_counts=True)[1]) == {3})
        return fit_scorers(rows, *estimator)

    monkeypatch.setattr(tuning, "fit_uncalibrated_models", record_fit)
    cross_validate(cohort, StudySettings(methods=["jfss", "lda"], folds=3, permutations=1), jobs=1)
    by_site = cross_validate(cohort, StudySettings(methods=["jfss"], leave_out="site"), jobs=1)
    assert len(has_all_rows) > 100
    assert all(has_all_rows)
    assert "2 people have more than one site" in by_site.notes[0]


@pytest.mark.parametrize("method", ["jfss+rlda", "mrmr+lda"])
def test_pure_noise_in_2000_features_gives_chance(method):
    aucs = [
        compute_cv_auc(
            make_cohort(*make_classification_data(80, 2000, effect=0, seed=seed)), methods=[method]
        )
        for seed in range(3)
    ]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.09)


def test_permuted_labels_give_chance_on_real_repeated_recordings(real_data):
    table = real_data / "tables" / "uci_pd_replicated.csv"
    cohort = assemble_study([table], [], StudySettings()).cohort
    rows = Dataset.from_cohort(cohort, ())
    aucs = [compute_cv_auc(replace(cohort, y=permute_labels(rows, [seed]))) for seed in range(6)]
    # PARK-06 and PARK-07 share a recording.
    assert tuple(rows.group_sizes.values()) == (40, 39)
    assert len(rows.x) == 240
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.07)
    assert compute_cv_auc(cohort) > 0.8


@pytest.mark.parametrize("method", ["mmd-mkl", "impute+svm", "imsf"])
def test_having_a_modality_does_not_become_a_predictor(method):
    def make_noise_cohort(rows, seed):
        x, is_case = make_classification_data(rows, 40, effect=0, seed=seed)
        has_pet = np.random.default_rng([seed, 1]).random(rows) < np.where(is_case, 0.85, 0.2)
        x[~has_pet, 20:] = np.nan
        return make_cohort(x, is_case, modality=np.arange(40) // 20), has_pet

    test, has_pet = make_noise_cohort(2000, 99)
    models = [
        fit_model(make_noise_cohort(200, seed)[0], StudySettings(methods=[method]))
        for seed in range(6)
    ]
    aucs = [roc_auc_score(test.y, item.predict(test.features).probability) for item in models]
    assert roc_auc_score(test.y, has_pet) > 0.8
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


@given(st.integers(0, 999), st.booleans())
def test_folds_and_permutations_move_whole_participants(seed, converters):
    rng = np.random.default_rng(seed)
    participants = rng.permutation(np.repeat(np.arange(30), rng.integers(1, 4, 30)))
    is_case = (participants % 3 == 0) | (converters & (rng.random(len(participants)) < 0.2))
    rows = Dataset.from_cohort(
        make_cohort(rng.normal(size=(len(participants), 2)), is_case, participants=participants), ()
    )
    fold, site = assign_stratified_folds(rows, 5, [seed]), participants % 2
    assert len(set(zip(participants, fold, strict=True))) == 30
    assert np.bincount(fold, rows.weight) == pytest.approx([6] * 5)
    if not converters:
        assert np.bincount(fold, rows.weight * is_case) == pytest.approx([2] * 5)

    def get_label_sequences(labels):
        sequences = [
            labels[participants == participant].astype(int).tolist() for participant in range(30)
        ]
        return sorted((i % 2, h if converters else sorted(set(h))) for i, h in enumerate(sequences))

    shuffled = permute_labels(rows, [seed], site)
    assert get_label_sequences(shuffled) == get_label_sequences(is_case)
    assert (shuffled != is_case).any()


@given(st.integers(0, 999))
def test_folds_and_permutations_move_whole_families_and_whole_members(seed):
    rng = np.random.default_rng(seed)
    participants = np.repeat(np.arange(40), rng.integers(1, 3, 40))
    family, is_case = participants // 2, participants % 2 == 1
    cohort = make_cohort(
        rng.normal(size=(len(participants), 2)), is_case, participants=participants
    )
    rows = Dataset.from_cohort(replace(cohort, cluster=family))
    assert len(set(zip(family, assign_stratified_folds(rows, 5, [seed]), strict=True))) == 20
    shuffled = permute_labels(rows, [seed])
    assert len(set(zip(participants, shuffled, strict=True))) == 40
    assert len(set(zip(family, shuffled, strict=True))) == 40
    assert (shuffled != is_case).any()
