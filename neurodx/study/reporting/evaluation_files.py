"""The tables and metrics.json that `evaluate` writes. docs/study.md describes their columns."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from neurodx.study.data.cohort import Cohort
from neurodx.study.data.target import MulticlassTarget
from neurodx.study.fit.design import StudyDesign
from neurodx.study.outputs import COHORT, COLUMNS, METRICS
from neurodx.study.reporting.inclusion import build_column_table, build_row_table, serialize_study
from neurodx.study.tables.assembly import Study
from neurodx.study.validation.calibration import estimate_calibration
from neurodx.study.validation.curves import compute_confusion_matrix, compute_decision_curve
from neurodx.study.validation.results import Comparison, Evaluation, MethodResult, ModalityResult
from neurodx.study.validation.scores import Scores

FILE_NAMES = ("predictions.tsv", "selection.tsv", COHORT, COLUMNS, METRICS)
SUBGROUPS = {"site": "sites", "sex": "sexes", "age": "age_bands"}


def build_evaluation_files(
    study: Study, plan: StudyDesign, evaluation: Evaluation
) -> dict[str, Any]:
    contents = (
        _build_predictions(study.cohort, evaluation),
        _build_selection(evaluation),
        build_row_table(study, plan, next(iter(evaluation.methods.values())).dropped),
        build_column_table(study, plan),
        serialize_study(study, plan, _serialize_metrics(evaluation)),
    )
    return dict(zip(FILE_NAMES, contents, strict=True))


def _build_predictions(cohort: Cohort, evaluation: Evaluation) -> pd.DataFrame:
    table = pd.concat(
        [result.predictions.assign(method=name) for name, result in evaluation.methods.items()],
        ignore_index=True,
    )
    row, target = table.pop("row"), cohort.target
    table[target.y_true_column] = target.decode_labels(cohort.y[row])
    trailing_columns = [target.y_true_column, "method", "repeat", "fold", "modalities"]
    ids = cohort.ids.iloc[row].reset_index(drop=True)
    return ids.join(table.drop(columns=trailing_columns)).join(table[trailing_columns])


def _build_selection(evaluation: Evaluation) -> pd.DataFrame:
    tables = []
    for name, result in evaluation.methods.items():
        table = result.selection.assign(method=name)
        if result.kernel_weights is not None:
            table = table.merge(result.kernel_weights, on=["feature", "modality"], how="left")
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _serialize_calibration(evaluation: Evaluation) -> dict[str, Any]:
    """Return the first method's calibration and decision curves, by class."""
    target, scores = evaluation.target, next(iter(evaluation.methods.values())).scores
    lines, curves = estimate_calibration(target, scores), {}
    if isinstance(target, MulticlassTarget):
        for index, name in target.scored_classes.items():
            curves[name] = compute_decision_curve(target, scores, index).to_dict("list")
    return {
        "calibration": {
            name: {key: asdict(estimate) for key, estimate in line.items()}
            for name, line in lines.items()
        },
        "decision_curves": curves,
    }


def _serialize_metrics(evaluation: Evaluation) -> dict[str, Any]:
    target = evaluation.target
    gains = {
        "covariates": evaluation.gain_over_covariates,
        "predictors": evaluation.gain_over_predictors,
    }
    ablations = evaluation.modalities
    primary_metric = target.primary_metric.removeprefix("roc_")

    def serialize_scores(scores: Scores) -> dict[str, Any]:
        counts = (
            {"confusion": compute_confusion_matrix(target, scores).tolist()}
            if isinstance(target, MulticlassTarget)
            else {}
        )
        return {
            **{name: estimate.value for name, estimate in scores.metrics.items()},
            "intervals": {name: [item.low, item.high] for name, item in scores.metrics.items()},
            "people": scores.participant_count,
            "rows": scores.row_count,
            **counts,
        }

    def serialize_groups(groups: dict[str, Scores]) -> dict[str, Any]:
        return {name: serialize_scores(scores) for name, scores in groups.items()}

    def serialize_method(result: MethodResult) -> dict[str, Any]:
        permutation = result.permutation and asdict(result.permutation)
        return serialize_scores(result.scores) | {"tuned": result.tuned, "permutation": permutation}

    def serialize_ablation(result: ModalityResult) -> dict[str, Any]:
        reference = serialize_scores(result.reference)
        return serialize_scores(result.scores) | {
            "with_all_tables": reference,
            "gain": asdict(result.gain),
        }

    def serialize_comparison(item: Comparison) -> dict[str, Any]:
        names = {
            "difference": f"{primary_metric}_difference",
            "comparison_metric_difference": f"{evaluation.comparison_metric}_difference",
        }
        return {names.get(key, key): value for key, value in asdict(item).items()}

    subgroups = {name: dict[str, Scores]() for name in SUBGROUPS} | evaluation.subgroups
    return {
        "methods": {name: serialize_method(result) for name, result in evaluation.methods.items()},
        **_serialize_calibration(evaluation),
        "baselines": serialize_groups(evaluation.baselines),
        **{
            f"{primary_metric}_gain_over_{kind}": gain and asdict(gain)
            for kind, gain in gains.items()
        },
        **{
            SUBGROUPS.get(name, f"by_{name}"): serialize_groups(groups)
            for name, groups in subgroups.items()
        },
        "comparisons": list(map(serialize_comparison, evaluation.comparisons)),
        "modalities": ablations
        and {
            "patterns": serialize_groups(ablations.patterns),
            "tested_alone": {
                name: serialize_ablation(item) for name, item in ablations.tested_alone.items()
            },
            "alone": {name: serialize_ablation(item) for name, item in ablations.alone.items()},
            "complete_cases": ablations.complete_cases
            and serialize_ablation(ablations.complete_cases),
        },
        "curves": [] if evaluation.curves is None else evaluation.curves.to_dict("records"),
        "folds": evaluation.folds,
        "repeats": evaluation.repeats,
        "adjusted_for": evaluation.adjusted_for,
        **asdict(evaluation.confounding),
        "notes": evaluation.notes,
    }
