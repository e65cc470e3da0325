import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import neurodx
from neurodx.errors import InputError, UsageError
from tests.study.sample_tables import build_study, save_table, simulate_table
from tests.support.null_designs import measure_false_positive_rate
from tests.support.simulations import make_cohort


@pytest.fixture
def participant_table():
    rng = np.random.default_rng(0)
    table = simulate_table(90, ["Pons_gm", "moca", "patchy"], effect=1.0)
    table.loc[::7, "patchy"] = np.nan
    table["stage"] = rng.choice(["a", "b", "c"], 90)
    return table.assign(
        age=rng.normal(60, 8, 90), tiv=rng.normal(1.5e6, 1e5, 90), site=[*"XYZ" * 29, *"UVV"]
    )


def test_every_pair_of_classes_matches_statsmodels(participant_table, tmp_path):
    path = save_table(participant_table, tmp_path / "t.tsv")
    statistics = neurodx.compare(path, tmp_path / "out", target="stage", classes="a,b,c")
    terms = {"b - a": "stage[T.b]", "c - a": "stage[T.c]", "c - b": "stage[T.c] - stage[T.b]"}
    assert len(statistics) == 9
    low, *inner, high = np.quantile(participant_table["age"], np.linspace(0.05, 0.95, 4)).tolist()
    spline = f"cr(age, knots={inner}, lower_bound={low}, upper_bound={high}, constraints='center')"
    for result in statistics.itertuples():
        rows = participant_table[participant_table["site"] != "U"].dropna(subset=result.feature)
        # The site U has one row, on which statsmodels' HC3 would divide by zero.
        oracle = smf.ols(f"{result.feature} ~ stage + {spline} + site + I(tiv / 1e5)", rows).fit()
        is_classical = result.df == oracle.df_resid
        robust = oracle.get_robustcov_results("HC3")
        test = (oracle if is_classical else robust).t_test(terms[result.contrast])
        assert_allclose(
            [result.estimate, result.t], [test.effect[0], test.tvalue.item()], rtol=1e-6
        )
        assert result.p == pytest.approx(2 * stats.t.sf(abs(result.t), result.df))
        assert result.p >= oracle.t_test(terms[result.contrast]).pvalue - 1e-9
        assert result.n == participant_table[result.feature].count()
        assert result.effect_size == pytest.approx(result.estimate / oracle.scale**0.5)
        assert result.low < result.effect_size < result.high
    assert_allclose(statistics["q"], multipletests(statistics["p"], method="fdr_bh")[1])
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out/statistics.tsv", sep="\t"), statistics, check_dtype=False
    )


def test_a_quantity_gives_slopes_and_partial_correlations(participant_table, tmp_path):
    path = save_table(participant_table, tmp_path / "t.tsv")
    result = neurodx.compare(path, tmp_path / "out", target="age", adjust="diagnosis").iloc[1]
    assert result["estimate"] == pytest.approx(
        smf.ols("moca ~ age + diagnosis", participant_table).fit().params["age"]
    )
    moca, age = (
        smf.ols(f"{name} ~ diagnosis", participant_table).fit().resid for name in ("moca", "age")
    )
    oracle = stats.pearsonr(moca, age)
    assert result["effect_size"] == pytest.approx(oracle.statistic)
    assert [result["low"], result["high"]] == pytest.approx(
        [*oracle.confidence_interval()], abs=0.04
    )


def test_the_adjusted_table_is_free_of_the_covariates_and_cannot_be_trained_on(
    participant_table, tmp_path
):
    participant_table["moca"] += 0.5 * participant_table["age"]
    neurodx.compare(
        save_table(participant_table, tmp_path / "t.tsv"), tmp_path / "out", adjust="age"
    )
    adjusted = pd.read_csv(tmp_path / "out/adjusted.tsv", sep="\t").assign(
        age=participant_table["age"]
    )
    slope = smf.ols("moca ~ age + diagnosis", adjusted).fit().params["age"]
    assert slope == pytest.approx(0, abs=1e-5)
    assert adjusted["moca"].mean() == pytest.approx(participant_table["moca"].mean())
    with pytest.raises(InputError, match="would leak"):
        neurodx.train(tmp_path / "out/adjusted.tsv", tmp_path / "model")
    with pytest.raises(UsageError, match="another command's statistics"):
        neurodx.evaluate(tmp_path / "t.tsv", tmp_path / "out")


def test_repeated_rows_are_no_more_evidence(participant_table, tmp_path):
    original = neurodx.compare(save_table(participant_table, tmp_path / "t.tsv"), tmp_path / "out")
    tripled = neurodx.compare(
        save_table(pd.concat([participant_table] * 3), tmp_path / "t.tsv"), tmp_path / "out"
    )
    pd.testing.assert_frame_equal(original, tripled)


def test_dementia_shrinks_hippocampi_and_amygdalae_and_widens_ventricles(real_data, tmp_path):
    table = real_data / "tables/oasis1_aseg.csv"
    statistics = neurodx.compare(table, tmp_path, classes="control,very_mild+mild")
    signs = np.sign(statistics[statistics["q"] < 0.05].set_index("feature")["estimate"])
    expected = {"Hippocampus": -1, "Amygdala": -1, "Inf-Lat-Vent": 1, "Lateral-Ventricle": 1}
    for side in ("Left", "Right"):
        assert {name: signs[f"{side}-{name}"] for name in expected} == expected
    assert (tmp_path / "figures/brain-effects.svg").is_file()


def test_permuted_labels_rarely_find_anything_in_a_real_table(real_data):
    cohort = build_study(
        real_data / "tables/fdg_dementia_pet.csv", classes="control,alzheimers"
    ).cohort
    # Counts that are mostly zero, in a small group, are the hardest case.
    imbalanced = make_cohort(cohort.features.to_numpy()[:110], np.arange(110) < 10)
    assert measure_false_positive_rate(imbalanced, (), 100) <= 0.08
