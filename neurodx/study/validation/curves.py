"""The confusion matrix, and the ROC, calibration and decision curves of a classifier."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.study.data.metrics import sum_weights_by_score
from neurodx.study.data.target import MulticlassTarget
from neurodx.study.validation.scores import Scores

ROC_POINTS = 500
CALIBRATION_BINS = 10
DECISION_THRESHOLDS = np.arange(1, 100) / 100


def compute_confusion_matrix(target: MulticlassTarget, scores: Scores) -> NDArray[np.float64]:
    """Return the participant counts by true class (rows) and predicted class (columns)."""
    predictions, class_count = scores.predictions, len(target.names)
    predicted = pd.Index(target.names).get_indexer(predictions["prediction"])
    cells = class_count * predictions["y"] + predicted
    return np.bincount(cells, predictions["weight"], class_count**2).reshape(class_count, -1)


def compute_roc_curve(target: MulticlassTarget, scores: Scores, class_index: int) -> pd.DataFrame:
    """Return the one-vs-rest ROC curve of `class_index`. Empty unless both sides have rows.

    Repeats are averaged along lines of slope -1, so that the area is the mean AUC.
    """
    columns = ["false_positive_rate", "sensitivity"]
    if scores.predictions["y"].eq(class_index).nunique() < 2:
        return pd.DataFrame(columns=columns, dtype=float)
    curves = []
    for _, predictions in scores.predictions.groupby("repeat"):
        is_case = predictions["y"].eq(class_index).to_numpy()
        ranking = target.compute_prior_corrected_scores(predictions)[:, class_index]
        cases, controls = sum_weights_by_score(is_case, -ranking, predictions["weight"].to_numpy())
        points = np.vstack([[0, 0], np.column_stack([controls, cases]).cumsum(axis=0)])
        curves.append(points / points[-1])
    sums = np.unique(np.concatenate([points.sum(axis=1) for points in curves]))
    sums = sums[np.unique(np.linspace(0, len(sums) - 1, ROC_POINTS).round().astype(int))]
    rates = [np.interp(sums, points.sum(axis=1), points[:, 0]) for points in curves]
    mean_rate = np.mean(rates, axis=0)
    return pd.DataFrame(np.column_stack([mean_rate, sums - mean_rate]), columns=columns)


def compute_calibration_curve(
    target: MulticlassTarget, scores: Scores, class_index: int
) -> pd.DataFrame:
    """Return the mean `predicted` and `observed` probability, and `people`, of each bin."""
    predictions = scores.predictions
    probability = target.get_probabilities(predictions)[:, class_index]
    weight = predictions["weight"]
    bins = np.minimum(probability * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    bin_sizes = np.bincount(bins, weight)
    is_nonempty = bin_sizes > 0
    sums = {
        "predicted": np.bincount(bins, weight * probability),
        "observed": np.bincount(bins, weight * predictions["y"].eq(class_index)),
    }
    sizes = bin_sizes[is_nonempty]
    return pd.DataFrame({key: sums[key][is_nonempty] / sizes for key in sums}).assign(people=sizes)


def compute_decision_curve(
    target: MulticlassTarget, scores: Scores, class_index: int
) -> pd.DataFrame:
    """Return the `net_benefit`, and that of `treat_all`, by `threshold` (Vickers and Elkin 2006).

    A row is positive if its probability of `class_index` is at or above the threshold. Treating
    no one has a net benefit of 0.
    """
    predictions, thresholds = scores.predictions, DECISION_THRESHOLDS
    probability = target.get_probabilities(predictions)[:, class_index]
    weight = predictions["weight"].to_numpy() / predictions["weight"].sum()
    is_case = predictions["y"].eq(class_index).to_numpy()
    # Element k of each sum is the weight of the rows that reach at least k thresholds.
    reached = np.searchsorted(thresholds, probability, side="right")
    cases, controls = (
        np.bincount(reached, weight * rows, len(thresholds) + 1)[::-1].cumsum()[::-1]
        for rows in (is_case, ~is_case)
    )
    odds = thresholds / (1 - thresholds)
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "net_benefit": cases[1:] - odds * controls[1:],
            "treat_all": cases[0] - odds * controls[0],
        }
    )
