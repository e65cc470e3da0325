"""Derive the status of each scan (ok, review, failed or pending) from its stored record."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from neurodx.decisions import FAIL, PASS
from neurodx.derivatives import FAILED, OK, PENDING, PET, REVIEW, SERIES, T1, THICKNESS
from neurodx.formatting import format_count
from neurodx.scans.models import Scan, SkippedSource
from neurodx.workflows.store import pairing
from neurodx.workflows.store.manifest import (
    Manifest,
    PipelineSpecification,
    ScanRecord,
    get_version,
)
from neurodx.workflows.store.products import UPTAKE, VOLUMES, Dependency

ResultReader = Callable[[Scan], ScanRecord | None]


@dataclass(frozen=True)
class ScanStatus:
    """The current state of one scan."""

    scan: Scan
    status: str
    reason: str = ""
    # The stored record, if it matches the current input files and settings.
    result: ScanRecord | None = field(default=None, repr=False)
    # False if the scan is invalid, or if a dependency is missing, pending or failed.
    is_runnable: bool = field(default=False, repr=False)
    dependencies: tuple[Dependency, ...] = field(default=(), repr=False)
    # A measured PET that is omitted from its table, because its T1 has another of that tracer.
    is_duplicate_pet: bool = False
    # The manual QC rating, "pass" or "fail". Empty if there is none, or if it is stale.
    decision: str = ""
    is_stale: bool = False
    passed_checksum: str = field(default="", repr=False)
    # The tables of the supplements that a measured T1 lacks, or has from another version.
    missing_supplements: tuple[str, ...] = field(default=(), repr=False)

    def get_supplement(self, table_name: str) -> dict[str, Any] | None:
        is_current = table_name not in self.missing_supplements
        return self.result.supplements.get(table_name) if self.result and is_current else None

    def with_missing_supplements(self, specification: PipelineSpecification) -> ScanStatus:
        if not (self.result and self.is_measured and self.scan.modality == T1):
            return self
        stored, expected = self.result.supplements, specification.supplement_provenances
        missing = (n for n in expected if stored.get(n, {}).get("provenance") != expected[n])
        return replace(self, missing_supplements=tuple(missing))

    @property
    def t1(self) -> Scan | None:
        """The T1 that a PET is registered to. None for a T1."""
        return (
            self.dependencies[0].scan if self.dependencies and self.scan.modality == PET else None
        )

    @property
    def rated_status(self) -> str:
        """The status after any QC decision."""
        return {PASS: OK, FAIL: FAILED}.get(self.decision, self.status)

    @property
    def visits(self) -> dict[str, dict[str, Any]]:
        return self.result.visits if self.result else {}

    @property
    def is_outdated(self) -> bool:
        """Whether a series was processed under other QC decisions. Its results remain usable."""
        if self.result is None or self.scan.modality != SERIES:
            return False
        return self.result.rated_statuses != [item.rated_status for item in self.dependencies]

    @property
    def is_measured(self) -> bool:
        return self.status in (OK, REVIEW)

    @property
    def values(self) -> dict[str, float]:
        return self.result.values if self.result else {}

    @property
    def checksum(self) -> str:
        return self.result.checksum if self.result else ""

    @property
    def qc_metrics(self) -> dict[str, float]:
        return self.result.qc_metrics if self.result else {}

    @property
    def files(self) -> list[str]:
        return self.result.files if self.result else []

    @property
    def thickness_note(self) -> str:
        """Why the scan's thickness is missing from its row, or ""."""
        return str((self.get_supplement(THICKNESS) or {}).get("note", ""))

    @property
    def should_retry(self) -> bool:
        if self.result is None:
            return self.status == PENDING
        return self.result.retry or (self.status == FAILED and self.result.version != get_version())

    def needs_processing(self, exists: Callable[[str], bool]) -> bool:
        return self.needs_measurement(exists) or bool(self.missing_supplements) or self.is_outdated

    def needs_measurement(self, exists: Callable[[str], bool]) -> bool:
        """Return whether the scan is pending, failed transiently, or lacks an output file."""
        return self.should_retry or (self.is_measured and not all(map(exists, self.files)))


@dataclass(frozen=True)
class RunSummary:
    """The result of `preprocess` and `status`.

    Attributes
    ----------
    outcomes : list of ScanStatus
        One for each scan, with its `scan.scan_id`, `status`, `reason` and measured `values`.
    failed : list of ScanStatus
        The outcomes and series whose status is "failed".
    series : list of ScanStatus
        With `longitudinal`, one for each participant who has several T1 scans.
    counts : dict
        The number of scans that are "ok", "review", "failed" and "pending".
    skipped : list of SkippedSource
        The inputs that were not treated as scans, each with its `source` and `reason`.
    jobs : list of str
        The ids of the pending or running SLURM jobs.
    """

    outcomes: list[ScanStatus]
    skipped: list[SkippedSource] = field(default_factory=list)
    jobs: list[str] = field(default_factory=list)
    series: list[ScanStatus] = field(default_factory=list)

    @property
    def units(self) -> list[ScanStatus]:
        """The scans, and then the series."""
        return self.outcomes + self.series

    def filter_by_status(self, status: str) -> list[ScanStatus]:
        return [outcome for outcome in self.units if outcome.status == status]

    @property
    def failed(self) -> list[ScanStatus]:
        return self.filter_by_status(FAILED)

    @property
    def counts(self) -> dict[str, int]:
        return _count_statuses(self.outcomes)

    @property
    def stale_ids(self) -> list[str]:
        """The ids of the scans that were replaced after they had been passed."""
        return [outcome.scan.scan_id for outcome in self.units if outcome.is_stale]

    def __repr__(self) -> str:
        jobs = f"; {format_count(len(self.jobs), 'SLURM job')}" if self.jobs else ""
        return f"<RunSummary {self}; {len(self.skipped)} skipped{jobs}>"

    def __str__(self) -> str:
        text = f"{format_count(len(self.outcomes), 'scan')}: {_format_counts(self.outcomes)}"
        if self.series:
            text += f"; {len(self.series):,} series: {_format_counts(self.series)}"
        return text


def _count_statuses(outcomes: Iterable[ScanStatus]) -> dict[str, int]:
    counts = Counter(outcome.status for outcome in outcomes)
    return {status: counts[status] for status in (OK, REVIEW, FAILED, PENDING)}


def _format_counts(outcomes: Iterable[ScanStatus]) -> str:
    counts = _count_statuses(outcomes).items()
    return ", ".join(f"{count} {status}" for status, count in counts if count) or "nothing to do"


def summarize_manifest(manifest: Manifest, read_result: ResultReader) -> RunSummary:
    skipped = [entry for by_input in manifest.skipped.values() for entry in by_input]
    return RunSummary(
        resolve_statuses(manifest.scans, manifest.specification, read_result), skipped
    )


def resolve_statuses(
    scans: Iterable[Scan], specification: PipelineSpecification, read_result: ResultReader
) -> list[ScanStatus]:
    """Return the statuses, sorted by id. `scans` must include the T1s of each PET's participant."""
    t1s, pets = defaultdict(list), []
    for scan in scans:
        if scan.modality == T1:
            cache_key = VOLUMES.compute_cache_key(specification, scan)
            outcome = resolve_status(scan, cache_key, read_result(scan))
            t1s[scan.participant_id].append(outcome.with_missing_supplements(specification))
        else:
            pets.append(scan)
    outcomes = _mark_duplicate_pets(
        _resolve_pet_status(pet, t1s[pet.participant_id], specification, read_result)
        for pet in pets
    )
    outcomes += [outcome for participant_t1s in t1s.values() for outcome in participant_t1s]
    return sorted(outcomes, key=lambda outcome: outcome.scan.scan_id)


def resolve_status(scan: Scan, key: str, result: ScanRecord | None) -> ScanStatus:
    """Return the status of `scan`, given its expected cache `key` and its stored `result`."""
    if scan.problem:
        return ScanStatus(scan, FAILED, scan.problem)
    if result is None or not _is_current(result, scan, key):
        return ScanStatus(scan, PENDING, is_runnable=True)
    return ScanStatus(scan, result.status, result.reason, result, is_runnable=True)


def _is_current(record: ScanRecord, scan: Scan, cache_key: str) -> bool:
    uses_header = bool(record.orientation) and not record.orientation.startswith("stated")
    return (
        (uses_header or record.user_specified_orientation == scan.orientation)
        and record.cache_key == cache_key
        and record.stat_fingerprint == scan.stat_fingerprint
    )


def _resolve_pet_status(
    pet: Scan,
    t1s: list[ScanStatus],
    specification: PipelineSpecification,
    read_result: ResultReader,
) -> ScanStatus:
    max_days = specification.pet["max_days"]
    ranked = [(pairing.compute_pairing_distance(t1.scan, pet, max_days), t1) for t1 in t1s]
    eligible = [(rank, t1) for rank, t1 in ranked if rank is not None]
    if pet.problem or not eligible:
        unpaired = pairing.describe_unpaired(pet, (t1.scan for t1 in t1s), max_days)
        return ScanStatus(pet, FAILED, pet.problem or unpaired)
    _, t1 = min(
        eligible, key=lambda pair: (pair[1].status == FAILED, pair[0], pair[1].status == REVIEW)
    )
    if t1.status == PENDING:
        return ScanStatus(pet, PENDING)
    if t1.result is None or t1.status == FAILED:
        return ScanStatus(
            pet, FAILED, f"cannot be measured, since its T1 ({t1.scan.scan_id}) failed."
        )
    dependencies = (Dependency(t1.scan, t1.result),)
    cache_key = UPTAKE.compute_cache_key(specification, pet, dependencies)
    outcome = resolve_status(pet, cache_key, read_result(pet))
    if outcome.status == OK and t1.status == REVIEW:
        outcome = replace(
            outcome, status=REVIEW, reason="was measured with a T1 that needs review."
        )
    return replace(outcome, dependencies=dependencies)


def _mark_duplicate_pets(pets: Iterable[ScanStatus]) -> list[ScanStatus]:
    """Mark all but one PET per tracer and T1 as duplicates, preferring ok, then the nearest."""

    def rank_pet(pet: ScanStatus) -> tuple[bool, bool, int]:
        if pet.t1 is None:
            return True, True, 0
        days = abs(pairing.count_days_between(pet.t1, pet.scan) or 0)
        return pet.status != OK, pet.t1.session_id != pet.scan.session_id, days

    rows: dict[tuple[str, str], ScanStatus] = {}
    marked = []
    for pet in sorted(pets, key=rank_pet):
        if pet.t1 is not None and pet.is_measured:
            chosen = rows.setdefault((pet.t1.scan_id, pet.scan.tracer), pet)
            if chosen is not pet:
                note = f"Not in the table, which holds {chosen.scan.scan_id} for the same T1."
                pet = replace(pet, reason=f"{pet.reason} {note}".strip(), is_duplicate_pet=True)
        marked.append(pet)
    return marked
