"""The output directory, which supports concurrent writers on several machines."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from neurodx import derivatives
from neurodx.derivatives import ERROR_LOG, FAILED, T1
from neurodx.errors import InputError, UsageError
from neurodx.files import PARTIAL_PREFIX, write_atomically, write_text
from neurodx.scans.models import Scan, SkippedSource
from neurodx.stored_keys import from_stored, to_stored
from neurodx.workflows.store.locks import acquire_file_lock, is_locked
from neurodx.workflows.store.manifest import Manifest, PipelineSpecification, ScanRecord

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
MANIFEST, RUNS = "inventory.json", "runs"
# The suffix of a successful record that is retained after a failed attempt.
RETAINED = ".retained.json"
# The files allowed in a directory before its first run: settings, job scripts and logs.
ALLOWED_SUFFIXES = (".toml", ".sh", ".sbatch", ".log", ".out", ".err", ".txt", ".DS_Store")
ALLOWED_NAMES = {derivatives.DECISIONS, derivatives.LOGS, "lost+found", ".git", ".gitattributes"}


@dataclass(frozen=True)
class DerivativesDirectory:
    path: Path

    @property
    def state_directory(self) -> Path:
        return self.path / derivatives.STATE

    def check_no_foreign_files(self) -> None:
        """Raise UsageError if the directory has unrelated files and was not written by neurodx."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Give a directory for OUT.")
        names = {entry.name for entry in self.path.iterdir()} - ALLOWED_NAMES
        foreign = sorted(name for name in names if not name.endswith(ALLOWED_SUFFIXES))
        if foreign and not (
            self.state_directory.is_dir() or derivatives.is_output_directory(self.path)
        ):
            raise UsageError(
                f"{self.path} holds files that neurodx did not write, such as {foreign[0]}. "
                "Give a new or empty directory for OUT."
            )

    def has_file(self, name: str) -> bool:
        return (self.path / name).exists()

    def check_writable(self) -> None:
        existing = next(
            path for path in (self.state_directory, self.path, *self.path.parents) if path.exists()
        )
        for path in (existing, self.path if self.path.exists() else existing):
            if not os.access(path, os.W_OK | os.X_OK):
                raise UsageError(
                    f"{path} is read-only, or you have no permission to write there. Give an OUT "
                    "that you can write to; in a container, mount it without :ro."
                )

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Acquire the directory lock, which guards the manifest and the group-level files."""
        return acquire_file_lock(self.state_directory / "lock")

    @contextmanager
    def mark_in_use(self) -> Iterator[None]:
        """Hold a locked marker file, which prevents other runs from changing the settings."""
        marker = self.state_directory / RUNS / secrets.token_hex(8)
        try:
            with acquire_file_lock(marker):
                yield
        finally:
            marker.unlink(missing_ok=True)

    def is_in_use(self) -> bool:
        """Return whether any marker is locked. A killed run leaves its marker unlocked."""
        return any(map(is_locked, self.state_directory.glob(f"{RUNS}/*")))

    def acquire_scan_lock(self, scan: Scan, *, wait: bool) -> AbstractContextManager[None]:
        """Acquire the lock that prevents two runs from processing `scan` concurrently."""
        return acquire_file_lock(
            (self.state_directory / _build_record_path(scan)).with_suffix(".lock"), wait=wait
        )

    def read_state(self, name: str) -> dict[str, Any] | None:
        try:
            return derivatives.read_versioned(self.state_directory / name)
        except FileNotFoundError, NotADirectoryError:
            return None

    def write_state(self, name: str, content: Mapping[str, Any]) -> None:
        versioned = {"format_version": derivatives.FORMAT_VERSION, **content}
        write_if_changed(self.state_directory / name, json.dumps(versioned, default=to_stored))

    def read_manifest(self) -> Manifest | None:
        stored = self.read_state(MANIFEST)
        if stored is None:
            return None
        if stored["format_version"] == 1:
            stored["recipe"]["measures"] = []
        return Manifest(
            from_stored(PipelineSpecification, stored["recipe"]),
            [from_stored(Scan, scan) for scan in stored["scans"]],
            {
                root: [from_stored(SkippedSource, entry) for entry in entries]
                for root, entries in stored["skipped"].items()
            },
        )

    def require_manifest(self) -> Manifest:
        if manifest := self.read_manifest():
            return manifest
        raise InputError(
            f"{self.path} holds no run of neurodx. Run `neurodx preprocess INPUT OUT` first."
        )

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_state(MANIFEST, to_stored(manifest))

    def read_result(self, scan: Scan, suffix: str = ".json") -> ScanRecord | None:
        """Return the record of `scan`. A damaged record gives None, so the scan is reprocessed."""
        try:
            stored = self.read_state(_build_record_path(scan, suffix))
        except InputError:
            return None
        if stored is None:
            return None
        if stored.pop("format_version") == 1:
            # Format 1 stored the values as a list. Its length differs from that of `names` only
            # if the specification has changed since, in which case the record is stale.
            specification = self._stored_specification
            is_t1 = scan.modality == T1
            names = ["tiv", *specification.features] if is_t1 else specification.regions
            stored["values"] = dict(zip(names, stored["values"], strict=False))
        return from_stored(ScanRecord, stored)

    @cached_property
    def _stored_specification(self) -> PipelineSpecification:
        return self.require_manifest().specification

    def write_result(self, scan: Scan, result: ScanRecord) -> None:
        self.write_state(_build_record_path(scan), to_stored(result))

    def commit_outputs(
        self, scan: Scan, result: ScanRecord, files: Mapping[str, Path]
    ) -> ScanRecord:
        """Replace the outputs and the record of `scan`. `files` maps BIDS suffixes to sources.

        A failure replaces a successful record only if it is permanent (`retry` is false) and its
        input or settings differ. Return `result`, with a note in its reason if the earlier record
        was retained.
        """
        sources = {build_output_path(scan, suffix): source for suffix, source in files.items()}
        record_directory = (self.state_directory / _build_record_path(scan)).parent
        with acquire_file_lock(record_directory / "lock"):
            previous = self.read_result(scan) or ScanRecord()
            for directory in {
                record_directory,
                *((self.path / name).parent for name in previous.files),
            }:
                remove_partial_files(directory)
            measured = previous if previous.status != FAILED else self.read_result(scan, RETAINED)
            is_repeat = measured is not None and measured.inputs == result.inputs
            if measured and result.status == FAILED and (result.retry or is_repeat):
                self._copy_files(sources)
                self.write_state(_build_record_path(scan, RETAINED), to_stored(measured))
                failure = replace(result, files=sorted({*previous.files, *sources}))
                self.write_result(scan, measured if is_repeat else failure)
                return replace(result, reason=f"{result.reason} Its earlier result is kept.")
            # Write a pending record that lists all files, so that a later run can clean up after an
            # interruption.
            (self.state_directory / _build_record_path(scan, RETAINED)).unlink(missing_ok=True)
            self.write_result(scan, ScanRecord(files=sorted({*previous.files, *sources})))
            for name in {*previous.files, build_output_path(scan, ERROR_LOG)}:
                (self.path / name).unlink(missing_ok=True)
            self._copy_files(sources)
            self.write_result(scan, replace(result, files=list(sources)))
        return result

    def add_outputs(self, scan: Scan, result: ScanRecord, files: Mapping[str, Path]) -> ScanRecord:
        """Write `files` and then the record, and keep the other outputs of `scan` as they are."""
        sources = {build_output_path(scan, suffix): source for suffix, source in files.items()}
        result = replace(result, files=list(dict.fromkeys([*result.files, *sources])))
        with acquire_file_lock((self.state_directory / _build_record_path(scan)).with_name("lock")):
            self._copy_files(sources)
            self.write_result(scan, result)
        return result

    def get_atlas_path(self, checksum: str) -> Path:
        """Return the path of the copy of a user's atlas, which later runs and jobs read."""
        return self.state_directory / "atlases" / f"{checksum}.nii.gz"

    def _copy_files(self, sources: Mapping[str, Path]) -> None:
        for name, source in sources.items():
            with write_atomically(self.path / name) as partial:
                shutil.copyfile(source, partial)


def build_output_path(scan: Scan, suffix: str) -> str:
    """Return the path of a per-scan file, relative to the output directory."""
    if suffix.endswith(".jpg"):
        return f"{scan.participant_id}/figures/{scan.scan_id}_{suffix}"
    if suffix == ERROR_LOG:
        return f"{derivatives.LOGS}/{scan.participant_id}/{scan.scan_id}_{suffix}"
    directories = filter(None, (scan.participant_id, scan.session_id, "anat"))
    return "/".join((*directories, f"{scan.scan_id}_{suffix}"))


def write_if_changed(target: Path, text: str) -> None:
    """Write `text` only if it differs, which preserves the mtime for make and rsync."""
    if not target.is_file() or target.read_bytes() != text.encode():
        write_text(target, text)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files of a killed writer. Requires the lock that guards `directory`."""
    for partial in directory.glob(f"{PARTIAL_PREFIX}*"):
        partial.unlink(missing_ok=True)


def _build_record_path(scan: Scan, suffix: str = ".json") -> str:
    return f"results/{scan.participant_id}/{scan.scan_id}{suffix}"
