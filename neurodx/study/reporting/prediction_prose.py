"""The methods section of the report of `predict`."""

import pandas as pd

from neurodx.formatting import format_count
from neurodx.reports import citations
from neurodx.reports.citations import Bibliography
from neurodx.study.model.fit_summary import FitSummary, summarize_fit
from neurodx.study.model.prediction_data import PredictionData
from neurodx.study.model.trained import Model
from neurodx.study.reporting import model_prose
from neurodx.study.reporting.hemisphere_prose import describe_hemispheres
from neurodx.study.reporting.prediction_table import find_unscored_reasons
from neurodx.study.reporting.summary import (
    describe_modalities,
    describe_participants,
    describe_software,
)
from neurodx.study.validation.scores import Scores


def describe_methods(
    model: Model,
    data: PredictionData,
    table: pd.DataFrame,
    scores: dict[str, Scores],
    bibliography: Bibliography,
) -> list[list[str]]:
    """Return the sentences of each paragraph: the model, its application and its validation."""
    fold_count = min(model.settings.inner_folds, *model.group_sizes)
    fit = summarize_fit(model.uncalibrated, model.calibration, model.feature_importance, fold_count)
    paragraphs = [
        _describe_model(model, fit, bibliography),
        _describe_application(model, fit, data, table, bibliography),
    ]
    if scores:
        paragraphs.append(_describe_validation(model, data, table, scores, bibliography))
    paragraphs[-1].append(f"{describe_software('numpy', 'scipy', 'pandas')}.")
    return paragraphs


def _describe_model(model: Model, fit: FitSummary, bibliography: Bibliography) -> list[str]:
    sizes = dict(zip(model.classes or ("everyone",), model.group_sizes, strict=True))
    method = model_prose.FittedMethod(
        name=model.method,
        target=model.target,
        settings=model.settings,
        feature_count=len(model.features),
        fits=[fit],
        tuned={name: [value] for name, value in model.tuned.items()},
        adjustments=model.covariates,
        predictors=model.predictors,
        priors=model.calibration.prior[None],
    )
    action = "classify" if model.classes else f"predict {model.target.title} in"
    return [
        f"The model was trained with neurodx {model.version} to {action} "
        f"{describe_participants(model.target, sizes)} from "
        f"{describe_modalities(model.modalities)}.",
        *model_prose.describe_atlases(model.input_schema.modalities, bibliography),
        *describe_hemispheres(model.hemispheres),
        *model_prose.describe_fitted_method(method, bibliography),
    ]


def _describe_application(
    model: Model,
    fit: FitSummary,
    data: PredictionData,
    table: pd.DataFrame,
    bibliography: Bibliography,
) -> list[str]:
    row_count = len(data.records.ids)
    reasons = {
        "not selected by --where": row_count - len(table),
        "over half of every table's features missing": int(table["prediction"].isna().sum()),
    }
    participant_count = data.participant[table["prediction"].notna().to_numpy()].nunique()
    sentences = [
        f"We applied the model, without refitting, to {format_count(participant_count, 'person')}.",
        model_prose.describe_exclusions(row_count, reasons, "predicted"),
        *model_prose.describe_missing_data(data.features, model.modalities),
    ]
    if len(model.modalities) > 1:
        sentences.append(
            "Each row was predicted from the tables that had at least half of its features."
        )
    covariates = data.covariates.reindex(columns=list(model.required_terms))
    for name, count in covariates.isna().sum().items():
        outcome = (
            "its training average was used" if name in model.predictors else "not adjusted for"
        )
        if count:
            sentences.append(f"In {format_count(count, 'row')}, {name} was missing, and {outcome}.")
    if "fitted_site" in table:
        controls = format_count(
            data.participant[table["fitted_site"].to_numpy()].nunique(), "control"
        )
        sentences.append(
            f"New sites were harmonised by ComBat {bibliography.cite(citations.JOHNSON)}, "
            f"estimated from {controls}."
        )
    flags = {
        "outside the training distribution": table["outside_training"].sum(),
        "with a scan marked review or failed": table["qc"].fillna("ok").ne("ok").sum(),
    }
    if flagged := [f"{format_count(n, 'row')} {flag}" for flag, n in flags.items() if n]:
        sentences.append(f"We flagged and retained {' and '.join(flagged)}.")
    if model.imputes_out_of_range and table["outside_training"].any():
        sentences.append("An isolated value far beyond the training range was treated as missing.")
    if fit.uses_fourier_features:
        sentences.append(
            "The kernel's contributions are integrated gradients "
            f"{bibliography.cite(citations.SUNDARARAJAN)} from the training centre."
        )
    return sentences


def _describe_validation(
    model: Model,
    data: PredictionData,
    table: pd.DataFrame,
    scores: dict[str, Scores],
    bibliography: Bibliography,
) -> list[str]:
    reasons = find_unscored_reasons(data, table)[table["prediction"].notna()]
    counts = reasons[reasons.ne("")].value_counts().to_dict()
    scored, target = scores["Everyone"].predictions, model.target
    groups = target.get_group_masks(scored.drop_duplicates("person")["y"].to_numpy())
    sample = describe_participants(target, {name: int(rows.sum()) for name, rows in groups.items()})
    sentences = [f"Predictions were validated in {sample}."]
    if counts:
        sentences.append(model_prose.describe_exclusions(len(reasons), counts, "scored"))
    if "in_training" not in scored:
        sentences.append("Overlap with the training participants could not be checked.")
    elif overlap := scored.loc[scored["in_training"], "person"].nunique():
        consequence = (
            "the figures and the calibration are of the others"
            if len(scores) > 1
            else "these metrics are therefore optimistic"
        )
        sentences.append(f"The ids of {overlap:,} of them were in training; {consequence}.")
    else:
        sentences.append("None of their ids was in training.")
    if len(scored) > scored["person"].nunique():
        sentences.append("People were weighted equally, whatever their number of rows.")
    return sentences + model_prose.describe_metrics(
        target, "people", bibliography, is_cross_validated=False
    )
