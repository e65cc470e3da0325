"""Reference runs: a constant prediction, the covariates alone, and ablations of modalities."""

from dataclasses import replace

import numpy as np
import pandas as pd

from neurodx.study.covariates.terms import build_covariate_term, build_design_matrix
from neurodx.study.data.cohort import Modality, get_pattern_names, to_covariate_array
from neurodx.study.data.dataset import Dataset, FeatureMetadata
from neurodx.study.fit.methods import build_method
from neurodx.study.settings import StudySettings
from neurodx.study.validation.out_of_fold import CrossValidationRun, OutOfFoldResult
from neurodx.study.validation.results import ModalityResult, ModalityResults
from neurodx.study.validation.scores import (
    Estimate,
    Scores,
    estimate_metric_difference,
    score_with_intervals,
)

# The key of the complete-case run. The other ablations are keyed by modality index.
COMPLETE_CASES = -1


def score_constant_baseline(rows: Dataset, seed: int) -> Scores:
    """Score the prediction of the majority class and the class proportions, or of the mean."""
    predictions = rows.target.predict_constant(rows.y, rows.weight)
    predictions = predictions.assign(y=rows.y, person=rows.participant, cluster=rows.cluster)
    return score_with_intervals(rows.target, predictions, seed)


def build_covariate_run(main: CrossValidationRun, covariates: pd.DataFrame) -> CrossValidationRun:
    """Return a run on the rows and folds of `main`, with `covariates` as the only features."""
    rows = main.dataset
    values = {name: to_covariate_array(covariates[name])[rows.row_index] for name in covariates}
    terms = [
        build_covariate_term(name, column, use_spline=True, min_level_size=1)
        for name, column in values.items()
    ]
    x = build_design_matrix(terms, values, len(rows.x))
    all_false = np.zeros(x.shape[1], bool)
    columns = FeatureMetadata(all_false.astype(np.intp), all_false, all_false)
    rows = replace(rows, x=x, covariates={}, predictors={}, columns=columns)
    settings = StudySettings(parameters={"logistic": {"C": 1.0}})
    method = build_method(rows.target.baseline_method, settings, rows.target)
    return CrossValidationRun(method, rows, main.folds)


def compare_with_baseline(
    main: OutOfFoldResult, baseline: OutOfFoldResult, seed: int
) -> tuple[Scores, Estimate]:
    """Return the scores of `baseline`, and the gain of `main` over it, on their common rows."""
    target, (main_rows, baseline_rows) = main.run.dataset.target, main.align_with(baseline)
    return score_with_intervals(target, baseline_rows, seed), estimate_metric_difference(
        target, main_rows, baseline_rows, seed
    )


def build_ablation_runs(
    main: CrossValidationRun, dataset: Dataset
) -> dict[int, CrossValidationRun]:
    """Return `main` on each single modality and on complete cases, if it is tested on several."""
    modality_count = dataset.observed.shape[1]
    if modality_count == 1 or main.method.is_transfer:
        return {}
    subsets = {index: dataset.select_modality(index) for index in range(modality_count)}
    subsets[COMPLETE_CASES] = dataset.select_complete_cases()
    return {key: CrossValidationRun(main.method, rows, main.folds) for key, rows in subsets.items()}


def summarize_modalities(
    main: OutOfFoldResult,
    ablations: dict[int, OutOfFoldResult],
    modalities: tuple[Modality, ...],
    seed: int,
) -> ModalityResults:
    rows = main.run.dataset

    def compare_with_main(other: OutOfFoldResult) -> ModalityResult | None:
        ablated, reference = other.align_with(main)
        if reference.empty:
            return None
        return ModalityResult(
            score_with_intervals(rows.target, ablated, seed),
            score_with_intervals(rows.target, reference, seed),
            estimate_metric_difference(rows.target, reference, ablated, seed),
        )

    def compare_by_modality(results: list[OutOfFoldResult]) -> dict[str, ModalityResult]:
        pairs = zip(modalities, map(compare_with_main, results), strict=True)
        return {modality.name: result for modality, result in pairs if result}

    pattern = get_pattern_names(rows.observed, modalities)
    sorted_patterns = sorted(np.unique(pattern).tolist(), key=lambda name: -name.count("+"))
    return ModalityResults(
        patterns={
            name: main.select_rows(rows.row_index[pattern == name]).compute_scores(seed)
            for name in sorted_patterns
        },
        tested_alone=compare_by_modality(
            [main.select_modality(index) for index in range(len(modalities))]
        ),
        alone=compare_by_modality([ablations[index] for index in range(len(modalities))]),
        complete_cases=compare_with_main(ablations[COMPLETE_CASES]),
    )
