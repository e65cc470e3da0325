"""The rows to which a fitted model is applied, read from tables and label sheets."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from neurodx.derivatives import ID_COLUMNS
from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list
from neurodx.study.tables.conditions import Condition, match_conditions
from neurodx.study.tables.covariate_columns import find_stripped
from neurodx.study.tables.feature_tables import TableSource, get_qc_status, open_inputs
from neurodx.study.tables.linkage.ids import align_participant_keys
from neurodx.study.tables.model_inputs import InputSchema
from neurodx.study.tables.predictor_columns import move_predictor_tables
from neurodx.study.tables.records import JoinedVisits, map_named_columns
from neurodx.study.tables.schema.modalities import get_unprefixed_names, match_modalities

log = logging.getLogger("neurodx")


@dataclass(frozen=True)
class InputRows:
    """Its frames are indexed by the records that pass --where."""

    records: JoinedVisits
    features: pd.DataFrame
    covariates: pd.DataFrame

    @property
    def participant(self) -> pd.Series:
        return self.records.ids.loc[self.features.index, "person"]

    @property
    def ids(self) -> pd.DataFrame:
        ids, tables = self.records.ids, [source.table for source in self.records.tables]
        id_columns = [
            n for n in ID_COLUMNS if ids[n].notna().any() or any(t.find_column(n) for t in tables)
        ]
        return ids.loc[self.features.index, id_columns]

    @cached_property
    def qc_status(self) -> pd.Series:
        """Each row's QC status: that of its first table that is not "ok", if any."""
        worst = pd.Series(np.nan, index=self.records.ids.index, dtype=object)
        for table_index, source in enumerate(self.records.tables):
            if source.table.find_role("qc") or source.ids["scan_id"].notna().any():
                quality = get_qc_status(source).replace("", "ok")
                quality = self.records.reindex_to_visits(table_index, quality)
                worst = worst.mask(quality.notna() & (worst.isna() | worst.eq("ok")), quality)
        return worst.loc[self.features.index]

    @property
    def paths(self) -> list[Path]:
        return [table.path for table in self.records.files if table.is_file]

    def match_participants(self, participant_keys: pd.Series, path: Path) -> pd.Series:
        """Mark the rows whose participant is among `participant_keys`, which come from `path`."""
        aligned_keys = align_participant_keys(participant_keys, self.participant, path)
        return self.participant.isin(aligned_keys)


def load_input_rows(
    schema: InputSchema,
    tables: Sequence[TableSource],
    sheets: Sequence[TableSource],
    *,
    id_column: str | None,
    where: Sequence[Condition],
    extra_conditions: Sequence[Condition],
    target: str | None = None,
) -> InputRows:
    """Load the rows that meet `where`. `extra_conditions` only names columns to read as text."""
    named = [*schema.required_covariates, *(item.column for item in (*where, *extra_conditions))]
    named += filter(None, [target or schema.settings.target, schema.settings.affected_side])
    sources, labels = open_inputs(
        tables, sheets, id_column, named, merge_renamed=schema.merges_renamed_columns
    )
    feature_names = [
        name for modality in schema.modalities for name in get_unprefixed_names(modality)
    ]
    sources, labels = move_predictor_tables(
        sources,
        labels,
        [schema.named_columns.get(name, name) for name in schema.predictors],
        lambda source: any(map(source.table.find_column, feature_names)),
    )
    matched = match_modalities(schema.modalities, sources)
    files = [*(source.table for source in matched), *labels]
    bindings = {**schema.named_columns, **map_named_columns(filter(None, [target]), files)}
    records = JoinedVisits(list(matched), labels, schema.settings, bindings, schema.decodes_sex)
    is_included = match_conditions(where, records)
    if not is_included.any():
        raise InputError(f"No row meets --where {' and '.join(map(str, where))}.")
    blocks = []
    for table_index, (source, columns) in enumerate(matched.items()):
        block = source.table.get_numbers(list(columns.values())).set_axis(list(columns), axis=1)
        blocks.append(records.reindex_to_visits(table_index, block)[is_included])
        if len(empty := block.columns[block.isna().all()]):
            log.warning("%s: blank in every row: %s.", source.path, format_list(empty))
    covariates = schema.read_covariates(records)[is_included]
    for message in records.inferences:
        log.info("%s", message)
    if (is_stripped := find_stripped(records)).any():
        scans = format_count(is_stripped.sum(), "scan")
        log.warning("Skull-stripped, so without a true tiv: %s.", scans)
    features, participant = pd.concat(blocks, axis=1), records.ids["person"][is_included]
    return InputRows(
        records, *schema.transform_hemispheres(records, features, covariates, participant)
    )
