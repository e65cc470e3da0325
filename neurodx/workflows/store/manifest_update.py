"""Update the manifest with the scans that discovery found.

A run affects only the scans of its inputs. Scans from other inputs are retained, and are never
overwritten by a different scan with the same id.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from neurodx.derivatives import FAILED, PET
from neurodx.errors import InputError, UsageError
from neurodx.formatting import format_list
from neurodx.scans.identity import compute_content_hash, list_scan_files
from neurodx.scans.models import SHEET_KEYS, Scan, SkippedSource, escape_file_name
from neurodx.workflows.store.archive import archive_tables
from neurodx.workflows.store.dataset import write_dataset_metadata
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.group_outputs import rebuild_group
from neurodx.workflows.store.manifest import Manifest, PipelineSpecification, ScanRecord
from neurodx.workflows.store.qc_decisions import record_approved_checksums
from neurodx.workflows.store.scan_status import RunSummary, summarize_manifest
from neurodx.workflows.store.series import build_series_scan

log = logging.getLogger("neurodx")


@dataclass(frozen=True)
class ManifestUpdate:
    manifest: Manifest
    previous: Manifest
    # Records whose input was moved or touched but has the same contents, with the new fingerprint.
    confirmed: list[tuple[Scan, ScanRecord]]

    def summarize_changes(self, output_directory: DerivativesDirectory) -> RunSummary:
        """Return the statuses that the scans would have after `commit_changes`."""
        results = {scan.scan_id: result for scan, result in self.confirmed}
        return summarize_manifest(
            self.manifest,
            lambda scan: results.get(scan.scan_id) or output_directory.read_result(scan),
        )

    def commit_changes(
        self, output_directory: DerivativesDirectory, *, is_queued: Callable[[], bool]
    ) -> None:
        """Write the update. Requires the directory lock. `is_queued` checks for SLURM jobs."""
        previous, specification = self.previous.specification, self.manifest.specification
        if previous != specification and (output_directory.is_in_use() or is_queued()):
            changes = (
                _describe_changes(previous, specification)
                or "other atlases, --longitudinal, or another release"
            )
            raise UsageError(
                f"Another run is using {output_directory.path} with other settings ({changes}). "
                "Wait for it, stop it, or give another OUT."
            )
        known = {(scan.scan_id, scan.stat_fingerprint) for scan in self.previous.scans}
        scans = self.manifest.scans
        modified = [scan for scan in scans if (scan.scan_id, scan.stat_fingerprint) not in known]
        if previous.longitudinal:
            modified += [build_series_scan([scan]) for scan in modified]
        record_approved_checksums(output_directory, modified)
        is_new_method = previous.provenance != specification.provenance
        replaces_tables = is_new_method or (
            previous.pet_provenance != specification.pet_provenance
            and any(scan.modality == PET for scan in self.previous.scans)
        )
        supplements = specification.supplement_provenances
        replaces_tables |= any(
            supplements.get(name) != provenance
            for name, provenance in previous.supplement_provenances.items()
        )
        replaces_tables |= previous.longitudinal not in ("", specification.longitudinal)
        # Rebuild first: an interrupted run has records that are not yet in the tables.
        if replaces_tables and any(s.is_measured for s in rebuild_group(output_directory).outcomes):
            archive = archive_tables(output_directory, previous)
            log.warning("The earlier tables are kept in %s.", archive)
        write_dataset_metadata(output_directory, specification)
        for scan, result in self.confirmed:
            output_directory.write_result(scan, result)
        output_directory.write_manifest(self.manifest)
        if is_new_method or previous.imaging != specification.imaging:
            log.warning(
                "OUT has other settings (%s). Its scans are pending until they are reprocessed.",
                _describe_changes(previous, specification),
            )


def _describe_changes(previous: PipelineSpecification, current: PipelineSpecification) -> str:
    old, new = (
        specification.provenance | specification.imaging | specification.pet
        for specification in (previous, current)
    )
    return ", ".join(f"{key} was {old[key]}" for key in old if old[key] != new.get(key))


def plan_manifest_update(
    output_directory: DerivativesDirectory,
    discovered_scans: list[Scan],
    skipped_by_root: dict[str, list[SkippedSource]],
    specification: PipelineSpecification,
    is_selected: Callable[[Scan], bool],
) -> ManifestUpdate:
    """Compute the new manifest without writing. `skipped_by_root` has a key for every input."""
    previous = output_directory.read_manifest() or Manifest(specification, [], {})
    known = {scan.scan_id: scan for scan in previous.scans}
    scans = [
        _restore_demographics(_restore_fingerprint(scan, known), known)
        for scan in filter(is_selected, discovered_scans)
    ]
    unchanged, confirmed, changed = _compare_contents(output_directory, scans, known)
    # A stored input counts as moved here if it no longer exists and one of its scans was found.
    roots = {known[scan_id].root for scan_id in unchanged & known.keys()}
    input_roots = {*skipped_by_root, *(stored for stored in roots if not Path(stored).exists())}

    def is_from_input(scan: Scan) -> bool:
        paths = (scan.path, *map(str, Path(scan.path).parents))
        return scan.root in input_roots or any(path in skipped_by_root for path in paths)

    for scan in changed:
        stored = known[scan.scan_id]
        if stored.location != scan.location and not is_from_input(stored):
            raise InputError(_describe_id_collision(output_directory, scan, stored))
    ids, files = {scan.scan_id for scan in scans}, {scan.location for scan in scans}
    kept, removed = list[Scan](), list[Scan]()
    for scan in previous.scans:
        if scan.scan_id not in ids:
            is_removed = (is_from_input(scan) and is_selected(scan)) or scan.location in files
            (removed if is_removed else kept).append(scan)
    if removed:
        log.warning(
            "No longer found in INPUT, so left out of the tables: %s. The images stay in OUT.",
            format_list((scan.scan_id for scan in removed), 5),
        )
    skipped = {key: value for key, value in previous.skipped.items() if key not in input_roots}
    all_scans = sorted(scans + kept, key=lambda scan: scan.scan_id)
    manifest = Manifest(specification, all_scans, skipped | skipped_by_root)
    return ManifestUpdate(manifest, previous, confirmed)


def _restore_fingerprint(scan: Scan, known: dict[str, Scan]) -> Scan:
    """Reuse the stored fingerprint for a dangling symlink, as left by `datalad drop`."""
    stored = known.get(scan.scan_id)
    if not scan.stat_fingerprint and stored and stored.source == scan.source:
        return replace(scan, stat_fingerprint=stored.stat_fingerprint)
    return scan


def _restore_demographics(scan: Scan, known: dict[str, Scan]) -> Scan:
    """Reuse the age, sex and time that an earlier run stored for the same file."""
    stored = known.get(scan.scan_id)
    if stored is None or stored.stat_fingerprint != scan.stat_fingerprint:
        return scan
    missing_names = (name for name in SHEET_KEYS if name not in scan.metadata)
    kept = {name: stored.metadata[name] for name in missing_names if name in stored.metadata}
    return replace(scan, metadata=scan.metadata | kept)


def _compare_contents(
    output_directory: DerivativesDirectory, scans: list[Scan], known: dict[str, Scan]
) -> tuple[set[str], list[tuple[Scan, ScanRecord]], list[Scan]]:
    """Compare `scans` with the `known` ones by id, hashing contents only if fingerprints differ.

    Return the ids of the unchanged scans, the records that need a new fingerprint, and the scans
    that differ from a known scan that has not failed.
    """
    unchanged, confirmed, changed = set(), [], []
    for scan in scans:
        stored = known.get(scan.scan_id)
        if stored and scan.stat_fingerprint and stored.stat_fingerprint == scan.stat_fingerprint:
            unchanged.add(scan.scan_id)
            continue
        result = output_directory.read_result(scan)
        expected = result.content_hash if result else ""
        if result is None and stored and stored.location != scan.location:
            expected = compute_content_hash(list_scan_files(stored))
        if expected and expected == compute_content_hash(list_scan_files(scan)):
            unchanged.add(scan.scan_id)
            if result:
                confirmed.append((scan, replace(result, stat_fingerprint=scan.stat_fingerprint)))
        elif expected and stored and (result is None or result.status != FAILED):
            changed.append(scan)
    return unchanged, confirmed, changed


def _describe_id_collision(output_directory: DerivativesDirectory, scan: Scan, stored: Scan) -> str:
    return (
        f"{escape_file_name(scan.path)} would become {scan.scan_id}, but {output_directory.path} "
        f"already holds a different scan with that id, from {escape_file_name(stored.path)}. "
        "Rename the new scan, or give another OUT."
    )
