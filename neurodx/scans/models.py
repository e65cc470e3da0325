"""The data types of discovery: from a source image, through a candidate, to a scan with an id."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from neurodx.derivatives import T1

# A special series key: the volume files in the directory are the frames of one PET.
FRAMES = "frames"
# The keys of `Scan.metadata` that a label sheet can supply.
VISIT_DATE, VISIT_YEARS = "visit_date", "years_since_baseline"
SHEET_KEYS = ("age", "sex", VISIT_DATE, VISIT_YEARS)


@dataclass(frozen=True)
class SourceImage:
    """An image file, or a DICOM series in a directory."""

    path: Path
    # The directory names between the input root and `path`.
    directories: tuple[str, ...]
    # The file name without its extension, or the name of the series directory.
    name: str
    # Changes when the files change. Empty if they cannot be accessed.
    stat_fingerprint: str
    tags: dict[str, str] = field(default_factory=dict)
    # The series key, if the directory contains several series.
    series: str | None = None

    @property
    def description(self) -> str:
        return self.tags.get("SeriesDescription") or self.tags.get("ProtocolName", "")

    @property
    def source(self) -> str:
        """The path relative to the input root, for display."""
        path = escape_file_name("/".join((*self.directories, self.path.name)))
        return f"{path} (series {self.tags['SeriesNumber']})" if self.series and self.tags else path

    def matches_any(self, patterns: Iterable[str]) -> bool:
        return any(
            fnmatchcase(text.casefold(), pattern.casefold())
            for pattern in patterns
            for text in (self.source, self.path.name, self.description)
        )


@dataclass(frozen=True)
class SkippedSource:
    source: str
    reason: str


@dataclass(frozen=True)
class ScanCandidate:
    """A T1 or a PET as its layout describes it, before ids are made unique."""

    item: SourceImage
    modality: str
    # Identifies the participant: the parent directory names, then the participant's name.
    participant_key: tuple[str, ...]
    # BIDS entities other than sub.
    entities: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    # Every tracer that the file's names and headers state.
    tracers: frozenset[str] = frozenset()
    frame_durations_s: list[float] | None = None
    problem: str = ""
    # Distinguishes participants within one directory. Only its hash can appear in an id.
    patient_id: str = ""
    # The paths of its sidecars that are not valid JSON.
    unread_sidecars: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scan:
    """A scan to process. Its fields are JSON-serialisable, because the manifest stores them."""

    scan_id: str
    participant_id: str
    # "ses-Y", or empty.
    session_id: str
    source: str
    # The absolute paths of the input root, and of the image file or DICOM directory.
    root: str
    path: str
    stat_fingerprint: str = field(metadata={"key": "signature"})
    modality: str = T1
    series: str | None = None
    # The values of METADATA_COLUMNS that the source provides, and any of SHEET_KEYS.
    metadata: dict[str, str] = field(default_factory=dict, metadata={"key": "facts"})
    # The user's axis codes, for a file that records none.
    orientation: str | None = None
    tracer: str = ""
    frame_durations_s: list[float] | None = None
    # The reason for failure, if discovery already determined one.
    problem: str = ""

    @property
    def location(self) -> tuple[str, str | None]:
        """Identifies the scan's files, independently of its id."""
        return self.path, self.series


def escape_file_name(name: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8 with backslash escapes."""
    return os.fsencode(name).decode("utf-8", errors="backslashreplace")
