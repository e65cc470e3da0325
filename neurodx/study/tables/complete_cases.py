"""The choice of default covariates, and the exclusion of rows that cannot be adjusted."""

import logging
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.features import Measure
from neurodx.formatting import format_count, format_list
from neurodx.study.covariates.terms import MIN_LEVEL_SIZE, build_covariate_term
from neurodx.study.data.columns import (
    BATCH_COVARIATES,
    COVARIATES,
    TIV_COLUMN,
    get_role,
    match_column_name,
)
from neurodx.study.settings import StudySettings
from neurodx.study.tables.exclusions import ExclusionLog, FeatureBlocks
from neurodx.study.tables.feature_tables import FeatureTable
from neurodx.study.tables.schema.modalities import group_tables
from neurodx.study.tables.schema.tools import TIV_RATIO_COLUMNS

log = logging.getLogger("neurodx")
type Analysis = Literal["model", "comparison", "reference"]


def get_default_candidates(settings: StudySettings, analysis: Analysis) -> tuple[str, ...]:
    """Return the covariates that are adjusted for by default, if the data have them."""
    if analysis == "reference":
        return "age", "sex", *BATCH_COVARIATES, TIV_COLUMN
    if analysis == "comparison":
        return COVARIATES if settings.adjust is None else ()
    return () if settings.adjust == () else (TIV_COLUMN,)


def find_tiv_sources(
    blocks: FeatureBlocks,
    measures: dict[FeatureTable, dict[str, Measure]],
    requested: list[str],
    is_comparison: bool,
) -> list[FeatureTable]:
    """Return the tables that a row without tiv cannot use, given the `requested` covariates."""
    include_numbers = is_comparison or TIV_COLUMN in requested
    sources = [
        source
        for source in blocks
        if any(item.is_adjusted_for_tiv(include_numbers) for item in measures[source].values())
    ]
    if is_comparison:
        return sources
    # A model drops whole modalities: it could learn from the imputation of a missing part.
    groups = group_tables({source: list(block) for source, block in blocks.items()}).values()
    return [source for group in groups if not group.keys().isdisjoint(sources) for source in group]


def choose_default_covariates(
    candidates: pd.DataFrame,
    blocks: FeatureBlocks,
    tiv_sources: list[FeatureTable],
    classes: pd.Series,
) -> tuple[str, ...]:
    """Return the columns of `candidates` that vary, are mostly known, and are not features."""
    feature_roles = {get_role(name) for block in blocks.values() for name in block} - {TIV_COLUMN}
    names = []
    for name in (name for name in candidates if name not in feature_roles):
        values = _select_adjusted_rows(candidates[name], blocks, tiv_sources)
        if _is_mostly_known(values, classes) and values.nunique() > 1:
            names.append(name)
    return tuple(names)


def exclude_incomplete_rows(
    covariates: pd.DataFrame,
    blocks: FeatureBlocks,
    tiv_sources: list[FeatureTable],
    exclusions: ExclusionLog,
    predictors: Collection[str],
) -> FeatureBlocks:
    """Exclude the rows in which any of `covariates` is missing or an outlier.

    A row without tiv is only dropped from the blocks of `tiv_sources`, unless tiv is among
    the `predictors`. Return the remaining blocks.
    """
    blocks = dict(blocks)
    for name in covariates:
        values = covariates.loc[exclusions.get_included_index(), name]
        is_predictor = name in predictors
        values = values if is_predictor else _select_adjusted_rows(values, blocks, tiv_sources)
        reasons = _find_unadjustable_rows(
            values, exclusions.records.ids["participant_id"], is_predictor
        )
        if name == TIV_COLUMN and not is_predictor:
            for source in tiv_sources:
                blocks[source] = blocks[source].drop(reasons.index, errors="ignore")
            reasons = reasons[~_find_rows_in(reasons.index, list(blocks.values()))]
        exclusions.exclude_rows(reasons)
    return blocks


def _select_adjusted_rows(
    values: pd.Series, blocks: FeatureBlocks, tiv_sources: list[FeatureTable]
) -> pd.Series:
    """Return the `values` of the rows that need this covariate: for tiv, those of `tiv_sources`."""
    if values.name != TIV_COLUMN:
        return values
    return values[_find_rows_in(values.index, [blocks[source] for source in tiv_sources])]


def _find_rows_in(index: pd.Index, blocks: list[pd.DataFrame]) -> NDArray[np.bool_]:
    return np.any([np.zeros(len(index), bool), *(index.isin(part.index) for part in blocks)], 0)


def mask_tiv_ratios(block: pd.DataFrame, tiv: pd.Series) -> pd.DataFrame:
    """Set the ratios to tiv to NaN in the rows whose `tiv` is missing."""
    is_missing = tiv.loc[block.index].isna()
    names = [name for name in block if match_column_name(TIV_RATIO_COLUMNS, name)]
    return block.assign(**{name: block[name].mask(is_missing) for name in names})


def _is_mostly_known(values: pd.Series, classes: pd.Series) -> bool:
    """Return whether half of the rows, and enough of each class, have a value. Warn if not."""
    by_class = values.notna().groupby(classes.loc[values.index].fillna(""))
    has_every_class = (by_class.sum() >= by_class.size().clip(upper=MIN_LEVEL_SIZE)).all()
    if 2 * values.count() >= len(values) and has_every_class:
        return True
    if values.count():
        log.warning(
            "%s is known in only %d of %d rows%s, so it is not adjusted for. Naming it in "
            "--adjust would keep those rows alone.",
            *(values.name, values.count(), len(values)),
            "" if has_every_class else ", and hardly in one class",
        )
    return False


def _find_unadjustable_rows(
    values: pd.Series, participant_ids: pd.Series, is_predictor: bool
) -> pd.Series:
    """Return the reason for each value that is missing or an outlier, and log a warning.

    An unadjusted row would keep the effect that the study reports as removed.
    """
    name = str(values.name)
    if len(values) and values.isna().all():
        option = "--predictors" if is_predictor else "--adjust"
        raise InputError(f"{option} names '{name}', which is blank in every row.")
    is_outlier = np.zeros(len(values), bool)
    if values.dtype.kind == "f":
        array = values.to_numpy()
        is_outlier = build_covariate_term(name, array).find_unadjusted(array)
    choices = (f"{name} is blank", f"{name} is far from all others")
    reasons = pd.Series(np.select([values.isna(), is_outlier], choices, ""), values.index)
    reasons = reasons[reasons.ne("")]
    for reason, rows in reasons.groupby(reasons):
        log.warning(
            "%s in %s (%s), so %s is left out there.",
            *(reason, format_count(len(rows), "row"), format_list(participant_ids[rows.index], 3)),
            "the visit" if is_predictor else "whatever is adjusted for it",
        )
    return reasons
