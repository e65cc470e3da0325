"""The format of an output directory of `preprocess`: file names, column names and version."""

import json
import re
from pathlib import Path
from typing import Any

from neurodx.errors import InputError

# Increment this with any change to the stored data, and keep reading every earlier format.
FORMAT_VERSION = 3

DESCRIPTION = "dataset_description.json"
FEATURES = "features.tsv"
MEASURES = "measures.tsv"
THICKNESS, ATLAS_TABLES = "thickness.tsv", "atlas-*.tsv"
SCANS = "scans.tsv"
SKIPPED = "skipped.tsv"
PET_TABLES = "pet-*.tsv"
REPORT = "report.html"
METHODS = "imaging-methods.md"
ARCHIVE = "earlier"
# The subdirectory of the longitudinal tables, and those that only it has.
LONGITUDINAL_DIRECTORY, CHANGE, VISITS = "longitudinal", "change.tsv", "visits.tsv"
# The provenance key of a longitudinal table.
LONGITUDINAL_KEY = "longitudinal_algorithm"
LOGS = "logs"
STATE = ".neurodx"
# Written only by the user, with the columns scan_id and decision (pass or fail).
DECISIONS = "decisions.tsv"
# Matches DECISIONS, the review page's exports, and the numbered copies that browsers create.
DECISION_FILES = re.compile(r"decisions(-[\dT-]+)?( ?\(\d+\))?\.tsv")

# The suffixes of per-scan files. The underlay is the overlay image without its contours.
OVERLAY, UNDERLAY, ERROR_LOG = "overlay.jpg", "underlay.jpg", "error.log"

MISSING = "n/a"
T1, PET, SERIES = "T1w", "PET", "series"
OK, REVIEW, FAILED, PENDING = "ok", "review", "failed", "pending"

ID_COLUMNS = ("participant_id", "session_id", "scan_id")
# The columns before the measurements. In a PET table the ids are those of the PET's T1.
FEATURES_COLUMNS = (*ID_COLUMNS, "qc", "tiv")
THICKNESS_COLUMNS = (*ID_COLUMNS, "qc")
PET_COLUMNS = (*ID_COLUMNS, "qc", "days_from_t1")
METADATA_COLUMNS = ("date", "site", "scanner", "field_strength", "age", "sex")
# The columns before the QC metrics. A PET has a separate row and scan_id.
SCANS_COLUMNS = (
    *ID_COLUMNS,
    "modality",
    "source",
    "status",
    "reason",
    *METADATA_COLUMNS,
    "orientation",
    "tracer",
    "t1_scan_id",
)


# The columns after the QC metrics, which link a QC decision to a scan's contents.
CHECKSUM_COLUMNS = ("checksum", "passed_checksum")
# The checksums of visits.tsv are those of the series.
VISITS_COLUMNS = (
    *ID_COLUMNS,
    *("series_id", "status", "reason", "years", "in_template", "similarity"),
    *CHECKSUM_COLUMNS,
)
CHANGE_COLUMNS = ("participant_id", "qc", "visit_count", "follow_up_years", "note")


def format_series_id(participant_id: str) -> str:
    return f"{participant_id}_{SERIES}"


def format_pet_table_name(tracer: str) -> str:
    return PET_TABLES.replace("*", tracer)


def format_atlas_table_name(atlas_name: str) -> str:
    return ATLAS_TABLES.replace("*", atlas_name)


def is_output_directory(directory: Path) -> bool:
    """Return whether `neurodx preprocess` created `directory`."""
    try:
        description = json.loads((directory / DESCRIPTION).read_bytes())
        return bool(description["GeneratedBy"][0]["Name"] == "neurodx")
    except OSError, ValueError, LookupError, TypeError:
        return False


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file that has a format_version. Raise InputError if it is invalid or newer."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged. Delete it and run `neurodx preprocess` again."
        ) from error
    if is_newer:
        raise InputError(
            f"{path} has format {content['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade neurodx."
        )
    return content


def read_provenance(path: Path) -> dict[str, str]:
    """Return the atlas, preset and algorithm version of an output directory or one of its tables.

    A PET table adds its tracer and reference region. The result is empty for a table without a
    sidecar written by neurodx.
    """
    sidecar = (path / FEATURES if path.is_dir() else path).with_suffix(".json")
    if not sidecar.is_file() or b'"generated_by": "neurodx"' not in sidecar.read_bytes():
        return {}
    return dict(read_versioned(sidecar)["provenance"])
