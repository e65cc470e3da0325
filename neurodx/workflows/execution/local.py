"""Process the unfinished scans in worker processes on this machine."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from neurodx.derivatives import ERROR_LOG, OK, SERIES, T1
from neurodx.formatting import format_count
from neurodx.progress import track_progress
from neurodx.runtime import count_available_cpus, get_available_bytes
from neurodx.scans.models import Scan
from neurodx.workflows.execution.pool import WorkerFailure, WorkerPool
from neurodx.workflows.execution.scratch import Scratch, create_supervised_scratch
from neurodx.workflows.execution.tasks import (
    DeferredTask,
    RunContext,
    Task,
    estimate_required_bytes,
)
from neurodx.workflows.execution.worker import process_scan
from neurodx.workflows.store.manifest import ScanRecord
from neurodx.workflows.store.products import PRODUCTS, Product
from neurodx.workflows.store.status_messages import MAX_LINES, format_status_message

log = logging.getLogger("neurodx")


def run_scans(context: RunContext, scans: Sequence[Scan], jobs: int | None) -> set[str]:
    """Compute each product, in dependency order, for the `scans` that lack it.

    Return the ids of the scans whose status was logged: the first MAX_LINES that are not ok.
    """
    reported_ids = set[str]()
    if not (unfinished := context.list_unfinished(scans)):
        log.info("No scan is left to process.")
        return reported_ids
    cpus = min(jobs or count_available_cpus(), count_available_cpus())
    series_count = sum(outcome.scan.modality == SERIES for outcome in unfinished)
    scan_count = len(unfinished) - series_count
    counts = {
        format_count(scan_count, "scan"): scan_count,
        f"{series_count:,} series": series_count,
    }
    description = " and ".join(text for text, count in counts.items() if count)
    log.info("Processing %s on %s.", description, format_count(cpus, "CPU"))
    with (
        create_supervised_scratch() as scratch,
        closing(_Scheduler(context, scratch, cpus)) as scheduler,
    ):
        for product in PRODUCTS:
            tasks = _list_runnable_tasks(context, scans, product)
            unit = SERIES if product.modality == SERIES else f"{product.modality} scans"
            for task, record in track_progress(
                scheduler.iter_records(tasks), total=len(tasks), unit=unit
            ):
                if record.status != OK and len(reported_ids) < MAX_LINES:
                    message = format_status_message(task.scan, record.status, record.reason)
                    log.warning("%s", message)
                    reported_ids.add(task.unit_id)
    return reported_ids


def _list_runnable_tasks(
    context: RunContext, scans: Sequence[Scan], product: Product
) -> list[Task]:
    """List the unfinished tasks of `product` whose dependencies have succeeded."""
    modality = T1 if product.modality == SERIES and context.is_longitudinal else product.modality
    participants = {scan.participant_id for scan in scans if scan.modality == modality}
    related_scans = [scan for scan in scans if scan.participant_id in participants]
    return [
        Task(product, outcome.scan, outcome.dependencies, context)
        for outcome in context.list_unfinished(related_scans)
        if outcome.is_runnable and outcome.scan.modality == product.modality
    ]


class _Scheduler:
    """Sizes the worker pool to the CPUs and memory, and reruns deferred tasks in a smaller pool."""

    def __init__(self, context: RunContext, scratch: Scratch, cpus: int) -> None:
        self.context, self.scratch, self.cpus = context, scratch, cpus
        self.memory_bytes = get_available_bytes()
        self.pool: WorkerPool | None = None

    def iter_records(self, tasks: list[Task]) -> Iterator[tuple[Task, ScanRecord]]:
        required_bytes = estimate_required_bytes()
        while tasks:
            pool = self._ensure_pool(len(tasks), required_bytes)
            worker_bytes = self.memory_bytes // pool.workers if pool.workers > 1 else None
            submitted, tasks = [replace(task, memory_bytes=worker_bytes) for task in tasks], []
            for task, result in pool.run(process_scan, submitted):
                if isinstance(result, DeferredTask):
                    tasks.append(task)
                    required_bytes = max(required_bytes, result.required_bytes)
                elif isinstance(result, WorkerFailure):
                    yield task, self._record_failure(task, result)
                else:
                    yield task, result
            # Block on other runs' scan locks here, where no task timeout is running.
            for task in tasks:
                with self.context.output_directory.acquire_scan_lock(task.scan, wait=True):
                    pass

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close()

    def _ensure_pool(self, task_count: int, bytes_per_worker: int) -> WorkerPool:
        """Reuse the pool if its size is suitable, since a new worker must repeat its imports."""
        max_workers = max(1, min(self.cpus, self.memory_bytes // bytes_per_worker))
        worker_count = min(max_workers, task_count)
        if self.pool is None or not worker_count <= self.pool.workers <= max_workers:
            self.close()
            if max_workers < min(self.cpus, task_count):
                log.info(
                    "The available memory (%.1f GB) limits the run to %s at once.",
                    self.memory_bytes / 1e9,
                    format_count(max_workers, "scan"),
                )
            timeout_seconds = self.context.settings.run.scan_minutes * 60
            self.pool = WorkerPool(self.scratch, worker_count, self.cpus, timeout_seconds)
        return self.pool

    def _record_failure(self, task: Task, failure: WorkerFailure) -> ScanRecord:
        record = task.create_record(reason=failure.cause, retry=True)
        log_path = self.scratch.directory / ERROR_LOG
        log_path.write_bytes(failure.output)
        return self.context.output_directory.commit_outputs(
            task.scan, record, {ERROR_LOG: log_path} if failure.output else {}
        )
