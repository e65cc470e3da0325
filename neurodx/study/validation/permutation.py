"""The permutation test, which repeats the cross-validation with labels permuted by cluster."""

import json
import logging
import math
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import joblib
from numpy.typing import NDArray

from neurodx.files import write_text
from neurodx.learn.scaling import compute_participant_weights
from neurodx.progress import track_progress
from neurodx.study.fit.folds import assign_stratified_folds, permute_labels
from neurodx.study.fit.parallel import run_tasks
from neurodx.study.settings import StudySettings
from neurodx.study.validation.out_of_fold import CrossValidationRun, OutOfFoldResult, run_fold
from neurodx.study.validation.results import PermutationTest

log = logging.getLogger("neurodx")
# A seed component that makes the permutations independent of the folds.
PERMUTATION_STREAM = 1_000_003


def run_permutation_test(
    result: OutOfFoldResult,
    site: NDArray | None,
    settings: StudySettings,
    jobs: int | None,
    checkpoint_dir: Path | None,
) -> PermutationTest:
    """Test the first repeat of `result`. `site` has an entry for each of the cohort's rows."""
    run = replace(result.run, folds=result.run.folds[:1], detailed=False)
    site = None if site is None else site[run.dataset.row_index]
    checkpoint = checkpoint_dir and checkpoint_dir / _get_checkpoint_name(run, site, settings)
    statistics = _read_checkpoint(checkpoint)[: settings.permutations] if checkpoint else []
    if statistics:
        log.info("Resuming after %d of %d permutations", len(statistics), settings.permutations)
    remaining = range(len(statistics), settings.permutations)
    tasks = (partial(_compute_null_statistic, run, site, settings, index) for index in remaining)
    results = track_progress(run_tasks(tasks, jobs), total=len(remaining), unit="permutations")
    for statistic in results:
        statistics.append(statistic)
        if checkpoint:
            write_text(checkpoint, json.dumps(statistics))
    observed = _score_first_repeat(result)
    # A permutation whose statistic is NaN counts as extreme, which is conservative.
    extreme_count = sum(not statistic < observed - 1e-12 for statistic in statistics)
    p_value = (1 + extreme_count) / (1 + len(statistics))
    return PermutationTest(observed, tuple(statistics), p_value, site is not None)


def _compute_null_statistic(
    run: CrossValidationRun, site: NDArray | None, settings: StudySettings, index: int
) -> float:
    seed = [settings.seed, PERMUTATION_STREAM, index]
    rows = replace(run.dataset, y=permute_labels(run.dataset, seed, site))
    folds = run.folds.copy()
    if settings.leave_out is None:
        folds[0, rows.row_index] = assign_stratified_folds(rows, int(folds.max()) + 1, [*seed, 1])
    run = replace(run, dataset=rows, folds=folds)
    results = [run_fold([run], *split, settings)[0] for split in run.iter_splits()]
    return _score_first_repeat(OutOfFoldResult.from_folds(run, results)) if results else math.nan


def _score_first_repeat(result: OutOfFoldResult) -> float:
    predictions = result.predictions[result.predictions["repeat"] == 0]
    weights = compute_participant_weights(predictions["person"])[None]
    return float(result.run.dataset.target.compute_primary_metric(predictions, weights)[0])


def _get_checkpoint_name(
    run: CrossValidationRun, site: NDArray | None, settings: StudySettings
) -> str:
    """Return a file name that hashes every input of the null statistics."""
    rows = run.dataset
    arrays = (rows.x, rows.y, rows.participant, rows.cluster)
    data = (*arrays, rows.covariates, rows.predictors, vars(rows.columns), site)
    fit_settings = settings.model_dump_json(
        include={"seed", "inner_folds", "leave_out", "tune", "grids", "parameters", "blend"}
    )
    digest = joblib.hash((data, run.folds, run.method.name, fit_settings, version("neurodx")))
    return f"permutations-{digest}.json"


def _read_checkpoint(path: Path) -> list[float]:
    try:
        return [float(statistic) for statistic in json.loads(path.read_text(encoding="utf-8"))]
    except FileNotFoundError:
        return []
    except ValueError, TypeError:
        log.warning("%s is damaged, so the permutations start again.", path)
        return []
