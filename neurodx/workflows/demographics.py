"""The ages, sexes and times of scans, from their metadata and from `preprocess --labels`."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from neurodx.derivatives import ID_COLUMNS
from neurodx.errors import InputError
from neurodx.formatting import format_count
from neurodx.scans.metadata import extract_metadata
from neurodx.scans.models import VISIT_DATE, VISIT_YEARS, Scan
from neurodx.study.data.columns import DELAYS_IN_YEARS
from neurodx.study.settings import CohortSettings
from neurodx.study.tables.covariate_columns import read_covariate
from neurodx.study.tables.feature_tables import FeatureTable
from neurodx.study.tables.io.table import Table
from neurodx.study.tables.io.table_reader import read_table
from neurodx.study.tables.linkage.ids import parse_ids
from neurodx.study.tables.linkage.visits import compute_elapsed_years
from neurodx.study.tables.records import JoinedVisits

log = logging.getLogger("neurodx")


def _join_records(rows: Sequence[dict[str, Any]], label_paths: Sequence[Path]) -> JoinedVisits:
    table = Table(Path("INPUT"), pd.DataFrame(rows), "participant_id", ".", frozenset())
    source = FeatureTable("scans", table, parse_ids(table), {}, False, None)
    return JoinedVisits([source], list(map(read_table, label_paths)), CohortSettings(), {})


def _get_ids(scan: Scan) -> dict[str, Any]:
    return {name: getattr(scan, name) for name in ID_COLUMNS}


def add_demographics(
    scans: Sequence[Scan], label_paths: Sequence[Path], *, with_times: bool = False
) -> list[Scan]:
    """Join the tables to `scans` by a study's rules. Their ages and sexes override the headers'."""
    rows = [_get_ids(scan) | {"date": scan.metadata.get("date")} for scan in scans]
    records = _join_records(rows, label_paths)
    roles = ("age", "date", *DELAYS_IN_YEARS) if with_times else ("age",)
    if not any(sheet.table.find_role(role) for sheet in records.sheets for role in roles):
        alternatives = ", or of times, such as date or days_from_baseline" if with_times else ""
        raise InputError(
            f"--labels: {label_paths[0]} has no column of ages, such as age{alternatives}."
        )
    times = _read_visit_times(records) if with_times else pd.DataFrame(index=records.ids.index)
    values = times.assign(
        **{
            name: read_covariate(records, name)
            for name in ("age", "sex")
            if records.find_columns(name)
        }
    )
    if "age" in values:
        scan_count = format_count(len(scans), "scan")
        log.info("--labels gives the age of %d of %s.", values["age"].count(), scan_count)
    return [
        replace(
            scan,
            metadata=scan.metadata
            | extract_metadata(row)
            | {name: row[name] for name in times if pd.notna(row[name])},
        )
        for scan, row in zip(scans, values.to_dict("records"), strict=True)
    ]


def _read_visit_times(records: JoinedVisits) -> pd.DataFrame:
    """Return as text each record's years since baseline, and its date if its scan has none."""
    years = pd.Series(math.nan, records.ids.index)
    for name, unit in DELAYS_IN_YEARS.items():
        if records.find_columns(name):
            delays = records.resolve_column(name, numeric=True, same_visit=True)["value"]
            years = years.fillna(delays * unit)
    return pd.DataFrame(
        {
            VISIT_DATE: records.dates.dt.strftime("%Y-%m-%d").mask(
                records.reindex_to_visits(0, records.tables[0].dates).notna()
            ),
            VISIT_YEARS: years.map("{:.4f}".format, na_action="ignore"),
        }
    )


def compute_visit_years(scans: Sequence[Scan]) -> dict[str, float]:
    """Return by scan id the years since the participant's first scan, as a study finds them."""
    rows = [
        _get_ids(scan)
        | {"date": scan.metadata.get("date") or scan.metadata.get(VISIT_DATE)}
        | {name: float(scan.metadata.get(name, math.nan)) for name in ("age", VISIT_YEARS)}
        for scan in scans
    ]
    records = _join_records(rows, ())
    years = compute_elapsed_years(records, records.ids.index)
    return dict(zip(records.ids["scan_id"], years, strict=True))
