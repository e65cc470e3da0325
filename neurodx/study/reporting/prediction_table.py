"""The table that `predict` writes, its metrics and its log messages."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.formatting import format_count, format_list, format_value_counts
from neurodx.study.model.harmonization import Controls
from neurodx.study.model.prediction_data import PredictionData
from neurodx.study.model.trained import Model, Predictions
from neurodx.study.reporting.performance import format_scores
from neurodx.study.validation.scores import Scores, compute_predictive_values, score_with_intervals

log = logging.getLogger("neurodx")
TOP_FEATURE_COUNT = 5
IN_TRAINING_NOTE = "this id was in training"


def build_output_table(
    model: Model,
    data: PredictionData,
    predictions: Predictions,
    in_training: pd.Series | None,
    controls: Controls | None,
) -> pd.DataFrame:
    table = data.ids.reset_index(drop=True).join(predictions.answers.reset_index(drop=True))
    if data.true_labels is not None:
        table[model.target.y_true_column] = data.true_labels.to_numpy()
    table["modalities"] = list(predictions.modalities)
    table["qc"] = data.qc_status.to_numpy()
    table["outside_training"] = predictions.outside
    table["distance"] = predictions.distance.round(3)
    table = table.join(_find_top_contributions(predictions.contributions))
    table["note"] = list(predictions.notes)
    _log_summary(model, table)
    if in_training is not None:
        table["in_training"] = is_in_training = in_training.to_numpy()
        table.loc[is_in_training, "note"] = (
            table["note"] + f"; {IN_TRAINING_NOTE}"
        ).str.removeprefix("; ")[is_in_training]
        _warn_about_rows(
            table,
            is_in_training,
            "An id that was in training, so its prediction may be optimistic",
        )
    if controls is not None:
        table["fitted_site"] = controls.weight > 0
    return table


def score_predictions(
    model: Model, data: PredictionData, table: pd.DataFrame, prevalence: float | None
) -> dict[str, Scores]:
    """Score the rows that have true values, and separately those that were not in training."""
    scored = table.assign(y=data.y.to_numpy(), person=data.participant.to_numpy())
    if data.true_labels is not None and model.classes and data.y.isna().any():
        others = format_value_counts(data.true_labels[data.y.isna()].fillna("no diagnosis"))
        log.info("Not scored, being none of %s: %s.", format_list(model.classes), others)
    scored = scored[find_unscored_reasons(data, table).eq("")]
    if scored.empty:
        if prevalence is not None:
            log.warning("--prevalence needs known diagnoses, from which to measure the errors.")
        return {}
    scored = scored.astype({"y": model.target.dtype})
    groups = {"Everyone": scored}
    if "in_training" in scored and scored["in_training"].nunique() > 1:
        groups = {"Not in training": scored[~scored["in_training"]]} | groups
    scores = {name: score_with_intervals(model.target, rows) for name, rows in groups.items()}
    for name, result in scores.items():
        qualifier = f" ({name.lower()})" if len(scores) > 1 else ""
        sample = format_count(result.participant_count, "person") + qualifier
        subject = "diagnoses" if model.classes else "values"
        log.info("Against the %s of %s: %s.", subject, sample, format_scores(result))
        if prevalence is not None:
            values = compute_predictive_values(result.metrics, prevalence)
            scores[name] = replace(result, metrics=result.metrics | values)
            log.info(
                "At a prevalence of %g, the positive predictive value is %s, and the negative %s.",
                *(prevalence, *(f"{value:.2f}" for value in values.values())),
            )
    if "in_training" not in table:
        log.info("These metrics are valid only if no participant was in the training set.")
    return scores


def find_unscored_reasons(data: PredictionData, table: pd.DataFrame) -> pd.Series:
    """Return why each row of `table` does not count in the metrics, or ""."""
    is_control = table["fitted_site"].to_numpy() if "fitted_site" in table else []
    conditions = {
        "no prediction": table["prediction"].isna(),
        "true value unknown or of another class": data.y.isna(),
        "a control for harmonisation": data.participant.isin(data.participant[is_control]),
    }
    return pd.Series(np.select(list(conditions.values()), list(conditions), ""), table.index)


def rank_contributions(values: NDArray) -> NDArray[np.intp]:
    """Return the columns of each row's TOP_FEATURE_COUNT largest nonzero |values|, padded by -1."""
    rows, magnitudes = np.arange(len(values)), np.abs(np.nan_to_num(values))
    ranking = np.empty((len(values), TOP_FEATURE_COUNT), np.intp)
    for rank in range(TOP_FEATURE_COUNT):
        largest = magnitudes.argmax(axis=1)
        ranking[:, rank] = np.where(magnitudes[rows, largest] > 0, largest, -1)
        magnitudes[rows, largest] = 0
    return ranking


def _find_top_contributions(contributions: pd.DataFrame) -> pd.DataFrame:
    """Return the names and values of each row's largest absolute contributions."""
    values, columns = contributions.to_numpy(), {}
    for rank, index in enumerate(rank_contributions(values).T, 1):
        columns[f"feature_{rank}"] = pd.Series(contributions.columns[index]).where(index >= 0)
        largest = values[np.arange(len(values)), index].round(4)
        columns[f"contribution_{rank}"] = np.where(index >= 0, largest, np.nan)
    return pd.DataFrame(columns)


def _log_summary(model: Model, table: pd.DataFrame) -> None:
    rows, predictions = format_count(len(table), "row"), table["prediction"]
    if model.classes:
        counts = format_value_counts(predictions.fillna("no prediction"))
        log.info("Predicted %s: %s.", rows, counts)
    else:
        log.info(
            "Predicted %s for %s: %.4g on average.", model.target.title, rows, predictions.mean()
        )
    if len(model.classes) == 2:
        log.info(
            "The class is %s at a probability of %s or more.", model.classes[1], model.threshold
        )
    if len(model.modalities) > 1:
        counts = format_value_counts(table["modalities"].replace("", "none"))
        log.info("Modalities used: %s.", counts)
    _warn_about_rows(table, table["outside_training"], "Outside the training data")
    _warn_about_rows(table, table["qc"].fillna("ok").ne("ok"), "Scan marked review or failed")
    if len(notes := table.loc[table["note"].ne(""), "note"]):
        kinds = notes.str.split("; ").explode().str.replace(r"^\d+ of", "some of", regex=True)
        log.warning("Notes on single rows: %s.", format_value_counts(kinds))


def _warn_about_rows(table: pd.DataFrame, rows: pd.Series | np.ndarray, message: str) -> None:
    if rows.any():
        participant_ids = format_list(table.loc[rows, "participant_id"], 3)
        log.warning("%s, in %s: %s.", message, format_count(rows.sum(), "row"), participant_ids)
