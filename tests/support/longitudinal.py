"""Simulated visits with known rates of change, and statsmodels' mixed model as their oracle."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from neurodx.study.statistics.differences import find_differences
from tests.support.null_designs import build_table, plan_study

BASELINE = 100.0


def simulate_visits(
    rng,
    sizes=(70, 60),
    *,
    feature_count=1,
    rates=(0.0, 0.0),
    sd_ratio=1.0,
    slope_sd=1.0,
    family_size=1,
    max_visits=5,
    is_skewed=False,
):
    """Return a table of controls and PD, with 2 to 5 visits at intervals of 0.3 to 3 years.

    Baselines are BASELINE with an SD of 10, and errors have an SD of 1. The SDs of the cases'
    slopes and errors are multiplied by `sd_ratio`. Relatives' slopes have a correlation of 0.6.
    """
    is_case = np.repeat([0, 1], sizes)
    shape, family = (len(is_case), feature_count), np.arange(len(is_case)) // family_size
    visit_counts = rng.choice([2, 3, 4, 5], len(is_case), p=[0.62, 0.29, 0.06, 0.03])
    participant = np.repeat(np.arange(len(is_case)), np.minimum(visit_counts, max_visits))
    elapsed = pd.Series(rng.uniform(0.3, 3, len(participant))).groupby(participant).cumsum()
    years = (elapsed - elapsed.groupby(participant).transform("first")).to_numpy()
    scale = np.where(is_case, sd_ratio, 1)[:, None]
    deviations = 0.6**0.5 * rng.normal(size=shape)[family] + 0.4**0.5 * rng.normal(size=shape)
    if is_skewed:
        deviations = 1 - rng.exponential(size=shape)
    slopes = np.array(rates)[is_case, None] + slope_sd * scale * deviations
    x = rng.normal(BASELINE, 10, shape)[participant] + slopes[participant] * years[:, None]
    x += scale[participant] * rng.normal(size=x.shape)
    columns = {
        "participant_id": [f"p{index}" for index in participant],
        "days_from_baseline": years * 365.25,
        "age": rng.normal(70, 7, len(is_case))[participant] + years,
    }
    if family_size > 1:
        columns["family_id"] = [f"F{index}" for index in family[participant]]
    return build_table(x, is_case[participant], **columns)


def compare_visits(table, **options):
    """Return the `Differences` of `compare --visits all`, without its report."""
    return find_differences(plan_study(table, True, visits="all", **options))


def measure_coverage(rates, true_rate=0.0):
    """Return, by group, the proportion of the intervals that hold `true_rate`.

    The true percentage equals the true rate, since BASELINE is 100.
    """
    covers = {
        name: rates[f"{name}_low"].le(true_rate) & rates[f"{name}_high"].ge(true_rate)
        for name in ("rate", "percent")
    }
    return pd.DataFrame(covers)[rates["percent"].notna()].groupby(rates["group"]).mean()


def read_oasis_visits(path):
    """Return oasis2_longitudinal with the columns id, group and years."""
    table = pd.read_csv(path)
    return table.assign(
        id=table["Subject ID"], group=table["Group"], years=table["MR Delay"] / 365.25
    )


def read_qsm_visits(path):
    """Return pd_qsm_two_visits with the columns id, group and years."""
    table = pd.read_csv(path).rename(columns=str.strip)
    years = (table["Age"] - table.groupby("Subject")["Age"].transform("min")) / 12
    return table.assign(id=table["Subject"], group=table["Group"], years=years)


def fit_mixed_models(visits, features):
    """Return statsmodels' REML fit with random intercepts and slopes, by feature and group."""
    fits = {
        (feature, group): _fit_mixed_model(rows.dropna(subset=feature), feature)
        for feature in features
        for group, rows in visits.groupby("group")
    }
    return pd.DataFrame(fits).T.rename_axis(["feature", "group"])


def _fit_mixed_model(rows, feature):
    scale = rows[feature].std()
    rows = rows.assign(value=rows[feature] / scale)
    with warnings.catch_warnings():
        # statsmodels warns whenever a variance is small.
        warnings.filterwarnings("ignore", "The MLE may be on the boundary")
        fit = smf.mixedlm("value ~ years", rows, groups="id", re_formula="~years").fit(
            method="powell"
        )
    return {
        "rate": fit.fe_params["years"] * scale,
        "standard_error": fit.bse_fe["years"] * scale,
        "slope_variance": fit.cov_re.loc["years", "years"] * scale**2,
        "residual_variance": fit.scale * scale**2,
    }
