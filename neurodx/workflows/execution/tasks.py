"""The tasks that the supervisor process sends to its workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from neurodx.imaging.ants.interpreter import get_ants_version
from neurodx.scans.models import Scan
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.manifest import PipelineSpecification, ScanRecord
from neurodx.workflows.store.products import Dependency, Product
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus, resolve_statuses
from neurodx.workflows.store.series import complete_summary

# A worker's peak memory is a constant plus a term linear in the input's voxel count.
WORKER_BYTES, BYTES_PER_VOXEL = 1_200_000_000, 12
TYPICAL_VOXEL_COUNT = 25_000_000
# What each visit adds to the memory of a series.
BYTES_PER_VISIT = 30_000_000


def estimate_required_bytes(voxel_count: int = TYPICAL_VOXEL_COUNT) -> int:
    return WORKER_BYTES + BYTES_PER_VOXEL * voxel_count


@dataclass(frozen=True)
class RunContext:
    """The state that all tasks of a run have in common."""

    output_directory: DerivativesDirectory
    settings: PreprocessSettings
    # As in the specification.
    atlases: dict[str, dict[str, Any]] = field(default_factory=dict)
    is_longitudinal: bool = False
    # The versions of software that runs outside this interpreter.
    software: dict[str, str] = field(default_factory=dict)

    @cached_property
    def specification(self) -> PipelineSpecification:
        return PipelineSpecification.from_settings(
            self.settings, self.atlases, self.is_longitudinal
        )

    @property
    def atlas_paths(self) -> list[Path]:
        checksums = (item["checksum"] for item in self.specification.atlases.values())
        return list(map(self.output_directory.get_atlas_path, checksums))

    def with_software(self) -> RunContext:
        """Add the versions of the external software that `settings` need; raise if it is absent."""
        imaging = self.settings.imaging
        needs_ants = imaging.warp == "syn" or imaging.tissues == "atropos"
        return replace(self, software={"ANTsPy": get_ants_version()}) if needs_ants else self

    def list_unfinished(self, scans: Sequence[Scan]) -> list[ScanStatus]:
        """List those of `scans` and of their series that need processing."""
        directory = self.output_directory
        outcomes = resolve_statuses(scans, self.specification, directory.read_result)
        if self.is_longitudinal:
            outcomes = complete_summary(directory, RunSummary(outcomes), self.specification).units
        return [outcome for outcome in outcomes if outcome.needs_processing(directory.has_file)]


@dataclass(frozen=True)
class Task:
    """The computation of one product for one unit, which is a scan or a series."""

    product: Product
    scan: Scan
    dependencies: tuple[Dependency, ...]
    context: RunContext
    # The worker's memory limit. None if it is the only worker.
    memory_bytes: int | None = None

    @property
    def unit_id(self) -> str:
        return self.scan.scan_id

    @property
    def cache_key(self) -> str:
        specification = self.context.specification
        return self.product.compute_cache_key(specification, self.scan, self.dependencies)

    def create_record(self, **fields: Any) -> ScanRecord:
        return ScanRecord(
            cache_key=self.cache_key,
            stat_fingerprint=self.scan.stat_fingerprint,
            user_specified_orientation=self.scan.orientation,
            rated_statuses=[item.rated_status for item in self.dependencies if item.rated_status],
            **fields,
        )


@dataclass(frozen=True)
class DeferredTask:
    """Returned if a scan exceeds `Task.memory_bytes`, or if another run holds its lock."""

    required_bytes: int = estimate_required_bytes()
