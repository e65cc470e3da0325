"""Which rows a normative model covers, and the notes that explain each exception."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.derivatives import FAILED, REVIEW
from neurodx.study.covariates.terms import MIN_LEVEL_SIZE, find_missing
from neurodx.study.data.cohort import Covariates, get_column_modalities
from neurodx.study.data.columns import BATCH_COVARIATES, TIV_COLUMN
from neurodx.study.normative.adaptation import MIN_CONTROL_COUNT
from neurodx.study.normative.reference import NormativeModel
from neurodx.study.tables.feature_tables import REVIEW_NOTE

# With fewer sites, the variance between them is too uncertain to score an unknown one.
MIN_SITE_COUNT = 5
# A table is in another unit if the median of at least this many ratios to the reference's medians
# is beyond this factor.
MIN_UNIT_FEATURE_COUNT, MAX_UNIT_FACTOR = 3, 50.0
NOT_SCORED = "not scored: "


class RowNotes:
    """The notes of N rows, and the N x responses mask of the values that are not scored."""

    def __init__(self, row_count: int, response_count: int) -> None:
        self.is_withheld = np.zeros((row_count, response_count), bool)
        self.masks: dict[str, NDArray[np.bool_]] = {}

    def add_note(self, rows: NDArray[np.bool_], note: str) -> None:
        """Add `note` to those of `rows` that are scored."""
        if (rows := rows & ~self.is_withheld.all(axis=1)).any():
            self.masks[note] = rows

    def withhold_rows(
        self, rows: NDArray[np.bool_], reason: str, columns: NDArray | None = None
    ) -> None:
        """Leave `rows` unscored: in the responses of the mask `columns`, or else in all."""
        is_partial = columns is not None and not columns.all()
        self.add_note(rows, "partly " * is_partial + NOT_SCORED + reason)
        self.is_withheld |= rows[:, None] & (True if columns is None else columns)

    def join_notes(self) -> list[str]:
        rows = range(len(self.is_withheld))
        return ["; ".join(note for note, mask in self.masks.items() if mask[row]) for row in rows]


@dataclass(frozen=True)
class Acquisition:
    """How N rows' acquisition covariates compare with the reference's."""

    # By covariate, the rows with a value that the reference lacks.
    unseen: dict[str, NDArray[np.bool_]]
    # The rows that no site effect of the model describes.
    is_new_site: NDArray[np.bool_]
    # The rows that cannot be compared, since they or the reference record no site.
    is_unverified: NDArray[np.bool_]

    @property
    def is_adaptable(self) -> NDArray[np.bool_]:
        return np.any([self.is_new_site, self.is_unverified, *self.unseen.values()], axis=0)


def compare_acquisition(model: NormativeModel, covariates: Covariates) -> Acquisition:
    row_count, site = len(covariates["age"]), model.centiles.encoder.site
    unseen, is_verified = {}, np.zeros(row_count, bool)
    for term in model.covariate_range.acquisition:
        is_known = ~find_missing(covariates[term.covariate])
        unseen[term.covariate] = term.find_unadjusted(covariates[term.covariate]) & is_known
        is_verified |= is_known & (term.covariate in BATCH_COVARIATES)
    is_new = site.find_unadjusted(covariates[site.covariate]) if site else np.zeros(row_count, bool)
    for name in unseen.keys() & BATCH_COVARIATES:
        is_new |= unseen[name]
    return Acquisition(unseen, is_new, ~is_verified & ~is_new)


def check_rows(
    model: NormativeModel, x: NDArray, covariates: Covariates, qc_status: pd.Series
) -> RowNotes:
    """Withhold the N x responses `x` that failed QC, or whose covariates or unit are unusable."""
    notes = RowNotes(*x.shape)
    # For each response, itself or the left feature of its pair.
    source = np.append(np.arange(len(model.columns)), model.pairs[:, 0])
    notes.withhold_rows(qc_status.eq(FAILED).to_numpy(), "the scan failed or was rejected")
    notes.withhold_rows(np.isnan(x).all(axis=1), "every feature is blank")
    for term in model.centiles.encoder.terms:
        name, values = term.covariate, covariates[term.covariate]
        columns = model.uses_tiv[source] if name == TIV_COLUMN else None
        is_missing = find_missing(values)
        is_outside = term.find_unadjusted(values) & ~is_missing
        reason = f"{name} is outside the reference's values"
        if name == "age":
            low, high = model.age_range
            is_outside = (values < low) | (values > high)
            reason = f"age is outside the reference's {low:g} to {high:g} years"
        notes.withhold_rows(is_missing, f"{name} is blank", columns)
        notes.withhold_rows(is_outside, reason, columns)
    transform = model.centiles.transform
    modality = get_column_modalities(model.modalities)[model.columns][source]
    is_positive = transform.invert(np.array(-1.0)) > 0
    is_positive[len(model.columns) :] = False
    for index, table in enumerate(model.modalities):
        columns = is_positive & (modality == index)
        ratios = x[:, columns] / transform.invert(np.array(0.0))[columns]
        is_extreme = (ratios > MAX_UNIT_FACTOR) | (ratios < 1 / MAX_UNIT_FACTOR)
        counts = (~np.isnan(ratios)).sum(axis=1)
        has_other_unit = (2 * is_extreme.sum(axis=1) > counts) & (counts >= MIN_UNIT_FEATURE_COUNT)
        reason = f"the values of {table.name} are in another unit than the reference's"
        notes.withhold_rows(has_other_unit, reason, modality == index)
    notes.add_note(qc_status.eq(REVIEW).to_numpy(), REVIEW_NOTE)
    return notes


def check_acquisition(
    model: NormativeModel,
    covariates: Covariates,
    acquisition: Acquisition,
    is_adapted: NDArray[np.bool_],
    notes: RowNotes,
) -> None:
    """Note or withhold the rows whose site or protocol the model does not know."""
    advice = f"adapt the model with --controls and {MIN_CONTROL_COUNT} of its controls"
    site = model.centiles.encoder.site
    is_new = acquisition.is_new_site & ~is_adapted
    subject = f"a site or scanner with fewer than {MIN_LEVEL_SIZE} controls in the reference"
    if "software_version" in acquisition.unseen:
        has_other_version = acquisition.unseen["software_version"] & ~is_adapted
        notes.withhold_rows(has_other_version, f"another software version ({advice})")
    if site and len(site.levels or ()) >= MIN_SITE_COUNT:
        notes.add_note(is_new, f"{subject}, so its centiles allow for the variation between sites")
    else:
        notes.withhold_rows(is_new, f"{subject} ({advice})")
    for name, is_unseen in acquisition.unseen.items():
        note = f"its {name} differs from the reference's, which may bias the scores"
        notes.add_note(is_unseen & ~is_new & ~is_adapted, note)
    has_site = np.any([~find_missing(covariates[name]) for name in BATCH_COVARIATES], axis=0)
    is_recorded = has_site | bool(acquisition.unseen.keys() & BATCH_COVARIATES)
    note = "its scanner is assumed to be the reference's, since one of them records none"
    notes.add_note(acquisition.is_unverified & is_recorded & ~is_adapted, note)
