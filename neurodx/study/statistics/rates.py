"""Each group's own annual rate of change, and the size of a trial that would slow it."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.study.fit.design import StudyDesign
from neurodx.study.statistics.linear_model import fit_linear_model
from neurodx.study.statistics.participants import group_equal_columns
from neurodx.study.statistics.random_slopes import RandomSlopesFit
from neurodx.study.statistics.sample_size import SIGNIFICANCE_LEVEL, compute_arm_size

ARM_SIZE_COLUMNS = ["n_per_arm", "n_per_arm_low", "n_per_arm_high", "n_per_arm_excess"]
COLUMNS = [
    *("feature", "group", "n", "unit", "baseline", "rate", "rate_low", "rate_high"),
    *("percent", "percent_low", "percent_high", "adjusted_rate", "excess_rate"),
    *("trial_years", "trial_sd", *ARM_SIZE_COLUMNS, "note"),
]


def estimate_rates(
    plan: StudyDesign, fit: RandomSlopesFit, statistics: pd.DataFrame
) -> pd.DataFrame:
    """Return COLUMNS for each usable feature and group. docs/compare.md defines them.

    `statistics` has the contrasts that were tested with the weights of `fit`.
    """
    rows, features = fit.slopes.dataset, plan.cohort.features.columns
    groups = list(rows.target.get_group_masks(rows.y))
    # Every array is groups x features.
    values = _estimate_group_means(fit, _find_ratio_scales(plan), plan.usable)
    excess_rate, excess_p = np.full((2, len(groups), len(features)), np.nan)
    for contrast, (reference, group) in rows.target.class_pairs.items():
        if reference == 0:
            tests = statistics[statistics["contrast"] == contrast].set_index("feature")
            excess_rate[group], excess_p[group] = (
                tests[["estimate", "p"]].reindex(features).to_numpy(float).T
            )
            if contrast in plan.confounding.inseparable:
                excess_p[group] = np.nan
    values["excess_rate"] = excess_rate
    values["adjusted_rate"] = _compute_adjusted_rates(values)
    error_variance = 2 * fit.residual_variance / values["trial_years"] ** 2
    values["trial_sd"] = np.sqrt(fit.slope_variance + error_variance)
    values |= _compute_arm_sizes(values, excess_p)
    values["feature"], values["group"], values["unit"] = np.broadcast_arrays(
        features.to_numpy(),
        np.array(groups, object)[:, None],
        np.array([measure.unit for measure in plan.cohort.measures], object),
    )
    table = pd.DataFrame({name: values[name][:, plan.usable].ravel("F") for name in COLUMNS})
    dtypes = {"n": int, "note": str} | dict.fromkeys(ARM_SIZE_COLUMNS, "Int64")
    return table.fillna({"n": 0}).astype(dtypes)


def _find_ratio_scales(plan: StudyDesign) -> NDArray[np.bool_]:
    """Mark the features of which a percentage has a meaning.

    A plain number that reaches 0 may be a rating or a difference, whose origin is arbitrary.
    """
    kinds = np.array([measure.kind for measure in plan.cohort.measures])
    minimum = np.fmin.reduce(plan.dataset.x[~plan.is_gross_outlier], axis=0)
    return np.where(kinds == "number", minimum > 0, minimum >= 0) & (kinds != "deviation")


def _estimate_group_means(
    fit: RandomSlopesFit, is_ratio_scale: NDArray[np.bool_], usable: NDArray[np.bool_]
) -> dict[str, NDArray]:
    """Return each group's weighted means and their intervals, from its own participants only."""
    slopes, rows = fit.slopes, fit.slopes.dataset
    masks = rows.target.get_group_masks(rows.y).values()
    values: dict[str, NDArray] = defaultdict(lambda: np.full((len(masks), len(usable)), np.nan))
    for group, mask in enumerate(masks):
        weights = fit.weights * mask[:, None]
        for columns in group_equal_columns(weights, usable & weights.any(axis=0)):
            members = weights[:, columns[0]] > 0
            block, weight = np.ix_(members, columns), weights[members, columns[0]]
            x, baselines = rows.x[block], slopes.baseline[block]
            rate, baseline = np.average(x, 0, weight), np.average(baselines, 0, weight)
            scale = 100 / np.where(is_ratio_scale[columns] & (baseline > 0), baseline, np.nan)
            percent = scale * rate
            # The delta method: a ratio of means has the standard error of the mean of these.
            linearized = np.nan_to_num(scale * (x - percent / 100 * baselines))
            rate_margin, percent_margin = np.split(
                _compute_margins(np.hstack([x, linearized]), rows.cluster[members], weight), 2
            )
            estimates = {
                "n": len(x),
                "total_weight": weight.sum(),
                "baseline": baseline,
                "rate": rate,
                "rate_low": rate - rate_margin,
                "rate_high": rate + rate_margin,
                "percent": percent,
                "percent_low": percent - percent_margin,
                "percent_high": percent + percent_margin,
                "trial_years": np.median(slopes.follow_up_years[block], axis=0),
            }
            for name, estimate in estimates.items():
                values[name][group, columns] = estimate
    return values


def _compute_margins(x: NDArray, cluster: NDArray, weight: NDArray) -> NDArray:
    """Return the half-width of the 95% interval of each column's weighted mean, or NaN."""
    fit = fit_linear_model(np.ones((len(x), 1)), x, np.ones((1, 1)), cluster, weight)
    return fit.margins[0]


def _compute_adjusted_rates(values: dict[str, NDArray]) -> NDArray:
    """Return the estimated marginal means: each group's rate at the cohort's mean covariates.

    They differ by the tested contrasts, and their weighted mean is the cohort's rate.
    """
    offsets = np.vstack([np.zeros_like(values["rate"][:1]), values["excess_rate"][1:]])
    proportions = values["total_weight"] / values["total_weight"].sum(axis=0)
    return offsets + (proportions * (values["rate"] - offsets)).sum(axis=0)


def _compute_arm_sizes(values: dict[str, NDArray], excess_p: NDArray) -> dict[str, NDArray]:
    """Return ARM_SIZE_COLUMNS, and the `note` that says why a size is missing."""
    rate, low, high = values["rate"], values["rate_low"], values["rate_high"]
    has_change = (low > 0) | (high < 0)
    has_difference = excess_p < SIGNIFICANCE_LEVEL
    has_excess = has_change & has_difference & (np.sign(values["excess_rate"]) == np.sign(rate))
    is_reference = np.arange(len(rate))[:, None] == 0
    reasons = {
        "too few people, or no variation": np.isnan(low),
        "the rate's interval includes zero": ~has_change,
        "": is_reference | has_excess,
        "no valid test against the reference": np.isnan(excess_p),
        "the excess rate's interval includes zero": ~has_difference,
    }
    notes = np.select(list(reasons.values()), list(reasons), "slower than the reference")
    fastest, slowest = np.maximum(abs(low), abs(high)), np.minimum(abs(low), abs(high))
    rates = [np.where(has_change, value, np.nan) for value in (rate, fastest, slowest)]
    rates.append(np.where(has_excess, values["excess_rate"], np.nan))
    sizes = compute_arm_size(np.array(rates), values["trial_sd"])
    return dict(zip(ARM_SIZE_COLUMNS, sizes, strict=True)) | {"note": notes}
