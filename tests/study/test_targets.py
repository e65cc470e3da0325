"""Several classes, quantities and new sites, from files to predictions."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import confusion_matrix, roc_auc_score

import neurodx
from neurodx.errors import InputError, UsageError
from neurodx.study.model_file import load_model
from neurodx.study.settings import StudySettings
from tests.study.cohorts import cross_validate, fit_model, make_classification_data, make_cohort
from tests.study.sample_tables import build_study, save_table, simulate_table

COLUMNS = list("abcdefghij")
PROBABILITIES = ["probability_CN", "probability_MCI", "probability_AD"]


def simulate_stages(row_count, seed):
    """Three classes of 50%, 30% and 20% along one axis, and an age that the features follow."""
    rng = np.random.default_rng([seed, 1])
    table = simulate_table(row_count, COLUMNS, 0, seed)
    stage = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    table = table.assign(
        diagnosis=np.array(["CN", "MCI", "AD"])[stage], age=rng.uniform(20, 80, row_count)
    )
    table[["a", "j"]] += 1.2 * stage[:, None]
    table[["b", "c", "i"]] += table[["age"]].to_numpy() / 20
    return table.assign(participant_id=table["participant_id"] + f"x{seed}")


@pytest.fixture
def tables(tmp_path, request):
    """Training files of one table, or of two of which a third of the rows lack the second."""
    table = simulate_stages(400, 0)
    if request.param == 1:
        return [save_table(table, tmp_path / "mri.tsv")]
    pet = table.loc[table.index % 3 > 0, ["participant_id", "i", "j"]]
    return [
        save_table(table.drop(columns=["i", "j"]), tmp_path / "mri.tsv"),
        save_table(pet, tmp_path / "pet.tsv"),
    ]


@pytest.mark.parametrize("tables", [1, 2], indirect=True)
def test_three_classes_get_calibrated_probabilities(tables, tmp_path):
    neurodx.train(tables, tmp_path / "m", classes="CN,MCI,AD", jobs=1)
    result = neurodx.predict(
        tmp_path / "m",
        save_table(simulate_stages(2500, 1), tmp_path / "new.tsv"),
        report=tmp_path / "p.html",
    )
    assert_allclose(result[PROBABILITIES].sum(axis=1), 1)
    assert result.attrs["metrics"]["roc_auc"] > 0.8
    for column in PROBABILITIES:
        is_class = result["diagnosis"] == column.removeprefix("probability_")
        tertiles = result[column].rank().floordiv(834)
        assert_allclose(
            result[column].groupby(tertiles).mean(), is_class.groupby(tertiles).mean(), atol=0.09
        )


@pytest.mark.parametrize("tables", [1, 2], indirect=True)
def test_age_has_intervals_that_cover_and_a_gap_that_is_free_of_it(tables, tmp_path):
    neurodx.train(tables, tmp_path / "m", target="age", jobs=1)
    new_table = simulate_stages(2500, 1)
    if len(tables) == 2:
        new_table.loc[::2, ["i", "j"]] = np.nan
    result = neurodx.predict(
        tmp_path / "m", save_table(new_table, tmp_path / "new.tsv"), report=tmp_path / "p.html"
    )
    assert result["observed"].between(result["low"], result["high"]).mean() == pytest.approx(
        0.95, abs=0.025
    )
    assert (result["prediction"] - result["observed"]).corr(result["observed"]) < -0.4
    assert abs(result["gap"].corr(result["observed"])) < 0.12
    unlabeled = neurodx.predict(
        tmp_path / "m", save_table(new_table.drop(columns="age"), tmp_path / "new.tsv")
    )
    assert "gap" not in unlabeled
    assert_allclose(unlabeled["prediction"], result["prediction"])


def test_evaluate_writes_files_that_agree_for_each_kind_of_target(tmp_path):
    table = save_table(
        simulate_stages(120, 0).assign(site=list("AB") * 60, sex=list("FFM") * 40),
        tmp_path / "t.tsv",
    )

    def run_evaluation(**options):
        neurodx.evaluate(table, tmp_path / "out", folds=3, permutations=1, jobs=1, **options)
        metrics = json.loads((tmp_path / "out/metrics.json").read_text())
        return metrics, pd.read_csv(tmp_path / "out/predictions.tsv", sep="\t").query(
            "method == 'kernel-ridge'"
        )

    metrics, predictions = run_evaluation(classes="CN,MCI,AD", method=["kernel-ridge", "jfss+lda"])
    result, names = metrics["methods"]["kernel-ridge"], ["CN", "MCI", "AD"]
    y_true = predictions["diagnosis"].map(names.index)
    assert result["roc_auc"] == pytest.approx(
        roc_auc_score(y_true, predictions[PROBABILITIES], multi_class="ovr"), abs=0.003
    )
    assert_allclose(
        result["confusion"],
        confusion_matrix(predictions["diagnosis"], predictions["prediction"], labels=names),
    )
    correct = predictions["diagnosis"] == predictions["prediction"]
    assert metrics["sites"]["B"]["accuracy"] == pytest.approx(correct[1::2].mean())
    assert metrics["sexes"]["M"]["people"] == 40
    assert sum(band["people"] for band in metrics["age_bands"].values()) == 120

    metrics, predictions = run_evaluation(target="age", method=["kernel-ridge", "ridge"])
    errors = predictions["prediction"] - predictions["observed"]
    assert metrics["methods"]["kernel-ridge"]["mae"] == pytest.approx(errors.abs().mean())
    assert (
        metrics["baselines"]["covariates"]["r2"] < 0.05 < metrics["r2_gain_over_covariates"]["low"]
    )


@pytest.mark.parametrize("y", [np.arange(90) % 3, np.linspace(0, 1, 90)])
def test_noise_gives_chance_with_several_rows_per_participant(y):
    excess_scores = []
    for seed in range(4):
        x = make_classification_data(90, 60, effect=0, seed=seed)[0]
        participants = np.repeat(np.arange(90), 2)
        cohort = make_cohort(
            x[participants] + 0.05 * make_classification_data(180, 60, effect=0, seed=9)[0],
            y[participants],
            participants=participants,
        )
        scores = (
            cross_validate(cohort, StudySettings(folds=4), jobs=1).methods["kernel-ridge"].scores
        )
        excess_scores.append(
            scores.metrics[cohort.target.primary_metric].value - cohort.target.chance_level
        )
    assert np.mean(excess_scores) == pytest.approx(0, abs=0.07)


def test_numbers_are_a_quantity_unless_they_are_codes_and_must_not_be_copied(tmp_path):
    frame = simulate_table().assign(
        code=[1, 2] * 30, DX_GROUP=[1, 2, 2, 3] * 15, score=np.arange(60) % 9
    )
    path = save_table(frame.assign(doubled=2 * frame["score"]), tmp_path / "t.tsv")
    options = {"features": ["?"]}
    assert build_study(path, target="score", **options).cohort.target.name == "score"
    assert build_study(path, target="score", classes="0,1", **options).cohort.target.names == (
        "0",
        "1",
    )
    for name in ("code", "DX_GROUP"):
        with pytest.raises(InputError, match="--classes"):
            build_study(path, target=name, **options)
    with pytest.raises(InputError, match="'doubled' only recodes score"):
        build_study(path, target="score")
    with pytest.raises(UsageError, match="score is a quantity"):
        neurodx.train(path, tmp_path / "m", target="score", method="svm", **options)


def test_a_features_direction_is_its_own_difference_and_not_its_weight():
    rng = np.random.default_rng(0)
    is_case, shared = np.arange(2000) % 2 == 1, 3 * rng.normal(size=2000)
    # Both are higher in cases, but the second is a suppressor of the noise in the first.
    x = np.outer(is_case, [2, 0.6]) + shared[:, None] + 0.5 * rng.normal(size=(2000, 2))
    cohort = make_cohort(x, is_case)
    model = fit_model(cohort, StudySettings(methods=["lda"]))
    assert model.predict(cohort.features).contributions["f1"].corr(cohort.features["f1"]) < 0
    assert model.importance.gt(0).all()


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    frame = simulate_table(200, COLUMNS).assign(site=list("AABB") * 50, sex=list("MFFMM") * 40)
    frame["a"] += frame["sex"].eq("M")
    neurodx.train(
        save_table(frame, directory / "t.tsv"), directory / "m", adjust="site,sex", jobs=1
    )
    return directory / "m"


@pytest.fixture
def new_table():
    frame = simulate_table(200, COLUMNS, seed=1).assign(site="A", sex=list("MFFMM") * 40)
    return frame.assign(
        participant_id=frame["participant_id"] + "n", a=frame["a"] + frame["sex"].eq("M")
    )


def test_a_new_site_is_fitted_from_its_controls_who_are_not_scored(
    trained_model, new_table, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "neurodx")
    new_table = new_table.assign(
        site="C", a=new_table["a"] + 1.5, volunteer=["yes", "no", "no", "no"] * 50
    )
    path = save_table(new_table, tmp_path / "new.tsv")
    assert neurodx.predict(trained_model, path).attrs["metrics"]["specificity"] < 0.5
    result = neurodx.predict(trained_model, path, controls="volunteer=yes")
    assert min(result.attrs["metrics"][name] for name in ("sensitivity", "specificity")) > 0.7
    assert "diagnoses of 150 people" in caplog.text
    assert result["fitted_site"].sum() == 50
    assert set(result["note"]) == {""}
    with pytest.raises(InputError, match="picks 100 rows not of control"):
        neurodx.predict(trained_model, path, controls="volunteer=no")
    with pytest.raises(InputError, match="no new site with 5 or more"):
        neurodx.predict(
            trained_model, save_table(new_table.assign(site="A"), path), controls="volunteer=yes"
        )


def test_predict_filters_gives_predictive_values_and_says_a_note_once(
    trained_model, new_table, tmp_path
):
    path, page = save_table(new_table.assign(site="C"), tmp_path / "new.tsv"), tmp_path / "p.html"
    result = neurodx.predict(trained_model, path, where="sex=F", prevalence=0.02, report=page)
    metrics = result.attrs["metrics"]
    true_positives = 0.02 * metrics["sensitivity"]
    false_positives = 0.98 * metrics["false_positive_rate"]
    assert (len(result), metrics["ppv"]) == (
        80,
        pytest.approx(true_positives / (true_positives + false_positives)),
    )
    assert page.read_text("utf-8").count("a site that training never saw") == 1


def test_rows_that_are_mostly_missing_or_have_a_cell_in_other_units(trained_model, new_table):
    model, rows = load_model(trained_model), new_table[:3].copy()
    rows.loc[0, COLUMNS[:6]], rows.loc[1, "a"], rows.loc[2, "b"] = (
        np.nan,
        rows.at[1, "a"] / 1000,
        np.nan,
    )
    result = model.predict(rows, rows)
    assert np.isnan(result.probability).tolist() == [True, False, False]
    assert result.outside.tolist() == [False, True, False]
    assert "6 of 10 features in 't' are blank, too many" in result.notes[0]
    assert result.notes[1].endswith("so imputed: a")
    assert result.notes[2] == "1 of 10 features in 't' are blank, and were imputed"
    assert result.probability[1] == pytest.approx(
        model.predict(rows.assign(a=np.nan), rows).probability[1]
    )


def test_a_dataframes_categories_are_read_as_the_command_reads_them(trained_model, new_table):
    model = load_model(trained_model)
    expected = model.predict(new_table, new_table).probability
    text_coded = pd.DataFrame(
        {"Gender": new_table["sex"].map({"M": "Male", "F": "female"}), "Site": "a."}
    )
    coded = pd.DataFrame({"PTGENDER": new_table["sex"].map({"M": 1, "F": 2}), "site": "A"})
    for covariates in (text_coded, coded):
        assert_allclose(model.predict(new_table, covariates).probability, expected)
    with pytest.raises(InputError, match="knows sex as F, M"):
        model.predict(new_table[COLUMNS], coded.rename(columns={"PTGENDER": "sex"}))


def test_participants_who_were_in_training_are_flagged_and_scored_apart(
    trained_model, new_table, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "neurodx")
    new_table.loc[:9, "participant_id"] = [f"{number:03}" for number in range(10)]
    result = neurodx.predict(trained_model, save_table(new_table, tmp_path / "new.tsv"))
    assert result["in_training"].tolist() == [True] * 10 + [False] * 190
    assert "190 people (not in training)" in caplog.text


def test_every_warning_is_in_the_report_and_metrics_even_if_silenced(tmp_path, caplog):
    caplog.set_level(logging.ERROR, "neurodx")
    frame = simulate_table(effect=9).assign(constant=5, remark="fine")
    frame.loc[0, "b"] = -999
    neurodx.evaluate(
        save_table(frame, tmp_path / "t.tsv"), tmp_path / "out", folds=2, method="lda", jobs=1
    )
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    for warning in ("read as a blank in b", "hardly overlap in a", "left out: constant"):
        assert warning in " ".join(metrics["notes"])
        assert warning in (tmp_path / "out/report.html").read_text("utf-8")
    assert metrics["columns_left_out"]["text"] == ["remark"]
    assert not caplog.records


def test_freesurfers_tables_predict_apart_or_pasted_together(tmp_path):
    combined = simulate_table(columns=["Left-Putamen", "Right-Putamen", "lh_a_area", "lh_b_area"])
    parts = [
        save_table(combined.iloc[:, [0, *indices]], tmp_path / f"{indices[-1]}.tsv")
        for indices in ([1, 2, 3], [4, 5])
    ]
    model = neurodx.train(parts, tmp_path / "m", jobs=1)
    assert model.method == "jfss+rlda"
    joined = neurodx.predict(model, save_table(combined, tmp_path / "whole.tsv"))
    assert_allclose(neurodx.predict(model, parts[::-1])["probability"], joined["probability"])
    with pytest.raises(InputError, match="lacks 2 of the 4 features"):
        neurodx.predict(model, parts[0])
