"""The combination of the features' score with the clinical columns of --predictors.

This is pre-validation (Tibshirani and Efron 2002): the features enter a regression on the
predictors as one out-of-fold score, so their number does not dilute the predictors. The same
regression without that score is the baseline, against which the gain is tested.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from neurodx.learn.glm import Family, GlmFit, fit_glm
from neurodx.learn.scaling import fit_standard_scaling
from neurodx.study.covariates.terms import CovariateTerm, build_covariate_term, build_design_matrix
from neurodx.study.data.calibrators import compute_conformal_half_width
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.adjustment import solve_least_squares
from neurodx.study.model.scoring import Calibration

# The ridge penalties of standardised columns, which the marginal likelihood chooses between.
LINEAR_PENALTIES, SPLINE_PENALTIES = (0.3, 3.0, 30.0), (3.0, 30.0, 1000.0)
INTERCEPT_PENALTY, SCORE_PENALTY = 0.01, 1.0
# The score's effect is shrunk by max(0, 1 - MIN_CHI_SQUARE / its likelihood-ratio statistic).
MIN_CHI_SQUARE = 2.0


@dataclass(frozen=True)
class PredictorRegression:
    """A regression of the target on the predictors, with or without the features' score."""

    # A continuous `y` is the deviation from the training mean, as calibrated scores are.
    rows: Dataset
    terms: list[CovariateTerm]
    # From an intercept and the terms' design columns to an intercept and standardised columns.
    transform: NDArray
    design: NDArray  # N x S x P
    penalties: NDArray  # P

    @classmethod
    def from_dataset(cls, rows: Dataset, prior: NDArray) -> PredictorRegression:
        """Build the design, and choose its penalties without the features."""
        rows = rows if rows.target.class_names else replace(rows, y=rows.y - prior[0])
        terms = [
            build_covariate_term(name, values, rows.weight, use_spline=True)
            for name, values in rows.predictors.items()
        ]
        blocks = [_standardize_term(term, rows) for term in terms]
        is_spline = np.concatenate([mask for _, mask in blocks])
        columns = build_design_matrix(terms, rows.predictors, len(rows.y))
        transform = block_diag(1, *(matrix for matrix, _ in blocks))
        transform[0, 1:] = -np.average(columns, axis=0, weights=rows.weight) @ transform[1:, 1:]
        standardized = np.column_stack([np.ones(len(columns)), columns]) @ transform
        score_count = rows.target.score_count
        design = np.kron(standardized[:, None], np.eye(score_count))
        grid = (
            np.r_[INTERCEPT_PENALTY, np.where(is_spline, spline, linear)].repeat(score_count)
            for linear, spline in product(LINEAR_PENALTIES, SPLINE_PENALTIES)
        )
        penalties = max(grid, key=lambda item: _fit_rows(rows, design, item).log_evidence)
        return cls(rows, terms, transform, design, penalties)

    def fit_coefficients(self, scores: NDArray, is_training: NDArray[np.bool_]) -> NDArray:
        """Return the P coefficients of the design, then the non-negative one of N x S `scores`."""
        rows, design = self.rows.select_rows(is_training), self.design[is_training]
        baseline = _fit_rows(rows, design, self.penalties)
        reduced, scale = np.r_[baseline.coefficients, 0], scores.std(axis=0).mean()
        if not scale:
            return reduced
        design = np.dstack([design, scores[is_training] / scale])
        full = _fit_rows(rows, design, np.r_[self.penalties, SCORE_PENALTY])
        chi_square = (baseline.deviance - full.deviance) * (full.coefficients[-1] > 0)
        shrinkage = 1 - MIN_CHI_SQUARE / max(chi_square, MIN_CHI_SQUARE)
        coefficients = reduced + shrinkage * (full.coefficients - reduced)
        coefficients[-1] /= scale
        return coefficients

    def add_to_calibration(
        self, calibration: Calibration, scores: NDArray, pattern_scores: NDArray, fold: NDArray
    ) -> tuple[Calibration, NDArray]:
        """Return `calibration` with the predictors, and its N x S out-of-fold calibrated scores.

        `scores` (N x S) and `pattern_scores` (N x patterns x S, NaN if a row lacks the pattern) are
        the features' calibrated out-of-fold scores. Zeros give the model of the predictors alone.
        """
        rows, calibrators = self.rows, calibration.calibrators
        offsets, gains = np.zeros_like(scores), np.zeros((len(scores), 1))
        for is_test in (fold == index for index in np.unique(fold)):
            coefficients = self.fit_coefficients(scores, ~is_test)
            offsets[is_test] = self.design[is_test] @ coefficients[:-1]
            gains[is_test] = coefficients[-1]
        coefficients = self.fit_coefficients(scores, np.ones(len(scores), bool))
        gain, unscaled = coefficients[-1], coefficients[:-1].reshape(-1, scores.shape[1])
        sizes = [1, *(len(term.coefficients) for term in self.terms)]
        intercept, *parts, _ = np.split(self.transform @ unscaled, np.cumsum(sizes))
        calibrators = replace(
            calibrators,
            slopes=gain * calibrators.slopes,
            intercept=gain * calibrators.intercept + intercept,
        )
        if not rows.target.class_names:
            by_pattern = (offsets + gains * pattern_scores[:, :, 0]).T
            errors = [_summarize_errors(rows, item) for item in by_pattern]
            half_width, trend_slope = np.transpose(errors)
            calibrators = replace(calibrators, half_width=half_width, trend_slope=trend_slope)
        terms = tuple(
            replace(term, coefficients=part) for term, part in zip(self.terms, parts, strict=True)
        )
        combined = replace(calibration, calibrators=calibrators, predictors=terms)
        return combined, offsets + gains * scores


def _standardize_term(term: CovariateTerm, rows: Dataset) -> tuple[NDArray, NDArray[np.bool_]]:
    """Return the matrix that scales a term's design, and which of its columns are nonlinear.

    The spline columns are made orthogonal to the linear one, so that their penalty shrinks the
    curve towards a line. The missing indicator is dropped: a missing value counts as the mean.
    """
    if term.levels is not None:
        return np.eye(len(term.levels)), np.zeros(len(term.levels), bool)
    design = term.build_design(rows.predictors[term.covariate])
    matrix = np.eye(design.shape[1])[:, :-1]
    matrix[0, 1:] = -solve_least_squares(design[:, :1], design[:, 1:-1], rows.weight)[0]
    matrix /= fit_standard_scaling(design @ matrix, rows.weight).scale
    return matrix, np.arange(matrix.shape[1]) > 0


def _fit_rows(rows: Dataset, design: NDArray, penalties: NDArray) -> GlmFit:
    """Fit with the classes balanced, as calibrated scores are."""
    family: Family = "multinomial" if rows.target.class_names else "gaussian"
    weight = rows.target.compute_balanced_weights(rows.y, rows.weight) * rows.weight.sum()
    return fit_glm(design, rows.y, weight, penalties, family)


def _summarize_errors(rows: Dataset, predicted: NDArray) -> tuple[float, float]:
    """Return the conformal half-width of `predicted`, and its slope on the true values."""
    is_known = ~np.isnan(predicted)
    predicted, deviation, weight = predicted[is_known], rows.y[is_known], rows.weight[is_known]
    slope = solve_least_squares(deviation[:, None], predicted[:, None], weight)[0, 0]
    return compute_conformal_half_width(predicted - deviation, weight), slope
