"""The stored state of an output directory: its scans, its specification and the scan records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

from neurodx import atlas
from neurodx.derivatives import FAILED, THICKNESS, format_atlas_table_name
from neurodx.features import STRUCTURE_MEASURES
from neurodx.imaging.pet_settings import PET_ALGORITHM_VERSION
from neurodx.imaging.settings import (
    ALGORITHM_VERSION,
    LONGITUDINAL_ALGORITHM_VERSION,
    THICKNESS_ALGORITHM_VERSION,
)
from neurodx.scans.models import Scan, SkippedSource
from neurodx.workflows.settings import PreprocessSettings


@cache
def get_version() -> str:
    return metadata.version("neurodx")


@dataclass(frozen=True)
class PipelineSpecification:
    """The versions and settings that determine the measurements, and the measurements' names."""

    provenance: dict[str, str]
    imaging: dict[str, Any]
    pet: dict[str, Any]
    features: list[str]
    measures: list[str]
    regions: list[str]
    # The version of the thickness and its atlas. Formats 1 and 2 have none.
    thickness: str = ""
    # By name, each user's atlas: its `checksum` and the names of its `regions`.
    atlases: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The version of the longitudinal results. Empty if they were not requested.
    longitudinal: str = ""

    @classmethod
    def from_settings(
        cls,
        settings: PreprocessSettings,
        atlases: Mapping[str, dict[str, Any]] | None = None,
        is_longitudinal: bool = False,
    ) -> PipelineSpecification:
        return cls(
            provenance={
                "atlas": f"{atlas.ATLAS_NAME}-{atlas.atlas_version()}",
                "preset": settings.imaging.preset,
                "algorithm": str(ALGORITHM_VERSION),
            },
            imaging=settings.imaging.model_dump(mode="json"),
            pet=settings.pet.model_dump(mode="json")
            | {"pet_algorithm": str(PET_ALGORITHM_VERSION)},
            features=list(atlas.get_feature_names()),
            measures=list(STRUCTURE_MEASURES),
            regions=list(atlas.region_names()),
            thickness=f"{THICKNESS_ALGORITHM_VERSION}-{atlas.atlas_version(('cortex',))}",
            atlases=dict(sorted((atlases or {}).items())),
            longitudinal=str(LONGITUDINAL_ALGORITHM_VERSION) if is_longitudinal else "",
        )

    @property
    def supplement_provenances(self) -> dict[str, dict[str, str]]:
        """By the name of each supplement's table, what it adds to `provenance`.

        A supplement is a product of a T1 besides its volumes, and is stored in the same record.
        """
        thickness = {"thickness_algorithm": self.thickness}
        return ({THICKNESS: thickness} if self.thickness else {}) | {
            format_atlas_table_name(name): thickness | {"labels": stored["checksum"]}
            for name, stored in self.atlases.items()
        }

    @property
    def pet_provenance(self) -> dict[str, str]:
        """What a PET table adds to `provenance`. Formats 1 and 2 store no `pet_algorithm`."""
        return {
            "reference": self.pet["reference"],
            "pet_algorithm": self.pet.get("pet_algorithm", "1"),
        }

    @property
    def has_current_algorithm(self) -> bool:
        return self.provenance["algorithm"] == str(ALGORITHM_VERSION)


@dataclass(frozen=True)
class Manifest:
    specification: PipelineSpecification = field(metadata={"key": "recipe"})
    # Sorted by scan_id.
    scans: list[Scan]
    # Keyed by the absolute path of the input.
    skipped: dict[str, list[SkippedSource]]


@dataclass(frozen=True)
class ScanRecord:
    """The stored result of processing one scan, and the identity of its inputs."""

    cache_key: str = field(default="", metadata={"key": "key"})
    stat_fingerprint: str = field(default="", metadata={"key": "signature"})
    content_hash: str = field(default="", metadata={"key": "digest"})
    user_specified_orientation: str | None = field(
        default=None, metadata={"key": "stated_orientation"}
    )
    version: str = field(default_factory=get_version)
    status: str = FAILED
    reason: str = ""
    # True for a transient failure, which the next run retries.
    retry: bool = False
    orientation: str = ""
    qc_metrics: dict[str, float] = field(default_factory=dict, metadata={"key": "figures"})
    qc_severity: float = field(default=0.0, metadata={"key": "concern"})
    # For a T1: tiv, and the specification's features and measures. For a PET: SUVR by region.
    values: dict[str, float] = field(default_factory=dict)
    # Paths relative to the output directory.
    files: list[str] = field(default_factory=list)
    # Software versions, by package name.
    software: dict[str, str] = field(default_factory=dict)
    # By the name of its table, each supplement's `provenance`, `values` by column, and `note`.
    supplements: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For a series, by scan id: each visit's check, `values` and `supplements`.
    visits: dict[str, dict[str, Any]] = field(default_factory=dict)
    # For a series: the status of each of its visits after the QC decisions at that time.
    rated_statuses: list[str] = field(default_factory=list)

    @property
    def inputs(self) -> tuple[str, str, str | None, list[str]]:
        """Equal for two attempts at the same file under the same settings."""
        return (
            self.cache_key,
            self.stat_fingerprint,
            self.user_specified_orientation,
            self.rated_statuses,
        )

    @property
    def checksum(self) -> str:
        """A prefix of the content hash. The leading "c" stops spreadsheets parsing a number."""
        return self.content_hash and f"c{self.content_hash[:10]}"
