"""`compare --formula`, with statsmodels and patsy as the oracle."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import neurodx
from neurodx.errors import InputError, UsageError
from neurodx.study.statistics.differences import find_differences
from neurodx.study.statistics.linear_model import compute_joint_test
from tests.study.sample_tables import simulate_table, write_lines
from tests.support.null_designs import plan_study


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = simulate_table(120, ["Pons_gm", "lh_insula_thickness"], effect=1.0)
    return table.assign(
        age=rng.uniform(40, 80, 120),
        sex=rng.choice(["M", "F"], 120),
        CNO=rng.choice([7, 12, 300], 120),
        alleles=rng.integers(0, 3, 120),
        tiv=rng.normal(1500, 100, 120),
        stage=rng.choice(["a", "b", "c"], 120),
    )


def compute_statistics(table, formula, **options):
    plan = plan_study(table, True, formula=formula, features=["*_gm", "lh_*"], **options)
    return find_differences(plan).statistics.set_index(["feature", "contrast"])


def test_effects_match_statsmodels_with_centred_covariates(table):
    formula = "diagnosis * (age + sex) + C(CNO) + alleles + tiv"
    statistics = compute_statistics(table, formula)
    table["male"], table["case"] = table["sex"].eq("M") * 1.0, table["diagnosis"].eq("PD") * 1.0
    table[["age", "male"]] -= table[["age", "male"]].mean()
    coefficients = {
        "PD - control": "case",
        "(PD - control) x age": "case:age",
        "(PD - control) x sex (M - F)": "case:male",
    }
    assert len(statistics) == 6
    for (feature, contrast), result in statistics.iterrows():
        terms = "case * (age + male) + C(CNO) + alleles" + " + tiv" * (feature == "Pons_gm")
        oracle, name = smf.ols(f"{feature} ~ {terms}", table).fit(), coefficients[contrast]
        error = (oracle.bse if result["df"] == oracle.df_resid else oracle.HC3_se)[name]
        assert result["estimate"] == pytest.approx(oracle.params[name])
        assert result["t"] == pytest.approx(oracle.params[name] / error)
        if ":" in name:
            t = oracle.tvalues[name]
            assert result["effect_size"] == pytest.approx(t / np.sqrt(t**2 + oracle.df_resid))
    for _, rows in statistics.groupby("contrast"):
        assert_allclose(rows["q"], multipletests(rows["p"], method="fdr_bh")[1])


@pytest.mark.parametrize(
    ("moderator", "oracle_moderator", "label", "rank"),
    [
        ("bs(age, df=4)", "bs(age, df=4)", "bs(age, df=4)", 4),
        ("cr(age, df=4)", "cr(age, df=3, constraints='center')", "cr(age, df=4)", 3),
        ("poly(age, 2)", "(age + I(age**2))", "poly(age, 2)", 2),
        ("(age + I(age**2))", "(age + I(age**2))", "(age + I(age ** 2))", 2),
        ("C(CNO)", "C(CNO)", "CNO", 2),
    ],
)
def test_a_term_of_several_columns_has_a_joint_test(
    table, moderator, oracle_moderator, label, rank
):
    statistics = compute_statistics(table, f"diagnosis * {moderator}").loc["Pons_gm"]
    result = statistics.loc[f"(PD - control) x {label}"]
    full, reduced = (
        smf.ols(f"Pons_gm ~ diagnosis {sign} {oracle_moderator}", table).fit() for sign in "*+"
    )
    assert result["numerator_df"] == rank
    assert result["partial_r2"] == pytest.approx(1 - full.ssr / reduced.ssr)
    assert result["p"] >= full.compare_f_test(reduced)[1] - 1e-9
    assert result["p"] == pytest.approx(stats.f.sf(result["f"], rank, result["df"]))
    case, control = (full.predict(table.assign(diagnosis=name)) for name in ("PD", "control"))
    assert statistics.at["PD - control", "estimate"] == pytest.approx((case - control).mean())


@pytest.mark.parametrize("cluster", [np.arange(40), np.arange(40) % 17])
def test_the_joint_test_is_the_larger_p_of_the_f_test_and_hotellings_test(cluster):
    rng = np.random.default_rng(0)
    design, contrasts = sm.add_constant(rng.normal(size=(40, 4))), np.eye(5)[2:]
    x = rng.normal(size=(40, 20)) * np.abs(design[:, 2:3]) ** rng.uniform(-1, 1, 20)
    result = compute_joint_test(design, x, contrasts, cluster, np.ones(40))
    # Each cluster's jackknife score is a linear map of the responses: clusters x 3 x N.
    maps = np.array([contrasts @ np.linalg.pinv(design)] * (cluster.max() + 1))
    for index, is_kept in enumerate(cluster != np.unique(cluster)[:, None]):
        maps[index][:, is_kept] -= contrasts @ np.linalg.pinv(design[is_kept])
    whitened = np.linalg.inv(np.linalg.cholesky((maps @ maps.mT).sum(axis=0))) @ maps
    forms = np.einsum("gsn,gtm->stnm", whitened, whitened)
    wishart_df = 3 * 4 / (forms * (forms + forms.mT)).sum()
    for values, p in zip(x.T, result.p, strict=True):
        oracle, scores = sm.OLS(values, design).fit(), maps @ values
        wald = oracle.wald_test(contrasts, scalar=True, use_f=True)
        robust = oracle.params[2:] @ np.linalg.solve(scores.T @ scores, oracle.params[2:])
        robust_p = stats.f.sf(robust * (wishart_df - 2) / (3 * wishart_df), 3, wishart_df - 2)
        assert p == pytest.approx(max(robust_p, wald.pvalue))


def test_a_formula_without_interactions_equals_adjust(table):
    table["family_id"] = np.arange(120) // 3
    table.loc[:4, "sex"] = table.loc[5:9, "Pons_gm"] = np.nan
    options = {"target": "stage", "classes": "c,a,b"}
    expected = compute_statistics(table, None, adjust="sex,site,tiv,age", **options)
    table = table.rename(columns={"CNO": "scanning room"})
    actual = compute_statistics(
        table, "C(stage) + sex + C(`scanning room`)", adjust="tiv,age", **options
    )
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert actual.at[("Pons_gm", "a - c"), "n"] == 110


def test_a_spline_of_a_continuous_target(table):
    statistics = compute_statistics(table, "bs(age, df=3) * sex", target="age").loc["Pons_gm"]
    assert list(statistics.index) == ["bs(age, df=3)", "bs(age, df=3) x sex (M - F)"]
    table["male"] = table["sex"].eq("M") - table["sex"].eq("M").mean()
    full = smf.ols("Pons_gm ~ bs(age, df=3) * male", table).fit()
    f = full.f_test(np.eye(8)[1:4]).fvalue
    assert statistics["partial_r2"].iloc[0] == pytest.approx(3 * f / (3 * f + full.df_resid))


def test_an_empty_cell_leaves_the_estimable_part_of_an_interaction(table, caplog):
    table.loc[[0, 2, 4], "CNO"] = 1
    statistics = compute_statistics(table, "diagnosis * CNO").loc["Pons_gm"]
    assert statistics["p"].notna().tolist() == [False, True]
    assert statistics["numerator_df"].iloc[1] == 2
    assert "Not tested: PD - control. In --formula, an interaction has an empty" in caplog.text
    assert "--formula omits tiv" in caplog.text


def test_rates_of_change_are_modelled_on_the_first_visit(table):
    slopes = np.random.default_rng(1).normal(size=120)
    later = table.assign(age=table["age"] + 2, Pons_gm=table["Pons_gm"] + 2 * slopes)
    visits = pd.concat([table.assign(session_id="1"), later.assign(session_id="2")])
    statistics = compute_statistics(visits, "diagnosis * age", visits="all").loc["Pons_gm"]
    oracle = smf.ols("slope ~ diagnosis * center(age)", table.assign(slope=slopes)).fit()
    assert_allclose(statistics["estimate"], -oracle.params.iloc[[1, 3]])
    cases = visits[visits["diagnosis"].eq("PD")]
    statistics = compute_statistics(cases, "diagnosis * age", visits="all").loc["Pons_gm"]
    assert statistics["estimate"].to_dict() == {"PD": pytest.approx(slopes[1::2].mean())}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("diagnosis + (", "is invalid: Could not find matching"),
        ("Pons_gm ~ diagnosis", "only the right-hand side"),
        ("age + sex", "lacks the target, diagnosis"),
        ("diagnosis - 1", "needs its intercept"),
        ("diagnosis + age^2", r"Write poly\(age, 2\)"),
        ("diagnosis + diagnosis:age", "has diagnosis:age without age"),
        ("I(diagnosis * age)", "mixes diagnosis with a column"),
        ("C(diagnosis, contr.sum)", "--classes sets its classes"),
        (
            "diagnosis + aeg + allele",
            "names 'aeg', which no table or sheet has. Did you mean 'age'",
        ),
        ("diagnosis + spline(age)", "cannot be evaluated.*'spline' is not defined"),
        ("diagnosis + log(alleles)", r"log\(alleles\) is infinite or undefined"),
        ("diagnosis + I(sex == 'm')", "is the same for everyone"),
    ],
)
def test_a_bad_formula_is_explained(table, formula, message):
    with pytest.raises((UsageError, InputError), match=message):
        compute_statistics(table, formula)


@pytest.mark.parametrize("section", ["", "[cohort]"])
def test_a_formula_is_not_a_setting(table, section, tmp_path):
    config = write_lines(tmp_path / "study.toml", section, 'formula = "diagnosis"')
    with pytest.raises(UsageError, match=r"Unknown setting '.*formula'"):
        neurodx.compare(table, tmp_path / "out", config=config)
