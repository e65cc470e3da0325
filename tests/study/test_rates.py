import json
import logging

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.power import TTestIndPower

import neurodx
from neurodx.study.statistics.sample_size import compute_arm_size
from tests.study.sample_tables import save_table
from tests.support import longitudinal
from tests.support.longitudinal import compare_visits, simulate_visits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "read_visits", "features", "classes"),
    [
        (
            "oasis2_longitudinal",
            longitudinal.read_oasis_visits,
            ["nWBV"],
            "Nondemented,Demented",
        ),
        ("pd_qsm_two_visits", longitudinal.read_qsm_visits, ["SNpc"], None),
    ],
)
def test_real_rates_match_the_mixed_model(real_data, name, read_visits, features, classes):
    path = real_data / f"tables/as-exported/{name}.csv"
    rates = compare_visits(path, features=features, classes=classes).rates
    visits = read_visits(path)
    oracle = longitudinal.fit_mixed_models(visits[visits["group"].isin(rates["group"])], features)
    oracle = oracle.loc[pd.MultiIndex.from_frame(rates[["feature", "group"]])].reset_index()
    # The oracle's intercepts are random and not fixed, so the agreement is not exact.
    assert_allclose((rates["rate"] - oracle["rate"]) / oracle["standard_error"], 0, atol=0.3)
    assert_allclose(rates["rate_high"] - rates["rate"], 2 * oracle["standard_error"], rtol=0.25)
    error_variance = 2 * oracle["residual_variance"] / rates["trial_years"] ** 2
    assert_allclose(rates["trial_sd"], np.sqrt(oracle["slope_variance"] + error_variance), rtol=0.1)


def test_simulated_rates_and_trial_sizes_are_recovered(rng):
    table = simulate_visits(rng, (100, 100), feature_count=100, rates=(-1, -3), sd_ratio=2)
    rates = compare_visits(table).rates
    means = rates.groupby("group").mean(numeric_only=True).loc[["control", "PD"]].astype(float)
    assert_allclose(means["rate"], [-1, -3], atol=0.06)
    assert_allclose(means["percent"], [-1, -3], atol=0.06)
    true_sd = np.sqrt(1 + 2 / means["trial_years"] ** 2) * [1, 2]
    assert_allclose(means["trial_sd"], true_sd, rtol=0.03)
    cases = rates[rates["group"] == "PD"]
    assert longitudinal.measure_coverage(cases, -3).min(axis=None) >= 0.9
    for column, rate in (("n_per_arm", 3), ("n_per_arm_excess", 2)):
        expected = TTestIndPower().solve_power(0.25 * rate / true_sd["PD"], alpha=0.05, power=0.8)
        assert cases[column].median() == pytest.approx(expected, rel=0.1)
    assert (cases["n_per_arm_low"] < cases["n_per_arm"]).all()
    assert (cases["n_per_arm"] < cases["n_per_arm_high"]).all()


@pytest.mark.parametrize("rate_sd", [0.2, 0.5, 1.0, 4.0])
def test_arm_size_is_the_smallest_with_enough_power(rate_sd):
    size = compute_arm_size(np.array(-1.0), np.array(rate_sd))
    power = TTestIndPower().power(0.25 / rate_sd, np.array([size - 1, size]), alpha=0.05)
    assert power[0] < 0.8 <= power[1]


@pytest.mark.parametrize("design", [{"sd_ratio": 2}, {"family_size": 3}])
def test_intervals_cover_zero_in_simulated_null_data(rng, design):
    differences = compare_visits(simulate_visits(rng, (45, 21), feature_count=400, **design))
    # Three binomial standard errors.
    assert_allclose(longitudinal.measure_coverage(differences.rates), 0.95, atol=0.033)
    assert differences.statistics["p"].lt(0.05).mean() < 0.083
    includes_zero = differences.rates.eval("rate_low < 0 < rate_high")
    assert differences.rates["n_per_arm"].isna().eq(includes_zero).all()
    assert set(differences.rates["note"][includes_zero]) == {"the rate's interval includes zero"}


def test_covariates_change_the_adjusted_rates_only(rng):
    table = simulate_visits(rng, rates=(-1, -1))
    first_ages = table.groupby("participant_id")["age"].transform("first")
    is_case = table["diagnosis"] == "PD"
    table["f0"] -= 0.2 * (first_ages + 8 * is_case - 70) * (table["age"] - first_ages)
    table["age"] += 8 * is_case
    table["tiv"] = 1.5e6 + 1e4 * (first_ages % 1 * 20 + 5 * is_case)
    adjusted, unadjusted = compare_visits(table), compare_visits(table, adjust="none")
    unadjusted_columns = ["baseline", "rate", "rate_low", "rate_high", "percent", "n_per_arm"]
    pd.testing.assert_frame_equal(
        adjusted.rates[unadjusted_columns], unadjusted.rates[unadjusted_columns]
    )
    for differences in (adjusted, unadjusted):
        assert_allclose(
            np.diff(differences.rates["adjusted_rate"]), differences.statistics["estimate"]
        )
    assert_allclose(unadjusted.rates["adjusted_rate"], unadjusted.rates["rate"])
    assert unadjusted.rates["n_per_arm_excess"].notna().tolist() == [False, True]
    assert adjusted.rates.at[1, "note"] == "the excess rate's interval includes zero"


def test_equal_intervals_give_the_least_squares_model_of_the_changes(rng):
    baseline = pd.DataFrame({"participant_id": range(27), "stage": [*"abc"] * 9, "visit": "bl"})
    baseline = baseline.assign(age=rng.normal(70, 7, 27), x=rng.normal(100, 10, 27))
    baseline["participant_id"] = "p" + baseline["participant_id"].astype(str)
    slopes = rng.normal([-3, -1, -6] * 9)
    follow_up = baseline.assign(visit="m24", age=baseline["age"] + 2, x=baseline["x"] + 2 * slopes)
    # Replicates of a visit are no more evidence.
    table = pd.concat([baseline, follow_up, follow_up[:9]])
    rates = compare_visits(table, target="stage", classes="a,b,c").rates
    data = baseline.assign(slope=slopes)
    expected = data.groupby("stage").agg(
        rate=("slope", "mean"), trial_sd=("slope", "std"), baseline=("x", "mean")
    )
    assert_allclose(rates[expected.columns], expected)
    assert_allclose(rates["percent"], 100 * expected["rate"] / expected["baseline"])
    oracle = smf.ols("slope ~ 0 + stage + center(age)", data).fit()
    assert_allclose(rates["adjusted_rate"], oracle.params[:3])
    assert rates["note"].tolist() == ["", "slower than the reference", ""]
    assert rates["n_per_arm_excess"].notna().tolist() == [False, False, True]


def test_a_continuous_target_has_the_rate_of_the_whole_cohort(rng):
    table = simulate_visits(rng, rates=(-2, -2))
    (rate,) = compare_visits(table, target="age").rates.itertuples()
    assert (rate.group, rate.n) == ("everyone", 130)
    assert rate.rate_low < -2 < rate.rate_high < -1.5


def test_an_inseparable_contrast_leaves_the_groups_own_rates(rng):
    table = simulate_visits(rng, (20, 20), rates=(-2, -5))
    table["site"] = table["diagnosis"].map({"PD": "A", "control": "B"})
    rates = compare_visits(table).rates
    assert_allclose(rates["rate"], [-2, -5], atol=0.7)
    assert rates[["adjusted_rate", "n_per_arm_excess"]].isna().all(axis=None)
    assert rates.at[1, "note"] == "no valid test against the reference"


def test_outputs_describe_rates_and_keep_names_as_text(rng, tmp_path, caplog):
    caplog.set_level(logging.INFO, "neurodx")
    table = simulate_visits(rng, (12, 12), feature_count=5, rates=(0, -4))
    is_case = table["diagnosis"] == "PD"
    table["f1"] -= 100
    table["f2"] = table["f2"].where(~is_case | table["days_from_baseline"].eq(0))
    table["f3"] = table["f3"].where(~is_case | table["participant_id"].eq("p23"))
    table = table.rename(columns={"f0": "=<b>$x$"})
    path, output = save_table(table, tmp_path / "visits.tsv"), tmp_path / "out"
    sidecar = {"format_version": 1, "generated_by": "neurodx", "provenance": {"atlas": "a"}}
    sidecar["measures"] = {"f4": {"kind": "deviation", "unit": "centile"}}
    path.with_suffix(".json").write_text(json.dumps(sidecar))

    rates = neurodx.compare(path, output, visits="all").rates
    cases = rates[rates["group"] == "PD"]
    assert cases["n"].tolist() == [12, 12, 0, 1, 12]
    assert cases["rate_low"].notna().tolist() == [True, True, False, False, True]
    assert cases["percent"].notna().tolist() == [True, False, False, True, False]
    written = pd.read_csv(output / "rates.tsv", sep="\t")
    assert written.at[0, "feature"] == "'=<b>$x$"
    numbers = rates.select_dtypes("number")
    assert_allclose(written[numbers.columns], numbers.astype(float))
    page = (output / "report.html").read_text()
    assert "<b>" not in page
    assert "=&lt;b&gt;$x$" in page
    assert "=&lt;b&gt;$x$" in (output / "figures/trajectories.svg").read_text()
    assert "We analysed annual rates of change" in page
    for text in (page, caplog.text):
        assert "Rates of change in PD - control: " in text
        assert "Its rate in PD: -" in text
    assert json.loads((output / "statistics.json").read_text())["rates_of_change"]

    neurodx.compare(path, output)
    assert not (output / "rates.tsv").exists()
    assert not (output / "figures/trajectories.svg").exists()


@pytest.mark.parametrize("later_label", ["dementia", None])
def test_a_change_of_diagnosis_does_not_end_the_follow_up(rng, later_label):
    table = simulate_visits(rng, (20, 20), rates=(0, -3))
    expected = compare_visits(table).rates
    visit = table.groupby("participant_id").cumcount()
    table["session_id"] = "v" + visit.astype(str)
    is_case = table["diagnosis"].eq("PD")
    table.loc[is_case & (visit == 1), "diagnosis"] = "dementia"
    table.loc[is_case & (visit > 1), "diagnosis"] = later_label
    actual = compare_visits(table.iloc[::-1], classes=("control", "PD")).rates
    assert_allclose(actual[["n", "rate", "rate_low"]], expected[["n", "rate", "rate_low"]])
