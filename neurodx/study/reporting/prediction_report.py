"""The page of `predict --report`."""

import pandas as pd

from neurodx.reports.citations import Bibliography
from neurodx.reports.page import render_page
from neurodx.study.model.prediction_data import PredictionData
from neurodx.study.model.trained import Model, Predictions
from neurodx.study.reporting.performance import (
    build_calibration_table,
    build_score_table,
    draw_decision_curves,
    draw_performance_figure,
    get_metric_name,
)
from neurodx.study.reporting.prediction_explanations import MIN_NOTABLE_Z, explain_predictions
from neurodx.study.reporting.prediction_prose import describe_methods
from neurodx.study.reporting.prediction_table import IN_TRAINING_NOTE
from neurodx.study.validation.scores import Scores
lazy from neurodx.reports.prediction_figures import plot_against_distance

MAX_DISPLAYED_ROWS = 10_000
# With more rows, their contributions are collapsed on screen.
MAX_EXPANDED_ROWS = 20
PREDICTIVE_COLUMNS = [get_metric_name("ppv"), get_metric_name("npv")]


def render_prediction_page(
    model: Model,
    data: PredictionData,
    predictions: Predictions,
    table: pd.DataFrame,
    scores: dict[str, Scores],
    prevalence: float | None,
    warnings: list[str],
) -> str:
    """Render the `table` of predictions. If it is truncated, flagged rows take precedence."""
    primary_value, label = _get_primary_value(model, table)
    flagged = table["outside_training"] | table["qc"].fillna("ok").ne("ok")
    order = flagged.sort_values(ascending=False, kind="stable").index
    displayed = table.assign(
        primary_value=primary_value,
        note=_select_row_notes(table["note"]),
    ).loc[order[:MAX_DISPLAYED_ROWS].sort_values()]
    rows = displayed.astype(object).where(displayed.notna(), None).to_dict("records")
    explanations = explain_predictions(model, data, predictions, displayed.index)
    metric_table = build_score_table(scores)
    first, bibliography = dict(list(scores.items())[:1]), Bibliography()
    main = next(iter(scores.values()), None)
    return render_page(
        "prediction.html",
        model=model,
        rows=list(zip(rows, explanations, strict=True)),
        is_expanded=len(rows) <= MAX_EXPANDED_ROWS,
        columns=list(table.columns),
        min_notable_z=MIN_NOTABLE_Z,
        label=label,
        warnings=warnings,
        total=len(table),
        counts=table["prediction"].value_counts().to_dict(),
        unpredicted=int(table["prediction"].isna().sum()),
        outside=int(table["outside_training"].sum()),
        overview=plot_against_distance(
            table, primary_value, label, model.classes, table.get("threshold")
        ),
        scores=metric_table.drop(columns=PREDICTIVE_COLUMNS, errors="ignore") if scores else None,
        predictive=metric_table.filter(PREDICTIVE_COLUMNS),
        performance=draw_performance_figure(model.target, first) if scores else None,
        calibration=main and build_calibration_table(model.target, main),
        decision_curves=main and draw_decision_curves(model.target, {model.method: main}),
        prevalence=prevalence,
        methods=describe_methods(model, data, table, scores, bibliography),
        bibliography=bibliography,
    )


def _select_row_notes(notes: pd.Series) -> pd.Series:
    """Omit the note that has its own flag, and those of every row, which are among the warnings."""
    split = notes.str.split("; ")
    omitted = {IN_TRAINING_NOTE}
    if len(notes) > 1:
        omitted |= set.intersection(*map(set, split))
    return split.map(lambda items: "; ".join(item for item in items if item not in omitted))


def _get_primary_value(model: Model, table: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return the value to plot for each row's prediction, and its axis label."""
    if not model.classes:
        return table["prediction"], f"Predicted {model.target.title}"
    if len(model.classes) == 2:
        return table["probability"], f"Probability of {model.classes[1]}"
    probabilities = [
        table[f"probability_{name}"].where(table["prediction"].eq(name)) for name in model.classes
    ]
    return pd.concat(probabilities, axis=1).max(axis=1), "Probability of the predicted class"
