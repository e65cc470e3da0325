"""The study functions on DataFrames, and their results in a notebook."""

import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import neurodx
from neurodx.errors import InputError, UsageError
from neurodx.study.model.trained import Model
from neurodx.study.model_file import load_model
from tests.study.sample_tables import build_study, list_diagnoses, simulate_table, write_lines

OPTIONS = {"adjust": "age,sex", "jobs": 1}


@pytest.fixture
def features():
    table = simulate_table().drop(columns="diagnosis")
    table["b"] /= 7
    table.loc[3, "c"], table.loc[4, "d"] = np.nan, -999
    return table


@pytest.fixture
def labels():
    rng = np.random.default_rng(0)
    return simulate_table()[["participant_id", "diagnosis"]].assign(
        age=pd.array(rng.integers(50, 80, 60), "Int64"),
        Gender=pd.Categorical(rng.choice(["Male", "Female"], 60)),
        scan_date=pd.date_range("2020-01-01", periods=60),
    )[::-1]


@pytest.fixture
def paths(features, labels, tmp_path):
    features.to_csv(tmp_path / "table.csv", index=False)
    labels.to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path / "table.csv", tmp_path / "labels.csv"


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda frame: frame, id="column"),
        pytest.param(lambda frame: [frame], id="list"),
        pytest.param(lambda frame: frame.set_index("participant_id"), id="named index"),
        pytest.param(lambda frame: frame.set_index("participant_id", drop=False), id="both"),
        pytest.param(
            lambda frame: frame.set_index("participant_id").rename_axis(None), id="unnamed index"
        ),
        pytest.param(lambda frame: frame.set_axis([0] * len(frame)), id="duplicate index"),
    ],
)
def test_compare_matches_the_csv(convert, features, labels, paths, tmp_path):
    expected = neurodx.compare(paths[0], tmp_path / "csv", labels=paths[1])
    actual = neurodx.compare(convert(features), tmp_path / "frame", labels=convert(labels))
    assert_frame_equal(actual, expected, check_exact=True)


def test_train_and_predict_match_the_csv_and_modify_no_input(features, labels, paths, tmp_path):
    originals = features.copy(), labels.copy()
    model = neurodx.train(features, tmp_path / "frame.model", labels=labels, **OPTIONS)
    neurodx.train(paths[0], tmp_path / "csv.model", labels=paths[1], **OPTIONS)
    assert (tmp_path / "frame.model").read_bytes() == (tmp_path / "csv.model").read_bytes()
    expected = neurodx.predict(model, paths[0], labels=paths[1])
    for _ in range(2):  # The second call replaces an existing output.
        actual = neurodx.predict(model, features, tmp_path / "p.tsv", labels=labels)
    assert_frame_equal(actual, expected, check_exact=True)
    assert actual.attrs == expected.attrs
    for frame, original in zip((features, labels), originals, strict=True):
        assert_frame_equal(frame, original, check_exact=True)
        assert frame.attrs == {}


def test_evaluate_matches_the_csv(features, labels, paths, tmp_path):
    options = OPTIONS | {"folds": 3, "method": "kernel-ridge"}
    neurodx.evaluate(paths[0], tmp_path / "out", labels=paths[1], **options)
    outputs = [tmp_path / "out" / name for name in ("predictions.tsv", "metrics.json")]
    expected_predictions, expected_metrics = (path.read_text() for path in outputs)
    neurodx.evaluate(features, tmp_path / "out", labels=labels, **options)
    assert outputs[0].read_text() == expected_predictions
    assert json.loads(outputs[1].read_text())["methods"] == json.loads(expected_metrics)["methods"]


def test_dataframes_mix_with_paths(labels, paths):
    pet, csf = (simulate_table(40, columns, seed=1) for columns in ("uv", "wx"))
    pet.attrs["name"] = "pet"
    sheets = [labels[["participant_id", "age"]], paths[1], labels[["participant_id", "Gender"]]]
    study = build_study([pet, paths[0], csf.assign(w=np.arange(40) % 7)], sheets)
    assert [item.name for item in study.cohort.modalities] == ["pet", "table-2", "table-3"]
    assert len(study.cohort.ids) == 60
    assert study.inputs == paths


def test_a_multiindex_gives_participants_and_sessions():
    table = simulate_table()
    visits = pd.concat({"m12": table.assign(a=0.5), "bl": table}, names=["session_id", None])
    cohort = build_study(visits.set_index("participant_id", append=True)).cohort
    assert set(cohort.ids["session_id"]) == {"bl"}
    np.testing.assert_array_equal(cohort.features, table[list("abcdef")])


@pytest.mark.filterwarnings("error")
def test_a_wide_indexed_dataframe_causes_no_warning(tmp_path):
    simulate_table(columns=[f"x{index}" for index in range(150)]).to_csv(
        tmp_path / "t.csv", index=False
    )
    table = pd.read_csv(tmp_path / "t.csv", index_col="participant_id")
    assert build_study(table).cohort.features.shape == (60, 150)


def test_dataframes_with_the_same_columns_are_matched_by_name(tmp_path):
    tables = [simulate_table(seed=seed) for seed in (0, 1)]
    model = neurodx.train(tables, tmp_path / "m", method="kernel-ridge", jobs=1)
    with pytest.raises(InputError, match=r"attrs\['name'\] as in training: table-1, table-2"):
        neurodx.predict(model, tables[1])
    tables[1].attrs["name"] = "table-2"
    assert set(neurodx.predict(model, tables[1])["modalities"]) == {"table-2"}


def test_ids_of_text_keep_their_leading_zeros():
    table = simulate_table().assign(code=[f"{index:03}" for index in range(60)])
    study = build_study(table.drop(columns="participant_id").set_index("code"), id="code")
    assert list_diagnoses(study)[1] == ("001", "PD")


def test_files_in_the_working_directory_do_not_affect_a_dataframe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate_table().assign(scan_id=lambda frame: frame["participant_id"])
    write_lines(tmp_path / "decisions.tsv", "scan_id\tdecision", "sub-000\tfail")
    write_lines(tmp_path / "scans.tsv", "participant_id\tscan_id\tage", "sub-001\tsub-001\t70")
    cohort = build_study(table).cohort
    assert (len(cohort.ids), list(cohort.covariates)) == (60, [])


def test_an_error_names_the_dataframe_and_the_row_position():
    table = simulate_table().astype({"b": object}).assign(comment="two\nlines")
    table.loc[5, "b"] = "high"
    with pytest.raises(InputError, match="the DataFrame table, row 5, column 'b' holds 'high'"):
        build_study(table)


@pytest.mark.parametrize(
    ("convert", "error", "message"),
    [
        (lambda frame: frame.drop(columns="participant_id"), InputError, "no column of ids"),
        (lambda frame: frame[:0], InputError, "no rows"),
        (lambda frame: pd.DataFrame(), InputError, "is empty"),
        (lambda frame: frame.rename(columns={"b": "a"}), InputError, "several columns named"),
        (lambda frame: pd.concat({"mri": frame}, axis=1), InputError, "MultiIndex"),
        (lambda frame: [frame, frame], UsageError, "given twice"),
        (lambda frame: frame["a"], UsageError, "to_frame"),
    ],
)
def test_unusable_dataframes_are_refused(convert, error, message):
    with pytest.raises(error, match=message):
        build_study(convert(simulate_table()))


def test_results_have_a_short_repr(features, labels, tmp_path):
    options = OPTIONS | {"labels": labels, "method": "kernel-ridge"}
    model = neurodx.train(features, tmp_path / "m", **options)
    assert repr(model) == (
        "<Model kernel-ridge: PD against control, 60 participants, 6 features from 'table', "
        "adjusted for age, sex>"
    )
    predictions = model.predict(features, labels)
    assert repr(predictions).startswith("<Predictions: 60 rows")
    tables = [features, simulate_table(40, "uv", seed=1)]
    evaluation = neurodx.evaluate(tables, tmp_path / "out", folds=2, permutations=1, **options)
    method = evaluation.methods["kernel-ridge"]
    auc = method.scores.metrics["roc_auc"]
    for result in (evaluation, method, method.scores):
        assert f"{auc.value:.2f} ({auc.low:.2f} to {auc.high:.2f})" in repr(result)
    for result in (
        predictions,
        evaluation,
        method.permutation,
        evaluation.modalities,
        *model.modalities,
    ):
        assert len(repr(result)) < 160


@pytest.mark.parametrize(
    "function",
    [neurodx.compare, neurodx.train, neurodx.evaluate, neurodx.predict, load_model, Model.predict],
)
def test_every_parameter_is_documented(function):
    parameters, _ = inspect.getdoc(function).split("\nReturns\n-------\n")
    documented = re.findall(r"^(\w+) : ", parameters, re.MULTILINE)
    assert documented == [name for name in inspect.signature(function).parameters if name != "self"]
