"""The z-scores and expected ranges of rows under a normative model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.derivatives import REVIEW
from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list, format_value_counts
from neurodx.study.data.categories import convert_tiv_units
from neurodx.study.data.cohort import Covariates, select_covariate_rows, to_covariate_array
from neurodx.study.data.columns import BATCH_COVARIATES, TIV_COLUMN
from neurodx.study.normative.adaptation import (
    MIN_CONTROL_COUNT,
    SiteAdaptation,
    fit_site_adaptations,
)
from neurodx.study.normative.centile_model import CentileModel
from neurodx.study.normative.coverage import (
    RowNotes,
    check_acquisition,
    check_rows,
    compare_acquisition,
)
from neurodx.study.normative.distribution import Distribution
from neurodx.study.normative.reference import NormativeModel, build_responses, compute_row_hashes
from neurodx.study.tables.conditions import Condition, match_conditions
from neurodx.study.tables.feature_tables import IN_SAMPLE_NOTE
from neurodx.study.tables.input_rows import InputRows
from neurodx.study.tables.linkage.ids import align_participant_keys

log = logging.getLogger("neurodx")
OUT_OF_FOLD_NOTE = "matches a control of the reference by id or by values, so scored out of fold"
SITE_CONTROL_NOTE = "a control that adapted the model to its site, scored out of fold"


@dataclass(frozen=True)
class Predictor:
    """The model that applies to some rows: the reference's or a fold's, and perhaps adapted."""

    centiles: CentileModel
    adaptation: SiteAdaptation | None = None

    def predict_distribution(self, covariates: Covariates) -> Distribution:
        if self.adaptation:
            return self.adaptation.predict_distribution(self.centiles, covariates)
        return self.centiles.predict_distribution(covariates, len(covariates["age"]))


@dataclass(frozen=True)
class NormativeScores:
    """N rows. `x` and `z` have a column for each of the model's responses."""

    model: NormativeModel
    rows: InputRows
    # As the predictors take them: a site that the model does not know is blank.
    covariates: Covariates
    x: NDArray
    z: NDArray
    notes: RowNotes
    predictors: list[Predictor]
    predictor_index: NDArray[np.intp]

    def predict_row(self, row: int, ages: NDArray) -> Distribution:
        """Return the distribution of participants of `ages` who are otherwise like `row`."""
        covariates = select_covariate_rows(self.covariates, np.full(len(ages), row)) | {"age": ages}
        return self.predictors[self.predictor_index[row]].predict_distribution(covariates)


def score_rows(
    model: NormativeModel, rows: InputRows, control_filters: Sequence[Condition]
) -> NormativeScores:
    """Score `rows`. Those that meet `control_filters` adapt the model to each new site."""
    features = rows.features.reindex(columns=model.feature_names).to_numpy(dtype=float)
    x, covariates = (
        build_responses(features, model.columns, model.pairs),
        _read_covariates(model, rows),
    )
    notes = check_rows(model, x, covariates, rows.qc_status)
    acquisition = compare_acquisition(model, covariates)
    inputs = dict(covariates)
    if site := model.centiles.encoder.site:
        inputs[site.covariate] = np.where(acquisition.is_new_site, "", inputs[site.covariate])

    # Predictor 0 is the reference's model, and the folds' models follow it.
    predictors = list(
        map(Predictor, (model.centiles, *(model.folds.models if model.folds else ())))
    )
    is_member, fold = _find_members(model, rows, features)
    predictor_index, is_adapted = fold + 1, np.zeros(len(x), bool)
    is_site_control = is_adapted.copy()
    if control_filters:
        usable_x = np.where(notes.is_withheld, np.nan, x)
        is_usable = ~np.isnan(usable_x).all(axis=1) & rows.qc_status.ne(REVIEW).to_numpy()
        sites = _find_new_sites(rows, covariates, acquisition.is_adaptable)
        for site_rows, controls in _find_site_controls(rows, sites, is_usable, control_filters):
            adaptations, control_folds = fit_site_adaptations(
                model.centiles, usable_x[controls], select_covariate_rows(inputs, controls)
            )
            folds = pd.Series(control_folds, rows.participant.iloc[controls])
            row_folds = folds.reindex(rows.participant.iloc[site_rows])
            is_adapted[site_rows], is_site_control[site_rows] = True, row_folds.notna()
            predictor_index[site_rows] = len(predictors) + row_folds.fillna(len(adaptations) - 1)
            predictors += [Predictor(model.centiles, item) for item in adaptations]
    check_acquisition(model, covariates, acquisition, is_adapted, notes)
    is_out_of_fold = (fold >= 0) & ~is_adapted
    notes.add_note(is_site_control, SITE_CONTROL_NOTE)
    notes.add_note(is_out_of_fold, OUT_OF_FOLD_NOTE)
    notes.add_note(is_member & ~is_out_of_fold, IN_SAMPLE_NOTE)

    z = np.empty_like(x)
    for index in np.unique(predictor_index):
        group = predictor_index == index
        distribution = predictors[index].predict_distribution(select_covariate_rows(inputs, group))
        z[group] = distribution.compute_z(x[group])
    is_lost = np.isnan(z) & ~np.isnan(x) & ~notes.is_withheld
    note = f"partly not scored: some features are known in under {MIN_CONTROL_COUNT} site controls"
    notes.add_note(is_lost.any(axis=1), note)
    z[notes.is_withheld] = np.nan
    scores = NormativeScores(model, rows, inputs, x, z, notes, predictors, predictor_index)
    _report_notes(scores)
    return scores


def _read_covariates(model: NormativeModel, rows: InputRows) -> Covariates:
    schema = model.input_schema
    if absent := [name for name in schema.required_covariates if name not in rows.covariates]:
        raise InputError(
            f"The model needs {format_list(absent)}, which no table or sheet has. Add it with "
            "--labels."
        )
    columns = rows.covariates.reindex(columns=list(schema.covariates))
    covariates = {
        name: to_covariate_array(columns[name], schema.covariates[name]) for name in columns
    }
    for term in model.centiles.encoder.terms:
        if term.covariate == TIV_COLUMN:
            covariates[TIV_COLUMN] = convert_tiv_units(covariates[TIV_COLUMN], term.center)
    return covariates


def _find_members(
    model: NormativeModel, rows: InputRows, features: NDArray
) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Mark the participants with a row of the reference. Return each row's fold too, or -1."""
    hashes = pd.Index(model.row_hashes).get_indexer(
        compute_row_hashes(features, model.modalities).ravel()
    )
    hash_index = pd.Series(hashes.reshape(len(features), -1).max(axis=1), rows.participant.index)
    hash_index = hash_index.groupby(rows.participant).transform("max").to_numpy()
    fold = np.full(len(features), -1)
    if model.folds:
        stored = pd.Series(model.folds.participant_folds)
        keys = align_participant_keys(stored.index.to_series(), rows.participant, Path("the folds"))
        # An id may be another study's by chance. Its fold's model is calibrated for it too.
        fold = stored.set_axis(keys).reindex(rows.participant, fill_value=-1).to_numpy(copy=True)
        fold[hash_index >= 0] = model.folds.hash_folds[hash_index[hash_index >= 0]]
    return hash_index >= 0, fold


def _find_new_sites(
    rows: InputRows, covariates: Covariates, is_adaptable: NDArray[np.bool_]
) -> pd.Series:
    """Return the name of each adaptable row's site, by row number."""
    names = [name for name in (*BATCH_COVARIATES, "software_version") if name in rows.covariates]
    values = pd.DataFrame({name: covariates[name] for name in names}, range(len(is_adaptable)))
    sites = [" / ".join(filter(None, row)).upper() or "the new site" for row in values.to_numpy()]
    return pd.Series(sites)[is_adaptable]


def _find_site_controls(
    rows: InputRows, sites: pd.Series, is_usable: NDArray[np.bool_], filters: Sequence[Condition]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Return the rows of each site that has enough controls, and each control's first row."""
    is_control = match_conditions(filters, rows.records).loc[rows.features.index].to_numpy()
    table = pd.DataFrame({"person": rows.participant.array, "age": rows.covariates["age"].array})
    table = table.assign(site=sites)[is_control & is_usable].sort_values(["person", "age"])
    controls = table.dropna(subset="site").drop_duplicates(["site", "person"])["site"]
    counts = controls.value_counts().reindex(sites.unique(), fill_value=0)
    summary = {site: f"{site} ({count})" for site, count in counts.items()}
    small_sites = counts.index[counts < MIN_CONTROL_COUNT]
    if counts.empty:
        raise InputError("--controls adapts to new sites, but the reference has every row's site.")
    if len(small_sites) == len(counts):
        raise InputError(
            f"--controls finds no new site with {MIN_CONTROL_COUNT} usable controls: "
            f"{format_list(summary.values())}. A control needs an age within the reference's, "
            "the model's other covariates, and a scan that passed QC."
        )
    if len(small_sites):
        names = format_list(summary[site] for site in small_sites)
        log.warning("Not adapted, with fewer than %d controls: %s.", MIN_CONTROL_COUNT, names)
    controls = controls[~controls.isin(small_sites)]
    log.info("Adapted from the controls of %s.", format_value_counts(controls))
    return [
        (sites.index[sites == site].to_numpy(), members.index.to_numpy())
        for site, members in controls.groupby(controls)
    ]


def _report_notes(scores: NormativeScores) -> None:
    """Log each note. Raise InputError if no row is scored."""
    ids, messages = scores.rows.ids["participant_id"], {}
    for note, mask in scores.notes.masks.items():
        messages[note] = (
            f"{format_count(mask.sum(), 'row')} ({format_list(ids[mask].unique(), 3)}): {note}."
        )
    if np.isnan(scores.z).all():
        raise InputError(f"No row can be scored. {' '.join(messages.values())}")
    for note, message in messages.items():
        is_routine = note in (OUT_OF_FOLD_NOTE, SITE_CONTROL_NOTE)
        log.log(logging.INFO if is_routine else logging.WARNING, "%s", message)
