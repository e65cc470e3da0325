"""`neurodx status`: the processing state of an output directory."""

import logging
from dataclasses import replace
from pathlib import Path

from neurodx.errors import NeurodxError
from neurodx.workflows.execution.slurm import list_active_jobs
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.scan_status import RunSummary, summarize_manifest
from neurodx.workflows.store.series import complete_summary

log = logging.getLogger("neurodx")


def status(out: str | Path) -> RunSummary:
    """Read the status of each scan in an output directory. Nothing is written.

    Parameters
    ----------
    out : path
        An output directory of `preprocess`. A run may be in progress.

    Returns
    -------
    RunSummary
        The `counts` by status, the `outcomes` of all scans with their QC decisions, and the ids of
        the pending or running SLURM `jobs`.

    Raises
    ------
    InputError
        If `preprocess` has not run in `out`, or its manifest is damaged or of a newer format.
    """
    output_directory = DerivativesDirectory(Path(out))
    manifest = output_directory.require_manifest()
    # Query the queue before the records. Otherwise, a job that ends between the two reads would
    # leave its scans pending without a job.
    try:
        jobs = list(list_active_jobs(output_directory))
    except NeurodxError as error:
        log.warning("The queue is not shown, because %s", error)
        jobs = []
    summary = replace(summarize_manifest(manifest, output_directory.read_result), jobs=jobs)
    return complete_summary(output_directory, summary, manifest.specification)
