"""For each feature, the difference between classes or the slope on a continuous target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

from neurodx.errors import InputError
from neurodx.formatting import format_list
from neurodx.study.data.columns import TIV_COLUMN
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.design import StudyDesign
from neurodx.study.statistics.contrasts import (
    TARGET,
    ComparisonDesign,
    Contrast,
    build_comparison_design,
)
from neurodx.study.statistics.linear_model import (
    LinearFit,
    compute_joint_test,
    compute_p_values,
    compute_pseudoinverse,
    compute_q_values,
    fit_linear_model,
)
from neurodx.study.statistics.participants import (
    compute_annual_slopes,
    compute_participant_means,
    group_equal_columns,
)
from neurodx.study.statistics.random_slopes import RandomSlopesFit, fit_random_slopes
from neurodx.study.statistics.rates import estimate_rates
from neurodx.study.tables.linkage.visits import TOO_FEW_LONGITUDINAL_MESSAGE

FALSE_DISCOVERY_RATE = 0.05
STATISTIC_COLUMNS = ["estimate", "effect_size", "low", "high", "t", "p", "q", "df"]
COLUMNS = ["feature", "contrast", "n", *STATISTIC_COLUMNS]
# These follow COLUMNS if there is a formula, and are filled for its joint tests.
JOINT_COLUMNS = ["f", "numerator_df", "partial_r2"]
# By whether a feature is adjusted for tiv.
type Designs = dict[bool, ComparisonDesign]


@dataclass(frozen=True)
class Differences:
    # COLUMNS, for each contrast and each feature that was tested.
    statistics: pd.DataFrame
    # The cohort's features minus the covariates' effects. NaN in excluded rows and columns.
    adjusted: NDArray
    # The first row of each participant in the analysis.
    participants: Dataset
    # Each group's own rates of change, if annual slopes were compared instead of means.
    rates: pd.DataFrame | None
    # The designs of `participants`, and their weights in each feature's regression.
    designs: Designs
    weights: NDArray

    @property
    def contrasts(self) -> dict[str, Contrast]:
        return {contrast.name: contrast for contrast in self.designs[True].contrasts}

    @property
    def is_longitudinal(self) -> bool:
        return self.rates is not None

    @property
    def significant(self) -> pd.DataFrame:
        """The rows of `statistics` with q below FALSE_DISCOVERY_RATE, by ascending p."""
        return self.statistics[self.statistics["q"] < FALSE_DISCOVERY_RATE].sort_values("p")

    def compute_partial_residuals(self, column: int, contrast: Contrast) -> tuple[NDArray, NDArray]:
        """Return each participant's component plus residual in a feature, and the component alone.

        The component is the fit of the terms that have only the variables of `contrast`.
        """
        rows, is_column = self.participants, np.arange(self.weights.shape[1]) == column
        ((_, design, matrix, x, _, weight),) = _iter_column_groups(
            rows, self.designs, self.weights, is_column
        )
        root, is_observed = np.sqrt(weight)[:, None], self.weights[:, column] > 0
        effects = matrix * (compute_pseudoinverse(matrix * root)[0] @ (x * root)).T
        is_kept = np.array([names <= {TARGET, *contrast.moderators} for names in design.variables])
        values, fitted = np.full((2, len(rows.x)), np.nan)
        values[is_observed] = x[:, 0] - effects[:, ~is_kept].sum(axis=1)
        fitted[is_observed] = effects[:, is_kept].sum(axis=1)
        return values, fitted


def find_differences(plan: StudyDesign) -> Differences:
    rows, features = plan.dataset.select_rows(~plan.is_gross_outlier), plan.cohort.features.columns
    participant_means = compute_participant_means(rows)
    slopes_fit = _fit_slopes(plan, rows)
    participants = slopes_fit.slopes.dataset if slopes_fit else participant_means
    weights = slopes_fit.weights if slopes_fit else ~np.isnan(participants.x)
    designs = {use: build_comparison_design(plan, participants, use) for use in (False, True)}
    tables: list[pd.DataFrame] = []
    for columns, design, *data in _iter_column_groups(participants, designs, weights, plan.usable):
        tables += _test_contrasts(design.contrasts, features[columns], *data)
    keys = [
        (contrast.name, feature)
        for contrast in designs[True].contrasts
        for feature, uses_tiv in zip(features, rows.columns.scales_with_tiv, strict=True)
        if uses_tiv or TIV_COLUMN not in contrast.moderators
    ]
    table = pd.DataFrame(keys, columns=["contrast", "feature"])
    table = table[table["feature"].isin(features[plan.usable])]
    table = table.merge(pd.concat(tables), "left") if tables else table
    table = table.reindex(columns=COLUMNS + JOINT_COLUMNS * bool(plan.formula))
    table = _add_q_values(plan, designs[True].contrasts, table)
    adjusted = _compute_adjusted_features(plan, participant_means)
    rates = estimate_rates(plan, slopes_fit, table) if slopes_fit else None
    if rates is not None and any(contrast.moderators for contrast in designs[True].contrasts):
        rates["adjusted_rate"] = np.nan  # It assumes that the groups share the covariates' effects.
    return Differences(table, adjusted, participants, rates, designs, weights)


def _add_q_values(
    plan: StudyDesign, contrasts: Sequence[Contrast], table: pd.DataFrame
) -> pd.DataFrame:
    """Withhold the confounded contrasts, report the untested ones, and add the q-values."""
    # The estimates of these contrasts would be extrapolations.
    untestable = [
        contrast.name
        for contrast in contrasts
        if set(plan.confounding.inseparable.get(contrast.target_contrast, ()))
        & set(plan.adjusted_for)
    ]
    is_untestable = table["contrast"].isin(untestable)
    table.loc[is_untestable, table.columns.intersection(STATISTIC_COLUMNS + JOINT_COLUMNS)] = np.nan
    if table["p"].isna().all() and not untestable:
        option = "--formula" if plan.formula else "--adjust"
        raise InputError(
            "Nothing can be tested: too few people to adjust for "
            f"{format_list(plan.adjusted_for) or 'nothing'}, or no feature varies. Add "
            f"participants, or name fewer covariates with {option}."
        )
    table["n"] = table["n"].fillna(0).astype(int)
    family = table["contrast"].map({item.name: str(item.moderators) for item in contrasts})
    table["q"] = table["p"].groupby(family).transform(lambda p: compute_q_values(p.to_numpy()))
    is_untested = table["p"].isna() & ~is_untestable
    is_inestimable = is_untested.groupby(table["contrast"]).transform("all") & bool(plan.formula)
    if len(names := table.loc[is_inestimable, "contrast"].unique()):
        plan.add_warning(
            f"Not tested: {format_list(names)}. In --formula, an interaction has an empty or "
            "nearly empty cell, such as a site with one class, or terms are collinear."
        )
    if len(names := table.loc[is_untested & ~is_inestimable, "feature"].unique()):
        plan.add_warning(
            f"Too few people, or no variation, to test every contrast in: {format_list(names)}."
        )
    return table


def _fit_slopes(plan: StudyDesign, rows: Dataset) -> RandomSlopesFit | None:
    """Return the weighted annual slopes, or None unless the analysis is longitudinal."""
    if plan.cohort.years is None:
        return None
    slopes = compute_annual_slopes(rows, plan.cohort.years[rows.row_index])
    if min(slopes.dataset.group_sizes.values()) < plan.min_class_size:
        raise InputError(TOO_FEW_LONGITUDINAL_MESSAGE)
    return fit_random_slopes(slopes)


def _iter_column_groups(
    rows: Dataset, designs: Designs, weights: NDArray, usable: NDArray[np.bool_]
) -> Iterator[tuple[list[int], ComparisonDesign, NDArray, NDArray, NDArray, NDArray]]:
    """Yield each regression's column indices, design, matrix, responses, clusters and weights.

    Columns share a regression if they have the same `weights` (0: missing) and covariates. The
    matrix is that of the design, centred on the rows that are not missing.
    """
    keys = np.vstack([rows.columns.scales_with_tiv, weights])
    for columns in group_equal_columns(keys, usable & weights.any(axis=0)):
        design, is_observed = designs[bool(keys[0, columns[0]])], weights[:, columns[0]] > 0
        matrix, weight = design.matrix[is_observed], weights[is_observed, columns[0]] * 1.0
        # Centring makes the intercept the mean of these participants, whatever the covariates.
        is_constant = np.ptp(matrix, axis=0) == 0
        matrix = np.where(is_constant, 0, matrix - np.average(matrix, 0, weight))
        matrix[:, 0] = 1
        x = rows.x[np.ix_(is_observed, columns)]
        yield columns, design, matrix, x, rows.cluster[is_observed], weight


def _test_contrasts(
    contrasts: Sequence[Contrast],
    features: pd.Index,
    matrix: NDArray,
    x: NDArray,
    cluster: NDArray,
    weight: NDArray,
) -> Iterator[pd.DataFrame]:
    """Yield the statistics of one regression."""
    for contrast in (contrast for contrast in contrasts if contrast.is_joint):
        test = compute_joint_test(matrix, x, contrast.weights, cluster, weight)
        names = {"contrast": contrast.name, "feature": features, "n": len(x)}
        yield pd.DataFrame(names | vars(test)).rename(columns={"denominator_df": "df"})
    if single := [contrast for contrast in contrasts if not contrast.is_joint]:
        weights = np.vstack([contrast.weights for contrast in single])
        fit = fit_linear_model(matrix, x, weights, cluster, weight)
        yield _build_statistics_table(fit, single, features, len(x))


def _build_statistics_table(
    fit: LinearFit, contrasts: Sequence[Contrast], features: pd.Index, sample_size: int
) -> pd.DataFrame:
    residual_df, t = max(fit.residual_degrees_of_freedom, 1), fit.estimates / fit.standard_errors
    t_critical = stdtrit(fit.degrees_of_freedom, 0.975)
    # The partial correlation, with an interval by Fisher's z, scaled by the reported error.
    unit = fit.classical_standard_errors * np.sqrt(residual_df)
    z, half_width = np.arcsinh(fit.estimates / unit), t_critical * fit.standard_errors / unit
    correlation = np.tanh([z, z - half_width, z + half_width])
    # Cohen's d. Its standard error includes the uncertainty of the residual standard deviation.
    residual_sd = np.maximum(fit.residual_sd, 1e-300)
    d, d_error = fit.estimates / residual_sd, fit.standard_errors / residual_sd
    half_width = t_critical * np.sqrt(d_error**2 + d**2 / (2 * residual_df))
    has_correlation = [[contrast.has_correlation] for contrast in contrasts]
    size, low, high = np.where(has_correlation, correlation, [d, d - half_width, d + half_width])
    values = {
        "estimate": fit.estimates,
        "effect_size": size,
        "low": low,
        "high": high,
        "t": t,
        "p": compute_p_values(t, fit.degrees_of_freedom),
        "df": fit.degrees_of_freedom,
    }
    names = {
        "contrast": np.repeat([contrast.name for contrast in contrasts], len(features)),
        "feature": np.tile(features, len(contrasts)),
    }
    columns = {name: array.ravel() for name, array in values.items()}
    return pd.DataFrame(names | {"n": sample_size} | columns)


def _compute_adjusted_features(plan: StudyDesign, participant_means: Dataset) -> NDArray:
    """Subtract from every row the terms without the target, as fitted to `participant_means`."""
    rows = plan.dataset.select_rows(~plan.is_gross_outlier)
    adjusted = np.full(plan.dataset.x.shape, np.nan)
    first_rows = np.searchsorted(rows.row_index, participant_means.row_index)
    by_row = {
        use: build_comparison_design(plan, rows, use, participant_means) for use in (False, True)
    }
    designs = {use: replace(item, matrix=item.matrix[first_rows]) for use, item in by_row.items()}
    groups = _iter_column_groups(
        participant_means, designs, ~np.isnan(participant_means.x), plan.usable
    )
    for columns, design, matrix, x, _, _ in groups:
        is_covariate = np.array([TARGET not in names for names in design.variables])
        coefficients = (compute_pseudoinverse(matrix)[0] @ x)[is_covariate]
        centered = by_row[bool(rows.columns.scales_with_tiv[columns[0]])].matrix
        centered = (centered - design.matrix.mean(axis=0))[:, is_covariate]
        adjusted[np.ix_(rows.row_index, columns)] = rows.x[:, columns] - centered @ coefficients
    return adjusted
