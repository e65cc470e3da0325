"""The groups' own rates of change in the report of `compare`: text, tables and trajectories."""

from typing import Any

import numpy as np
import pandas as pd

from neurodx.study.fit.design import StudyDesign
from neurodx.study.reporting.feature_names import format_estimate, format_unit
from neurodx.study.statistics.differences import Differences
from neurodx.study.statistics.participants import compute_visit_means
from neurodx.study.statistics.sample_size import POWER, SIGNIFICANCE_LEVEL, SLOWING
lazy from neurodx.reports import trajectory_figures

MAX_PLOTTED_FEATURES, MAX_TABULATED_FEATURES = 4, 10
TRIAL_CRITERIA = (
    f"{SLOWING:.0%} slowing with {POWER:.0%} power at a two-sided level of {SIGNIFICANCE_LEVEL:.0%}"
)
MISSING_CELL = "n/a"


def select_leading_rates(plan: StudyDesign, differences: Differences, count: int) -> pd.DataFrame:
    """Return the rates of the `count` features of smallest p, with each `unit` for display.

    Features in which no group has an interval are omitted.
    """
    assert differences.rates is not None
    rates = differences.rates.set_index("feature")
    ranked = differences.statistics.sort_values("p", kind="stable")["feature"].drop_duplicates()
    features = ranked[ranked.isin(rates.dropna(subset="rate_low").index)].head(count)
    units = pd.Series(map(format_unit, plan.cohort.measures), plan.cohort.features.columns)
    return rates.loc[features].assign(unit=units).reset_index()


def describe_leading_rates(plan: StudyDesign, differences: Differences) -> list[str]:
    """Return a heading, and a line for each group's rate in the feature of smallest p."""
    rates = select_leading_rates(plan, differences, 1).dropna(subset="rate_low")
    lines = [f"The feature of smallest p is {name}." for name in rates["feature"].head(1)]
    for row in rates.itertuples():
        rate, low, high, percent = map(
            _format_rate, (row.rate, row.rate_low, row.rate_high, row.percent)
        )
        line = f"Its rate in {row.group}: {f'{rate} {row.unit}'.strip()} a year"
        line += f" (95% interval {low} to {high})"
        lines.append(line + ("." if np.isnan(row.percent) else f", or {percent}% a year."))
    return lines


def describe_rate_methods(plan: StudyDesign) -> str:
    class_names = plan.cohort.target.class_names
    owner = "Each group's" if len(class_names) > 1 else "The cohort's"
    text = (
        f"{owner} own rate of change was the weighted mean of its slopes, without covariates, with "
        "the wider of the classical and the robust 95% interval. Percentages are of the mean at "
        "the first visit, with the same weights, and their intervals are by the delta method. "
        f"Sample sizes per arm are for a t-test to detect {TRIAL_CRITERIA}, in a trial with two "
        "equal arms, no dropout, and two visits separated by the median follow-up."
    )
    if len(class_names) > 1:
        text += f" They are also given for slowing only the excess over {class_names[0]}."
    return text


def build_rate_section(plan: StudyDesign, differences: Differences) -> dict[str, Any] | None:
    """Return the template's tables of the leading features, or None if there is no rate."""
    if (rates := select_leading_rates(plan, differences, MAX_TABULATED_FEATURES)).empty:
        return None
    class_names = plan.cohort.target.class_names
    reference = class_names[0] if len(class_names) > 1 else None
    names = rates["feature"] + rates["unit"].map(lambda unit: f", {unit}" * bool(unit))
    rate_columns = {
        "Group": rates["group"],
        "n": rates["n"].map(_format_count),
        "Change a year": _format_intervals(rates, "rate"),
        "Percent a year": _format_intervals(rates, "percent"),
    }
    trial_columns = {
        "Group": rates["group"],
        "Years": rates["trial_years"].map("{:.1f}".format).where(rates["n"] > 0, MISSING_CELL),
        "Slowing its rate": _format_intervals(rates, "n_per_arm"),
    }
    if reference:
        trial_columns["Slowing its excess"] = rates["n_per_arm_excess"].map(_format_count)
    return {
        "rates": pd.DataFrame(rate_columns).set_axis(names),
        "trials": pd.DataFrame(trial_columns | {"Note": rates["note"]}).set_axis(rates["feature"]),
        "criteria": TRIAL_CRITERIA,
        "reference": reference,
    }


def draw_trajectories(plan: StudyDesign, differences: Differences) -> str | None:
    """Return the SVG of the leading features, or None if there is no rate."""
    assert plan.cohort.years is not None
    rates = select_leading_rates(plan, differences, MAX_PLOTTED_FEATURES)
    rows, participants = plan.dataset.select_rows(~plan.is_gross_outlier), differences.participants
    masks = participants.target.get_group_masks(participants.y)
    groups = pd.Series(np.argmax(list(masks.values()), axis=0), participants.participant)
    features = []
    for name, group_rates in rates.groupby("feature", sort=False):
        x = rows.x[:, plan.cohort.features.columns.get_loc(name)]
        means = compute_visit_means(x, rows.participant, plan.cohort.years[rows.row_index]).dropna()
        visits = means.reset_index().set_axis(["participant", "years", "value"], axis=1)
        visits = visits[visits["participant"].duplicated(keep=False)]
        visits["years"] -= visits.groupby("participant")["years"].transform("first")
        visits = visits.join(groups.rename("group"), "participant", "inner")
        unit = group_rates["unit"].iloc[0]
        features.append(trajectory_figures.Trajectories(str(name), unit, visits, group_rates))
    return trajectory_figures.plot_trajectories(features) if features else None


def _format_intervals(rates: pd.DataFrame, name: str) -> pd.Series:
    """Format the column `name`, followed by its limits in parentheses where they are known."""
    values = rates[[name, f"{name}_low", f"{name}_high"]]
    format_value = _format_count if name == "n_per_arm" else _format_rate
    value, low, high = (values[column].map(format_value) for column in values)
    limits = (" (" + low + " to " + high + ")").where(values.notna().all(axis=1), "")
    return (value + limits).where(values[name].notna(), MISSING_CELL)


def _format_rate(rate: float) -> str:
    return format_estimate(rate, significant_digits=3)


def _format_count(count: float) -> str:
    return MISSING_CELL if pd.isna(count) else f"{count:,.0f}"
