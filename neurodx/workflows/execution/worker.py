"""Process one task in a worker: lock its scan or series, measure it, and commit the outputs."""

import os
import traceback
from dataclasses import replace
from pathlib import Path

from neurodx import atlas
from neurodx.derivatives import ERROR_LOG, OVERLAY, THICKNESS, UNDERLAY
from neurodx.errors import InputError
from neurodx.scans.models import Scan, escape_file_name
from neurodx.workflows.execution.measurement import (
    Files,
    Measurement,
    get_software_versions,
    identify_inputs,
    measure_inputs,
    save_inputs,
)
from neurodx.workflows.execution.tasks import DeferredTask, Task
from neurodx.workflows.store.directory import DISK_FULL, build_output_path
from neurodx.workflows.store.locks import LockHeldError
from neurodx.workflows.store.manifest import ScanRecord
from neurodx.workflows.store.scan_status import ScanStatus, resolve_status

THICKNESS_SUFFIXES = (f"atlas-{atlas.CORTEX_ATLAS_NAME}_dseg.nii.gz", OVERLAY, UNDERLAY)


def process_scan(task: Task, scratch: Path, threads: int) -> ScanRecord | DeferredTask:
    """Commit a scan's result, even a failure. Only a full disk raises an exception."""
    # Nipype reads no nipype.cfg if this directory does not exist. A stale one fails its import.
    os.environ["NIPYPE_CONFIG_DIR"] = str(scratch / "no-nipype-config")
    output_directory = task.context.output_directory
    try:
        with output_directory.acquire_scan_lock(task.scan, wait=False):
            stored = resolve_status(
                task.scan, task.cache_key, output_directory.read_result(task.scan)
            ).with_missing_supplements(task.context.specification)
            stored = replace(stored, dependencies=task.dependencies)
            if stored.result and not stored.needs_processing(output_directory.has_file):
                return stored.result
            measurement = _try_measurement(task, scratch, threads)
            if isinstance(measurement, DeferredTask):
                return measurement
            result, files = measurement
            if (
                stored.result
                and result.supplements
                and not stored.needs_measurement(output_directory.has_file)
            ):
                return _add_supplements(task, stored, result, files)
            return output_directory.commit_outputs(task.scan, result, files)
    except LockHeldError:
        return DeferredTask()


def _add_supplements(task: Task, stored: ScanStatus, new: ScanRecord, files: Files) -> ScanRecord:
    """Commit only the missing supplements, so that no finished result changes."""
    assert stored.result is not None
    added = {name: new.supplements[name] for name in stored.missing_supplements}
    record = replace(stored.result, supplements=stored.result.supplements | added)
    suffixes = files.keys() & THICKNESS_SUFFIXES if THICKNESS in added else ()
    return task.context.output_directory.add_outputs(
        task.scan, record, {suffix: files[suffix] for suffix in sorted(suffixes)}
    )


def _try_measurement(task: Task, scratch: Path, threads: int) -> Measurement | DeferredTask:
    result = task.create_record()
    try:
        sources, content_hash = identify_inputs(task)
        result = replace(result, content_hash=content_hash)
        inputs = save_inputs(task, sources, scratch)
        if task.memory_bytes and inputs.required_bytes > task.memory_bytes:
            return DeferredTask(inputs.required_bytes)
        # A failure records its orientation too, which decides whether --orientation affects it.
        software = get_software_versions(inputs.orientation == "DICOM") | task.context.software
        result = replace(result, orientation=inputs.orientation, software=software)
        return measure_inputs(task, inputs, result, threads)
    except InputError as error:
        # A file that could not be reached may be there next time.
        return replace(result, reason=str(error), retry=not result.content_hash), {}
    except Exception as error:
        if getattr(error, "errno", None) in DISK_FULL:
            raise
        (scratch / ERROR_LOG).write_text(escape_file_name(traceback.format_exc()), encoding="utf-8")
        result = replace(result, reason=_describe_error(error, task.scan), retry=True)
        return result, {ERROR_LOG: scratch / ERROR_LOG}


def _describe_error(error: Exception, scan: Scan) -> str:
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
    else:
        # ANTs, like Python, puts its own error on the last line of a long message.
        cause = f"{type(error).__name__}: {str(error).strip().rpartition('\n')[2].strip()}"
    cause = escape_file_name(cause[:300].rstrip(".: "))
    return f"could not be processed: {cause}. See {build_output_path(scan, ERROR_LOG)}."
