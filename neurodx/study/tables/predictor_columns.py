"""The clinical columns of --predictors: their tables, and their validation."""

import logging
import re
from collections.abc import Callable, Collection

import pandas as pd

from neurodx.errors import InputError
from neurodx.study.covariates.terms import MIN_LEVEL_SIZE
from neurodx.study.data.categories import normalize_values
from neurodx.study.data.target import Target
from neurodx.study.tables.feature_columns import check_leakage
from neurodx.study.tables.feature_tables import FeatureTable
from neurodx.study.tables.io.table import Table

log = logging.getLogger("neurodx")
_CLINICAL_SCORE = re.compile(
    r"(?<![a-z])(mmse|mmscore|moca|mcatot|cdr|adas|updrs|np\dtot|upsit|ravlt|panss|ace-?(3|iii))",
    re.IGNORECASE,
)


def is_clinical_score(column: str) -> bool:
    """Return whether `column` has the name of a common rating scale."""
    return bool(_CLINICAL_SCORE.search(column.rpartition(":")[2]))


def move_predictor_tables(
    tables: list[FeatureTable],
    sheets: list[Table],
    columns: Collection[str],
    has_features: Callable[[FeatureTable], bool],
) -> tuple[list[FeatureTable], list[Table]]:
    """Return the tables and sheets, taking a table with `columns` and no features as a sheet."""
    moved = [
        source
        for source in tables
        if any(map(source.table.find_column, columns))
        and not (source.from_directory or has_features(source))
    ]
    if len(moved) == len(tables):
        return tables, sheets
    for source in moved:
        log.info("%s has predictors and no features, so it is read as a label sheet.", source.path)
    remaining = [source for source in tables if source not in moved]
    return remaining, [*(source.table for source in moved), *sheets]


def check_predictors(values: pd.DataFrame, labels: pd.Series, target: Target, y: pd.Series) -> None:
    """Raise InputError if a column of `values` is constant, is mostly ids, or leaks the target."""
    for name, column in values.items():
        if column.nunique() < 2:
            raise InputError(f"--predictors names '{name}', which is the same in every row.")
        level_sizes = column.map(column.value_counts())
        if column.dtype.kind != "f" and level_sizes.lt(MIN_LEVEL_SIZE).mean() > 0.5:
            raise InputError(
                f"--predictors names '{name}', most of whose categories have under "
                f"{MIN_LEVEL_SIZE} rows. Give a column of numbers, or pool its categories."
            )
    if not values.empty:
        design = pd.get_dummies(values, prefix_sep="=", dtype=float)
        keys, advice = normalize_values(labels), "remove it from --predictors"
        check_leakage(design, keys, target, y.to_numpy(), "--predictors", advice)
