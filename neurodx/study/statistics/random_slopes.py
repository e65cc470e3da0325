"""The variance components of each group's annual slopes, by restricted maximum likelihood (REML).

The model is the conditional linear mixed model: a fixed intercept and a random slope for each
participant. A least-squares slope then has the variance
`slope_variance + residual_variance / time_squares`. The likelihood is profiled over the ratio of
the two components on a grid, which takes two matrix products for all features.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neurodx.study.statistics.participants import Slopes, group_equal_columns

STEPS_PER_DOUBLING = 16
# The ratios of `slope_variance` to the error variance of a slope with the median `time_squares`.
VARIANCE_RATIOS = np.logspace(-8, 8, 16 * STEPS_PER_DOUBLING + 1, base=2)


@dataclass(frozen=True)
class RandomSlopesFit:
    slopes: Slopes
    # Participants x features: each slope's inverse variance, relative to that of a slope of its
    # group with the cohort's median `time_squares`. 0 if the slope is missing.
    weights: NDArray
    # Groups x features. If every participant has two visits at the same interval, only the
    # variance of a slope over that interval is identified.
    slope_variance: NDArray
    residual_variance: NDArray


def fit_random_slopes(slopes: Slopes) -> RandomSlopesFit:
    """Estimate each group's variance components from its own participants, and weight by them."""
    rows, ratios = slopes.dataset, VARIANCE_RATIOS[:, None]
    masks = rows.target.get_group_masks(rows.y).values()
    weights = (slopes.time_squares > 0) * 1.0
    slope_variance, residual_variance = np.full((2, len(masks), rows.x.shape[1]), np.nan)
    for columns in group_equal_columns(slopes.time_squares, slopes.time_squares.any(axis=0)):
        time_squares = slopes.time_squares[:, columns[0]]
        median = np.median(time_squares[time_squares > 0])
        for group, mask in enumerate(masks):
            if (members := mask & (time_squares > 0)).sum() < 2:
                continue
            block = np.ix_(members, columns)
            candidates = 1 / (ratios + median / time_squares[members])
            index, error_variance = _maximize_likelihood(
                rows.x[block],
                candidates,
                slopes.residual_squares[block].sum(axis=0) / median,
                slopes.residual_df[block].sum(axis=0),
            )
            slope_variance[group, columns] = VARIANCE_RATIOS[index] * error_variance
            residual_variance[group, columns] = median * error_variance
            # The weights use the nearest power of 2, so that many features share a regression.
            index = np.round(index / STEPS_PER_DOUBLING).astype(np.intp) * STEPS_PER_DOUBLING
            weights[block] = (candidates[index] * (ratios[index] + 1)).T
    return RandomSlopesFit(slopes, weights, slope_variance, residual_variance)


def _maximize_likelihood(
    x: NDArray, candidates: NDArray, residual_squares: NDArray, residual_df: NDArray
) -> tuple[NDArray[np.intp], NDArray]:
    """Return each column's index of the best of K x N `candidates` for weights, and its scale.

    The N x d slopes `x` have the variances scale / weight. The d `residual_squares` are the scale
    times a chi-squared variable with `residual_df` degrees of freedom.
    """
    x, totals = x - np.median(x, axis=0), candidates.sum(axis=1, keepdims=True)
    squares = np.maximum(candidates @ x**2 - (candidates @ x) ** 2 / totals, 0) + residual_squares
    degrees_of_freedom = len(x) - 1 + residual_df
    deviance = degrees_of_freedom * np.log(np.maximum(squares, 1e-300))
    deviance += np.log(totals) - np.log(candidates).sum(axis=1, keepdims=True)
    # Rounding resolves a flat likelihood to the first candidate, whatever the floating-point error.
    index = (deviance - deviance.min(axis=0)).round(6).argmin(axis=0)
    return index, squares[index, np.arange(len(index))] / degrees_of_freedom
