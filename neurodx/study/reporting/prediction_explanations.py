"""The additive decomposition of each row's prediction, for the page of `predict --report`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurodx.formatting import format_count, format_list
from neurodx.study.model.prediction_data import PredictionData
from neurodx.study.model.trained import Model, Predictions
from neurodx.study.reporting.feature_names import choose_decimals, format_estimate, format_unit
from neurodx.study.reporting.prediction_table import rank_contributions

# A value with a smaller absolute z-score is called neither high nor low.
MIN_NOTABLE_Z = 0.5
LOG_ODDS_DECIMALS = 2


@dataclass(frozen=True)
class Term:
    label: str
    contribution: float
    # For a feature or a predictor: its value as given, and its level relative to training.
    value: str = ""
    level: str = ""


@dataclass(frozen=True)
class Explanation:
    """`start` plus every term is `result`. All are rounded to `decimals`, and add up as rounded."""

    start: float
    leading: list[Term]
    remainder: list[Term]
    result: float
    decimals: int


def explain_predictions(
    model: Model, data: PredictionData, predictions: Predictions, rows: pd.Index
) -> Iterator[Explanation | None]:
    """Yield the explanation of each position in `rows`, or None if it has no prediction."""
    target, prior, names = model.target, model.calibration.prior, predictions.contributions.columns
    calibrated, z_scores = predictions.calibrated[rows], predictions.z_scores[rows]
    direction = target.get_contribution_direction(calibrated)
    starts = direction @ target.compute_prior_scores(prior)
    totals = starts + (direction * calibrated).sum(axis=1)
    adjustments = (direction * predictions.score_adjustment[rows]).sum(axis=1)
    adjustment_label = f"Adjustment of the score for {format_list(model.covariates)}"
    contributions = np.nan_to_num(predictions.contributions.to_numpy()[rows])
    inputs = data.features.reindex(columns=list(model.features)).iloc[rows].to_numpy(dtype=float)
    predictors = data.covariates[list(model.predictors)].iloc[rows].to_numpy(dtype=object)
    units = {
        name: format_unit(measure)
        for modality in model.modalities
        for name, measure in zip(modality.features, modality.measures, strict=False)
    }
    # For a quantity, about a thousandth of the width of its prediction interval.
    half_width = model.calibration.calibrators.half_width.max(keepdims=True)
    decimals = LOG_ODDS_DECIMALS if model.classes else choose_decimals(half_width / 2)[0]

    def round_value(value: float) -> float:
        return round(float(value), decimals) + 0.0  # Adding 0 removes the sign of -0.

    predicted = predictions.prediction[rows]
    for row, ranking in enumerate(rank_contributions(contributions)):
        if pd.isna(predicted[row]):
            yield None
            continue
        values, leading = contributions[row], []
        columns = ranking[ranking >= 0]
        for column in columns:
            index = column - inputs.shape[1]
            value = inputs[row, column] if index < 0 else predictors[row, index]
            description = _describe_value(
                value, units.get(names[column], ""), z_scores[row, column]
            )
            leading.append(Term(names[column], round_value(values[column]), *description))
        remainder = []
        if other_count := np.count_nonzero(values) - len(columns):
            label = format_count(other_count, "other contribution")
            remainder.append(Term(label, round_value(values.sum() - values[columns].sum())))
        if adjustments[row]:
            remainder.append(Term(adjustment_label, round_value(adjustments[row])))
        result = totals[row] if model.classes else predicted[row]
        if excess := round_value(result - totals[row]):
            remainder.append(Term("Limit of the possible values", excess))
        start, result = round_value(starts[row]), round_value(result)
        offset = result - start - sum(term.contribution for term in (*leading, *remainder))
        remainder.append(Term("Intercept", round_value(offset)))
        yield Explanation(start, leading, remainder, result, decimals)


def _describe_value(value: float | str, unit: str, z_score: float) -> tuple[str, str]:
    """Return `value` as text, and its level. A NaN `z_score` of a number marks imputation."""
    if isinstance(value, str):
        return value, ""
    text = "blank" if pd.isna(value) else f"{format_estimate(value)} {unit}".strip()
    if np.isnan(z_score):
        return text, "imputed"
    level = (
        "typical" if abs(round(z_score, 1)) < MIN_NOTABLE_Z else "high" if z_score > 0 else "low"
    )
    return text, f"{level} (z {z_score:+z.1f})"
