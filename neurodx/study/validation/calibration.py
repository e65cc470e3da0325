"""The calibration slope and intercept of predictions (Cox 1958), with 95% intervals.

The slope is that of the outcome regressed on the prediction: on its log-odds by logistic
regression, or on a quantity by least squares. The intercept is calibration-in-the-large: that of
the same regression with the slope fixed at 1. Several classes are each taken against the rest.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.optimize import brentq
lazy from scipy.special import expit, logit

from neurodx.study.data.metrics import compute_ratio
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.validation.scores import Estimate, Scores, estimate_from_influence
lazy from neurodx.learn.glm import fit_glm

# Probabilities are clipped to this distance from 0 and 1, so that their log-odds are finite.
MIN_PROBABILITY = 1e-12
# Predictions whose range is below this fraction of their magnitude are constant.
CONSTANT_TOLERANCE = 1e-9

# An estimate, and each row's influence on it.
type Fit = tuple[float, NDArray]


def estimate_calibration(target: Target, scores: Scores) -> dict[str, dict[str, Estimate]]:
    """Return the `slope` and `intercept` by the name of each scored class, or of the quantity.

    A slope is NaN if, in any repeat, the predictions are constant or separate the classes.
    """
    predictions = scores.predictions
    y = predictions["y"].to_numpy()
    if isinstance(target, ContinuousTarget):
        predicted = predictions["prediction"].to_numpy(dtype=float)
        return {target.name: _estimate_line(predictions, predicted, y)}
    probabilities = target.get_probabilities(predictions).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    estimates = {
        name: _estimate_line(predictions, logit(probabilities[:, index]), y == index)
        for index, name in target.scored_classes.items()
    }
    if np.allclose(probabilities, target.get_probabilities(predictions, "threshold")):
        # Each fold predicted its training prior, whose variation is an artefact of the split.
        for line in estimates.values():
            line["slope"] = Estimate(np.nan, np.nan, np.nan)
    return estimates


def _estimate_line(predictions: pd.DataFrame, x: NDArray, y: NDArray) -> dict[str, Estimate]:
    """Average the repeats' fits. A boolean `y` selects logistic regression on the log-odds `x`."""
    repeats = list(predictions.groupby("repeat").indices.values())
    weight, estimates = predictions["weight"].to_numpy(), {}
    for name, fit_parameter in {"slope": _fit_slope, "intercept": _fit_intercept}.items():
        values, influence = np.empty(len(repeats)), np.empty(len(x))
        for repeat, rows in enumerate(repeats):
            values[repeat], influence[rows] = fit_parameter(x[rows], y[rows], weight[rows])
        estimates[name] = estimate_from_influence(
            predictions, float(values.mean()), influence / len(repeats)
        )
    return estimates


def _fit_slope(x: NDArray, y: NDArray, weight: NDArray) -> Fit:
    is_constant = np.ptp(x) <= CONSTANT_TOLERANCE * np.abs(x).max()
    if is_constant or (y.dtype == bool and not _has_class_overlap(x, y)):
        return np.nan, np.full(len(x), np.nan)
    design = np.column_stack([(x - x.mean()) / x.std(), np.ones(len(x))])
    if y.dtype == bool:
        fit = fit_glm(design[:, None], y.astype(int), weight, np.full(2, 1e-12), "multinomial")
    else:
        fit = fit_glm(design[:, None], y, weight, np.full(2, 1e-12), "gaussian")
    influence = _compute_influence(design, design @ fit.coefficients, y, weight)
    return fit.coefficients[0] / x.std(), influence / x.std()


def _fit_intercept(x: NDArray, y: NDArray, weight: NDArray) -> Fit:
    if y.dtype != bool:
        intercept = np.average(y - x, weights=weight)
    elif y.all() or not y.any():
        return np.nan, np.full(len(x), np.nan)
    else:
        intercept = brentq(lambda shift: weight @ (y - expit(x + shift)), -100, 100)
    return intercept, _compute_influence(np.ones((len(x), 1)), x + intercept, y, weight)


def _has_class_overlap(x: NDArray, y: NDArray[np.bool_]) -> bool:
    """Return whether the maximum-likelihood slope exists: there is no (quasi-)separation."""
    return all(x[rows].min(initial=np.inf) < x[~rows].max(initial=-np.inf) for rows in (y, ~y))


def _compute_influence(design: NDArray, linear: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return each row's influence on the first coefficient, given the fitted `linear` predictor.

    It is divided by 1 - leverage (HC3), without which a small sample's interval is too narrow.
    """
    mean = expit(linear) if y.dtype == bool else linear
    variance = mean * (1 - mean) if y.dtype == bool else 1
    projection = design @ np.linalg.pinv((design.T * weight * variance) @ design)
    leverage = (projection * design).sum(axis=1) * weight * variance
    return compute_ratio(projection[:, 0] * weight * (y - mean), 1 - leverage.round(9))
