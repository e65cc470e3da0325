"""Each participant's rate of change, and the table of the visits from which it is computed."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from neurodx import derivatives
from neurodx.decisions import FAIL, PASS
from neurodx.derivatives import FAILED, MISSING, OK, REVIEW, THICKNESS
from neurodx.errors import InputError
from neurodx.workflows.demographics import compute_visit_years
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus
from neurodx.workflows.store.series import get_longitudinal_outcome, iter_longitudinal_visits
from neurodx.workflows.store.tables import format_cell, format_numbers, format_tsv, get_ids

NO_TIMES_NOTE = (
    "A visit's time is unknown, or all are equal. Give --labels a sheet with each session's date, "
    "age or days_from_baseline."
)
RATE_DECIMALS = 4


def find_visit_years(summary: RunSummary) -> tuple[dict[str, float], str]:
    """Return the years since the first visit by scan id, and the note for those that are NaN."""
    scans = [visit.scan for visit, series in iter_longitudinal_visits(summary) if series]
    try:
        return (compute_visit_years(scans) if scans else {}), NO_TIMES_NOTE
    except InputError as error:
        return {}, str(error)


def compute_percent_per_year(years: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each column's least-squares slope as a percentage of its mean, without its NaNs.

    `years` are not negative. This is the symmetrised percent change (Reuter et al. 2012), which
    reversing time negates.
    """
    is_known = np.isfinite(values)
    values, times = np.where(is_known, values, 0), years[:, None] * is_known
    spans = times.max(axis=0) - times.min(axis=0, where=is_known, initial=np.inf)
    with np.errstate(invalid="ignore", divide="ignore"):
        centred = (times - times.sum(axis=0) / is_known.sum(axis=0)) * is_known
        means = values.sum(axis=0) / is_known.sum(axis=0)
        slopes = (centred * (values - means)).sum(axis=0) / np.square(centred).sum(axis=0)
        return np.where(spans > 0, 100 * slopes / means, np.nan)


def format_change_table(
    summary: RunSummary, names: Sequence[str], years: Mapping[str, float], no_times_note: str
) -> str:
    """Return a row for each measured series, from its visits that passed QC if two of them did."""
    rated_visits = defaultdict(list)
    for visit, series in iter_longitudinal_visits(summary):
        if series and (outcome := get_longitudinal_outcome(visit, series)):
            rated_visits[series.scan.participant_id].append((_rate_visit(visit, series), outcome))
    rows = []
    for participant_id, visits in rated_visits.items():
        passed = [outcome for status, outcome in visits if status == OK]
        usable = [outcome for status, outcome in visits if status != FAILED]
        has_interval = _compute_span(passed, years) > 0 or len(passed) == len(usable)
        selected = passed if has_interval else usable
        span, rates, note = _compute_span(selected, years), {}, ""
        if span > 0:
            times = np.array([years[outcome.scan.scan_id] for outcome in selected])
            values = np.array([_get_values(outcome, names) for outcome in selected])
            percents = compute_percent_per_year(times, values).round(RATE_DECIMALS) + 0.0
            rates = dict(zip(names, percents.tolist(), strict=True))
        else:
            note = no_times_note if len(selected) > 1 else "Fewer than two visits are usable."
        cells = [participant_id, OK if has_interval else REVIEW, str(len(selected))]
        cells += [_format_years(span or math.nan), format_cell(note)]
        rows.append(cells + format_numbers(rates, names))
    return format_tsv([*derivatives.CHANGE_COLUMNS, *names], rows)


def _rate_visit(visit: ScanStatus, series: ScanStatus) -> str:
    """Return the status of a visit's longitudinal row, after the decisions on it and its series."""
    if series.decision == FAIL:
        return FAILED
    is_flagged = series.visits[visit.scan.scan_id]["status"] == REVIEW and series.decision != PASS
    return REVIEW if is_flagged and visit.rated_status == OK else visit.rated_status


def _compute_span(visits: Sequence[ScanStatus], years: Mapping[str, float]) -> float:
    return float(np.ptp([years.get(visit.scan.scan_id, math.nan) for visit in visits] or 0))


def _get_values(visit: ScanStatus, names: Sequence[str]) -> list[float]:
    values = visit.values | (visit.get_supplement(THICKNESS) or {}).get("values", {})
    return [values.get(name, math.nan) for name in names]


def _format_years(years: float) -> str:
    return repr(round(years, 3)) if math.isfinite(years) else MISSING


def format_visits_table(summary: RunSummary, years: Mapping[str, float]) -> str:
    """Return a row for each visit of a series, with the result of the series's checks."""
    rows = []
    for visit, series in iter_longitudinal_visits(summary):
        if series is None:
            continue
        check = series.visits.get(visit.scan.scan_id, vars(series))
        cells = [
            series.scan.scan_id,
            check["status"],
            check["reason"],
            _format_years(years.get(visit.scan.scan_id, math.nan)),
            str(check.get("in_template", False)).lower(),
            *format_numbers(check, ["similarity"]),
            series.checksum,
            series.passed_checksum,
        ]
        rows.append(get_ids(visit.scan) + [format_cell(cell) for cell in cells])
    return format_tsv(derivatives.VISITS_COLUMNS, rows)
