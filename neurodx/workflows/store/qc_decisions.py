"""Apply manual QC decisions to the scans of an output directory."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from neurodx.decisions import PASS, QcDecision, read_decisions
from neurodx.errors import InputError
from neurodx.scans.models import Scan
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.scan_status import ScanStatus

log = logging.getLogger("neurodx")
# By scan id, the previous checksum of each replaced scan that had a pass without a checksum.
APPROVED_CHECKSUMS_FILE = "passed.json"


def record_approved_checksums(
    output_directory: DerivativesDirectory, changed: Iterable[Scan]
) -> None:
    """Record the checksum that each manual pass refers to, before `changed` are reprocessed."""
    results = {
        scan.scan_id: result for scan in changed if (result := output_directory.read_result(scan))
    }
    recorded = _read_approved_checksums(output_directory)
    if not (results or recorded):
        return
    decisions = read_decisions(output_directory.path)
    approved_ids = {
        key
        for key, decision in decisions.items()
        if decision.rating == PASS and not decision.checksum
    }
    checksums = {scan_id: result.checksum for scan_id, result in results.items()} | recorded
    kept = {
        key: value for key, value in checksums.items() if value and key.casefold() in approved_ids
    }
    if kept != recorded:
        output_directory.write_state(APPROVED_CHECKSUMS_FILE, {"checksums": kept})


def try_read_decisions(output_directory: DerivativesDirectory) -> dict[str, QcDecision]:
    """Read the decisions. An invalid file only logs a warning, so the tables are still built."""
    try:
        return read_decisions(output_directory.path)
    except InputError as error:
        log.warning("Decisions are not shown: %s", error)
        return {}


def apply_decisions(
    output_directory: DerivativesDirectory,
    outcomes: Iterable[ScanStatus],
    decisions: dict[str, QcDecision],
) -> list[ScanStatus]:
    recorded = _read_approved_checksums(output_directory)

    def apply_decision(outcome: ScanStatus) -> ScanStatus:
        checksum = recorded.get(outcome.scan.scan_id, "")
        decision = decisions.get(outcome.scan.scan_id.casefold())
        is_stale = decision is not None and decision.is_stale(outcome.checksum, checksum)
        rating = decision.rating if decision and not is_stale else ""
        return replace(outcome, decision=rating, is_stale=is_stale, passed_checksum=checksum)

    return list(map(apply_decision, outcomes))


def _read_approved_checksums(output_directory: DerivativesDirectory) -> dict[str, str]:
    return dict((output_directory.read_state(APPROVED_CHECKSUMS_FILE) or {}).get("checksums", {}))
