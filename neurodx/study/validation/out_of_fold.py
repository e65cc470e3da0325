"""The outer loop of cross-validation: train on the other folds, then score the held-out fold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.progress import track_progress
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.folds import permute_labels
from neurodx.study.fit.methods import Method
from neurodx.study.fit.parallel import run_tasks
from neurodx.study.fit.tuning import (
    TunedModel,
    count_inner_folds,
    fit_uncalibrated_models,
    tune_and_fit_methods,
)
from neurodx.study.model.fit_summary import FitSummary, summarize_fit
from neurodx.study.settings import StudySettings
from neurodx.study.validation.scores import Scores, score_with_intervals

# The `test_modality` of predictions from all of a row's modalities, and from its predictors alone.
# Others are modality indices.
ALL_MODALITIES, PREDICTORS_ONLY = -1, -2


@dataclass(frozen=True)
class CrossValidationRun:
    """A method, to be cross-validated on some of a cohort's rows."""

    method: Method
    dataset: Dataset
    # Repeats x cohort rows: each row's fold. Runs that share this array are paired.
    folds: NDArray[np.intp]
    # Whether to record FoldDetails, and to test each fit on each single modality too.
    detailed: bool = False
    # The modalities to which test rows are restricted, in a transfer test.
    test_pattern: NDArray[np.bool_] | None = None

    def iter_splits(self) -> Iterator[tuple[int, int]]:
        """Yield each (repeat, fold) that has test rows, and every class in its training rows."""
        for repeat, fold in enumerate(self.folds[:, self.dataset.row_index]):
            for index in np.unique(fold).tolist():
                if self.dataset.has_every_group(fold != index):
                    yield repeat, index


@dataclass(frozen=True)
class FoldDetails:
    """The parameters, features and rows that one fold's fit selected."""

    tuned: dict[str, float]
    importance: NDArray
    direction: NDArray
    selected: NDArray | None
    selected_under_null: NDArray | None
    # The cohort row indices of the training rows that were dropped.
    dropped: NDArray | None
    kernel_weights: NDArray | None
    fit: FitSummary


type FoldResult = tuple[pd.DataFrame, FoldDetails | None]


@dataclass(frozen=True)
class OutOfFoldResult:
    run: CrossValidationRun
    # The prediction columns, with `test_modality`, `repeat`, `fold`, the cohort's `row`, `y` and
    # the sampling units.
    all_predictions: pd.DataFrame
    details: list[FoldDetails]

    @classmethod
    def from_folds(cls, run: CrossValidationRun, folds: Iterable[FoldResult]) -> OutOfFoldResult:
        folds = list(folds)
        keys = ["test_modality", "repeat", "row"]
        frames = [frame for frame, _ in folds] or [pd.DataFrame(columns=keys)]
        predictions = pd.concat(frames).sort_values(keys, ignore_index=True)
        return cls(run, predictions, [details for _, details in folds if details])

    @property
    def predictions(self) -> pd.DataFrame:
        return self.all_predictions[self.all_predictions["test_modality"] == ALL_MODALITIES]

    def select_rows(self, rows: NDArray[np.intp] | pd.Series) -> OutOfFoldResult:
        is_selected = self.all_predictions["row"].isin(rows)
        return replace(self, all_predictions=self.all_predictions[is_selected])

    def align_with(self, other: OutOfFoldResult) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return both results' predictions for their common rows and repeats, in one order."""
        keys = ["repeat", "row"]
        common_keys = self.predictions[keys].merge(other.predictions[keys])
        return common_keys.merge(self.predictions), common_keys.merge(other.predictions)

    def select_modality(self, modality: int) -> OutOfFoldResult:
        """Return the result of the same fits when tested on `modality` alone."""
        selected = self.all_predictions[self.all_predictions["test_modality"] == modality]
        return replace(self, all_predictions=selected.assign(test_modality=ALL_MODALITIES))

    def compute_scores(self, seed: int) -> Scores:
        return score_with_intervals(self.run.dataset.target, self.predictions, seed)


def execute_runs[K: Hashable](
    runs: dict[K, CrossValidationRun], settings: StudySettings, jobs: int | None
) -> dict[K, OutOfFoldResult]:
    """Execute every fold of every run in parallel."""
    # Runs that share their rows, folds and selector are one task, which fits the selector once.
    groups: dict[Hashable, list[K]] = defaultdict(list)
    for key, run in runs.items():
        groups[id(run.dataset), id(run.folds), run.method.selector_key or (key,)].append(key)
    splits = [(keys, *split) for keys in groups.values() for split in runs[keys[0]].iter_splits()]
    tasks = (
        partial(run_fold, [runs[key] for key in keys], repeat, fold, settings)
        for keys, repeat, fold in splits
    )
    results: dict[K, list[FoldResult]] = {key: [] for key in runs}
    finished = track_progress(run_tasks(tasks, jobs), total=len(splits), unit="folds")
    for (keys, _, _), fold_results in zip(splits, finished, strict=True):
        for key, result in zip(keys, fold_results, strict=True):
            results[key].append(result)
    return {key: OutOfFoldResult.from_folds(run, results[key]) for key, run in runs.items()}


def run_fold(
    runs: list[CrossValidationRun], repeat: int, fold: int, settings: StudySettings
) -> list[FoldResult]:
    """Fit and test on one split. `runs` have the same rows, folds and selector."""
    dataset, methods = runs[0].dataset, [run.method for run in runs]
    held_out = runs[0].folds[repeat, dataset.row_index] == fold
    training, test = dataset.select_rows(~held_out), dataset.select_rows(held_out)
    seed = [settings.seed, repeat, fold]
    models = tune_and_fit_methods(training, methods, settings.inner_folds, seed)
    columns = {"repeat": repeat, "fold": fold}
    if settings.leave_out is not None:
        columns = {"held_out_group": fold} | columns
    return [
        (
            _predict_test_rows(run, trained, test).assign(**columns),
            _collect_fold_details(run, training, trained, settings) if run.detailed else None,
        )
        for run, trained in zip(runs, models, strict=True)
    ]


def _predict_test_rows(run: CrossValidationRun, trained: TunedModel, test: Dataset) -> pd.DataFrame:
    if run.test_pattern is not None:
        test = test.mask_modalities(run.test_pattern)
    test_conditions, modality_count = {ALL_MODALITIES: test}, test.observed.shape[1]
    if run.detailed and modality_count > 1:
        test_conditions |= enumerate(map(test.mask_modalities, np.eye(modality_count, dtype=bool)))
    models = dict.fromkeys(test_conditions, trained)
    if run.detailed and trained.predictor_baseline:
        test_conditions[PREDICTORS_ONLY] = test
        models[PREDICTORS_ONLY] = replace(trained, calibration=trained.predictor_baseline)
    return pd.concat(
        models[condition]
        .predict_rows(subset)
        .assign(
            test_modality=condition,
            row=subset.row_index,
            y=subset.y,
            person=subset.participant,
            cluster=subset.cluster,
        )
        for condition, subset in test_conditions.items()
        if len(subset.x) or condition == ALL_MODALITIES
    )


def _collect_fold_details(
    run: CrossValidationRun, training: Dataset, trained: TunedModel, settings: StudySettings
) -> FoldDetails:
    fitted, method, rows, under_null = trained.fitted, run.method, trained.dataset, None
    if fitted.selected is not None:
        # All folds share one permutation, as they share the true labels, so that the selection
        # frequencies are comparable.
        is_training = np.isin(run.dataset.row_index, rows.row_index)
        labels = permute_labels(run.dataset, [settings.seed])[is_training]
        if all((shuffled := replace(rows, y=labels)).group_sizes.values()):
            grid = [method.grid[trained.grid_index] | method.selection_only_parameters]
            under_null = fit_uncalibrated_models(shuffled, method.estimator, grid)[0].selected
    importance = trained.compute_importance()
    fold_count = count_inner_folds(rows, settings.inner_folds)
    return FoldDetails(
        tuned=method.get_tuned_settings(trained.grid_index),
        importance=importance,
        direction=trained.compute_direction(),
        selected=fitted.selected,
        selected_under_null=under_null,
        dropped=None
        if fitted.kept is None
        else np.setdiff1d(training.row_index, rows.row_index[fitted.kept]),
        kernel_weights=fitted.kernel_weights,
        fit=summarize_fit(fitted.model, trained.calibration, importance, fold_count),
    )
