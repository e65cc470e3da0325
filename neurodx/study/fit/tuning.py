"""Fitting on training rows, and the inner cross-validation that tunes and calibrates a method."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.learn.base import Predictor
from neurodx.learn.composed import expand_to_mask
from neurodx.learn.rules import ColumnsRule, LinearRule, find_pattern_index
from neurodx.learn.scaling import fit_scaling, impute_center
from neurodx.study.covariates.adjustment import ConfoundRegressor
from neurodx.study.covariates.terms import sum_term_effects
from neurodx.study.data.calibrators import LinearCalibrator
from neurodx.study.data.dataset import Dataset
from neurodx.study.data.screening import detect_gross_outliers, find_usable_columns
from neurodx.study.fit.adjustment import fit_adjustment, fit_score_effects
from neurodx.study.fit.folds import assign_stratified_folds
from neurodx.study.fit.methods import Method
from neurodx.study.fit.predictors import PredictorRegression
from neurodx.study.model.scoring import (
    Calibration,
    UncalibratedModel,
    build_prediction_table,
    compute_contributions,
)

# With more modalities than this, only the patterns seen in training get their own calibration.
MAX_EXHAUSTIVE_MODALITIES = 5
MAX_IMPORTANCE_ROWS = 1000

type Runner = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]


@dataclass(frozen=True)
class FitResult:
    """An uncalibrated model, with the columns and training rows that its fit selected."""

    model: UncalibratedModel
    usable: NDArray[np.bool_]
    # Over one-vs-rest fits: the union, the intersection and the mean, respectively.
    selected: NDArray[np.bool_] | None = None
    kept: NDArray[np.bool_] | None = None
    kernel_weights: NDArray | None = None


def fit_uncalibrated_models(
    rows: Dataset, estimator: Predictor, grid: Sequence[Mapping[str, Any]]
) -> list[FitResult]:
    """Screen and adjust the features once, then fit `estimator` with each entry of `grid`."""
    usable, adjustment = find_usable_columns(rows), ConfoundRegressor()
    if rows.covariates:
        kind = estimator.get_scaling_kind()
        scaling = fit_scaling(rows.x, rows.weight, "power" if kind == "power" else "robust")
        adjustment = fit_adjustment(rows, usable, scaling)
    if not usable.any():
        zero_rules = (LinearRule(np.zeros(len(usable)), 0.0),) * rows.target.score_count
        return [FitResult(UncalibratedModel(adjustment, zero_rules), usable)] * len(grid)
    fitted = estimator.fit_grid(
        grid,
        adjustment.transform(rows.x, rows.covariates)[:, usable],
        rows.y,
        groups=rows.participant,
        modalities=rows.columns.modality[usable],
        scaling="standard" if rows.covariates else None,
    )

    def expand_to_all_columns(predictor: Predictor) -> FitResult:
        def combine_field(field: str, combine: Any) -> NDArray | None:
            values = [
                item for fit in predictor.results_ if (item := getattr(fit, field)) is not None
            ]
            return combine(values, axis=0) if values else None

        return FitResult(
            UncalibratedModel(
                adjustment, tuple(ColumnsRule(usable, rule) for rule in predictor.rules_)
            ),
            usable,
            selected=expand_to_mask(combine_field("selected", np.any), usable),
            kept=combine_field("kept", np.all),
            kernel_weights=expand_to_mask(combine_field("kernel_weights", np.mean), usable),
        )

    return [expand_to_all_columns(predictor) for predictor in fitted]


@dataclass(frozen=True)
class TunedModel:
    # The training rows, without gross outliers.
    dataset: Dataset
    # The index of the chosen parameters in the method's grid.
    grid_index: int
    fitted: FitResult
    calibration: Calibration
    # The inner out-of-fold predictions, with each row's `y`.
    inner_predictions: pd.DataFrame
    # The calibration that uses the predictors alone. None without predictors.
    predictor_baseline: Calibration | None = None

    def predict_rows(self, rows: Dataset) -> pd.DataFrame:
        scores = _compute_scores(self.fitted.model, rows)
        covariates = rows.covariates | rows.predictors
        return build_prediction_table(
            rows.target, self.calibration, scores, rows.observed, covariates, rows.y
        )

    def compute_importance(self) -> NDArray:
        """Return the standard deviation of each feature's contribution to the calibrated score."""
        rows, model = self.dataset, self.fitted.model
        step = math.ceil(len(rows.x) / MAX_IMPORTANCE_ROWS)
        rows = rows.select_rows(np.arange(len(rows.x)) % step == 0)
        adjusted = model.adjustment.transform(rows.x, rows.covariates)
        covariates = rows.covariates | rows.predictors
        contributions = compute_contributions(
            rows.target, model, self.calibration, adjusted, rows.observed, covariates
        )[1][:, : rows.x.shape[1]]
        weights = _compute_cell_weights(rows)
        contributions -= (weights * contributions).sum(axis=0)
        return np.sqrt((weights * contributions**2).sum(axis=0))

    def compute_direction(self) -> NDArray:
        """Return each adjusted feature's covariance with the target, or zeros for several classes.

        The sign of a weight is not used, because the feature may be a suppressor variable.
        """
        rows, design = self.dataset, self.dataset.target.build_design(self.dataset.y)
        if design.shape[1] > 1:
            return np.zeros(rows.x.shape[1])
        weights = _compute_cell_weights(rows)
        adjusted = impute_center(self.fitted.model.adjustment.transform(rows.x, rows.covariates))
        return (weights * (adjusted - (weights * adjusted).sum(axis=0)) * design).sum(axis=0)


def run_sequentially(tasks: Iterable[Callable[[], Any]]) -> Iterable[Any]:
    return (task() for task in tasks)


def count_inner_folds(rows: Dataset, requested_count: int) -> int:
    return max(2, min(requested_count, *rows.cluster_counts))


def tune_and_fit(
    rows: Dataset,
    method: Method,
    inner_folds: int,
    seed: Sequence[int],
    run: Runner = run_sequentially,
) -> TunedModel:
    """Choose the parameters with the best out-of-fold metric, refit on `rows`, and calibrate."""
    return tune_and_fit_methods(rows, [method], inner_folds, seed, run)[0]


def tune_and_fit_methods(
    rows: Dataset,
    methods: Sequence[Method],
    inner_folds: int,
    seed: Sequence[int],
    run: Runner = run_sequentially,
) -> list[TunedModel]:
    """`tune_and_fit` methods that have the same `selector_key`, sharing the selector's fits."""
    rows = rows.select_rows(~detect_gross_outliers(rows))
    fold_count = count_inner_folds(rows, inner_folds)
    fold, patterns = assign_stratified_folds(rows, fold_count, seed), _list_patterns(rows.observed)
    estimator = methods[0].estimator
    grid = [candidate for method in methods for candidate in method.candidates]
    scores = np.full((len(grid), len(fold), len(patterns), rows.target.score_count), np.nan)
    tasks = (
        partial(_score_fold, rows, fold == k, estimator, grid, patterns) for k in range(fold_count)
    )
    for pattern_id, row_indices, fold_scores in itertools.chain.from_iterable(run(tasks)):
        scores[:, np.searchsorted(rows.row_index, row_indices), pattern_id] = fold_scores
    calibrated = [_fit_calibration(rows, grid_scores, patterns) for grid_scores in scores]
    metric_values = [
        rows.target.compute_primary_metric(predictions, rows.weight[None])[0]
        for _, predictions in calibrated
    ]
    offsets = np.cumsum([0, *(len(method.grid) for method in methods)]).tolist()
    best = {
        start: start + int(np.argmax(np.nan_to_num(metric_values[start:stop], nan=-np.inf)))
        for start, stop in itertools.pairwise(offsets)
    }
    fits = fit_uncalibrated_models(rows, estimator, [grid[index] for index in best.values()])
    models = []
    for (start, index), fitted in zip(best.items(), fits, strict=True):
        tuned = TunedModel(rows, index - start, fitted, *calibrated[index])
        models.append(
            _add_predictors(tuned, scores[index], patterns, fold) if rows.predictors else tuned
        )
    return models


def _add_predictors(
    tuned: TunedModel, scores: NDArray, patterns: NDArray, fold: NDArray
) -> TunedModel:
    """Combine the predictors with the features' N x P x S out-of-fold `scores`."""
    rows, calibration = tuned.dataset, tuned.calibration

    def calibrate_pattern(observed: NDArray) -> NDArray:
        block = scores[np.arange(len(scores)), find_pattern_index(observed, patterns)]
        return calibration.calibrate_scores(block, observed, rows.covariates)[0]

    row_scores = impute_center(calibrate_pattern(rows.observed))
    pattern_scores = np.stack(
        [calibrate_pattern(np.tile(item, (len(scores), 1))) for item in calibration.patterns], 1
    )
    pattern_scores[:, np.isnan(pattern_scores).all(axis=(0, 2))] = 0
    regression = PredictorRegression.from_dataset(rows, calibration.prior)
    combined, calibrated = regression.add_to_calibration(
        calibration, row_scores, pattern_scores, fold
    )
    baseline, _ = regression.add_to_calibration(
        calibration, np.zeros_like(row_scores), np.zeros_like(pattern_scores), fold
    )
    _, calibrator = combined.calibrate_scores(
        row_scores, rows.observed, rows.covariates | rows.predictors
    )
    predictions = rows.target.build_predictions(calibrated, calibrator, combined.prior)
    return TunedModel(
        rows, tuned.grid_index, tuned.fitted, combined, predictions.assign(y=rows.y), baseline
    )


def _list_patterns(observed: NDArray) -> NDArray[np.bool_]:
    """Return the patterns of modalities to calibrate, starting with each single modality."""
    modality_count = observed.shape[1]
    if modality_count <= MAX_EXHAUSTIVE_MODALITIES:
        combinations = np.array(list(itertools.product([True, False], repeat=modality_count)))
    else:
        combinations = np.unique(observed, axis=0)
    multimodal = combinations[combinations.sum(axis=1) > 1]
    return np.vstack([np.eye(modality_count, dtype=bool), multimodal])


def _compute_scores(model: UncalibratedModel, rows: Dataset) -> NDArray:
    return model.compute_scores(model.adjustment.transform(rows.x, rows.covariates))


def _score_fold(
    rows: Dataset,
    held_out: NDArray[np.bool_],
    estimator: Predictor,
    grid: Sequence[Mapping[str, Any]],
    patterns: NDArray,
) -> list[tuple[int, NDArray, NDArray]]:
    """Return each pattern's index, its held-out row indices, and their grid x rows x S scores."""
    training, test = rows.select_rows(~held_out), rows.select_rows(held_out)
    if not rows.has_every_group(~held_out):
        return []
    fits = fit_uncalibrated_models(training, estimator, grid)
    return [
        (index, masked.row_index, np.array([_compute_scores(fit.model, masked) for fit in fits]))
        for index, masked in enumerate(map(test.mask_modalities, patterns))
        if len(masked.x)
    ]


def _fit_calibration(
    rows: Dataset, scores: NDArray, patterns: NDArray
) -> tuple[Calibration, pd.DataFrame]:
    """Calibrate on N x P x S out-of-fold `scores`, and return the calibrated predictions too."""
    target, calibrators = rows.target, []
    is_calibrated = [
        pattern.sum() == 1 or rows.has_every_group(~np.isnan(scores[:, pattern_id, 0]))
        for pattern_id, pattern in enumerate(patterns)
    ]
    index = find_pattern_index(rows.observed, patterns)
    row_scores = scores[np.arange(len(scores)), index]
    scores = scores[:, is_calibrated]
    patterns = patterns[is_calibrated]
    prior = target.compute_prior(rows.y, rows.weight)
    effects = fit_score_effects(rows, scores, patterns)
    if effects:
        scores = scores - np.reshape(sum_term_effects(effects, rows.covariates), scores.shape)
    for block in scores.transpose(1, 0, 2):
        known = ~np.isnan(block[:, 0])
        if not rows.has_every_group(known):
            known, block = np.ones_like(known), np.zeros_like(block)
        calibrator = target.fit_calibrator(block[known], rows.y[known], rows.weight[known], prior)
        calibrators.append(calibrator)
    stacked, limits = (
        LinearCalibrator.from_list(calibrators),
        target.infer_limits(rows.y, rows.weight),
    )
    calibration = Calibration(patterns, stacked, prior, effects, limits)
    predictions = build_prediction_table(
        target, calibration, impute_center(row_scores), rows.observed, rows.covariates
    )
    return calibration, predictions.assign(y=rows.y)


def _compute_cell_weights(rows: Dataset) -> NDArray:
    """Return N x d weights that sum to 1 over each column's non-missing values."""
    weights = rows.weight[:, None] * ~np.isnan(rows.x)
    return weights / np.maximum(weights.sum(axis=0), 1e-12)
