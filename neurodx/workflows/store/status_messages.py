"""Format a bounded number of messages about the scans that failed or need review."""

import re
from collections import defaultdict
from collections.abc import Sequence

from neurodx.derivatives import SCANS
from neurodx.formatting import format_count, format_list
from neurodx.scans.models import Scan
from neurodx.workflows.store.scan_status import ScanStatus

# Up to this many scans get one line each. More are grouped by cause, in at most this many lines.
MAX_LINES = 10


def format_status_message(scan: Scan, status: str, reason: str) -> str:
    return f"{status}: {scan.source}: {reason}"


def group_by_cause(outcomes: Sequence[ScanStatus]) -> list[list[ScanStatus]]:
    """Group scans whose reasons differ only in numbers and paths, the largest group first."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.status, re.sub(r"\S*[\d/]\S*", "", outcome.reason)].append(outcome)
    return sorted(groups.values(), key=len, reverse=True)


def format_status_messages(outcomes: Sequence[ScanStatus]) -> list[str]:
    if len(outcomes) <= MAX_LINES:
        return [
            format_status_message(outcome.scan, outcome.status, outcome.reason)
            for outcome in outcomes
        ]
    groups = group_by_cause(outcomes)
    lines = [
        format_status_message(first.scan, first.status, first.reason)
        + (f" (and {format_count(len(others), 'other scan')} alike)" if others else "")
        for first, *others in groups[:MAX_LINES]
    ]
    remaining_count = sum(map(len, groups[MAX_LINES:]))
    remainder = f"... and {remaining_count:,} more. " if remaining_count else ""
    return [*lines, f"{remainder}{SCANS} lists them all."]


def describe_incomplete(outcomes: Sequence[ScanStatus]) -> list[str]:
    """Return a line for each table that lacks measured scans, and one for any outdated series."""
    missing = defaultdict(list)
    for outcome in outcomes:
        for table_name in outcome.missing_supplements:
            missing[table_name].append(outcome.scan.scan_id)
    lines = [f"{name} lacks {format_list(ids, 3)}." for name, ids in missing.items()]
    if outdated := [outcome.scan.scan_id for outcome in outcomes if outcome.is_outdated]:
        lines.append(f"The QC decisions changed after {format_list(outdated, 3)} was processed.")
    return [f"{line} Repeat the preprocess command." for line in lines]
