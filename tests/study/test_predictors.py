"""--predictors, and clinical columns that arrive as features. All data are simulated."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import neurodx
from neurodx.cli.train import command as train_command
from neurodx.errors import InputError, UsageError
from neurodx.learn.glm import fit_glm
from neurodx.study.model_file import load_model
from neurodx.study.reporting.evaluation_prose import format_conclusion
from neurodx.study.settings import StudySettings
from tests.study.cohorts import cross_validate, fit_model
from tests.study.sample_tables import build_study, list_exclusions, save_table, simulate_table
from tests.support.predictor_designs import simulate_predictor_cohort
from tests.support.simulations import make_cohort

FAST = StudySettings(
    methods=["kernel-ridge"], parameters={"kernel-ridge": {"kernel": "linear"}}, folds=3
)


def simulate_scores(table):
    """Return a sheet in which MMSE is 2 standard deviations lower in PD."""
    rng, is_case = np.random.default_rng(1), table["diagnosis"].eq("PD")
    scores = (26 - 4 * is_case + rng.normal(0, 2, len(table))).round()
    handedness = rng.choice(["left", "right"], len(table))
    return table[["participant_id"]].assign(MMSE=scores, hand=handedness)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_the_glm_matches_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(60, 3)), rng.uniform(0.5, 1, 60)
    y = x[:, 0] + rng.normal(size=60)
    y = np.digitize(y, [0, 1][: class_count - 1]) if class_count else y
    oracle = LogisticRegression(alpha=2, tol=1e-10) if class_count else Ridge(2)
    expected = oracle.set_params(fit_intercept=False).fit(x, y, sample_weight=weight).coef_
    design = np.kron(x[:, None], np.eye(3 if class_count == 3 else 1))
    family = "multinomial" if class_count else "gaussian"
    fit = fit_glm(design, y, weight, np.full(design.shape[2], 2.0), family)
    assert_allclose(fit.coefficients, expected.T.ravel(), atol=1e-3)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_features_that_only_track_the_predictors_neither_add_nor_dilute(class_count):
    cohort = simulate_predictor_cohort(0, class_count=class_count, correlation=1.0)
    evaluation = cross_validate(cohort, FAST, jobs=1)
    alone = evaluation.baselines["predictors"].metrics[cohort.target.primary_metric]
    assert alone.low > cohort.target.chance_level
    assert evaluation.gain_over_predictors.low <= 0
    assert evaluation.gain_over_predictors.value > -0.01
    assert format_conclusion(cohort, evaluation).startswith("The features are not shown to add")
    assert evaluation.baseline_covariates == ("age", "sex")


@pytest.mark.parametrize("class_count", [0, 2])
def test_a_real_gain_is_found(class_count):
    cohort = simulate_predictor_cohort(0, 300, 100, class_count=class_count, effect=3.0)
    evaluation = cross_validate(cohort, FAST, jobs=1)
    assert evaluation.gain_over_predictors.low > 0
    assert format_conclusion(cohort, evaluation).startswith("The features add to age, sex, MMSE")


def test_intervals_cover_with_predictors_and_a_missing_modality():
    source = simulate_predictor_cohort(0, 1200, 20, class_count=0, effect=3.0)
    x = source.features.to_numpy(copy=True)
    x[::2, 10:] = np.nan
    covariates, modality = source.covariates[:300].to_dict("list"), np.arange(20) // 10
    cohort = make_cohort(x[:300], source.y[:300], modality=modality, **covariates)
    model = fit_model(replace(cohort, predictors=source.predictors), FAST)
    features = pd.DataFrame(x, columns=source.features.columns)
    answers = model.predict(features, source.covariates).answers[300:]
    is_covered = answers["low"].le(source.y[300:]) & answers["high"].ge(source.y[300:])
    widths = answers["high"] - answers["low"]
    assert_allclose([is_covered[::2].mean(), is_covered[1::2].mean()], 0.95, atol=0.04)
    assert widths.iloc[0] > widths.iloc[1]


def test_predict_finds_the_predictors_in_a_sheet_or_a_table(tmp_path):
    table = simulate_table(effect=1.0)
    scores = simulate_scores(table)
    paths = save_table(table, tmp_path / "t.tsv"), save_table(scores, tmp_path / "scores.tsv")
    options = ["--predictors", "mmse,hand", "--method", "lda", "-o", str(tmp_path / "m")]
    assert CliRunner().invoke(train_command, [*map(str, paths), *options]).exit_code == 0
    model = load_model(tmp_path / "m")
    assert (model.predictors, model.features) == (("mmse", "hand"), tuple("abcdef"))

    expected = neurodx.predict(model, table, labels=scores[::-1])
    assert expected["feature_1"].mode()[0] == "mmse"
    assert_allclose(neurodx.predict(model, paths)["probability"], expected["probability"])
    assert_allclose(model.predict(table.merge(scores)).probability, expected["probability"])
    with pytest.raises(InputError, match=r"no table or sheet has mmse, hand.*--labels"):
        neurodx.predict(model, table)

    scores.loc[0, "MMSE"], scores.loc[1, "hand"] = np.nan, "both"
    predictions = model.predict(table, scores)
    assert predictions.notes[:2] == (
        "mmse is blank, so its average was used",
        "hand is rare or absent in training, so its average was used",
    )
    assert predictions.contributions.loc[0, "mmse"] == 0


def test_the_outputs_reproduce_the_gain(tmp_path):
    table = simulate_table(effect=1.5)
    options = {"predictors": "MMSE", "config": FAST, "jobs": 1}
    neurodx.evaluate(table, tmp_path, labels=simulate_scores(table), **options)
    rows = pd.read_csv(tmp_path / "predictions.tsv", sep="\t")
    combined, alone = (
        roc_auc_score(rows["diagnosis"].eq("PD"), rows[name])
        for name in ("score", "predictors_score")
    )
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["auc_gain_over_predictors"]["value"] == pytest.approx(combined - alone)
    assert "Predictors alone" in (tmp_path / "report.html").read_text()


def test_a_predictor_comes_from_the_scans_visit():
    table = simulate_table(30).assign(session_id="V04")
    scores = simulate_scores(table).assign(session_id="V04")
    sheet = pd.concat([scores.assign(session_id="V08", MMSE=10.0), scores[1:]])
    study = build_study(table, sheet, predictors="MMSE")
    assert list_exclusions(study) == [("sub-000", "MMSE is blank")]
    assert study.cohort.covariates["MMSE"].tolist() == scores["MMSE"][1:].tolist()


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("diagnosis", UsageError, "cannot be a predictor"),
        ("UPDRS", InputError, "No table or sheet has the predictor 'UPDRS'"),
        ("dose", InputError, "'dose' only recodes the diagnosis.*--predictors"),
        ("treated", InputError, "'treated=.*only recodes the diagnosis"),
        ("country", InputError, "the same in every row"),
        ("comment", InputError, "categories have under 3 rows"),
    ],
)
def test_an_unusable_predictor_is_rejected(name, error, message):
    table = simulate_table(30)
    is_case = table["diagnosis"].eq("PD")
    sheet = table[["participant_id"]].assign(
        dose=300 * is_case,
        treated=np.where(is_case, "levodopa", "untreated"),
        country="UK",
        comment="seen " + table["participant_id"],
    )
    with pytest.raises(error, match=message):
        build_study(table, sheet, predictors=name)


def test_a_second_table_of_scores_is_credited_with_its_own_result():
    rng, is_case = np.random.default_rng(0), np.arange(90) % 2
    x = rng.normal(10, 1, (90, 6))
    x[:, 5] -= 2 * is_case
    names, kinds = [*"abcde", "MMSE"], ["volume"] * 5 + ["number"]
    cohort = make_cohort(x, is_case, modality=np.arange(6) // 5, names=names, kinds=kinds)
    evaluation = cross_validate(cohort, FAST, jobs=1)
    assert "Adding mri is not shown to improve on pet" in format_conclusion(cohort, evaluation)
    assert any("clinical scores (MMSE)" in note for note in evaluation.notes)
