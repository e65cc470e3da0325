"""The page of `compare`, and its wording of findings and units."""

import re

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import neurodx
from neurodx.features import Measure
from neurodx.study.reporting.comparison_table import describe_finding, describe_unit
from neurodx.study.statistics.differences import find_differences
from tests.study.sample_tables import simulate_table
from tests.support.null_designs import plan_study

MARKUP = "<b>$x$"


@pytest.fixture(scope="module")
def table():
    """Grey matter falls with age in the cases alone, and CSF rises in everyone."""
    table = simulate_table(60, ["a_gm_vol", "a_csf_vol", MARKUP], effect=0.0)
    table["age"] = np.random.default_rng(1).uniform(40, 80, 60)
    table["a_gm_vol"] -= 0.2 * (table["age"] - 40) * table["diagnosis"].eq("PD")
    table["a_csf_vol"] += 0.2 * table["age"]
    table.loc[0, "age"] = table.loc[1, MARKUP] = np.nan
    return table.assign(sex=list("MMF") * 20)


def test_the_page_has_each_term_its_figures_and_its_methods(
    table, tmp_path, browser_page, print_page
):
    statistics = neurodx.compare(table, tmp_path, formula="diagnosis * age", adjust="sex")
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert browser_page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert browser_page.locator("b").count() == 0
    forests = [(tmp_path / f"figures/forest{end}.svg").read_text() for end in ("", "-2", "-3")]
    assert "Grey matter: 1 of 1 at q" in forests[0]
    assert sum("CSF: 0 of 1 at q" in svg for svg in forests) == 1
    assert "Adjusted value (ml)" in (tmp_path / "figures/findings-2.svg").read_text()

    interaction = browser_page.locator("#statistics-2")
    column, finding, estimate, unit = interaction.locator("td").all_inner_texts()[:4]
    assert (column, unit) == ("a_gm_vol", "ml a year")
    assert finding == "slope on age is lower in PD than in control"
    assert float(estimate.split()[0]) == pytest.approx(statistics.at[3, "estimate"], rel=0.01)
    interaction.get_by_role("button", name="Estimate").dblclick()
    assert interaction.locator("tbody tr").last.locator("td").first.inner_text() == "a_gm_vol"

    methods = browser_page.inner_text("#methods")
    for expected in (
        "Of 60 rows, we excluded 1 (age is blank, n = 1)",
        "1 (in 1 row) were missing. Each feature was analysed in the participants who had it",
        "feature ~ diagnosis * age, with additive terms for sex",
        "3 tests of the main effect; 3 tests of the interaction with age",
    ):
        assert expected in methods
    assert "spline" not in methods
    assert len(re.findall(r"\[\d\]", methods)) == browser_page.locator("#citations li").count()
    last_cells = browser_page.locator(".results td:last-child").all_inner_texts()
    for paper in ("A4", "Letter"):
        assert set(last_cells) | {"Benjamini"} <= set(print_page(paper).split())


def test_findings_and_units_are_in_plain_words(table):
    differences = find_differences(plan_study(table, True, target="age", formula="age * sex"))
    main, interaction = differences.contrasts.values()
    volume, thickness = Measure("volume", "mm3"), Measure("thickness", "mm")
    assert describe_finding(main, volume, -1, False) == "smaller with age"
    assert describe_finding(main, thickness, -1, False) == "thinner with age"
    assert describe_finding(main, volume, -1, True) == "annual change is lower with age"
    assert (
        describe_finding(interaction, volume, 1, False) == "slope on age is higher in M than in F"
    )
    assert describe_unit(differences, volume, main.slopes) == "mm³ a year"
    assert describe_unit(differences, volume, ("MMSE",)) == "mm³ per unit of MMSE"
    assert describe_unit(differences, Measure("volume"), main.slopes) == "per year of age"
    in_months = plan_study(table.assign(age=12 * table["age"]), True, target="age")
    assert describe_unit(find_differences(in_months), volume, ("age",)) == "mm³ per unit of age"


def test_plotted_points_are_statsmodels_residuals_about_the_plotted_lines(table):
    differences = find_differences(plan_study(table, True, formula="diagnosis * age + sex"))
    interaction = differences.contrasts["(PD - control) x age"]
    values, fitted = differences.compute_partial_residuals(0, interaction)
    oracle, rows = smf.ols("a_gm_vol ~ diagnosis * age + sex", table).fit(), table[1:]
    assert_allclose(values - fitted, oracle.resid, atol=1e-9)
    male, female = (oracle.predict(rows.assign(sex=sex)) for sex in "MF")
    assert_allclose(fitted, female + (male - female) * rows["sex"].eq("M").mean())
