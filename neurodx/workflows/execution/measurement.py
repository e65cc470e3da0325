"""Open the images of a task, run its workflow, and convert the outputs to a record."""

import math
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any

from neurodx import atlas
from neurodx.derivatives import FAILED, OK, PET, REVIEW, SERIES, THICKNESS, format_atlas_table_name
from neurodx.errors import InputError
from neurodx.features import STRUCTURE_RATIOS, list_atlas_measures
from neurodx.scans.identity import compute_content_hash, compute_short_hash, list_scan_files
from neurodx.workflows.execution.tasks import (
    BYTES_PER_VISIT,
    RunContext,
    Task,
    estimate_required_bytes,
)
from neurodx.workflows.store.directory import build_output_path
from neurodx.workflows.store.manifest import ScanRecord
from neurodx.workflows.store.products import Dependency
from neurodx.workflows.store.series import format_frame_suffix, get_protocol, get_visit_label
lazy from neurodx.scans.opening import open_files
lazy from neurodx.workflows.anatomical import process_anatomy
lazy from neurodx.workflows.longitudinal import process_visits
lazy from neurodx.workflows.pet import process_pet

type Files = dict[str, Path]
type Measurement = tuple[ScanRecord, Files]
# The T1's derivatives that the PET workflow takes, in the order of its inputs.
T1_SUFFIXES = ("desc-brain_mask", "dseg", f"atlas-{atlas.ATLAS_NAME}_dseg", "desc-cerebellum_dseg")
LIBRARIES = ("NumPy", "SciPy", "Numba", "NiBabel", "Nipype")


def identify_inputs(task: Task) -> tuple[list[Path], str]:
    """Return a scan's files and their content hash. A series has only the hash of its scans."""
    if task.scan.modality == SERIES:
        return [], compute_short_hash([visit.record.content_hash for visit in task.dependencies])
    sources = list_scan_files(task.scan)
    return sources, compute_content_hash(sources)


@dataclass(frozen=True)
class SavedInputs:
    """The images of a task, as NIfTI files in its scratch directory."""

    paths: list[Path]
    required_bytes: int
    # The source of a scan's orientation, and a PET's frame durations. A series has neither.
    orientation: str = ""
    frame_durations_s: Sequence[float] | None = None


def save_inputs(task: Task, sources: list[Path], scratch: Path) -> SavedInputs:
    scan = task.scan
    if scan.modality == SERIES:
        visits = _sort_visits(task)
        paths = [scratch / f"visit{index}.nii" for index in range(len(visits))]
        voxel_count = max(map(_save_dependency, visits, paths, strict=True))
        return SavedInputs(
            paths, estimate_required_bytes(voxel_count) + BYTES_PER_VISIT * len(paths)
        )
    opened = open_files(sources, orientation=scan.orientation, frames=scan.modality == PET)
    opened.image.to_filename(path := scratch / "scan.nii")
    return SavedInputs(
        [path],
        estimate_required_bytes(math.prod(opened.image.shape)),
        opened.orientation,
        scan.frame_durations_s or opened.frame_durations_s,
    )


def _sort_visits(task: Task) -> list[Dependency]:
    """Order a series by content, so that no rounding error depends on its names or times."""
    return sorted(task.dependencies, key=lambda visit: visit.record.content_hash)


def measure_inputs(
    task: Task, inputs: SavedInputs, result: ScanRecord, threads: int
) -> Measurement:
    """Run the task's workflow, and return `result` with its values."""
    if task.scan.modality == SERIES:
        return _measure_series(task, inputs.paths, result, threads)
    if task.scan.modality == PET:
        return _measure_pet(task, inputs.paths[0], inputs.frame_durations_s, result)
    return _measure_t1(task.context, inputs.paths[0], result, threads)


def _measure_t1(
    context: RunContext, t1_path: Path, result: ScanRecord, threads: int
) -> Measurement:
    anatomy = process_anatomy(
        t1_path,
        t1_path.parent,
        context.settings.imaging,
        threads=threads,
        atlases=context.atlas_paths,
    )
    result = replace(
        result,
        status=anatomy.quality.status,
        reason=anatomy.quality.reason,
        qc_metrics=_round_metrics(anatomy.quality.qc_metrics),
        qc_severity=float(anatomy.quality.qc_severity),
        values=_build_t1_values(anatomy.tiv_mm3, anatomy.volumes_mm3 | anatomy.measures),
        supplements=_build_supplements(
            context, anatomy.thickness_mm, anatomy.thickness_note, anatomy.atlas_values
        ),
    )
    return result, anatomy.files


def _build_t1_values(tiv_mm3: float, values: Mapping[str, float]) -> dict[str, float]:
    ratios = ((name, values[name]) for name in STRUCTURE_RATIOS)
    return _round_values([("tiv", tiv_mm3), *values.items()], 2) | _round_values(ratios, 4)


def _build_supplements(
    context: RunContext,
    thickness_mm: Mapping[str, float],
    thickness_note: str,
    atlas_values: Iterable[Iterable[float]],
) -> dict[str, dict[str, Any]]:
    tables: dict[str, Iterable[tuple[str, float]]] = {THICKNESS: thickness_mm.items()}
    atlases = context.specification.atlases
    for (name, item), numbers in zip(atlases.items(), atlas_values, strict=True):
        columns = list_atlas_measures(item["regions"])
        tables[format_atlas_table_name(name)] = zip(columns, numbers, strict=True)
    return {
        name: {
            "provenance": provenance,
            "values": _round_values(tables[name], 3),
            "note": thickness_note,
        }
        for name, provenance in context.specification.supplement_provenances.items()
    }


def _save_dependency(dependency: Dependency, path: Path) -> int:
    """Write a processed T1 as a NIfTI file, and return its voxel count."""
    t1 = dependency.scan
    try:
        sources = list_scan_files(t1)
        image = open_files(sources, orientation=t1.orientation, frames=False).image
    except InputError as error:
        raise OSError(f"the T1 {t1.source} {error}") from error
    if compute_content_hash(sources) != dependency.record.content_hash:
        raise OSError(f"the T1 {t1.source} has changed since it was processed")
    image.to_filename(path)
    return math.prod(image.shape)


def _measure_pet(
    task: Task, pet_path: Path, durations_s: Sequence[float] | None, result: ScanRecord
) -> Measurement:
    (t1,) = task.dependencies
    paths = [pet_path, pet_path.with_name("t1.nii")]
    _save_dependency(t1, paths[1])
    root = task.context.output_directory.path
    paths += [root / build_output_path(t1.scan, f"{suffix}.nii.gz") for suffix in T1_SUFFIXES]
    outputs = process_pet(paths, durations_s, pet_path.parent, task.context.settings.pet)
    result = replace(
        result,
        status=outputs["status"],
        reason=outputs["reason"],
        qc_metrics=_round_metrics(outputs["qc_metrics"]),
        values=_round_values(zip(atlas.region_names(), outputs["suvr"], strict=True), 5),
    )
    return result, {path.name: path for path in map(Path, outputs["derivatives"])}


def _measure_series(
    task: Task, paths: Sequence[Path], result: ScanRecord, threads: int
) -> Measurement:
    context, visits = task.context, _sort_visits(task)
    outputs = process_visits(
        paths,
        [visit.rated_status for visit in visits],
        [get_protocol(visit.scan) for visit in visits],
        paths[0].parent,
        context.settings.imaging,
        threads=threads,
        atlases=context.atlas_paths,
    )
    names = ("volumes_mm3", "measures", "thickness_mm", "thickness_note", "atlas_measures")
    measured = zip(*(outputs[name] for name in names), strict=True)
    stored, files = {}, {}
    for visit, check, frame in zip(visits, outputs["checks"], outputs["frames"], strict=True):
        files[format_frame_suffix(visit.scan)] = Path(frame)
        entry = stored[visit.scan.scan_id] = check | {"similarity": round(check["similarity"], 4)}
        if check["status"] != FAILED:
            volumes_mm3, measures, thickness_mm, note, atlas_measures = next(measured)
            atlas_values = (chain(*values) for values in atlas_measures or ())
            entry["values"] = _build_t1_values(outputs["tiv_mm3"], volumes_mm3 | measures)
            entry["supplements"] = _build_supplements(context, thickness_mm, note, atlas_values)
    reasons = [
        f"{get_visit_label(visit.scan)} {reason}"
        for visit in task.dependencies
        if (reason := stored[visit.scan.scan_id]["reason"]) and visit.rated_status != FAILED
    ]
    result = replace(
        result,
        status=REVIEW if reasons else OK,
        reason="; ".join(reasons),
        visits=dict(sorted(stored.items())),
    )
    return result, dict(sorted(files.items()))


@cache
def get_software_versions(is_dicom: bool) -> dict[str, str]:
    names = [*LIBRARIES, *["dcm2niix"] * is_dicom]
    return {"Python": platform.python_version()} | {name: metadata.version(name) for name in names}


def _round_values(values: Iterable[tuple[str, float]], decimals: int) -> dict[str, float]:
    return {name: round(float(value), decimals) for name, value in values}


def _round_metrics(qc_metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.5g}") for name, value in qc_metrics.items()}
