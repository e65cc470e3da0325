"""Run a cohort as a SLURM job array, and query the queue for its jobs."""

import logging
import math
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import submitit

from neurodx import derivatives
from neurodx.derivatives import SERIES, T1
from neurodx.errors import NeurodxError, UsageError
from neurodx.formatting import format_count
from neurodx.scans.models import Scan
from neurodx.workflows.execution.local import run_scans
from neurodx.workflows.execution.tasks import RunContext
from neurodx.workflows.settings import PreprocessSettings, SlurmSettings
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.group_outputs import write_group

log = logging.getLogger("neurodx")
JOB_NAME = "neurodx"
JOBS_FILE = "jobs.json"
# Time limits are overestimates: a job that times out leaves its scans pending until resubmission.
START_MINUTES = 15
MINUTES_PER_SCAN = {"fast": 1}
MINUTES_PER_SLOW_SCAN = 10
GB_PER_CPU = 3
MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}


def validate_slurm_context(context: RunContext) -> RunContext:
    output_directory, settings = context.output_directory, context.settings.slurm
    if shutil.which("sbatch") is None:
        raise UsageError(
            "--slurm needs sbatch, which is not on the PATH. Submit from a login node, outside "
            "any container, or use --shard."
        )
    if re.search(r"[%\\\r\n]", str(output_directory.path)):
        raise UsageError(
            f"SLURM cannot write logs to {output_directory.path}. Give an OUT without % or \\."
        )
    # With a launcher or setup commands, the job's environment differs from this one, so the job
    # checks for its software itself.
    return context if settings.launcher or settings.setup else context.with_software()


def submit_scans(context: RunContext, scans: Sequence[Scan], cpus: int | None) -> list[str]:
    """Submit the unfinished `scans` that are not queued. Return the ids of all active jobs."""
    with context.output_directory.acquire_lock():
        active = list_active_jobs(context.output_directory)
        queued = {participant for participants in active.values() for participant in participants}
        unfinished = [outcome.scan for outcome in context.list_unfinished(scans)]
        # A series takes about as long as all of its T1 scans, so it counts as those.
        series = {scan.participant_id for scan in unfinished if scan.modality == SERIES}
        pending = [scan for scan in unfinished if scan.modality != SERIES]
        pending += [scan for scan in scans if scan.participant_id in series and scan.modality == T1]
        unqueued = [scan.participant_id for scan in pending if scan.participant_id not in queued]
        if len(unqueued) < len(pending):
            log.info("%s already in the queue.", format_count(len(pending) - len(unqueued), "scan"))
        if unqueued:
            array = _submit_array(
                context, unqueued, cpus or context.settings.slurm.cpus, len(active)
            )
            context.output_directory.write_state(JOBS_FILE, {"jobs": active | array})
            active |= array | {_submit_group_job(context, next(iter(array))): []}
            context.output_directory.write_state(JOBS_FILE, {"jobs": active})
            log.info(
                "Submitted %s in %s.",
                format_count(len(unqueued), "scan"),
                format_count(len(array), "job"),
            )
    return list(active)


def list_active_jobs(output_directory: DerivativesDirectory) -> dict[str, list[str]]:
    """Map the id of each pending or running job of `output_directory` to its participants."""
    submitted = (output_directory.read_state(JOBS_FILE) or {}).get("jobs")
    if not submitted or shutil.which("squeue") is None:
        return {}
    # Many clusters lack sacct, and `squeue --jobs` fails for a job that has been purged.
    filters = (f"--name={JOB_NAME}", "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED")
    queue = set(
        _run_command("squeue", "--noheader", "--array", "--all", *filters, "--format=%i").split()
    )
    return {job_id: participants for job_id, participants in submitted.items() if job_id in queue}


def _run_command(*command: str) -> str:
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise NeurodxError(f"{command[0]} failed: {process.stderr.strip()}")
    return process.stdout


def _get_array_limit() -> int:
    config = _run_command("scontrol", "show", "config")
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits), default=sys.maxsize))


def _submit_array(
    context: RunContext, participant_ids: list[str], cpus: int, queued_count: int
) -> dict[str, list[str]]:
    """Submit one array. `participant_ids` has an entry per scan; a participant has one job."""
    settings, participants = context.settings.slurm, list(dict.fromkeys(participant_ids))
    requested_count = math.ceil(len(participant_ids) / settings.scans_per_job)
    # Each array task counts towards MaxSubmitJobs, as does the group-level job.
    free_slots = max(1, settings.max_jobs - queued_count - 1)
    count = min(requested_count, len(participants), free_slots, _get_array_limit())
    shards = [participants[index::count] for index in range(count)]
    shard_of = {participant: index % count for index, participant in enumerate(participants)}
    max_scans = max(Counter(map(shard_of.get, participant_ids)).values())
    minutes_per_scan = MINUTES_PER_SCAN.get(context.settings.imaging.preset, MINUTES_PER_SLOW_SCAN)
    ids = _submit_jobs(
        context,
        run_shard,
        [
            (str(context.output_directory.path), context.settings.model_dump_json(), shard, cpus)
            for shard in shards
        ],
        time=settings.minutes or START_MINUTES + minutes_per_scan * math.ceil(max_scans / cpus),
        cpus_per_task=cpus,
        mem=_format_memory_request(settings, cpus),
        array_parallelism=count,
    )
    return dict(zip(ids, shards, strict=True))


def _submit_group_job(context: RunContext, task_id: str) -> str:
    settings = context.settings.slurm
    return _submit_jobs(
        context,
        close,
        [(str(context.output_directory.path),)],
        time=min(settings.minutes or START_MINUTES, START_MINUTES),
        cpus_per_task=1,
        mem=_format_memory_request(settings, 1),
        dependency=f"afterany:{task_id.partition('_')[0]}",
    )[0]


def _format_memory_request(settings: SlurmSettings, cpus: int) -> str | None:
    # sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu.
    if settings.memory_gb is False or settings.options.keys() & MEMORY_OPTIONS:
        return None
    return f"{math.ceil(1024 * (settings.memory_gb or GB_PER_CPU * cpus))}M"


def _submit_jobs(
    context: RunContext, function: Any, calls: list[tuple[Any, ...]], **resources: Any
) -> list[str]:
    """Submit `function(*call)` for each of `calls`, and return the job ids.

    Arguments must be strings, numbers or lists, which a container's Python version can unpickle.
    """
    settings = context.settings.slurm
    executor = submitit.SlurmExecutor(
        context.output_directory.path / derivatives.LOGS / "slurm",
        python=settings.launcher and f"{settings.launcher} python",
    )
    executor.update_parameters(
        job_name=JOB_NAME,
        partition=settings.partition,
        account=settings.account,
        qos=settings.qos,
        setup=list(settings.setup),
        additional_parameters=settings.options,
        stderr_to_stdout=True,
        use_srun=False,
        wckey=None,
        **resources,
    )
    try:
        return [job.job_id for job in executor.map_array(function, *zip(*calls, strict=True))]
    except submitit.core.utils.FailedJobError as error:
        raise NeurodxError(
            f"SLURM rejected the job: {str(error).strip()} Check the [slurm] settings."
        ) from error


def run_shard(out: str, settings_json: str, participants: list[str], cpus: int) -> None:
    """Process the scans of `participants`. Queued jobs refer to this function by name."""
    _configure_job_process()
    output_directory = DerivativesDirectory(Path(out))
    with output_directory.mark_in_use():
        manifest, selected = output_directory.require_manifest(), set(participants)
        settings = PreprocessSettings.model_validate_json(settings_json)
        stored = manifest.specification
        context = RunContext(output_directory, settings, stored.atlases, bool(stored.longitudinal))
        if context.specification != stored:
            raise NeurodxError(
                f"The settings of {out} changed after this job was submitted, or the job runs "
                "another release of neurodx. Submit again, with one release on both sides."
            )
        scans = [scan for scan in manifest.scans if scan.participant_id in selected]
        run_scans(context.with_software(), scans, cpus)


def close(out: str) -> None:
    """Run the group level after the array ends. Queued jobs refer to this function by name."""
    _configure_job_process()
    log.info("%s", write_group(DerivativesDirectory(Path(out))))


def _configure_job_process() -> None:
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    # submitit ignores SIGTERM. Exit on it, so that cleanup runs before SLURM sends SIGKILL.
    signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))
