"""From adjusted features to scores, calibrated scores and predictions.

Each pattern of observed modalities has its own calibrator, but all share one prior. So the pattern
itself carries no information about the target.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.learn.rules import ColumnsRule, DecisionFunction, ScaledRule, find_pattern_index
from neurodx.study.covariates.adjustment import ConfoundRegressor
from neurodx.study.covariates.terms import OUTLIER_CUTOFF, CovariateTerm, sum_term_effects
from neurodx.study.data.calibrators import LinearCalibrator
from neurodx.study.data.cohort import Covariates
from neurodx.study.data.target import Target


@dataclass(frozen=True)
class Calibration:
    # P x modalities. The first rows are the single modalities, in order.
    patterns: NDArray
    calibrators: LinearCalibrator = field(metadata={"key": "lines"})
    # The class proportions in training, or the mean of a continuous target.
    prior: NDArray
    # The covariates' residual effects on the P * S scores, after the features' adjustment.
    effects: tuple[CovariateTerm, ...] = ()
    # The range to which a continuous target's predictions and intervals are clipped, if any.
    limits: NDArray | None = None
    # The effects of --predictors, which are added to the S calibrated scores.
    predictors: tuple[CovariateTerm, ...] = ()

    def __post_init__(self) -> None:
        pattern_count, score_count = self.calibrators.offset.shape
        shapes = [array.shape for array in vars(self.calibrators).values()]
        expected = [
            (pattern_count, score_count, score_count),
            *[(pattern_count, score_count)] * 2,
            *[(pattern_count,)] * 2,
        ]
        if shapes != expected or pattern_count != len(self.patterns):
            raise ValueError("the calibration's arrays differ in length")

    def calibrate_scores(
        self, scores: NDArray, observed: NDArray, covariates: Covariates
    ) -> tuple[NDArray, LinearCalibrator]:
        """Return the N x S calibrated scores, and the stack of the rows' calibrators.

        A pattern that is not in `patterns` combines the calibrators of its single modalities.
        """
        index, modality_count = find_pattern_index(observed, self.patterns), observed.shape[1]
        summed = (index[:, None] == np.arange(len(self.patterns))) * 1.0
        summed[index < 0, :modality_count] = observed[index < 0]
        averaged = summed / np.maximum(summed.sum(axis=1, keepdims=True), 1)
        arrays = {
            name: np.tensordot(summed if name == "offset" else averaged, array, 1)
            for name, array in vars(self.calibrators).items()
        }
        calibrator = LinearCalibrator(**arrays)
        if self.effects:
            effects = sum_term_effects(self.effects, covariates)
            shifts = np.reshape(effects, (*summed.shape, scores.shape[1]))
            scores = scores - np.einsum("np,nps->ns", summed, shifts)
        calibrated = np.einsum("ns,nse->ne", scores - calibrator.offset, calibrator.slopes)
        calibrated += sum_term_effects(self.predictors, covariates)
        return calibrated + calibrator.intercept, calibrator

    def compute_score_adjustment(self, observed: NDArray, covariates: Covariates) -> NDArray:
        """Return the N x S part of the calibrated scores that is due to `effects`.

        It is zero at each covariate's center or average level.
        """
        centers = {
            term.covariate: np.full(len(observed), term.center if term.levels is None else "")
            for term in self.effects
        }
        scores = np.zeros((len(observed), self.calibrators.offset.shape[1]))
        actual, reference = (
            replace(self, predictors=()).calibrate_scores(scores, observed, values)[0]
            for values in (covariates, centers)
        )
        return actual - reference


@dataclass(frozen=True)
class UncalibratedModel:
    """The confound regression and the decision functions of one fit."""

    adjustment: ConfoundRegressor
    # One, or one for each class if there are three or more.
    rules: tuple[DecisionFunction, ...]

    def compute_scores(self, adjusted: NDArray) -> NDArray:
        """Return the N x rules scores."""
        return np.column_stack([rule.score_rows(adjusted).score for rule in self.rules])

    def standardize_features(self, adjusted: NDArray) -> NDArray:
        """Return the N x d z-scores that the estimator receives. NaN if missing or unused."""
        z_scores, outer = np.full(adjusted.shape, np.nan), self.rules[0]
        if isinstance(outer, ColumnsRule) and isinstance(outer.rule, ScaledRule):
            z_scores[:, outer.mask] = outer.rule.scaling.transform(adjusted[:, outer.mask])
        return z_scores


def build_prediction_table(
    target: Target,
    calibration: Calibration,
    scores: NDArray,
    observed: NDArray,
    covariates: Covariates,
    y: NDArray | None = None,
) -> pd.DataFrame:
    """Return the prediction columns. `y` is used only to add the brain-age gap."""
    calibrated, calibrator = calibration.calibrate_scores(scores, observed, covariates)
    predictions = target.build_predictions(calibrated, calibrator, calibration.prior)
    if calibration.limits is not None:
        predictions = predictions.clip(*calibration.limits)
    if y is not None:
        slope = calibrator.trend_slope
        trend = np.column_stack([calibration.prior[0] * (1 - slope), slope])
        predictions = target.add_age_gap(predictions, y, trend)
    is_threshold = predictions.columns.str.startswith("threshold")
    predictions.loc[~observed.any(axis=1), ~is_threshold] = np.nan
    return predictions


def compute_contributions(
    target: Target,
    model: UncalibratedModel,
    calibration: Calibration,
    adjusted: NDArray,
    observed: NDArray,
    covariates: Covariates,
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the N x S scores, the contributions to the calibrated scores, and those scores.

    The contributions have a column for each feature, then one for each predictor.
    """
    attributions = [rule.score_rows(adjusted) for rule in model.rules]
    scores = np.column_stack([part.score for part in attributions])
    calibrated, calibrator = calibration.calibrate_scores(scores, observed, covariates)
    direction = target.get_contribution_direction(calibrated)
    gains = np.einsum("nse,ne->sn", calibrator.slopes, direction)[..., None]
    terms = (part.contributions * gain for part, gain in zip(attributions, gains, strict=True))
    predictor_columns = [
        (term.compute_centered_effect(covariates[term.covariate]) * direction).sum(axis=1)
        for term in calibration.predictors
    ]
    contributions = np.column_stack([sum(terms, np.zeros(adjusted.shape)), *predictor_columns])
    return scores, contributions, calibrated


def compute_z_scores(
    model: UncalibratedModel, calibration: Calibration, adjusted: NDArray, covariates: Covariates
) -> NDArray:
    """Return the z-score of each column of the contributions. NaN for a categorical predictor."""
    predictor_columns = [
        (covariates[term.covariate] - term.center) / (term.outlier_cutoff / OUTLIER_CUTOFF)
        if term.outlier_cutoff
        else np.full(len(adjusted), np.nan)
        for term in calibration.predictors
    ]
    return np.column_stack([model.standardize_features(adjusted), *predictor_columns])
