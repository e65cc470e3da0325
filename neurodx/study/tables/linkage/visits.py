"""The times and the order of a participant's visits, from the most precise source available."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list
from neurodx.study.data.categories import get_age_unit_years
from neurodx.study.data.columns import DELAYS_IN_YEARS
from neurodx.study.tables.linkage.ids import BASELINE_SESSIONS
from neurodx.study.tables.records import JoinedVisits
from neurodx.study.tables.sheets import DAYS_PER_YEAR

# Patterns of normalised session names, in chronological order. Numbered sessions sort at the empty
# pattern. The last are PPMI's withdrawal and start of therapy, and ADNI's fourth phase.
_STAGES = (
    *(
        "sc|scr|screen(ing)?",
        "scmri",
        r"bl|base(line)?|init(ial)?|pre[a-z]*\d*|test|before|first",
        "",
    ),
    *(r"(post[a-z]*|retest|rescan|after|followup|fup?|second)\d*", "pw", "st"),
    *("4sc", "4bl", "4init", r"4m\d+"),
)
_NUMBERED = _STAGES.index("")
TOO_FEW_LONGITUDINAL_MESSAGE = (
    "--visits all compares rates of change, and too few people of some group have two "
    "visits at known times. Add dates, ages or sessions such as m12, or drop the option."
)
# The assumed resolution of a time that is inferred from a session's name.
SCHEDULE_RESOLUTION_YEARS = 0.25
# Rounded times attenuate a slope. A larger expected attenuation is refused.
MAX_ATTENUATION = 0.1
_MONTHS_PER_UNIT = {"m|mo|months?": 1, "y|yr|years?": 12, "w|wk|weeks?": 0.23, "d|days?": 1 / 30.44}


@dataclass(frozen=True)
class TimeSource:
    description: str
    # For each record, from any origin.
    years: pd.Series
    # The step to which it is rounded.
    resolution_years: float


def get_time_sources(records: JoinedVisits) -> list[TimeSource]:
    """Return the records' dates, delays from baseline and ages, as far as they are known."""
    dates = records.dates
    resolution = 1 / 12 if dates.dropna().dt.day.eq(1).all() else 1 / DAYS_PER_YEAR
    years = (dates - pd.Timestamp(0)).dt.days / DAYS_PER_YEAR
    sources = [TimeSource("the dates", years, resolution)]
    for name in (*DELAYS_IN_YEARS, "age"):
        with suppress(InputError):  # An unreadable age is reported with the covariates.
            if columns := records.find_columns(name):
                resolved = records.resolve_column(name, numeric=True, same_visit=name != "age")
                values = resolved["value"]
                unit = DELAYS_IN_YEARS.get(name) or get_age_unit_years(values)
                description = (
                    f"the column {format_list(map(repr, dict.fromkeys(columns.values())))}"
                )
                sources.append(TimeSource(description, values * unit, _find_step(values) * unit))
    return sources


def compute_elapsed_years(records: JoinedVisits, index: pd.Index) -> pd.Series:
    """Return the years since each participant's first row in `index`, or NaN.

    A participant's times come from the most precise source that has all their rows, and that
    differs between them.
    """
    ids = records.ids.loc[index]
    participant, sessions = ids["person"], ids["session"]
    schedule = _get_schedule(sessions)
    visit_counts = sessions.fillna(index.to_series()).groupby(participant).nunique()
    years, rounding_variances = pd.Series(np.nan, index=index), dict[str, float]()
    sources = [*get_time_sources(records), schedule]
    for source in sorted(sources, key=lambda source: source.resolution_years):
        times = source.years.loc[index].astype(float)
        is_usable = (times.notna() & years.isna()).groupby(participant).transform("all")
        elapsed = (times - times.groupby(participant).transform("min"))[is_usable]
        spans = elapsed.groupby(participant).max()
        if not (longitudinal_ids := spans.index[spans > 0]).size:
            continue
        years = years.fillna(elapsed.where(participant.isin(longitudinal_ids)))
        sample = format_count(len(longitudinal_ids), "person")
        records.record_inference(f"Times come from {source.description}, for {sample}.")
        if source is not schedule:
            # Include spans of 0, which show visits closer together than the resolution.
            spans = spans[visit_counts.loc[spans.index] > 1]
            variance = min(source.resolution_years**2 / 6, spans.var(ddof=0))
            rounding_variances[source.description] = variance * len(spans)
    squared_spans = (years.groupby(participant).max() ** 2).sum()
    if sum(rounding_variances.values()) > MAX_ATTENUATION * squared_spans:
        raise InputError(
            f"The times in {max(rounding_variances, key=rounding_variances.__getitem__)} are "
            "rounded too coarsely for visits this close, so rates of change would be too low. Add "
            "dates, a column such as days_from_baseline, or sessions such as m06."
        )
    return years


def sort_visits(records: JoinedVisits, index: pd.Index) -> pd.Index:
    """Return `index` in an order that is chronological within each participant."""
    participant, times = records.ids.loc[index, "person"], {}
    sources = [*get_time_sources(records), _get_schedule(records.ids["session"])]
    for rank, source in enumerate(sorted(sources, key=lambda source: source.resolution_years)):
        years = source.years.loc[index].astype(float)
        times[rank] = years.where(years.notna().groupby(participant).transform("all"))
    return pd.DataFrame(times).sort_values(list(times)).index


def _get_schedule(sessions: pd.Series) -> TimeSource:
    years = sessions.map(parse_session_months, na_action="ignore") / 12
    return TimeSource("the sessions' names", years, SCHEDULE_RESOLUTION_YEARS)


def parse_session_months(session: str) -> float:
    """Return the months from baseline that a session's key gives, or NaN."""
    for unit, months in _MONTHS_PER_UNIT.items():
        if match := re.fullmatch(rf"(?:{unit})(\d+)|(\d+)(?:{unit})", session):
            return months * float(match[1] or match[2])
    return 0.0 if session in BASELINE_SESSIONS else np.nan


def _find_step(values: pd.Series) -> float:
    """Return the largest of 1, 0.5 and 0.1 that divides all `values`, or else 0.01."""
    known = values.dropna().to_numpy()
    steps = (s for s in (1, 0.5, 0.1) if np.allclose(known / s, np.round(known / s), rtol=0))
    return next(steps, 0.01)


def find_later_visits(
    records: JoinedVisits, included: pd.Index, modalities: pd.Series
) -> pd.Series:
    """Mark all but each participant's first visit. Of its repeated scans, one is kept."""
    ids = records.ids.loc[included]
    ids = first = ids[ids["person"].duplicated(keep=False)]
    if ids.empty:
        return pd.Series(dtype=bool)
    for source in get_time_sources(records):
        first = _select_minimum_rows(first, source.years)
    session_sets = first.dropna(subset="session").groupby("person")["session"].agg(frozenset)
    earliest = session_sets.map(_find_earliest_session)
    same_day = records.dates.loc[first.index].notna().groupby(first["person"]).all()
    if len(unknown := earliest.index[earliest.isna() & ~same_day.loc[earliest.index]]):
        rows = first[first["person"] == unknown[0]]
        sessions = format_list(rows["session_id"].dropna().unique())
        raise InputError(
            f"Cannot determine which visit came first for {format_count(len(unknown), 'person')}, "
            f"such as {sessions} of {rows['name'].iloc[0]}. Add a column of dates or ages, choose "
            "with --where session_id=NAME, or use --visits all."
        )
    expected_session = first["person"].map(earliest)
    first = first[expected_session.isna() | first["session"].eq(expected_session)]
    scans = first["scan_id"].dropna().astype(str)
    first = _select_minimum_rows(first, -modalities.loc[scans.index])
    numbered = scans.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
    first = _select_minimum_rows(first, numbered.rank(method="dense"))
    return pd.Series(~ids.index.isin(first.index), index=ids.index)


def _select_minimum_rows(ids: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """Keep each participant's rows with the minimum of `values`, or all if any value is missing."""
    values = values.reindex(ids.index)
    unknown = values.isna().groupby(ids["person"]).transform("any")
    return ids[unknown | values.eq(values.groupby(ids["person"]).transform("min"))]


@cache
def _find_earliest_session(sessions: frozenset[str]) -> str | None:
    sort_keys = sorted((_get_session_sort_key(name), name) for name in sessions)
    (stage, series, _), name = sort_keys[0]
    # Only sessions of one series are ordered: v01 and v02, but not on and off.
    stage_series = {other[1] for other, _ in sort_keys if other[0] == stage}
    is_unnumbered = stage == _NUMBERED and not re.search(r"#", series)
    has_unordered = any(other[0] == _NUMBERED and "#" not in other[1] for other, _ in sort_keys)
    is_ambiguous = len(stage_series) > 1 or (
        len(sort_keys) > 1 and (is_unnumbered or (has_unordered and stage >= _NUMBERED))
    )
    return None if is_ambiguous else name


def _get_session_sort_key(session: str) -> tuple[int, str, tuple[float, ...]]:
    """Return a session's index into _STAGES, its series, and its position in that series."""
    stages = (index for index, pattern in enumerate(_STAGES) if re.fullmatch(pattern, session))
    stage, numbers = next(stages, _NUMBERED), tuple(map(float, re.findall(r"\d+", session)))
    if stage != _NUMBERED:
        return stage, re.sub(r"\d+", "", session), numbers
    if not np.isnan(months := parse_session_months(session)):
        return stage, "# months", (months,)
    if re.fullmatch(r"[vr]\d+", session):  # PPMI's remote visits follow those of their number.
        return stage, "v#", (*numbers, session[0] == "r")
    if re.fullmatch("[a-e]", session):
        return stage, "# letter", (ord(session),)
    return stage, re.sub(r"\d+", "#", session), numbers
