"""Aggregation of out-of-fold predictions into the tables of an evaluation."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.learn.kernels import KERNELS
from neurodx.learn.scaling import compute_participant_weights
from neurodx.study.data.cohort import Cohort, get_column_modalities, get_pattern_names
from neurodx.study.validation.out_of_fold import OutOfFoldResult
from neurodx.study.validation.results import Comparison, MethodResult, PermutationTest
from neurodx.study.validation.scores import SAMPLING_UNITS, Scores

MAX_GROUP_COUNT = 100
# The prefix of each baseline's score columns in a table of predictions.
BASELINE_PREFIXES = {"covariates": "baseline_", "predictors": "predictors_"}


def build_method_result(
    result: OutOfFoldResult,
    baselines: dict[str, OutOfFoldResult],
    cohort: Cohort,
    permutation: PermutationTest | None,
    seed: int,
) -> MethodResult:
    details, scores = result.details, result.compute_scores(seed)
    names = np.array([modality.name for modality in cohort.modalities])
    modality = names[get_column_modalities(cohort.modalities)]
    features = pd.DataFrame({"feature": cohort.features.columns, "modality": modality})
    kernel_weights = [fold.kernel_weights for fold in details if fold.kernel_weights is not None]
    sign = np.where(np.mean([fold.direction for fold in details], axis=0) < 0, -1, 1)
    return MethodResult(
        description=result.run.method.description,
        scores=scores,
        predictions=_build_predictions(result, baselines, cohort),
        selection=features.assign(
            frequency=_compute_frequency([fold.selected for fold in details]),
            shuffled_frequency=_compute_frequency([fold.selected_under_null for fold in details]),
            importance=sign * np.mean([fold.importance for fold in details], axis=0),
        ),
        dropped=_compute_drop_rates(result),
        kernel_weights=features.join(pd.DataFrame(np.mean(kernel_weights, axis=0), columns=KERNELS))
        if kernel_weights
        else None,
        tuned={name: tuple(fold.tuned[name] for fold in details) for name in details[0].tuned},
        fits=tuple(fold.fit for fold in details),
        permutation=permutation,
    )


def build_grid_table(
    methods: dict[str, MethodResult], comparisons: tuple[Comparison, ...]
) -> pd.DataFrame:
    marks = {comparison.method: comparison.mark for comparison in comparisons}
    records = []
    for name, result in methods.items():
        selector, _, classifier = name.rpartition("+")
        parts = {"method": name, "selector": selector or "none", "classifier": classifier}
        records.append({**parts, **_get_metric_values(result.scores), "mark": marks.get(name, "")})
    return pd.DataFrame(records)


def build_curve_table(points: dict[tuple[str, float, str], Scores]) -> pd.DataFrame:
    return pd.DataFrame(
        {"setting": setting, "value": value, "method": method, **_get_metric_values(scores)}
        for (setting, value, method), scores in points.items()
    )


def _get_metric_values(scores: Scores) -> dict[str, float]:
    return {name: estimate.value for name, estimate in scores.metrics.items()}


def _add_score_columns(result: OutOfFoldResult) -> pd.DataFrame:
    """Return the predictions with each row's `weight` and the scores of the primary metric."""
    target = result.run.dataset.target
    return pd.concat(
        part.assign(
            **target.get_score_columns(part), weight=compute_participant_weights(part["person"])
        )
        for _, part in result.predictions.groupby("repeat")
    )


def _build_predictions(
    result: OutOfFoldResult, baselines: dict[str, OutOfFoldResult], cohort: Cohort
) -> pd.DataFrame:
    rows, table = result.run.dataset, _add_score_columns(result)
    for kind, baseline in baselines.items():
        names = list(rows.target.get_score_columns(table))
        scores = _add_score_columns(baseline).set_index(["repeat", "row"])[names]
        table = table.join(scores.add_prefix(BASELINE_PREFIXES[kind]), on=["repeat", "row"])
    table = table.drop(columns=["test_modality", "y", *SAMPLING_UNITS], errors="ignore")
    test_pattern = True if result.run.test_pattern is None else result.run.test_pattern
    patterns = get_pattern_names(rows.observed & test_pattern, cohort.modalities)
    return table.assign(
        repeat=table["repeat"] + 1,
        fold=table["fold"] + 1,
        modalities=patterns[np.searchsorted(rows.row_index, table["row"])],
    ).reset_index(drop=True)


def _compute_frequency(masks: list[NDArray | None]) -> NDArray | float:
    known = [mask for mask in masks if mask is not None]
    return np.sum(known, axis=0) / len(masks) if known else np.nan


def _compute_drop_rates(result: OutOfFoldResult) -> pd.Series | None:
    dropped = [fold.dropped for fold in result.details if fold.dropped is not None]
    if not dropped:
        return None
    run = result.run
    drop_counts = np.bincount(np.concatenate(dropped), minlength=run.folds.shape[1])
    train_counts = np.zeros(len(drop_counts))
    for repeat, fold in run.iter_splits():
        train_counts[run.dataset.row_index] += run.folds[repeat, run.dataset.row_index] != fold
    return pd.Series(drop_counts / np.where(train_counts > 0, train_counts, np.nan), name="dropped")


def score_subgroups(
    result: OutOfFoldResult, covariates: pd.DataFrame, left_out: str | None, seed: int
) -> dict[str, dict[str, Scores]]:
    """Return the scores by covariate, then by level, for the MAX_GROUP_COUNT largest levels."""
    scored_covariates, scores = covariates.loc[result.predictions["row"].unique()], {}
    for name in dict.fromkeys(("site", left_out, "sex", "age")):
        if name in scored_covariates and scored_covariates[name].nunique() > 1:
            groups = scored_covariates[name]
            groups = _bin_ages(groups) if groups.dtype.kind == "f" else groups
            largest = groups.value_counts().index[:MAX_GROUP_COUNT]
            scores[str(name)] = {
                str(level): result.select_rows(rows.index.to_numpy()).compute_scores(seed)
                for level, rows in groups.groupby(groups.where(groups.isin(largest)), observed=True)
            }
    return scores


def _bin_ages(ages: pd.Series) -> pd.Series:
    """Bin `ages` into tertiles, with the edges rounded to integers."""
    cuts = np.unique(ages.quantile([1 / 3, 2 / 3]).round())
    between = [f"{cuts[0]:g} to under {cuts[-1]:g}"] * (len(cuts) - 1)
    names = [f"under {cuts[0]:g}", *between, f"{cuts[-1]:g} and over"]
    return pd.cut(ages, [-np.inf, *cuts, np.inf], right=False, labels=names)
