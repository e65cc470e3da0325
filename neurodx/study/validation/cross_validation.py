"""A complete evaluation: nested cross-validation, baselines and significance tests."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.study.data.cohort import to_covariate_array
from neurodx.study.data.columns import COVARIATES
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.design import StudyDesign
from neurodx.study.fit.folds import assign_stratified_folds
from neurodx.study.fit.methods import (
    Method,
    build_method,
    build_methods,
    iter_parameter_values,
    with_parameter,
)
from neurodx.study.settings import StudySettings
from neurodx.study.validation import summaries
from neurodx.study.validation.baselines import (
    build_ablation_runs,
    build_covariate_run,
    compare_with_baseline,
    score_constant_baseline,
    summarize_modalities,
)
from neurodx.study.validation.method_tests import compare_methods
from neurodx.study.validation.out_of_fold import (
    PREDICTORS_ONLY,
    CrossValidationRun,
    OutOfFoldResult,
    execute_runs,
)
from neurodx.study.validation.permutation import run_permutation_test
from neurodx.study.validation.results import Evaluation, MethodResult

# Seed components that make the main folds and the 5x2cv splits independent.
FOLDS_STREAM, FIVE_BY_TWO_STREAM = 2_000_003, 3_000_017


def cross_validate(
    plan: StudyDesign, *, jobs: int | None = None, checkpoint_dir: Path | None = None
) -> Evaluation:
    """Evaluate the settings' methods. Permutations resume from `checkpoint_dir`."""
    cohort, settings, seed = plan.cohort, plan.settings, plan.settings.seed
    methods = build_methods(settings, cohort.target, len(cohort.modalities))
    # The held-out level is absent from training, so the baseline cannot use that covariate.
    covariates = cohort.covariates.drop(columns=[plan.left_out_covariate], errors="ignore")
    clinical = [name for name in cohort.predictors if name not in (*COVARIATES, *plan.adjusted_for)]
    covariates = covariates.loc[:, (covariates.nunique() > 1) & ~covariates.columns.isin(clinical)]
    folds = _assign_folds(plan)
    runs = _build_method_runs(plan, methods, folds)
    main_run = runs[methods[0].name]
    _check_folds(plan, list(runs.values()))
    results, results_5x2cv, baseline_results, curve_results, ablations = _run_batch(
        [
            runs,
            _build_5x2cv_runs(plan, runs),
            {"covariates": build_covariate_run(main_run, covariates)}
            if len(covariates.columns)
            else {},
            _build_curve_runs(settings, runs),
            build_ablation_runs(main_run, plan.dataset),
        ],
        settings,
        jobs,
    )
    main = results[main_run.method.name]
    if cohort.predictors:
        baseline_results["predictors"] = main.select_modality(PREDICTORS_ONLY)
    summary = {
        key: _summarize_method(plan, item, baseline_results, jobs, checkpoint_dir)
        for key, item in results.items()
    }
    comparisons = tuple(
        compare_methods(
            (results[reference], results[other]),
            (results_5x2cv[reference], results_5x2cv[other]),
            settings,
        )
        for other, reference in _choose_references(plan, methods).items()
    )
    baselines = {cohort.target.constant_baseline: score_constant_baseline(main_run.dataset, seed)}
    gains = {}
    for kind, result in baseline_results.items():
        baselines[kind], gains[kind] = compare_with_baseline(main, result, seed)
    curve_scores = {key: item.compute_scores(seed) for key, item in curve_results.items()}
    return Evaluation(
        settings=settings,
        target=cohort.target,
        methods=summary,
        baselines=baselines,
        gain_over_covariates=gains.get("covariates"),
        gain_over_predictors=gains.get("predictors"),
        comparisons=comparisons,
        grid=summaries.build_grid_table(summary, comparisons) if comparisons else None,
        curves=summaries.build_curve_table(curve_scores) if curve_scores else None,
        subgroups=summaries.score_subgroups(main, cohort.covariates, plan.left_out_covariate, seed),
        modalities=summarize_modalities(main, ablations, cohort.modalities, seed)
        if ablations
        else None,
        folds=int(folds.max()) + 1,
        repeats=len(folds),
        adjusted_for=plan.adjusted_for,
        baseline_covariates=tuple(covariates),
        confounding=plan.confounding,
        notes=tuple(plan.warnings),
    )


def _build_method_runs(
    plan: StudyDesign, methods: list[Method], folds: NDArray[np.intp]
) -> dict[str, CrossValidationRun]:
    """Return each method's run. Those on the same rows share one Dataset, to be fitted together."""
    datasets: dict[tuple[str, bool, bool], Dataset] = {}
    runs = {}
    for method in methods:
        key = (method.table, method.is_transfer, method.supports_missing_modalities)
        dataset = datasets.setdefault(key, plan.select_dataset(method))
        pattern = plan.get_table_mask(method) if method.is_transfer else None
        runs[method.name] = CrossValidationRun(method, dataset, folds, True, pattern)
    return runs


def _choose_references(plan: StudyDesign, methods: list[Method]) -> dict[str, str]:
    """Return the reference of each later method: the first, or its transfer test on that table."""
    first, *others = methods
    tables = {item.name: plan.get_table_mask(item).argmax() for item in others if item.table}
    transfers = {
        tables[item.name]: item.name
        for item in others
        if item.is_transfer and item.stage_names == first.stage_names
    }
    references = {item.name: first.name for item in others}
    for name, table in tables.items():
        if transfers.get(table, name) != name:
            references[name] = transfers[table]
    return references


def _run_batch(
    groups: list[dict[Any, CrossValidationRun]], settings: StudySettings, jobs: int | None
) -> list[dict[Any, OutOfFoldResult]]:
    """Execute several groups of runs as one batch, so that no worker is idle between groups."""
    batch = {(index, key): group[key] for index, group in enumerate(groups) for key in group}
    results = execute_runs(batch, settings, jobs)
    return [{key: results[index, key] for key in group} for index, group in enumerate(groups)]


def _assign_folds(plan: StudyDesign) -> NDArray[np.intp]:
    settings = plan.settings
    if plan.left_out_covariate:
        if settings.repeats > 1:
            plan.add_warning(
                f"Leaving out each {settings.leave_out} is deterministic, so it ran once."
            )
        return _assign_leave_out_folds(plan, plan.left_out_covariate)
    fold_count = min(settings.folds, *plan.dataset.cluster_counts)
    if fold_count < settings.folds:
        units = "people" if plan.cohort.cluster is None else "unrelated sets of people"
        plan.add_warning(
            f"The smallest group has {fold_count} {units}, so there are {fold_count} folds."
        )
    return _assign_random_folds(plan, fold_count, settings.repeats, FOLDS_STREAM)


def _assign_random_folds(
    plan: StudyDesign, fold_count: int, repeats: int, stream: int
) -> NDArray[np.intp]:
    folds = np.full((repeats, len(plan.cohort.ids)), -1)
    for repeat, fold in enumerate(folds):
        seed = [plan.settings.seed, stream, repeat]
        fold[plan.dataset.row_index] = assign_stratified_folds(plan.dataset, fold_count, seed)
    return folds


def _assign_leave_out_folds(plan: StudyDesign, name: str) -> NDArray[np.intp]:
    rows = plan.dataset
    values = to_covariate_array(plan.cohort.covariates[name], categorical=True)[rows.row_index]
    _, first_rows, cluster = np.unique(rows.cluster, return_index=True, return_inverse=True)
    if mixed_count := len(np.unique(cluster[values != values[first_rows][cluster]])):
        units = "people" if plan.cohort.cluster is None else "groups of related people"
        plan.add_warning(
            f"{mixed_count} {units} have more than one {name}; each is left out with their first."
        )
    levels, fold = np.unique(values[first_rows][cluster], return_inverse=True)
    if len(levels) < 2:
        raise InputError(f"--leave-out {name} needs at least two values of {name}; there is one.")
    if "" in levels:
        plan.add_warning(f"The rows whose {name} is blank are left out together, as one more fold.")
    if name in rows.covariates:
        plan.add_warning(
            f"A {name} that is left out is unknown to training, so it is not adjusted for."
        )
    folds = np.full((1, len(plan.cohort.ids)), -1)
    folds[0, rows.row_index] = fold
    return folds


def _check_folds(plan: StudyDesign, runs: list[CrossValidationRun]) -> None:
    """Raise InputError if a fold's training set lacks a class, leaving its rows unscored."""
    for run in runs:
        expected_count = sum(len(np.unique(fold[run.dataset.row_index])) for fold in run.folds)
        if len(list(run.iter_splits())) < expected_count:
            raise InputError(
                f"One {plan.settings.leave_out or 'fold'} holds everyone of a class that "
                f"{run.method.name} can use, so nothing could be trained without it. "
                "Use other folds, other --classes, or more participants."
            )


def _build_5x2cv_runs(
    plan: StudyDesign, runs: dict[str, CrossValidationRun]
) -> dict[str, CrossValidationRun]:
    """Return the runs on five repeats of two folds, for the 5x2cv test. Empty for one method."""
    if len(runs) == 1:
        return {}
    folds = _assign_random_folds(plan, 2, 5, FIVE_BY_TWO_STREAM)
    return {name: replace(run, folds=folds, detailed=False) for name, run in runs.items()}


def _build_curve_runs(
    settings: StudySettings, runs: dict[str, CrossValidationRun]
) -> dict[tuple[str, float, str], CrossValidationRun]:
    """Return a run for each value in `settings.curves` and each curve method with that stage."""
    names = [next(iter(runs)), *settings.curve_methods]
    curve_runs, first_repeat = {}, next(iter(runs.values())).folds[:1]
    for stage_name, parameter, value in iter_parameter_values(settings.curves):
        fixed = with_parameter(settings, stage_name, parameter, value)
        for name, run in runs.items():
            if name in names and stage_name in run.method.stage_names:
                method = build_method(name, fixed, run.dataset.target)
                key = (f"{stage_name}.{parameter}", value, name)
                curve_runs[key] = replace(run, method=method, folds=first_repeat, detailed=False)
    return curve_runs


def _summarize_method(
    plan: StudyDesign,
    result: OutOfFoldResult,
    baselines: dict[str, OutOfFoldResult],
    jobs: int | None,
    checkpoint_dir: Path | None,
) -> MethodResult:
    settings, covariates, permutation = plan.settings, plan.cohort.covariates, None
    name = result.run.method.name
    is_first = name == next(iter(settings.methods), name)
    if settings.permutations and (is_first or settings.permute_all):
        site = to_covariate_array(covariates["site"], True) if "site" in covariates else None
        permutation = run_permutation_test(result, site, settings, jobs, checkpoint_dir)
    if empty_count := sum(not fold.importance.any() for fold in result.details):
        folds = f"{empty_count} of {len(result.details)} folds"
        plan.add_warning(
            f"In {folds}, {name} added nothing to the predictors, which were used alone."
            if plan.cohort.predictors
            else f"{name} selected no feature in {folds}, and predicted a constant in those."
        )
    return summaries.build_method_result(result, baselines, plan.cohort, permutation, settings.seed)
