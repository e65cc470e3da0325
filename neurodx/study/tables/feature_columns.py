"""The selection of a table's feature columns, and the detection of target leakage."""

import logging
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.formatting import format_list
from neurodx.study.data.columns import NOT_FOR_TRAINING, is_reserved, normalize_column_name
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.tables.io.table import Table
from neurodx.study.tables.schema.measures import is_quality_count

log = logging.getLogger("neurodx")
# With fewer rows, a real measure may be consecutive integers or separate the classes by chance.
MIN_ROW_COUNT = 10
# A column still counts as a copy of the target if this fraction of its rows, or one row, differs.
MISMATCH_TOLERANCE = 0.03
LEAKAGE_CORRELATION, WARNING_CORRELATION = 0.999, 0.97
NOT_SELECTED_REASON = "not chosen by --features"


def split_patterns(patterns: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """Split `patterns` at each comma that is neither in brackets nor in a column's name."""
    names = [name for table in tables for name in table.cells if "," in name]
    result = []
    for pattern in patterns:
        parts = re.split(r",(?![^\[]*\])", pattern)
        while parts:
            for count in range(len(parts), 0, -1):
                joined = ",".join(parts[:count]).strip()
                if any(matches_patterns(name, [joined.removeprefix("!")]) for name in names):
                    break
            result.append(joined)
            parts = parts[count:]
    return list(filter(None, result))


def classify_columns(
    table: Table, patterns: Sequence[str], named: Collection[str]
) -> dict[str, str]:
    """Return why each column is not a feature, or "". `named` are the columns used by options."""
    if table.find_column(NOT_FOR_TRAINING):
        raise InputError(
            f"{table.path} was adjusted with every row's label in the model, so a study of it "
            "would leak. Give the original table, with --adjust."
        )
    named_keys, indices = set(map(normalize_column_name, named)), _find_index_columns(table)
    include_patterns = [pattern for pattern in patterns if not pattern.startswith("!")] or ["*"]
    exclude_patterns = [pattern[1:] for pattern in patterns if pattern.startswith("!")]

    def get_exclusion_reason(name: str) -> str:
        is_named = normalize_column_name(name) in map(normalize_column_name, include_patterns)
        is_metadata = not is_named and (is_reserved(name) or name in indices)
        if is_metadata or normalize_column_name(name) in named_keys:
            return "describes the rows"
        if not is_named and is_quality_count(name):
            return "a quality count"
        if not matches_patterns(name, include_patterns) or matches_patterns(name, exclude_patterns):
            return NOT_SELECTED_REASON
        # `find_column` raises InputError for a duplicated column name.
        return "" if table.is_numeric(name) and table.find_column(name) else "text"

    return {name: get_exclusion_reason(name) for name in table.cells if name != table.id_column}


def matches_patterns(name: str, patterns: Sequence[str]) -> bool:
    return any(
        normalize_column_name(name) == normalize_column_name(pattern)
        or fnmatchcase(name.casefold(), pattern.casefold())
        for pattern in patterns
    )


def check_features(
    table: Table, features: pd.DataFrame, labels: pd.Series, target: Target, y: NDArray
) -> pd.Index:
    """Raise InputError if a column leaks the target. Return those missing in a whole class."""
    check_leakage(features, labels, target, y, str(table.path), "exclude it with --features '!{}'")
    groups = [rows for rows in target.get_group_masks(y).values() if rows.any()]
    return features.columns[np.any([features[rows].isna().all() for rows in groups], axis=0)]


def check_leakage(
    features: pd.DataFrame, labels: pd.Series, target: Target, y: NDArray, source: str, advice: str
) -> None:
    """Raise InputError if a column recodes the target, and warn if it nearly determines it.

    `advice` says how to omit a column, with {} for its name.
    """
    if isinstance(target, ContinuousTarget):
        is_leak, is_suspect = _detect_continuous_leakage(features, y)
        target_name, description = target.name, f"{target.name} is almost determined by"
    else:
        is_leak = _detect_target_leakage(features, labels.to_numpy())
        is_leak = is_leak | _detect_target_leakage(features, y)
        is_suspect = _detect_class_separation(features, y)
        target_name, description = "the diagnosis", "the classes hardly overlap in"
    if len(names := features.columns[is_leak]):
        raise InputError(
            f"{source}: {format_list(map(repr, names))} only recodes {target_name}, which "
            f"would leak the target. Delete it, or {advice.format(names[0])}."
        )
    if len(features) >= 3 * MIN_ROW_COUNT and is_suspect.any():
        log.warning(
            "%s: %s %s. If %s was derived from it, %s.",
            *(source, description, format_list(features.columns[is_suspect]), target_name),
            advice.format("NAME"),
        )


def _detect_target_leakage(features: pd.DataFrame, labels: NDArray) -> NDArray[np.bool_]:
    """Mark the columns that are a function of `labels`, up to MISMATCH_TOLERANCE."""
    by_label = features.groupby(labels)
    medians, valid_counts = by_label.quantile(0.5, interpolation="lower"), by_label.count()
    is_mismatch = features.notna() & (features != medians.loc[labels].to_numpy())
    mismatches = is_mismatch.groupby(labels).sum()
    row_counts = valid_counts.sum()
    max_mismatches = np.maximum(MISMATCH_TOLERANCE * row_counts, 1)
    max_mismatches *= row_counts >= 2 * MIN_ROW_COUNT
    is_consistent = (mismatches.sum() <= max_mismatches) & (5 * mismatches <= valid_counts).all()
    varies = medians.min() < medians.max()
    return (is_consistent & varies & (row_counts >= 2 * len(valid_counts))).to_numpy()


def _detect_class_separation(features: pd.DataFrame, y: NDArray) -> NDArray[np.bool_]:
    """Mark the columns in which the trimmed ranges of two classes do not overlap."""
    by_class = features.groupby(y)
    low = by_class.quantile(MISMATCH_TOLERANCE, interpolation="higher")
    high = by_class.quantile(1 - MISMATCH_TOLERANCE, interpolation="lower")
    return ((high.min() < low.max()) & (features.count() >= MIN_ROW_COUNT)).to_numpy()


def _detect_continuous_leakage(features: pd.DataFrame, y: NDArray) -> tuple[NDArray, NDArray]:
    row_counts = features.count()
    with np.errstate(invalid="ignore", divide="ignore"):
        candidates = features.loc[:, row_counts >= MIN_ROW_COUNT]
        r = candidates.corrwith(pd.Series(y, features.index)).abs().reindex(features.columns)
    max_mismatches = np.maximum(MISMATCH_TOLERANCE * row_counts, 1)
    equal = features.eq(y, axis=0).sum() >= row_counts - max_mismatches
    is_leak = r.ge(LEAKAGE_CORRELATION) | (equal & r.gt(0.5))
    return is_leak.to_numpy(), r.ge(WARNING_CORRELATION).to_numpy()


def _find_index_columns(table: Table) -> list[str]:
    """Return the columns of consecutive integers from 0 or 1, and R's saved index X."""
    counts = table.cells.select_dtypes("integer")
    counts = counts.loc[:, counts.iloc[0].isin((0, 1)) | counts.columns.isin(("X", "X.1"))]
    if len(counts) < MIN_ROW_COUNT:
        return []
    steps = np.diff(counts.to_numpy(), axis=0)
    is_increasing = (steps > 0).all(axis=0) & counts.columns.isin(("X", "X.1"))
    return list(counts.columns[(steps == 1).all(axis=0) | is_increasing])
