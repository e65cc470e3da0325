"""Reduce rows to one value for each participant and feature: a mean, or an annual slope."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.study.data.dataset import Dataset


@dataclass(frozen=True)
class Slopes:
    """Each participant's least-squares line on time. The arrays are participants x features."""

    # Each participant's first row, with `x` replaced by their annual slopes, or NaN.
    dataset: Dataset
    # The first observed value, and the time from it to the last.
    baseline: NDArray
    follow_up_years: NDArray
    # The sums of squares of the centred times and of the residuals. These three arrays are 0
    # where there is no slope.
    time_squares: NDArray
    residual_squares: NDArray
    residual_df: NDArray


def compute_participant_means(rows: Dataset) -> Dataset:
    """Average each participant's rows that have the same target value as their first row."""
    is_first = _find_first_rows(rows, rows.row_index)
    first_y = pd.Series(rows.y[is_first], rows.participant[is_first])
    matches_first = rows.y == first_y.loc[rows.participant].to_numpy()
    means = pd.DataFrame(rows.x[matches_first]).groupby(rows.participant[matches_first]).mean()
    return replace(rows.select_rows(is_first), x=means.loc[rows.participant[is_first]].to_numpy())


def compute_visit_means(x: NDArray, participant: NDArray, years: NDArray) -> pd.DataFrame:
    """Average the rows of `x` by the sorted index (participant, years), omitting unknown times."""
    return pd.DataFrame(x).groupby([participant, years]).mean()


def compute_annual_slopes(rows: Dataset, years: NDArray) -> Slopes:
    """Regress each participant's features on `years`, keeping the first visit's covariates."""
    visits = compute_visit_means(rows.x, rows.participant, years)
    participant, visit_years = (visits.index.get_level_values(level) for level in (0, 1))
    identifiers, starts, inverse = np.unique(participant, return_index=True, return_inverse=True)
    is_observed = visits.notna().to_numpy()
    counts = np.add.reduceat(is_observed, starts, dtype=int)

    def center_visits(values: NDArray) -> NDArray:
        means = np.add.reduceat(np.nan_to_num(values), starts) / np.maximum(counts, 1)
        return np.nan_to_num(values - means[inverse])

    baseline = visits.groupby(level=0).first().to_numpy()
    times = np.where(is_observed, visit_years.to_numpy()[:, None], np.nan)
    follow_up_years = np.fmax.reduceat(times, starts) - np.fmin.reduceat(times, starts)
    # Subtracting the baseline first makes the slope of a constant exactly 0.
    times, changes = center_visits(times), center_visits(visits.to_numpy() - baseline[inverse])
    time_squares = np.add.reduceat(times**2, starts)
    has_slope = time_squares > 1e-9
    slopes = np.add.reduceat(times * changes, starts) / np.where(has_slope, time_squares, np.nan)
    residual_squares = np.add.reduceat(
        np.nan_to_num(changes - slopes[inverse] * times) ** 2, starts
    )

    is_included = np.isin(rows.participant, identifiers[has_slope.any(axis=1)])
    dataset = rows.select_rows(_find_first_rows(rows, years) & is_included)
    order = np.searchsorted(identifiers, dataset.participant)
    return Slopes(
        replace(dataset, x=slopes[order]),
        baseline[order],
        follow_up_years[order],
        (time_squares * has_slope)[order],
        residual_squares[order],
        ((counts - 2) * has_slope)[order],
    )


def group_equal_columns(matrix: NDArray, is_selected: NDArray[np.bool_]) -> list[list[int]]:
    """Partition the indices of the selected columns of `matrix` into sets of equal columns."""
    groups = defaultdict(list)
    for column in np.flatnonzero(is_selected).tolist():
        groups[matrix[:, column].tobytes()].append(column)
    return list(groups.values())


def _find_first_rows(rows: Dataset, order: NDArray) -> NDArray[np.bool_]:
    is_first = pd.Series(order).fillna(np.inf).groupby(rows.participant).idxmin()
    return np.isin(np.arange(len(order)), is_first)
