"""Tests of whether two methods differ, on the same folds and rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from neurodx.learn.scaling import compute_participant_weights
from neurodx.study.settings import StudySettings
from neurodx.study.validation.out_of_fold import OutOfFoldResult
from neurodx.study.validation.results import Comparison
from neurodx.study.validation.scores import estimate_metric_difference


def compare_methods(
    folds: tuple[OutOfFoldResult, OutOfFoldResult],
    results_5x2cv: tuple[OutOfFoldResult, OutOfFoldResult],
    settings: StudySettings,
) -> Comparison:
    """Compare a reference with another method, on the main `folds` and on the 5x2cv splits."""
    reference, other = folds
    is_balanced = settings.comparison_metric == "balanced_accuracy"
    differences, fold_weights = compute_fold_differences(*folds, is_balanced)
    return Comparison(
        reference=reference.run.method.name,
        method=other.run.method.name,
        difference=estimate_metric_difference(
            reference.run.dataset.target, *reference.align_with(other), settings.seed
        ),
        comparison_metric_difference=float(np.average(differences, weights=fold_weights)),
        p_5x2cv=compute_5x2cv_p(compute_fold_differences(*results_5x2cv, is_balanced)[0]),
        p_corrected_t=compute_corrected_t_p(
            differences, len(differences) / len(reference.run.folds)
        ),
        alpha=settings.comparison_alpha,
    )


def compute_fold_differences(
    first: OutOfFoldResult, second: OutOfFoldResult, is_balanced: bool
) -> tuple[NDArray, NDArray]:
    """Return each fold's difference in accuracy or absolute error, and its weight.

    With `is_balanced`, classes are balanced over the cohort, so that a fold with a single class has
    a value too.
    """
    target, (first_rows, second_rows) = first.run.dataset.target, first.align_with(second)
    if first_rows.empty:
        return np.array([]), np.array([])
    weight = compute_participant_weights(first_rows["person"])
    if is_balanced:
        weight = target.compute_balanced_weights(first_rows["y"].to_numpy(), weight)
    first_metric, second_metric = map(target.compute_row_metric, (first_rows, second_rows))
    gains = weight * (first_metric - second_metric)
    fold = first_rows.groupby(["repeat", "fold"]).ngroup()
    return np.bincount(fold, gains) / np.bincount(fold, weight), np.bincount(fold, weight)


def compute_5x2cv_p(differences: NDArray) -> float:
    """Return the p-value of Dietterich's 5x2cv t-test, or NaN without ten `differences`."""
    if len(differences) != 10:
        return np.nan
    variance = differences.reshape(5, 2).var(axis=1, ddof=1).mean()
    return _compute_two_sided_p(differences[0], variance, df=5)


def compute_corrected_t_p(differences: NDArray, fold_count: float) -> float:
    """Return the p-value of Nadeau and Bengio's corrected resampled t-test."""
    if fold_count <= 1:
        return np.nan
    variance = differences.var(ddof=1) * (1 / len(differences) + 1 / (fold_count - 1))
    return _compute_two_sided_p(differences.mean(), variance, df=len(differences) - 1)


def _compute_two_sided_p(difference: float, variance: float, df: int) -> float:
    if difference == 0:
        return 1.0
    return float(2 * stdtr(df, -abs(difference) / np.sqrt(max(variance, 1e-300))))
