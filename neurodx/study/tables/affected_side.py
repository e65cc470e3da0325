"""The side of the body that a disease affects, for participants with and without one."""

import hashlib

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.errors import InputError
from neurodx.study.data.categories import is_numeric_code, normalize_values
from neurodx.study.data.columns import normalize_column_name
from neurodx.study.tables.records import JoinedVisits

# The key, among the covariates of `predict`, of whether a row's side was assigned at random.
ASSIGNED_SIDE = "affected side is assigned"
_NO_SIDE = ("both", "b", "bilateral", "symmetric", "symmetrical", "equal", "none", "unknown", "-")
# By normalised value, whether the right side is affected.
_IS_RIGHT = {"l": 0.0, "left": 0.0, "r": 1.0, "right": 1.0} | dict.fromkeys(_NO_SIDE, np.nan)
# The numeric codes of known columns, by their keys. DOMSIDE is PPMI's.
_CODES = {"domside": {"1": 0.0, "2": 1.0, "3": np.nan}}


def read_affected_sides(records: JoinedVisits, participant: pd.Series) -> pd.Series:
    """Return 1 for right, 0 for left or NaN, for the records that index `participant`.

    A side that is given at any visit applies to all of the participant's records.
    """
    column = records.settings.affected_side or ""
    cells = records.resolve_column(column).loc[participant.index].dropna(subset="value")
    keys = normalize_values(cells["value"]).replace(r"[ _-]sided?$", "", regex=True)
    known = _IS_RIGHT | _CODES.get(normalize_column_name(column), {})
    for record in keys.index[~keys.isin(known)][:1]:
        cause = "That is not a side."
        if is_numeric_code(keys)[record]:
            cause = "Numeric codes for sides differ between studies."
        raise InputError(
            "{file}, row {row}, column '{column}' holds {value!r}. ".format(
                column=column, **cells.loc[record]
            )
            + f"{cause} For --affected-side, write left, right, both or nothing."
        )
    sides = keys.map(known).astype(float).reindex(participant.index).groupby(participant)
    for record in participant.index[sides.transform("nunique") > 1][:1]:
        raise InputError(
            f"{records.ids.at[record, 'participant_id']} is both left and right in '{column}'. "
            "--affected-side takes one side for each participant, such as that of onset."
        )
    return sides.transform("first")


def assign_missing_sides(
    is_right: pd.Series, participant: pd.Series, right_proportion: float, seed: int
) -> NDArray[np.bool_]:
    """Fill `is_right` with Bernoulli draws, each seeded by `seed` and a `participant` key alone.

    The hemispheres are then swapped equally often with and without a side, so swapping does not
    reveal the diagnosis. A participant's draw is the same in training and in any prediction.
    """
    keys = participant.str.replace("_", "")
    digests = (hashlib.sha256(f"{seed} {key}".encode()).digest() for key in keys)
    uniform = np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
    return np.where(is_right.isna(), uniform < right_proportion, is_right.eq(1))
