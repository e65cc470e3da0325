"""The fit of a distributable model to the whole cohort."""

from dataclasses import replace
from functools import partial
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from neurodx.errors import UsageError
from neurodx.learn.scaling import (
    compute_outlier_threshold,
    fit_robust_scaling,
    fit_standard_scaling,
)
from neurodx.study.covariates.adjustment import ConfoundRegressor
from neurodx.study.data.cohort import to_covariate_array
from neurodx.study.data.columns import find_batch_covariate
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.adjustment import fit_reference
from neurodx.study.fit.design import StudyDesign
from neurodx.study.fit.methods import Method, build_methods
from neurodx.study.fit.parallel import run_tasks, use_single_thread
from neurodx.study.fit.tuning import tune_and_fit
from neurodx.study.model.harmonization import DEMOGRAPHIC_COVARIATES
from neurodx.study.model.out_of_distribution import OutOfDistributionDetector, fit_covariate_range
from neurodx.study.model.trained import Model

# Below this many cells, starting worker processes takes longer than the fits.
MIN_PARALLEL_CELLS = 1_000_000
# A value is out of range beyond BOUND_SDS standard deviations of its column. In a positive column
# the limit is BOUND_LOG_SDS of the logarithm, and at least BOUND_RATIO times the geometric mean.
BOUND_SDS, BOUND_LOG_SDS, BOUND_RATIO = 30.0, 8.0, 10.0


def fit_model(plan: StudyDesign, *, jobs: int | None = None) -> Model:
    """Tune, fit and calibrate one method on the whole cohort."""
    cohort, settings, target = plan.cohort, plan.settings, plan.cohort.target
    method = _get_single_method(plan)
    rows = plan.select_dataset(method)
    run = partial(run_tasks, jobs=jobs if rows.x.size > MIN_PARALLEL_CELLS else 1)
    with use_single_thread():
        trained = tune_and_fit(rows, method, settings.inner_folds, [settings.seed], run)
        rows, fitted, weights = trained.dataset, trained.fitted, trained.dataset.weight[None]
        importance = np.where(trained.compute_direction() < 0, -1, 1) * trained.compute_importance()
        ood_detector = _fit_ood_detector(rows, fitted.usable)
        covariates = {
            name: to_covariate_array(column)[rows.row_index]
            for name, column in cohort.covariates.items()
        }
        names = (*DEMOGRAPHIC_COVARIATES, find_batch_covariate(covariates))
        demographics = {name: covariates[name] for name in covariates if name in names}
        reference = fit_reference(rows, fitted.model.adjustment, fitted.usable, demographics)
    if target.title == "age":
        covariates["age"] = rows.y
    if not importance.any():
        plan.add_warning(
            "The features add nothing to the predictors, so the model uses the predictors alone."
            if cohort.predictors
            else "No feature was selected: the model predicts a constant."
        )
    predictions = trained.inner_predictions
    metrics = {target.primary_metric: target.compute_primary_metric(predictions, weights)}
    metrics |= target.compute_secondary_metrics(predictions, weights)
    is_included = np.isin(plan.dataset.row_index, rows.row_index)
    return Model(
        method=method.name,
        target=target,
        group_sizes=tuple(cohort.count_group_sizes(is_included).values()),
        modalities=cohort.modalities,
        settings=settings,
        tuned=method.get_tuned_settings(trained.grid_index),
        training_metrics={
            name: float(value[0]) for name, value in metrics.items() if np.isfinite(value[0])
        },
        notes=tuple(plan.warnings),
        version=version("neurodx"),
        uncalibrated=fitted.model,
        calibration=trained.calibration,
        ood_detector=ood_detector,
        feature_importance=importance,
        reference=reference,
        covariate_range=fit_covariate_range(covariates, rows.weight),
        named_columns=cohort.named_columns,
        hemispheres=cohort.hemispheres,
    )


def _get_single_method(plan: StudyDesign) -> Method:
    method, *others = build_methods(plan.settings, plan.cohort.target, len(plan.cohort.modalities))
    if others:
        raise UsageError(
            f"A model has one method, and {1 + len(others)} were given. Choose one with --method, "
            "or compare them with `neurodx evaluate`."
        )
    if method.table:
        raise UsageError(
            f"{method.name} is for `neurodx evaluate`. To train, give that table alone."
        )
    if method.needs_training_rows:
        raise UsageError(
            f"{method.name} needs the training rows to predict, and a model file holds none. "
            "Use it with `neurodx evaluate`, or choose another --method."
        )
    return method


def _fit_ood_detector(rows: Dataset, usable: NDArray[np.bool_]) -> OutOfDistributionDetector:
    x, modality = np.where(usable, rows.x, np.nan), np.where(usable, rows.columns.modality, -1)
    unlimited = np.full(rows.observed.shape[1], np.inf)
    scaling = fit_robust_scaling(x, rows.weight)
    detector = OutOfDistributionDetector(
        scaling, modality, unlimited, _compute_bounds(x, rows.weight), ConfoundRegressor()
    )
    distances = zip(detector.compute_log_distances(x, {}).T, rows.observed.T, strict=True)
    limits = [
        compute_outlier_threshold(distance[is_observed]) for distance, is_observed in distances
    ]
    return replace(detector, limits=np.array(limits))


def _compute_bounds(x: NDArray, weight: NDArray) -> NDArray:
    """Return 2 x d limits from moments, since a minimum or maximum discloses one row's value."""
    signs, positive = np.array([[-1], [1]]), ~(x <= 0).any(axis=0)
    linear = fit_standard_scaling(x, weight)
    logs = fit_standard_scaling(np.log(np.where(positive, x, 1)), weight)
    log_radius = np.clip(BOUND_LOG_SDS * logs.scale, np.log(BOUND_RATIO), 100)
    linear_bounds = linear.center + signs * BOUND_SDS * linear.scale
    low, high = np.exp(logs.center + signs * log_radius)
    # A column whose mean is within 1.5 standard deviations of zero may become negative.
    use_log_bounds = positive & (linear.center > 1.5 * linear.scale)
    return np.where(
        use_log_bounds,
        [low, np.minimum(high, np.maximum(linear_bounds[1], BOUND_RATIO * linear.center))],
        linear_bounds,
    )
