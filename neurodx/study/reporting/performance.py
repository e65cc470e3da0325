"""A method's performance as text, as a table and as a figure."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.validation.calibration import estimate_calibration
from neurodx.study.validation.curves import (
    compute_calibration_curve,
    compute_confusion_matrix,
    compute_decision_curve,
    compute_roc_curve,
)
from neurodx.study.validation.scores import Scores
lazy from neurodx.reports import score_figures

METRIC_NAMES = {
    "roc_auc": "ROC AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "false_positive_rate": "False-positive rate",
    "brier": "Brier score",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
    "r": "r",
    "coverage": "Inside its interval",
}


def get_metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric) or metric.replace("sensitivity_", "Sensitivity to ", 1)


def format_p_value(p: float) -> str:
    return "n/a" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_scores(scores: Scores) -> str:
    names = [name for name in scores.metrics if name not in ("false_positive_rate", "brier")]
    return "; ".join(f"{get_metric_name(name)} {scores.metrics[name]:.2f}" for name in names)


def build_score_table(
    scores: Mapping[str, Scores], metric_count: int | None = None
) -> pd.DataFrame:
    """Return a row for each of `scores`, with the first `metric_count` metrics (None: all)."""
    records = {}
    for name, result in scores.items():
        metrics = list(result.metrics.items())[:metric_count]
        records[name] = {"People": f"{result.participant_count:,}"}
        records[name] |= {get_metric_name(key): f"{estimate:.2f}" for key, estimate in metrics}
    return pd.DataFrame.from_dict(records, orient="index")


def draw_performance_figure(target: Target, scores: Mapping[str, Scores]) -> str:
    """Plot the first of `scores`. For two classes, include the ROC curves of the others."""
    main = next(iter(scores.values()))
    if isinstance(target, ContinuousTarget):
        return score_figures.plot_agreement(main.predictions, target.name)
    class_names = target.scored_classes
    if target.score_count > 1:
        curves = {name: compute_roc_curve(target, main, k) for k, name in class_names.items()}
        roc_curves = [(name, _compute_area(curve), curve) for name, curve in curves.items()]
    else:
        roc_curves = [
            (name, item.metrics["roc_auc"].value, compute_roc_curve(target, item, 1))
            for name, item in scores.items()
        ]
    reliability = {
        name: compute_calibration_curve(target, main, k) for k, name in class_names.items()
    }
    confusion = compute_confusion_matrix(target, main)
    return score_figures.plot_performance(roc_curves, confusion, reliability, target.names)


def build_calibration_table(target: Target, scores: Scores) -> pd.DataFrame:
    records = {
        name: {f"Calibration {key}": f"{estimate:z.2f}" for key, estimate in line.items()}
        for name, line in estimate_calibration(target, scores).items()
    }
    return pd.DataFrame.from_dict(records, orient="index")


def draw_decision_curves(target: Target, scores: Mapping[str, Scores]) -> str | None:
    """Plot the net benefit of each of `scores`, which share their rows. None for a quantity."""
    if isinstance(target, ContinuousTarget):
        return None
    return score_figures.plot_decision_curves(
        {
            name: {key: compute_decision_curve(target, item, index) for key, item in scores.items()}
            for index, name in target.scored_classes.items()
        }
    )


def _compute_area(curve: pd.DataFrame) -> float:
    area = np.trapezoid(curve["sensitivity"], curve["false_positive_rate"])
    return np.nan if curve.empty else float(area)
