"""Read the manual QC decisions of an output directory.

They are in decisions.tsv and in the files that the review page exports. Each export has a unique
name, and its rows record a timestamp and the rating that they replace.

A pass applies to a scan's contents, and becomes stale when the checksum changes. Exported rows
include the checksum. For a manually written row, `preprocess` records the checksum before it
reprocesses the scan, and writes it to the `passed_checksum` column of scans.tsv.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from neurodx.derivatives import (
    DECISION_FILES,
    DECISIONS,
    LONGITUDINAL_DIRECTORY,
    MISSING,
    SCANS,
    VISITS,
)
from neurodx.errors import InputError
from neurodx.formatting import format_list
from neurodx.table_text import read_rows

log = logging.getLogger("neurodx")
PASS, FAIL = "pass", "fail"
EXPORT_COLUMNS = ("checksum", "decided_at", "replaces")
MAX_BYTES = 50_000_000


@dataclass(frozen=True)
class QcDecision:
    scan_id: str
    # PASS or FAIL, or empty where the review page cleared a decision.
    rating: str
    # The checksum of the reviewed scan. Empty if the row has none.
    checksum: str
    # The file and line number, for messages.
    location: str
    # Exported rows only: an ISO 8601 timestamp in UTC, and the rating that the page displayed.
    decided_at: str
    replaces: str

    def is_stale(self, checksum: str, passed_checksum: str) -> bool:
        reviewed_checksum = self.checksum or passed_checksum
        return (
            self.rating == PASS
            and bool(reviewed_checksum and checksum)
            and reviewed_checksum != checksum
        )


def read_decisions(output_directory: Path) -> dict[str, QcDecision]:
    """Return the merged decision of each scan, by its case-folded id."""
    by_scan = defaultdict(list)
    for path in sorted(output_directory.glob("decisions*.tsv")):
        if DECISION_FILES.fullmatch(path.name):
            for decision in _read_decision_file(path):
                by_scan[decision.scan_id.casefold()].append(decision)
    merged = {key: _merge_decisions(decisions) for key, decisions in by_scan.items()}
    return {key: decision for key, decision in merged.items() if decision.rating}


def _read_decision_file(path: Path) -> list[QcDecision]:
    decisions = []
    for line, row in read_qc_rows(path, ("scan_id", "decision")):
        location, rating = f"{path}, line {line}", row["decision"].casefold()
        if rating not in (PASS, FAIL, ""):
            raise InputError(
                f"{location}: the decision is '{row['decision']}'. Write pass or fail."
            )
        checksum, decided_at, replaces = (row.get(name, "").casefold() for name in EXPORT_COLUMNS)
        if row["scan_id"] and (rating or decided_at):
            decisions.append(
                QcDecision(row["scan_id"], rating, checksum, location, decided_at, replaces)
            )
    return decisions


def _merge_decisions(decisions: list[QcDecision]) -> QcDecision:
    """Return the latest exported decision, unless a manual one was unknown to the review page."""
    manual = [decision for decision in decisions if not decision.decided_at]
    exported = sorted((item for item in decisions if item.decided_at), key=attrgetter("decided_at"))
    for decision in manual:
        if decision.rating != manual[0].rating:
            raise InputError(
                f"{decision.location}: {decision.scan_id} is both passed and failed "
                f"(see {manual[0].location}). Keep one."
            )
    seen_ratings = {
        rating for decision in exported for rating in (decision.replaces, exported[-1].rating)
    }
    if manual and manual[0].rating not in seen_ratings:
        chosen = max(reversed(manual), key=lambda decision: bool(decision.checksum))
    else:
        chosen = exported[-1]
    replaced_ratings = {chosen.rating, "", *(decision.replaces for decision in exported)}
    for other in (decision for decision in exported if decision.rating not in replaced_ratings):
        log.warning(
            "%s has two decisions: %s (%s) overrules %s (%s).",
            chosen.scan_id,
            chosen.rating or "none",
            chosen.location,
            other.rating,
            other.location,
        )
    return chosen


def load_valid_qc_decisions(output_directory: Path) -> dict[str, str]:
    """Return PASS or FAIL by case-folded scan id. Warn of stale decisions and unknown ids."""
    decisions = read_decisions(output_directory)
    if decisions and (output_directory / SCANS).is_file():
        scans = {
            row["scan_id"].casefold(): row
            for _, row in read_qc_rows(output_directory / SCANS, ("scan_id",))
        }
        if (visits := output_directory / LONGITUDINAL_DIRECTORY / VISITS).is_file():
            rows = read_qc_rows(visits, ("series_id",))
            scans |= {row["series_id"].casefold(): row for _, row in rows}
        if unknown := [entry.scan_id for key, entry in decisions.items() if key not in scans]:
            log.warning(
                "%s names scans that are not there: %s.",
                output_directory / DECISIONS,
                format_list(unknown, 3),
            )
        stale_ids = [key for key in decisions if _is_stale(decisions[key], scans.get(key, {}))]
        if stale_ids:
            log.warning(
                "%s", format_stale_warning([decisions.pop(key).scan_id for key in stale_ids])
            )
    return {key: decision.rating for key, decision in decisions.items()}


def format_stale_warning(scan_ids: list[str]) -> str:
    return (
        f"Replaced since they were passed in {DECISIONS}, so no longer passed: "
        f"{format_list(scan_ids, 5)}. Pass them again in the report, or give each line the column "
        f"checksum, from {SCANS}."
    )


def _is_stale(decision: QcDecision, scan: Mapping[str, str]) -> bool:
    return decision.is_stale(scan.get("checksum", ""), scan.get("passed_checksum", ""))


def read_qc_rows(path: Path, required_columns: tuple[str, ...]) -> list[tuple[int, dict[str, str]]]:
    """Return (line number, row) pairs. Unlike a study's table, a row may omit cells."""

    def get_names(cells: list[str]) -> list[str]:
        return [_normalize_column_name(name, required_columns) for name in cells]

    def is_header(cells: list[str]) -> bool:
        return set(required_columns) <= set(get_names(cells))

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB. Give one line for each scan.")
    header, rows = read_rows(path, is_header)
    if header == []:
        raise InputError(f"{path} needs the columns {' and '.join(required_columns)}.")
    return [(row.stop, _build_row(get_names(header or []), row.cells)) for row in rows]


def _normalize_column_name(name: str, required_columns: tuple[str, ...]) -> str:
    key = re.sub(r"[ -]", "_", name.strip("# \xa0\ufeff").casefold()).replace("scanid", "scan_id")
    return key if key in (*required_columns, *EXPORT_COLUMNS) else name.strip()


def _build_row(header: list[str], cells: list[str]) -> dict[str, str]:
    # An editor may have replaced tabs with spaces.
    cells = cells[0].split() if len(cells) == 1 else cells
    values = ("" if cell.strip() == MISSING else cell.strip() for cell in cells)
    return dict.fromkeys(header, "") | dict(zip(header, values, strict=False))
