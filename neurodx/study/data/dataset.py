"""A cohort as plain arrays, which folds slice and worker processes share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from neurodx.learn.rules import find_observed_modalities
from neurodx.learn.scaling import compute_participant_weights
from neurodx.study.data.cohort import (
    Cohort,
    Covariates,
    get_column_modalities,
    select_covariate_rows,
    to_covariate_array,
)
from neurodx.study.data.target import Target


@dataclass(frozen=True)
class FeatureMetadata:
    """The properties of d features that do not depend on their values."""

    modality: NDArray[np.intp]
    # Whether it is adjusted for tiv, if tiv is among the covariates.
    scales_with_tiv: NDArray[np.bool_]
    # Whether it is the volume of one tissue class in a region.
    is_tissue: NDArray[np.bool_]

    @classmethod
    def from_cohort(cls, cohort: Cohort, include_numbers: bool = False) -> FeatureMetadata:
        """With `include_numbers`, features of the kind "number" are adjusted for tiv too."""
        measures = cohort.measures
        scales_with_tiv = [measure.is_adjusted_for_tiv(include_numbers) for measure in measures]
        is_tissue = [item.kind == "tissue volume" and not item.is_asymmetry for item in measures]
        modality = get_column_modalities(cohort.modalities)
        return cls(modality, np.array(scales_with_tiv), np.array(is_tissue))


@dataclass(frozen=True)
class Dataset:
    """N rows of a cohort."""

    row_index: NDArray[np.intp]  # into the cohort, ascending
    x: NDArray[np.float64]
    y: NDArray
    participant: NDArray[np.intp]
    # The unit of folds and resampling: a family, or else the participant.
    cluster: NDArray[np.intp]
    covariates: Covariates  # those to adjust for
    columns: FeatureMetadata
    target: Target
    predictors: Covariates

    @classmethod
    def from_cohort(
        cls, cohort: Cohort, adjust: tuple[str, ...] = (), include_numbers: bool = False
    ) -> Dataset:
        return cls(
            row_index=np.arange(len(cohort.ids)),
            x=np.ascontiguousarray(cohort.features.to_numpy(dtype=float)),
            y=cohort.y,
            participant=cohort.participant,
            cluster=cohort.participant if cohort.cluster is None else cohort.cluster,
            covariates={name: to_covariate_array(cohort.covariates[name]) for name in adjust},
            columns=FeatureMetadata.from_cohort(cohort, include_numbers),
            target=cohort.target,
            predictors={
                name: to_covariate_array(cohort.covariates[name]) for name in cohort.predictors
            },
        )

    @cached_property
    def weight(self) -> NDArray[np.float64]:
        return compute_participant_weights(self.participant)

    @cached_property
    def observed(self) -> NDArray[np.bool_]:
        modality = self.columns.modality
        return find_observed_modalities(self.x, modality, int(modality.max()) + 1)

    @property
    def group_sizes(self) -> dict[str, int]:
        """The participant count of each class, or the total for a continuous target."""
        groups = self.target.get_group_masks(self.y).items()
        return {name: len(np.unique(self.participant[members])) for name, members in groups}

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        """The number of clusters that have a member of each class."""
        groups = self.target.get_group_masks(self.y).values()
        return tuple(len(np.unique(self.cluster[members])) for members in groups)

    def has_every_group(self, mask: NDArray[np.bool_]) -> bool:
        return all((group & mask).any() for group in self.target.get_group_masks(self.y).values())

    def select_rows(self, mask: NDArray[np.bool_]) -> Dataset:
        if mask.all():
            return self
        covariates = select_covariate_rows(self.covariates, mask)
        by_row: list[NDArray] = [self.row_index, self.x, self.y, self.participant, self.cluster]
        row_index, x, y, participant, cluster = (values[mask] for values in by_row)
        predictors = select_covariate_rows(self.predictors, mask)
        return Dataset(
            row_index, x, y, participant, cluster, covariates, self.columns, self.target, predictors
        )

    def select_modality(self, index: int) -> Dataset:
        """Return the rows that have the modality `index`, with its columns only."""
        subset = self.select_rows(self.observed[:, index])
        in_modality = self.columns.modality == index
        scales_with_tiv = self.columns.scales_with_tiv[in_modality]
        is_tissue = self.columns.is_tissue[in_modality]
        columns = FeatureMetadata(np.zeros(in_modality.sum(), np.intp), scales_with_tiv, is_tissue)
        return replace(subset, x=subset.x[:, in_modality], columns=columns)

    def select_complete_cases(self) -> Dataset:
        return self.select_rows(np.all(self.observed, axis=1))

    def mask_modalities(self, pattern: NDArray[np.bool_]) -> Dataset:
        """Return the rows that have every modality of `pattern`, with the others set to NaN."""
        subset = self.select_rows(np.all(self.observed[:, pattern], axis=1))
        if pattern.all():
            return subset
        return replace(subset, x=np.where(pattern[self.columns.modality], subset.x, np.nan))
