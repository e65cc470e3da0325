"""A model's covariates and features, read by the same rules from files and from DataFrames."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list
from neurodx.study.data.cohort import Modality
from neurodx.study.data.columns import TIV_COLUMN, find_id_column, normalize_column_name
from neurodx.study.data.hemispheres import HemisphereTransform
from neurodx.study.settings import CohortSettings
from neurodx.study.tables.affected_side import (
    ASSIGNED_SIDE,
    assign_missing_sides,
    read_affected_sides,
)
from neurodx.study.tables.covariate_columns import read_covariate
from neurodx.study.tables.feature_tables import FeatureTable, merge_renamed_columns
from neurodx.study.tables.io.table import Table
from neurodx.study.tables.linkage.ids import IDENTITY_COLUMNS, parse_ids
from neurodx.study.tables.records import JoinedVisits
from neurodx.study.tables.schema.modalities import has_both_versions

log = logging.getLogger("neurodx")
_ROW_ID = "DataFrame row id"


@dataclass(frozen=True)
class InputSchema:
    """The columns that a model reads from its input, and the rules for parsing them."""

    modalities: Sequence[Modality]
    settings: CohortSettings
    named_columns: Mapping[str, str]
    # Whether each covariate is categorical. An unreadable one is an error only if it is required.
    covariates: Mapping[str, bool]
    required_covariates: Sequence[str]
    # False for a model that was trained on numeric codes for sex.
    decodes_sex: bool
    # False for a model of format 1, which was trained on unvalidated tiv.
    checks_tiv: bool
    # The covariates that the model predicts from.
    predictors: Sequence[str] = ()
    # What derives the model's features from those of `modalities`, if anything.
    hemispheres: HemisphereTransform | None = None

    @property
    def merges_renamed_columns(self) -> bool:
        return not any(map(has_both_versions, self.modalities))

    def read_covariates(self, records: JoinedVisits) -> pd.DataFrame:
        """Return those of the covariates that `records` have."""
        covariates = {}
        for name, is_categorical in self.covariates.items():
            if not records.find_columns(name):
                continue
            try:
                covariates[name] = (
                    records.resolve_column(name, numeric=True)["value"]
                    if name == TIV_COLUMN and not self.checks_tiv
                    else read_covariate(records, name, is_categorical, name in self.predictors)
                )
            except InputError as error:
                if name in self.required_covariates:
                    raise
                log.warning("%s So %s is not compared with training's.", error, name)
        return pd.DataFrame(covariates, index=records.ids.index)

    def transform_hemispheres(
        self,
        records: JoinedVisits,
        features: pd.DataFrame,
        covariates: pd.DataFrame,
        participant: pd.Series,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the model's features, and `covariates` with ASSIGNED_SIDE if sides are used."""
        if (transform := self.hemispheres) is None:
            return features, covariates
        for source in transform.sources:
            absent = [name for name in source.features if name not in features]
            if absent and (len(absent) < len(source.features) or features.columns.empty):
                raise InputError(
                    f"The table lacks {format_list(absent, 5)}. Give the left and right columns "
                    "that the model was trained on."
                )
        is_right = None
        if transform.right_proportion is not None:
            if not records.find_columns(column := self.settings.affected_side or ""):
                raise InputError(
                    f"No table or sheet has the model's affected side, '{column}'. Give it with "
                    "--labels, blank for the participants who have none."
                )
            known = read_affected_sides(records, participant)
            is_right = assign_missing_sides(
                known, participant, transform.right_proportion, transform.seed
            )
            covariates = covariates.assign(**{ASSIGNED_SIDE: known.isna()})
        return transform.transform(features, is_right), covariates

    def read_frames(
        self, features: pd.DataFrame, covariates: pd.DataFrame | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the features and covariates under the model's names, indexed as `features`.

        A covariate comes from `covariates`, aligned by index, or else from `features`.
        """
        table = _to_table(features, "features")
        table = merge_renamed_columns(table) if self.merges_renamed_columns else table
        columns = {
            feature: column
            for modality in self.modalities
            for feature in modality.features
            if (column := table.find_column(feature))
        }
        values = table.get_numbers(list(columns.values())).set_axis(list(columns), axis=1)
        tables = [table]
        if covariates is not None and covariates is not features:
            aligned = align_to_index(covariates, features.index, "covariates")
            _check_ids_agree(features, aligned)
            tables.insert(0, _to_table(aligned, "covariates"))
        sources = [FeatureTable("", item, _build_row_ids(item), {}, False, None) for item in tables]
        records = JoinedVisits(sources, [], self.settings, self.named_columns, self.decodes_sex)
        resolved = self.read_covariates(records)
        if self.hemispheres:
            participant = _get_participant_keys(features, values)
            values, resolved = self.transform_hemispheres(records, values, resolved, participant)
        return values.set_axis(features.index), resolved


def align_to_index[Values: (pd.Series, pd.DataFrame)](
    values: Values, index: pd.Index, parameter: str
) -> Values:
    """Return the rows of `values` in the order of the features' `index`."""
    if values.index.equals(index):
        return values
    if not values.index.is_unique:
        raise InputError(
            f"{parameter} is aligned with features by index, and its index has duplicates. Give "
            "both the same index."
        )
    if len(absent := index.difference(values.index, sort=False)):
        raise InputError(
            f"{parameter} is aligned with features by index, and lacks "
            f"{format_count(len(absent), 'row')}: {format_list(absent, 3)}. Use the same index."
        )
    return values.loc[index]


def _to_table(frame: pd.DataFrame, parameter: str) -> Table:
    """Wrap a DataFrame as a table whose rows are numbered from 0."""
    cells = frame.reset_index(drop=True).rename(columns=str)
    keys = cells.columns.map(normalize_column_name)
    repeated = frozenset(keys[keys.duplicated()])
    cells = cells.loc[:, ~keys.duplicated()]
    cells = pd.concat([cells, cells.index.to_series(name=_ROW_ID).astype(str)], axis=1)
    return Table(Path(f"the DataFrame {parameter}"), cells, _ROW_ID, ".", repeated, is_file=False)


def _build_row_ids(table: Table) -> pd.DataFrame:
    """Return ids by which each row joins the same row of another DataFrame."""
    keys = dict.fromkeys(("participant_id", "name", "person"), table.cells[_ROW_ID])
    return pd.DataFrame(keys).reindex(columns=IDENTITY_COLUMNS).astype(object)


def _get_participant_keys(features: pd.DataFrame, values: pd.DataFrame) -> pd.Series:
    """Return each row's key by its id column or named index, or else by a hash of its `values`."""
    keys = pd.util.hash_pandas_object(values, index=False).astype(str)
    table = _to_table(features.reset_index(allow_duplicates=True), "features")
    if (index := find_id_column(names := list(table.cells), None)) is None:
        return keys
    return parse_ids(replace(table, id_column=names[index]))["person"].fillna(keys)


def _check_ids_agree(features: pd.DataFrame, covariates: pd.DataFrame) -> None:
    """Raise InputError if the frames have different ids at the same index, as after a re-sort."""
    column_index = find_id_column(list(map(str, features.columns)), None)
    if column_index is None or (name := features.columns[column_index]) not in covariates:
        return
    ids = [frame[name].astype(str).to_numpy() for frame in (features, covariates)]
    if not (ids[0] == ids[1]).all() and set(ids[0]) & set(ids[1]):
        raise InputError(
            f"features and covariates have different values of {name} at the same index. "
            f"Use set_index({name!r}) on both."
        )
