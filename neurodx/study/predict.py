"""`neurodx predict`."""

import logging
from pathlib import Path

import pandas as pd

from neurodx.errors import InputError, UsageError
from neurodx.files import write_text
from neurodx.study.arguments import (
    StringOrStrings,
    Tables,
    collect_warnings,
    ensure_list,
    list_table_sources,
)
from neurodx.study.model.prediction_data import add_true_labels, find_controls
from neurodx.study.model.trained import Model
from neurodx.study.model_file import find_cohort_sidecar, load_model, read_training_ids
from neurodx.study.outputs import check_outputs, write_table
from neurodx.study.reporting.prediction_table import build_output_table, score_predictions
from neurodx.study.tables.conditions import parse_conditions
from neurodx.study.tables.input_rows import load_input_rows
lazy from neurodx.study.reporting.prediction_report import render_prediction_page

log = logging.getLogger("neurodx")


def predict(
    model: str | Path | Model,
    tables: Tables,
    output: str | Path | None = None,
    *,
    labels: Tables = (),
    id: str | None = None,
    target: str | None = None,
    where: StringOrStrings = (),
    controls: StringOrStrings = (),
    prevalence: float | None = None,
    report: str | Path | None = None,
) -> pd.DataFrame:
    """Apply a model to each row of `tables`, and score it if the true values are known.

    Parameters
    ----------
    model : Model or path
        The result of `train`, or its file.
    tables : path, DataFrame, or list of them
        The feature tables, one for each modality, with a row for each scan or visit. A path may be
        an output directory of `preprocess`. A DataFrame has its ids in a column or in a named
        index.
    output : path, optional
        A file for the predictions: CSV or xlsx by its extension, and otherwise TSV.
    labels : path, DataFrame, or list of them, optional
        Label sheets, which supply diagnoses and covariates but no features.
    id : str, optional
        The column of participant ids. By default it is recognised by its name.
    target : str, optional
        The column of true values. By default, that of training.
    where : str or list of str, optional
        Row filters, such as ``"site=A,B"`` or ``"age>=50"``.
    controls : str or list of str, optional
        Filters that select the controls from which each new site is harmonised by ComBat.
    prevalence : float, optional
        For two classes, the proportion of cases at which to compute predictive values.
    report : path, optional
        A file for the HTML report.

    Returns
    -------
    DataFrame
        A row for each input row, with the columns that docs/study.md lists. If the true values are
        known, ``attrs["metrics"]`` holds the metrics by name.

    Raises
    ------
    InputError
        If the data cannot be used.
    UsageError
        If an argument is invalid.
    """
    model_files = [] if isinstance(model, Model) else [Path(model)]
    model_files += filter(None, [find_cohort_sidecar(path) for path in model_files])
    model = model if isinstance(model, Model) else load_model(model)
    if prevalence is not None and not (0 < prevalence < 1 and len(model.classes) == 2):
        raise UsageError(
            "--prevalence is a proportion between 0 and 1, for a model of two classes."
        )
    filters = parse_conditions(ensure_list(where))
    control_filters = parse_conditions(ensure_list(controls), "--controls")
    outputs = [Path(path) for path in (output, report) if path is not None]

    with collect_warnings() as notes:
        sheets = list_table_sources(labels)
        rows = load_input_rows(
            model.input_schema,
            list_table_sources(tables),
            sheets,
            id_column=id,
            target=target,
            where=filters,
            extra_conditions=control_filters,
        )
        data = add_true_labels(model, rows, target, is_required=bool(sheets or target))
        check_outputs(outputs, [*model_files, *data.paths])
        sites = find_controls(model, data, control_filters) if control_filters else None
        y_true = None if data.true_labels is None else data.y.to_numpy()
        try:
            predictions = model.predict_resolved(data.features, data.covariates, y_true, sites)
        except InputError as error:
            raise InputError(f"{data.records.tables[0].path}: {error}") from error
        training_ids = read_training_ids(*model_files) if len(model_files) > 1 else None
        in_training = (
            None if training_ids is None else data.match_participants(training_ids, model_files[1])
        )
        table = build_output_table(model, data, predictions, in_training, sites)
        scores = score_predictions(model, data, table, prevalence)

    page = ""
    if report is not None:
        page = render_prediction_page(model, data, predictions, table, scores, prevalence, notes)
    if output is not None:
        write_table(table, Path(output))
    if report is not None:
        write_text(Path(report), page)
    if outputs:
        log.info("Wrote %s.", " and ".join(map(str, outputs)))
    for first in list(scores.values())[:1]:
        table.attrs["metrics"] = {name: estimate.value for name, estimate in first.metrics.items()}
    return table
