"""The columns of a design matrix that each covariate contributes, and their coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.learn.scaling import NORMAL_DECILE_RANGE
from neurodx.study.data.categories import is_numeric_code, normalize_category
from neurodx.study.data.cohort import Covariates
from neurodx.study.data.columns import get_role

# The coefficient of a smaller level would nearly reproduce its participants' values.
MIN_LEVEL_SIZE = 3
MAX_LEVEL_COUNT = 500
# In robust standard deviations from the median.
OUTLIER_CUTOFF = 10.0
# Harrell's knot quantiles for a natural cubic spline, by the minimum participant count.
KNOT_QUANTILES = {
    500: np.linspace(0.025, 0.975, 7),
    100: np.linspace(0.05, 0.95, 5),
    50: np.linspace(0.05, 0.95, 4),
    30: np.linspace(0.1, 0.9, 3),
}


@dataclass(frozen=True)
class CovariateTerm:
    """One covariate's design columns, and their coefficients on d response columns."""

    covariate: str
    # The levels that have a coefficient. None for a continuous covariate.
    levels: tuple[str, ...] | None
    center: float
    coefficients: NDArray  # design columns x d
    # A value further than this from the center counts as missing. None: no limit.
    outlier_cutoff: float | None = field(default=None, metadata={"key": "reach"})
    # Relative to the center. Empty for a linear term.
    knots: tuple[float, ...] = ()
    # Levels x d: ComBat's scale of each level. None: 1.
    level_scales: NDArray | None = field(default=None, metadata={"key": "spreads"})
    # Models of format 2 hold linear splines.
    spline: Literal["natural", "linear"] = "natural"

    def build_design(self, values: NDArray) -> NDArray:
        """Return one-hot levels, or the centred value, its spline basis and a missing indicator.

        An unknown level is encoded as zeros, which represent the average level.
        """
        if self.levels is not None:
            return (self.get_level_indices(values)[:, None] == np.arange(len(self.levels))) * 1.0
        is_missing = self.find_unadjusted(values)
        centered, knots = np.where(is_missing, 0, values - self.center), np.array(self.knots)
        basis = np.maximum(centered[:, None] - knots, 0)
        if self.knots and self.spline == "natural":
            # Hastie, Tibshirani and Friedman, equations 5.4 and 5.5.
            cubics = (basis[:, :-1] ** 3 - basis[:, -1:] ** 3) / (knots[-1] - knots[:-1])
            basis = (cubics[:, :-1] - cubics[:, -1:]) / np.ptp(knots)
        return np.column_stack([centered, basis, is_missing])

    def compute_centered_effect(self, values: NDArray) -> NDArray:
        """Return the N x d fitted values, minus those of the center or of the average level."""
        center = np.array([self.center if self.levels is None else ""])
        return (self.build_design(values) - self.build_design(center)) @ self.coefficients

    def get_level_indices(self, values: NDArray) -> NDArray[np.intp]:
        """Return each value's index into `levels`, matched exactly or once normalised, or -1."""
        exact = {level: index for index, level in enumerate(self.levels or ())}
        normalized = {normalize_category(level, self.covariate): exact[level] for level in exact}
        distinct, inverse = np.unique(values, return_inverse=True)
        indices = [
            exact.get(value, normalized.get(normalize_category(value, self.covariate), -1))
            for value in distinct.tolist()
        ]
        return np.array(indices, np.intp)[inverse]

    def find_unadjusted(self, values: NDArray) -> NDArray[np.bool_]:
        """Mark the values that are missing, outliers, or of a level without a coefficient."""
        if self.levels is not None:
            return self.get_level_indices(values) < 0
        return ~(np.abs(values - self.center) <= (self.outlier_cutoff or np.inf))

    def describe_imputed(self, values: NDArray) -> NDArray:
        """Return why each row's value of a predictor was replaced by the average, or ""."""
        unusual = "far from training's" if self.levels is None else "rare or absent in training"
        reasons = np.where(find_missing(values), "blank", unusual)
        notes = f"{self.covariate} is " + reasons + ", so its average was used"
        return np.where(self.find_unadjusted(values), notes, "")

    def describe_unadjusted(self, values: NDArray) -> NDArray:
        """Return why each row was not adjusted, or ""."""
        name = self.covariate
        reason = (
            f"{name} is far from training's, so it was not adjusted for"
            if self.levels is None
            else f"training had too few people of this {name} to adjust for it"
        )
        missing_reason = f"{name} is blank, so it was not adjusted for"
        reasons = np.where(find_missing(values), missing_reason, reason)
        return np.where(self.find_unadjusted(values), reasons, "")


def find_missing(values: NDArray) -> NDArray[np.bool_]:
    return np.isnan(values) if values.dtype.kind == "f" else values == ""


def build_covariate_term(
    name: str,
    values: NDArray,
    weight: NDArray | None = None,
    *,
    response_count: int = 0,
    use_spline: bool = False,
    min_level_size: int = MIN_LEVEL_SIZE,
) -> CovariateTerm:
    """Choose a term's levels, or its center and knots. Its coefficients are zero.

    Age is a spline if there are enough participants, and so is any continuous covariate with
    `use_spline`. `weight` is each row's fraction of a participant.
    """
    weight = np.ones(len(values)) if weight is None else weight
    if values.dtype.kind != "f":
        levels, inverse = np.unique(values, return_inverse=True)
        sizes = np.bincount(inverse, weight) * (levels != "")
        largest = np.argsort(-sizes, kind="stable")[:MAX_LEVEL_COUNT]
        levels = np.sort(levels[largest[sizes[largest] > min_level_size - 1e-9]])
        coefficients = np.zeros((len(levels), response_count))
        return CovariateTerm(name, tuple(levels.tolist()), 0.0, coefficients)
    center, scale, knots = 0.0, 1.0, np.empty(0)
    if (is_known := ~np.isnan(values)).any():
        # The decile range is 0 if nearly all values are equal, as for a rare binary marker.
        low, median, high = np.quantile(values[is_known], [0.1, 0.5, 0.9])
        scale = (high - low) / NORMAL_DECILE_RANGE or np.ptp(values[is_known]) or 1.0
        is_inlier = np.abs(values - median) <= OUTLIER_CUTOFF * scale
        center = np.average(values[is_inlier], weights=weight[is_inlier])
        if use_spline or get_role(name) == "age":
            knots = _choose_knots(values[is_inlier], weight[is_inlier].sum()) - center
    coefficients = np.zeros((max(len(knots), 2), response_count))
    cutoff = float(OUTLIER_CUTOFF * scale)
    return CovariateTerm(name, None, float(center), coefficients, cutoff, tuple(knots.tolist()))


def build_design_matrix(
    terms: Iterable[CovariateTerm], covariates: Covariates, row_count: int
) -> NDArray:
    """Return the terms' design columns side by side, without an intercept."""
    blocks = (term.build_design(covariates[term.covariate]) for term in terms)
    return np.hstack([np.empty((row_count, 0)), *blocks])


def sum_term_effects(terms: Iterable[CovariateTerm], covariates: Covariates) -> NDArray | int:
    """Return the N x d fitted values of the terms, or 0 if there are none."""
    return sum(term.build_design(covariates[term.covariate]) @ term.coefficients for term in terms)


def _choose_knots(values: NDArray, participant_count: float) -> NDArray:
    """Return three or more distinct knots, or none."""
    minimum_counts = [count for count in KNOT_QUANTILES if participant_count > count - 1e-6]
    quantiles = KNOT_QUANTILES[max(minimum_counts)] if minimum_counts else np.empty(0)
    knots = np.unique(np.quantile(values, quantiles))
    return knots if len(knots) >= 3 else np.empty(0)


def has_numeric_levels(term: CovariateTerm | None) -> bool:
    """Return whether `term` was fitted to numeric codes, such as 1 and 2 for sex."""
    return term is not None and bool(is_numeric_code(pd.Series(term.levels)).any())
