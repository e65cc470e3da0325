"""The status of each participant's series: the T1 scans that `--longitudinal` measures together.

A series is derived from the manifest, and is represented as a scan of the modality SERIES, so that
it has a record, a lock and a QC decision like any scan.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from neurodx.derivatives import FAILED, PENDING, REVIEW, SERIES, T1, format_series_id
from neurodx.scans.identity import compute_short_hash
from neurodx.scans.models import Scan
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.manifest import PipelineSpecification
from neurodx.workflows.store.products import LONGITUDINAL, Dependency
from neurodx.workflows.store.qc_decisions import apply_decisions, try_read_decisions
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus, resolve_status

MAX_VISITS = 40
PROTOCOL_KEYS = ("scanner", "field_strength", "site")


def get_protocol(scan: Scan) -> dict[str, str]:
    return {key: scan.metadata[key] for key in PROTOCOL_KEYS if key in scan.metadata}


def get_visit_label(scan: Scan) -> str:
    """Return what distinguishes a scan within its series, such as ses-m12."""
    return scan.scan_id.removeprefix(f"{scan.participant_id}_")


def format_frame_suffix(scan: Scan) -> str:
    """Return the suffix of the series's image of one visit."""
    return f"{get_visit_label(scan)}.jpg"


def build_series_scan(visits: Sequence[Scan]) -> Scan:
    participant_id = visits[0].participant_id
    return Scan(
        scan_id=format_series_id(participant_id),
        participant_id=participant_id,
        session_id="",
        source=f"the visits of {participant_id}",
        root="",
        path="",
        stat_fingerprint=compute_short_hash([get_protocol(scan) for scan in visits]),
        modality=SERIES,
        problem=f"are {len(visits)}, and the limit is {MAX_VISITS}. Exclude some of them."
        if len(visits) > MAX_VISITS
        else "",
    )


def complete_summary(
    output_directory: DerivativesDirectory,
    summary: RunSummary,
    specification: PipelineSpecification,
) -> RunSummary:
    """Return `summary` with its QC decisions, and each participant's series of T1 scans."""
    decisions = try_read_decisions(output_directory)
    outcomes = apply_decisions(output_directory, summary.outcomes, decisions)
    by_participant = defaultdict(list)
    for outcome in outcomes:
        if specification.longitudinal and outcome.scan.modality == T1 and outcome.status != FAILED:
            by_participant[outcome.scan.participant_id].append(outcome)
    series = [
        _resolve_series(output_directory, visits, specification)
        for visits in by_participant.values()
        if len(visits) > 1
    ]
    return replace(
        summary, outcomes=outcomes, series=apply_decisions(output_directory, series, decisions)
    )


def _resolve_series(
    output_directory: DerivativesDirectory,
    visits: Sequence[ScanStatus],
    specification: PipelineSpecification,
) -> ScanStatus:
    scan = build_series_scan([visit.scan for visit in visits])
    dependencies = tuple(Dependency(v.scan, v.result, v.rated_status) for v in visits if v.result)
    if len(dependencies) < len(visits) and not scan.problem:
        return ScanStatus(scan, PENDING)
    cache_key = LONGITUDINAL.compute_cache_key(specification, scan, dependencies)
    outcome = resolve_status(scan, cache_key, output_directory.read_result(scan))
    return replace(outcome, dependencies=dependencies)


def iter_longitudinal_visits(summary: RunSummary) -> Iterator[tuple[ScanStatus, ScanStatus | None]]:
    """Yield each measured T1 with its series, which is None for a participant's only visit."""
    by_participant = {series.scan.participant_id: series for series in summary.series}
    for outcome in summary.outcomes:
        if outcome.is_measured and outcome.scan.modality == T1:
            yield outcome, by_participant.get(outcome.scan.participant_id)


def get_longitudinal_outcome(visit: ScanStatus, series: ScanStatus | None) -> ScanStatus | None:
    """Return `visit` with the values that its series measured, or None if there are none."""
    if series is None:
        return visit
    stored = series.visits.get(visit.scan.scan_id)
    if not (stored and visit.result) or stored["status"] == FAILED:
        return None
    return replace(
        visit,
        status=REVIEW if stored["status"] == REVIEW else visit.status,
        result=replace(visit.result, values=stored["values"], supplements=stored["supplements"]),
        missing_supplements=(),
    )
