import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import neurodx
from neurodx.cli import main
from neurodx.study.model_file import load_model
from tests.study.sample_tables import save_table, simulate_table, write_sidecar


def run_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(main, [str(word) for word in arguments])
    assert result.exit_code == exit_code, result.output
    return result.stderr


def read_tsv(path):
    return pd.read_csv(path, sep="\t", dtype={"prediction": str})


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    table = save_table(simulate_table(), directory / "volumes.tsv", preset="fast")
    neurodx.train(table, directory / "pd.model", jobs=1)
    return directory / "pd.model"


@pytest.fixture
def new_table(tmp_path):
    return save_table(simulate_table(40, seed=1), tmp_path / "new.tsv", preset="fast")


def test_train_says_what_it_understood_and_keeps_ids_out_of_the_model(tmp_path):
    participants = simulate_table().assign(age=np.arange(60) % 7 + 60)
    save_table(participants.drop(columns="diagnosis"), tmp_path / "t.tsv")
    save_table(participants.loc[2:, ["participant_id", "diagnosis"]], tmp_path / "s.tsv")
    options = ("--adjust", "Age", "--where", "participant_id!=sub-005", "--jobs", 1)
    stderr = run_cli("train", "t.tsv", "--labels", "s.tsv", "-o", "deep/pd.model", *options)
    assert "Cohort: 57 people, 57 rows." in stderr
    assert "control (29 people) as controls, PD (28 people) as cases" in stderr
    assert "Left out: 2 rows, not in any label sheet." in stderr
    model = load_model(tmp_path / "deep/pd.model")
    assert (model.features, model.covariates) == (tuple("abcdef"), ("age",))
    assert f"probability of {model.threshold} or more" in stderr
    assert "sub-" not in repr(model)
    assert read_tsv("deep/pd.cohort.tsv")["left_out"].count() == 3


def test_predict_writes_a_line_for_each_row_and_scores_itself(model, new_table):
    stderr = run_cli("predict", model, new_table, "-o", "p.tsv")
    table, expected = read_tsv("p.tsv"), read_tsv(new_table)
    assert list(table)[:3] == ["participant_id", "prediction", "probability"]
    assert table["participant_id"].equals(expected["participant_id"])
    assert table["prediction"].eq("PD").equals(table["probability"] >= table["threshold"])
    auc = roc_auc_score(expected["diagnosis"] == "PD", table["probability"])
    assert auc > 0.85
    assert f"ROC AUC {auc:.2f}" in stderr
    assert table["feature_1"].mode()[0] == "a"
    by_a = table["feature_1"] == "a"
    assert np.corrcoef(table.loc[by_a, "contribution_1"], expected.loc[by_a, "a"])[0, 1] > 0.9
    assert (table["contribution_1"].abs() >= table["contribution_2"].abs().fillna(0)).all()


def test_a_prediction_depends_on_neither_other_rows_nor_the_columns_order(
    model, new_table, tmp_path
):
    together = neurodx.predict(model, new_table)
    alone = read_tsv(new_table).iloc[[7], ::-1].drop(columns="diagnosis").rename(columns=str.upper)
    alone = neurodx.predict(model, save_table(alone.assign(extra="x"), tmp_path / "one.tsv"))
    assert alone["probability"][0] == pytest.approx(together["probability"][7], abs=1e-9)


def test_odd_rows_are_scored_and_flagged(model, tmp_path):
    participants = simulate_table(4, seed=2).assign(qc=["ok", "ok", "review", "ok"])
    participants.loc[1, list("abcdef")] *= 1000
    participants.loc[3, list("abcdef")] = np.nan
    stderr = run_cli("predict", model, save_table(participants, tmp_path / "t.tsv"), "-o", "p.csv")
    table = pd.read_csv("p.csv")
    assert table["outside_training"].tolist() == [False, True, False, False]
    assert table["qc"].tolist() == ["ok", "ok", "review", "ok"]
    assert table["prediction"].isna().tolist() == [False, False, False, True]
    assert "Outside the training data, in 1 row: sub-001" in stderr
    assert "checked against the provenance of the model's features (preset fast)" in stderr


def test_predict_names_missing_columns_and_refuses_another_preset(model, new_table, tmp_path):
    save_table(read_tsv(new_table).drop(columns=["b", "e"]), tmp_path / "few.tsv")
    stderr = run_cli("predict", model, "few.tsv", "-o", "p.tsv", exit_code=1)
    assert "few.tsv lacks 2 of the 6 features that the model takes from 'volumes': b, e" in stderr
    write_sidecar(new_table, preset="ants")
    assert "preset ants against fast" in run_cli(
        "predict", model, new_table, "-o", "p.tsv", exit_code=1
    )
    assert not (tmp_path / "p.tsv").exists()


def test_covariates_and_diagnoses_may_come_from_a_sheet_with_other_spellings(tmp_path):
    participants = simulate_table().assign(sex=["M", "M", "F"] * 20)
    participants["b"] += 5 * participants["sex"].eq("M")
    model = neurodx.train(save_table(participants, tmp_path / "t.tsv"), "m", adjust="sex", jobs=1)
    save_table(participants.drop(columns=["sex", "diagnosis"]), tmp_path / "bare.tsv")
    stderr = run_cli("predict", "m", "bare.tsv", "-o", "p.tsv", exit_code=1)
    assert "bare.tsv: The model adjusts for sex" in stderr
    phenotypes = participants[["participant_id", "sex", "diagnosis"]][::-1]
    phenotypes = phenotypes.replace({"M": "male", "F": "Female", "control": "HC"})
    save_table(phenotypes.set_axis(["Subject", "Gender", "Group"], axis=1), tmp_path / "s.tsv")
    stderr = run_cli("predict", "m", "bare.tsv", "--labels", "s.tsv", "-o", "p.tsv")
    assert "Against the diagnoses of 60 people" in stderr
    expected = neurodx.predict(model, "t.tsv")["probability"]
    np.testing.assert_allclose(read_tsv("p.tsv")["probability"], expected)


def test_a_model_of_two_tables_takes_any_of_them_in_any_order(tmp_path):
    mri = simulate_table(columns=["a", "total"])
    pet = simulate_table(columns=["p", "total"], seed=3)
    tables = [
        save_table(mri[:56], tmp_path / "mri.tsv"),
        save_table(pet[20:], tmp_path / "pet.tsv"),
    ]
    model = neurodx.train(tables, "m", jobs=1)
    assert model.method == "mmd-mkl"
    both = neurodx.predict("m", tables).set_index("participant_id")
    assert both["modalities"].tolist() == ["mri"] * 20 + ["mri+pet"] * 36 + ["pet"] * 4
    renamed = [tables[1].rename("x.tsv"), tables[0].rename("y.tsv")]
    swapped = neurodx.predict("m", renamed).set_index("participant_id")
    np.testing.assert_allclose(swapped.loc[both.index, "probability"], both["probability"])
    only_pet = neurodx.predict("m", "x.tsv")
    assert set(only_pet["modalities"]) == {"pet"}
    np.testing.assert_allclose(only_pet["probability"][-4:], both["probability"][-4:])


def test_tables_with_the_same_columns_are_distinguished_by_their_names(tmp_path):
    gm, pet = (
        save_table(simulate_table(seed=seed), tmp_path / f"{n}.tsv")
        for seed, n in enumerate(["gm", "pet"])
    )
    neurodx.train([gm, pet], "m", jobs=1)
    assert set(neurodx.predict("m", pet)["modalities"]) == {"pet"}
    stderr = run_cli("predict", "m", pet.rename("x.tsv"), "-o", "p.tsv", exit_code=1)
    assert "Name the file as in training: gm, pet" in stderr


def test_formulas_stay_text_and_coded_classes_keep_their_names(tmp_path):
    participants = simulate_table().replace({"control": "-1", "PD": "+1", "sub-000": "=1+1"})
    save_table(participants, tmp_path / "t.tsv")
    run_cli("train", "t.tsv", "--classes=-1,+1", "-o", "m", "--jobs", 1)
    run_cli("predict", "m", "t.tsv", "-o", "p.xlsx")
    table = pd.read_excel("p.xlsx", dtype=str)
    assert table["participant_id"][0] == "'=1+1"
    assert set(table["prediction"]) == {"-1", "+1"}


def test_no_output_replaces_an_input(model, new_table, tmp_path):
    before = new_table.read_bytes(), model.read_bytes()
    (tmp_path / "link.tsv").symlink_to(new_table)
    (tmp_path / "dataset_description.json").write_text('{"GeneratedBy": [{"Name": "neurodx"}]}')
    for arguments, message in [
        (("train", new_table, "-o", "link.tsv"), "is one of the inputs"),
        (("predict", model, new_table, "-o", model), "is one of the inputs"),
        (("predict", model, new_table, "-o", "p", "--report", "p"), "named for two outputs"),
        (("predict", model, new_table, "-o", tmp_path), "is a directory"),
        (("evaluate", new_table, "-o", new_table), "is not a writable directory"),
        (("evaluate", new_table, "-o", "."), "belongs to `neurodx preprocess`"),
    ]:
        assert message in run_cli(*arguments, exit_code=2)
    assert (new_table.read_bytes(), model.read_bytes()) == before


@pytest.mark.parametrize(
    ("words", "exit_code", "message"),
    [
        ("train absent.csv -o m", 1, "absent.csv does not exist"),
        ("train . -o m", 1, "is a directory without features.tsv"),
        ("train new.tsv new.tsv -o m", 2, "given twice"),
        ("train new.tsv -o m --adjust age", 1, "No table or sheet has the covariate 'age'"),
        ("train new.tsv -o m --method forest", 2, "forest"),
        ("evaluate new.tsv -o m --folds 1", 2, "folds is 1"),
        ("predict new.tsv new.tsv -o m", 1, "new.tsv"),
    ],
)
def test_a_fault_is_one_message_and_leaves_no_output(
    new_table, tmp_path, words, exit_code, message
):
    stderr = run_cli(*words.split(), exit_code=exit_code)
    assert message in stderr.splitlines()[-1]
    assert "--debug" not in stderr
    assert not (tmp_path / "m").exists()


def test_running_out_of_memory_gives_advice(monkeypatch):
    monkeypatch.setattr("neurodx.cli.train.train", lambda **_: bytearray(2**60))
    assert "Out of memory. Lower --jobs" in run_cli("train", "table.tsv", "-o", "m", exit_code=1)


def test_evaluate_writes_files_that_agree(new_table, tmp_path):
    methods = ("--method", "jfss", "--method", "lda")
    run_cli("evaluate", new_table, "-o", "out", "--folds", 3, "--jobs", 1, *methods)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    for name, rows in read_tsv("out/predictions.tsv").groupby("method"):
        assert sorted(rows["participant_id"]) == list(read_tsv(new_table)["participant_id"])
        odds = logit(rows["probability"]) - logit(rows["threshold"])
        auc = roc_auc_score(rows["diagnosis"] == "PD", odds)
        assert metrics["methods"][name]["roc_auc"] == pytest.approx(auc)
        correct = rows["prediction"] == rows["diagnosis"]
        assert metrics["methods"][name]["accuracy"] == pytest.approx(correct.mean())
    assert list(metrics["methods"]) == ["jfss", "lda"]
    assert (
        read_tsv("out/selection.tsv").set_index(["method", "feature"])["frequency"]["jfss", "a"]
        == 1
    )
    assert (tmp_path / "out/figures/grid.svg").exists()
    run_cli("evaluate", new_table, "-o", "out", "--folds", 2, "--jobs", 1, "--method", "lda")
    assert not (tmp_path / "out/figures/grid.svg").exists()


def list_imported_modules(code):
    listing = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())


def test_help_predict_and_compare_import_only_what_they_need(model, new_table):
    help_modules = list_imported_modules(
        "from neurodx.cli import main; main(['-h'], standalone_mode=False)"
    )
    assert not help_modules & {"numpy", "pandas", "pydantic"}
    predict_modules = list_imported_modules(
        f"import neurodx; neurodx.predict({str(model)!r}, 'new.tsv', 'p.tsv')"
    )
    assert not predict_modules & {"sklearn", "matplotlib", "openpyxl", "jinja2", "ants", "nibabel"}
    assert not list_imported_modules("import neurodx.study.compare") & {"sklearn", "numba"}


def test_part_of_a_real_cohort_predicts_the_rest(real_data, tmp_path):
    participants = pd.read_csv(real_data / "tables/schizophrenia_cat12.csv")
    held_out = participants.index % 3 == 0
    neurodx.train(save_table(participants[~held_out], tmp_path / "train.tsv"), "m", jobs=1)
    table = neurodx.predict("m", save_table(participants[held_out], tmp_path / "test.tsv"))
    auc = roc_auc_score(table["diagnosis"] == "schizophrenia", table["probability"])
    assert auc == pytest.approx(0.82, abs=0.06)


@pytest.mark.parametrize(
    ("name", "features", "covariates", "counts"),
    # In 227 rows, IntraCranialVol is less than SupraTentorialVol.
    [
        ("asegstats2table", 54, ("tiv",), (408, 400)),
        ("aparcstats2table_lh_thickness", 35, (), (530, 504)),
    ],
)
def test_freesurfer_exports_run_unedited(real_data, tmp_path, name, features, covariates, counts):
    directory = real_data / "tables/as-exported"
    table = directory / f"freesurfer_{name}.tsv"
    labels = ("--labels", directory / "abide_phenotypic.csv", "--id", "FILE_ID")
    run_cli(
        "train", table, *labels, "--target", "DX_GROUP", "--classes", "2,1", "-o", "m", "--jobs", 1
    )
    model = load_model(tmp_path / "m")
    assert (model.group_sizes, len(model.features), model.covariates) == (
        counts,
        features,
        covariates,
    )
    assert "diagnoses of 1,035 people" in run_cli("predict", "m", table, *labels, "-o", "p.tsv")
