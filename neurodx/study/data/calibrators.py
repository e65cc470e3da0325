"""The affine map from out-of-fold scores to calibrated scores, for each kind of target."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

from neurodx.learn.rules import compute_sigmoid

# In log-odds per standard deviation of the scores. In a small or weak study the unconstrained slope
# is often negative, which would reverse the ranking. This bound preserves the ranking.
MIN_SLOPE = 0.1
# The prior standard deviation of the slope of one class on another's score, in the same unit.
CROSS_SLOPE_SD = 0.5
# The standard deviation of the Gaussian prior, centred on 1, on a regression's calibration slope.
REGRESSION_SLOPE_SD = 0.15
COVERAGE = 0.95


@dataclass(frozen=True)
class LinearCalibrator:
    """Maps scores to (scores - offset) @ slopes + intercept, in log-odds or the target's unit.

    Shapes are for S scores. `from_list` stacks calibrators along a new first axis.
    """

    slopes: NDArray  # S x S
    offset: NDArray  # S
    intercept: NDArray  # S
    # For a continuous target: the conformal half-width, and the slope of predictions on true
    # values.
    half_width: NDArray = field(metadata={"key": "margin"})
    trend_slope: NDArray = field(metadata={"key": "trend"})

    @classmethod
    def create_zero(cls, score_count: int) -> LinearCalibrator:
        return cls(np.zeros((score_count,) * 2), *np.zeros((2, score_count)), *np.zeros(2))

    @classmethod
    def from_list(cls, calibrators: list[LinearCalibrator]) -> LinearCalibrator:
        columns = zip(*(vars(item).values() for item in calibrators), strict=True)
        return cls(*map(np.array, columns))


def fit_platt_calibrator(score: NDArray, y: NDArray, weight: NDArray) -> LinearCalibrator:
    """Platt scaling, with the two classes weighted equally."""
    class_sizes = np.bincount(y, weight, minlength=2)
    weight = weight / (2 * class_sizes[y])
    mean = weight @ score
    sd = np.sqrt(weight @ (score - mean) ** 2)
    if sd < 1e-9:
        return LinearCalibrator.create_zero(1)
    # Platt's label smoothing keeps the slope finite when the classes are separable.
    target = np.abs(y - 1 / (2 / (1 / class_sizes).sum() + 2))
    design = np.array([(score - mean) / sd, np.ones(len(score))])

    def compute_loss(parameters: NDArray) -> tuple[float, NDArray]:
        log_odds = parameters @ design
        value = weight @ (np.logaddexp(0, log_odds) - target * log_odds)
        return value, design @ (weight * (compute_sigmoid(log_odds) - target))

    bounds = [(MIN_SLOPE, None), (None, None)]
    slope, intercept = minimize(compute_loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12).x
    offset = mean - intercept * sd / slope
    return LinearCalibrator(np.array([[slope / sd]]), np.array([offset]), np.zeros(1), *np.zeros(2))


def fit_multinomial_calibrator(
    scores: NDArray, y: NDArray, balanced: NDArray, sample_size: float
) -> LinearCalibrator:
    """Fit multinomial logistic regression on all scores, with ridge shrinkage to a common slope.

    A class that lies between two others is better predicted from their scores than from its own.
    """
    class_count = scores.shape[1]
    mean = balanced @ scores
    sd = np.sqrt(balanced @ (scores - mean) ** 2)
    if sd.max() < 1e-9:
        return LinearCalibrator.create_zero(class_count)
    sd = np.maximum(sd, sd.max() / 10)
    z, identity = (scores - mean) / sd, np.eye(class_count)
    target = (identity[y] * sample_size + 1) / (sample_size + class_count)
    penalty = 1 / (sample_size * CROSS_SLOPE_SD**2)

    def unpack_parameters(parameters: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        cross = parameters[1 + class_count :].reshape(class_count, class_count)
        return parameters[0] * identity + cross, parameters[1 : 1 + class_count], cross

    def compute_loss(parameters: NDArray) -> tuple[float, NDArray]:
        slopes, intercept, cross = unpack_parameters(parameters)
        log_probs = log_softmax(z @ slopes + intercept, axis=1)
        errors = (np.exp(log_probs) - target) * balanced[:, None]
        value = penalty * np.vdot(cross, cross) / 2 - balanced @ (target * log_probs).sum(axis=1)
        gradient = z.T @ errors
        cross_gradient = (gradient + penalty * cross).ravel()
        return value, np.r_[gradient.trace(), errors.sum(axis=0), cross_gradient]

    start = np.r_[0.5, np.zeros(class_count + class_count**2)]
    bounds = [(MIN_SLOPE, None), *[(None, None)] * (len(start) - 1)]
    result = minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-10)
    slopes, intercept, _ = unpack_parameters(result.x)
    return LinearCalibrator(slopes / sd[:, None], mean, intercept, *np.zeros(2))


def fit_regression_calibrator(
    score: NDArray, deviation: NDArray, weight: NDArray
) -> LinearCalibrator:
    """Regress the target's `deviation` from its mean on `score`, with a conformal interval."""
    sample_size, unit_weight = weight.sum(), weight / weight.sum()
    centred, actual = score - unit_weight @ score, deviation - unit_weight @ deviation
    variance, covariance = unit_weight @ centred**2, unit_weight @ (centred * actual)
    total = max(unit_weight @ actual**2, 1e-300)
    mean_squared_error = unit_weight @ (actual - centred) ** 2
    prior_weight = mean_squared_error / sample_size / REGRESSION_SLOPE_SD**2 + 1e-300
    slope = max((covariance + prior_weight) / (variance + prior_weight), MIN_SLOPE)
    slope *= variance > 1e-18 * total
    # The expected score at the cohort's mean, even if the rows with these modalities are atypical.
    offset = unit_weight @ score - covariance / total * (unit_weight @ deviation)
    half_width = np.array(
        compute_conformal_half_width(slope * (score - offset) - deviation, weight)
    )
    trend = slope * covariance / total
    return LinearCalibrator(np.array([[slope]]), np.array([offset]), np.zeros(1), half_width, trend)


def compute_conformal_half_width(errors: NDArray, weight: NDArray) -> float:
    """Return the quantile of the absolute out-of-fold `errors` that covers COVERAGE of new ones."""
    level = min(1, COVERAGE * (weight.sum() + 1) / weight.sum())
    return float(np.quantile(np.abs(errors), level, weights=weight, method="inverted_cdf"))
