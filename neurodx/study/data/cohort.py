"""A study's participants, with their features, target and covariates."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.features import Measure
from neurodx.study.data.columns import TIV_COLUMN
from neurodx.study.data.target import Target
lazy from neurodx.study.data.hemispheres import HemisphereTransform

# An alias is evaluated lazily, which avoids a circular import.
type Hemispheres = HemisphereTransform | None
# By name: floats with NaN for a missing value, or lower-case text with "" for one.
type Covariates = dict[str, NDArray]


@dataclass(frozen=True)
class Modality:
    """A group of features that are observed or missing together: usually those of one table."""

    name: str
    features: tuple[str, ...]
    # The atlas and preset that produced the features, if known.
    provenance: dict[str, str]
    # One for each feature. A model of format 1 has none.
    measures: tuple[Measure, ...] = ()

    def __repr__(self) -> str:
        return f"<Modality {self.name}: {len(self.features):,} features>"


@dataclass(frozen=True)
class Cohort:
    """N rows, each one visit of one participant. All DataFrames share one RangeIndex."""

    # participant_id, then any other id columns, as text.
    ids: pd.DataFrame
    # Numbered in the order of the ids, so that folds do not depend on row order. Ids that share a
    # scan share a number.
    participant: NDArray[np.intp]
    # The modalities' columns concatenated in order, with unique names. A row that lacks a modality
    # is NaN in all of that modality's columns.
    features: pd.DataFrame
    modalities: tuple[Modality, ...]
    # Float columns (age, tiv) are continuous, all others (sex, site, scanner) categorical.
    covariates: pd.DataFrame
    target: Target
    y: NDArray
    # Time since the participant's first row, or NaN. None unless the analysis is longitudinal.
    years: NDArray | None = None
    # Each row's family or other cluster, which contains whole participants. None: unrelated.
    cluster: NDArray[np.intp] | None = None
    # The covariates to adjust for besides those of --adjust.
    default_covariates: tuple[str, ...] = (TIV_COLUMN,)
    # By the name of a covariate or the target, the column that the user named for it.
    named_columns: dict[str, str] = field(default_factory=dict)
    # The covariates of --predictors, which a model uses beside the features.
    predictors: tuple[str, ...] = ()
    # What derived `features` from the tables' left and right columns, if anything.
    hemispheres: Hemispheres = None

    @property
    def measures(self) -> list[Measure]:
        return [measure for modality in self.modalities for measure in modality.measures]

    @property
    def source_modalities(self) -> tuple[Modality, ...]:
        """The modalities with the tables' own columns, before any hemispheres were paired."""
        return self.hemispheres.sources if self.hemispheres else self.modalities

    def count_group_sizes(self, is_included: NDArray[np.bool_] | None = None) -> dict[str, int]:
        """Count the participants in each of the target's groups, by their first included row."""
        groups = self.target.get_group_masks(self.y[self.find_first_rows(is_included)])
        return {name: int(members.sum()) for name, members in groups.items()}

    def find_first_rows(self, is_included: NDArray[np.bool_] | None = None) -> NDArray[np.intp]:
        """Return the index of each participant's first row: the earliest, if times are known."""
        order = np.argsort(self.participant if self.years is None else self.years, kind="stable")
        order = order if is_included is None else order[is_included[order]]
        return np.sort(order[np.unique(self.participant[order], return_index=True)[1]])


def get_column_modalities(modalities: tuple[Modality, ...]) -> NDArray[np.intp]:
    """Return the modality index of each concatenated feature column."""
    return np.repeat(np.arange(len(modalities)), [len(item.features) for item in modalities])


def get_pattern_names(observed: NDArray, modalities: tuple[Modality, ...]) -> NDArray[np.str_]:
    """Return the names of each row's `observed` modalities, joined by "+"."""
    names = np.array([modality.name for modality in modalities])
    patterns, index = np.unique(observed, axis=0, return_inverse=True)
    return np.array(["+".join(names[pattern]) for pattern in patterns], dtype=str)[index.ravel()]


def to_covariate_array(column: pd.Series, categorical: bool | None = None) -> NDArray:
    """Return floats, or for a category its text. By default only a float column is continuous."""
    if not (column.dtype.kind != "f" if categorical is None else categorical):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)
    return column.astype("string").fillna("").str.strip().str.casefold().to_numpy(dtype=str)


def select_covariate_rows(covariates: Covariates, rows: NDArray) -> Covariates:
    return {name: values[rows] for name, values in covariates.items()}
