"""The explanation of each row in the page of `predict`. All participants are simulated."""

import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import zscore

import neurodx
from neurodx.study.model_file import load_model
from neurodx.study.reporting import prediction_report
from tests.study.sample_tables import simulate_table

FORMAT_1 = Path(__file__).parents[1] / "study/format_1/released"
FORMAT_2 = Path(__file__).parents[1] / "study/format_2"
LONG_NAME = "<b>" + "long_feature_name" * 7
READ_TERMS = """[...document.querySelectorAll('#rows tbody tr')].map(row =>
    [...row.querySelectorAll('p')].map(p =>
        [...p.querySelectorAll('span')].map(s => s.textContent)))"""


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """test_study_reports.py draws the figures, which take most of a page's time."""
    for name in ("plot_against_distance", "draw_performance_figure", "draw_decision_curves"):
        monkeypatch.setattr(prediction_report, name, lambda *_: "<svg/>")


@pytest.fixture(scope="module")
def cohort():
    table = simulate_table(80, [LONG_NAME, *"bcdefgh"])
    is_case, noise = table["diagnosis"].eq("PD"), np.random.default_rng(1).normal(size=(2, 80))
    table["age"] = (60 + 8 * noise[0]).round(1)
    table[LONG_NAME] += (table["age"] / 4).round(3)
    return table.assign(
        MMSE=(26 - 2 * is_case + noise[1]).round(), sex=list("FMM") * 26 + ["F"] * 2
    )


@pytest.fixture(scope="module")
def model_path(cohort, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "pd.model"
    options = {"adjust": "age", "predictors": ["MMSE", "sex"], "method": "logistic", "jobs": 1}
    neurodx.train(cohort[:70], path, **options)
    return path


def predict_page(page, directory, *arguments, **options):
    """Return the predictions, and for each row its lines of label, value, level and number."""
    table = neurodx.predict(*arguments, report=directory / "page.html", **options)
    page.goto((directory / "page.html").as_uri())
    assert not re.search(r"\bnan\b|None", page.text_content("#rows"))
    return table, page.evaluate(READ_TERMS)


def assert_terms_add_up(table, rows):
    """Compare the displayed numbers with each other, and with the table of predictions."""
    assert len(rows) == len(table)
    for lines, (_, row) in zip(rows, table.iterrows(), strict=True):
        start, *terms, result = (Decimal(line[-1]) for line in lines)
        assert start + sum(terms) == result
        expected = row["prediction"]
        if "probability" in row:
            expected = logit(row["probability"])
            assert float(start) == pytest.approx(logit(row["threshold"]), abs=0.0051)
        elif isinstance(expected, str):
            logs = np.log(row.filter(like="probability_").astype(float))
            expected = logs.pop(f"probability_{expected}") - logs.mean()
        assert float(result) == pytest.approx(expected, abs=0.0051)
        assert lines[1][0] == row["feature_1"]
        assert float(terms[0]) == pytest.approx(row["contribution_1"], abs=0.0051)


@pytest.mark.parametrize(
    ("model", "controls"),
    [
        (FORMAT_1 / "two-tables.model", ()),
        (FORMAT_2 / "two-classes.model", "diagnosis=control"),
        (FORMAT_2 / "three-classes.model", ()),
        (FORMAT_2 / "quantity.model", ()),
    ],
    ids=["format 1", "controls", "three classes", "quantity"],
)
def test_the_terms_of_released_models_add_up(browser_page, tmp_path, model, controls):
    names = ["features.tsv", "pet-fdg.tsv"][: 1 + model.name.startswith("two")]
    tables, sheet = [model.parent / "new" / name for name in names], "new/participants.tsv"
    table, rows = predict_page(
        browser_page, tmp_path, model, tables, labels=model.parent / sheet, controls=controls
    )
    assert_terms_add_up(table, rows)
    assert table["modalities"].nunique() == len(names)
    assert all(re.match(r"(high|low|typical) \(z|imputed", lines[1][2]) for lines in rows)
    assert browser_page.get_by_text("Used to harmonise").count() == sum(
        table.get("fitted_site", [])
    )


def test_rows_show_values_adjusted_levels_and_flags(browser_page, tmp_path, cohort, model_path):
    table, rows = predict_page(browser_page, tmp_path, model_path, cohort)
    assert_terms_add_up(table, rows)
    shown = {(row, line[0]): line[1:3] for row, lines in enumerate(rows) for line in lines[1:-1]}
    indices = [row for row, name in shown if name == LONG_NAME]
    values, levels = zip(*(shown[row, LONG_NAME] for row in indices), strict=True)
    assert list(map(float, values)) == pytest.approx(cohort[LONG_NAME][indices].tolist(), abs=0.006)
    trend = np.polyfit(cohort["age"][:70], cohort[LONG_NAME][:70], 1)
    expected = zscore(cohort[LONG_NAME] - np.polyval(trend, cohort["age"]))[indices]
    z_scores = np.array([float(level.split()[-1][:-1]) for level in levels])
    assert np.abs(z_scores - expected).mean() < 0.2
    assert {levels[z_scores.argmax()][:4], levels[z_scores.argmin()][:3]} == {"high", "low"}
    # The intercept is a residual, so it is constant only if no other term is omitted or wrong.
    assert np.ptp([float(lines[-2][-1]) for lines in rows]) < 0.061
    assert rows[0][-3][0] == "Adjustment of the score for age"
    lowest = cohort["MMSE"].idxmin()
    assert shown[lowest, "MMSE"][0] == f"{cohort['MMSE'].min():g}"
    assert shown[lowest, "MMSE"][1].startswith("low")
    methods = browser_page.inner_text("#methods")
    assert "The ids of 70 of them were in training" in methods
    assert f"at least its proportion in training ({table['threshold'][0]:g})" in methods
    assert "pre-validation" in methods and "Yeo-Johnson" not in methods
    assert browser_page.locator("#calibration tbody th").all_inner_texts() == ["PD"]
    browser_page.get_by_role("searchbox").fill("was in training")
    ids = browser_page.locator("#rows tbody th").all_inner_texts()
    assert ids == cohort["participant_id"][:70].tolist()
    browser_page.get_by_role("button", name="Probability").click()
    first = browser_page.locator("#rows tbody th").first.inner_text()
    assert first == table["participant_id"][table["probability"][:70].idxmin()]


def test_the_intercept_of_an_unadjusted_linear_model_is_constant(browser_page, tmp_path):
    table = simulate_table(columns="abcdefghij").drop(columns="diagnosis")
    table["MMSE"] = (3 * table["a"] + table["b"] - 12).round().clip(0, 30)
    model = neurodx.train(table, tmp_path / "m", target="MMSE", method="ridge", jobs=1)
    table.loc[0, "a"] = 13.5
    predictions, rows = predict_page(browser_page, tmp_path, model, table)
    assert_terms_add_up(predictions, rows)
    assert np.ptp([float(lines[-2][-1]) for lines in rows]) < 0.04
    assert rows[1][-3][0] == "5 other contributions"
    assert predictions["prediction"][0] == 30
    assert rows[0][-3][0] == "Limit of the possible values"


def test_a_row_without_contributions_says_why(browser_page, tmp_path, cohort, model_path):
    model, table = load_model(model_path), cohort[:2].copy()
    table.loc[0, list(model.features)] = np.nan
    model.calibration.calibrators.slopes[:] = 0
    for term in model.calibration.predictors:
        term.coefficients[:] = 0
    predict_page(browser_page, tmp_path, model, table)
    first, second = browser_page.locator("#rows tbody tr").all_inner_texts()
    assert "no feature has a value" in first and "No prediction, so no contributions" in first
    assert "No feature contributes" in second


def test_every_value_is_printed(
    browser_page, print_page, tmp_path, cohort, model_path, monkeypatch
):
    monkeypatch.setattr(prediction_report, "MAX_EXPANDED_ROWS", 0)
    table = cohort[:6].assign(participant_id=cohort["participant_id"] + "x" * 90)
    _, rows = predict_page(browser_page, tmp_path, model_path, table)
    assert browser_page.locator("details[open]").count() == 0
    for paper in ("A4", "Letter"):
        text = "".join(print_page(paper).split())
        for line in (line for lines in rows for line in lines):
            assert "".join("".join(line).split()) in text
        assert all(name in text for name in table["participant_id"])
