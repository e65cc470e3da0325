"""`neurodx preprocess`: discover scans, update the manifest, process them and write the tables."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from neurodx.derivatives import PET
from neurodx.errors import InputError
from neurodx.files import write_atomically
from neurodx.formatting import format_count, format_list
from neurodx.scans.discovery import UNREAD_SIDECAR, find_scans, merge_scans
from neurodx.scans.models import Scan, SkippedSource
from neurodx.workflows.arguments import (
    Paths,
    Selection,
    check_options,
    list_paths,
    resolve_inputs,
    resolve_settings,
)
from neurodx.workflows.execution import slurm as cluster
from neurodx.workflows.execution.local import run_scans
from neurodx.workflows.execution.tasks import RunContext
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.group_outputs import write_group
from neurodx.workflows.store.manifest_update import plan_manifest_update
from neurodx.workflows.store.scan_status import RunSummary
from neurodx.workflows.store.series import complete_summary
from neurodx.workflows.store.status_messages import format_status_messages
lazy from neurodx.workflows.demographics import add_demographics
lazy from neurodx.workflows.label_atlases import Atlases, LabelAtlas, load_atlases

log = logging.getLogger("neurodx")


def preprocess(
    input: Paths,
    out: str | Path,
    level: Literal["participant", "group"] = "participant",
    *,
    config: str | Path | PreprocessSettings | None = None,
    jobs: int | None = None,
    participant_label: str | Iterable[str] = (),
    shard: str | None = None,
    slurm: bool = False,
    dry_run: bool = False,
    orientation: str | None = None,
    labels: Paths = (),
    atlas: Atlases = (),
    longitudinal: bool = False,
) -> RunSummary:
    """Measure volumes and thickness in T1 scans and uptake in PET scans, and write the tables.

    Scans that already have a current result in `out` are not processed again.

    Parameters
    ----------
    input : path or iterable of paths
        An image file, a DICOM directory, or a directory tree in the BIDS, LONI or no layout.
        Each path of a list gets the ids that it would get as the only input.
    out : path
        The output directory: new, empty, or written by an earlier call.
    level : {"participant", "group"}, default="participant"
        "group" ignores `input`, and only rebuilds the tables and the report.
    config : str, path or PreprocessSettings, optional
        A preset ("fast", the default, or "ants"), a TOML file, or a settings object.
    jobs : int, optional
        The number of CPUs. By default, all that are allocated to this process.
    participant_label : str or iterable of str, optional
        Process only these participants, named with or without "sub-".
    shard : str, optional
        "K/N" processes every Nth participant, starting from the Kth. K counts from 1.
    slurm : bool, default=False
        Submit a SLURM job array and return without waiting for it.
    dry_run : bool, default=False
        Only discover the scans. Nothing is processed or written.
    orientation : str, optional
        Axis codes, such as "LAS", for files whose header has no orientation.
    labels : path or iterable of paths, optional
        Tables of age and sex, for the report and scans.tsv, and of the visits' times.
    atlas : mapping of names to paths, or "NAME=FILE" strings, optional
        Label images in the template's space, each of which gets a table atlas-NAME.tsv. `out`
        keeps them for later calls.
    longitudinal : bool, default=False
        Also measure each participant's T1 scans together, and write the tables of
        `out`/longitudinal. Later calls keep them up to date.

    Returns
    -------
    RunSummary
        The `counts` by status and the `outcomes` of the selected scans. A scan that fails
        raises no exception: it is listed in `failed`.

    Raises
    ------
    UsageError
        If an argument or a setting is invalid.
    InputError
        If `input` contains no scan, or two different scans would get the same id.

    Examples
    --------
    >>> summary = neurodx.preprocess(["p01.nii.gz", "dicom/p02"], "out")  # doctest: +SKIP
    """
    settings = resolve_settings(config, orientation)
    output_directory = DerivativesDirectory(Path(out).resolve())
    selection = Selection.from_options(participant_label, shard)
    check_options(
        level,
        jobs,
        has_scan_options=bool(
            participant_label or shard or slurm or dry_run or labels or atlas or longitudinal
        ),
    )
    if level == "group":
        # Validate first: acquiring the lock would create a mistyped output directory.
        output_directory.require_manifest()
        output_directory.check_writable()
        return write_group(output_directory)
    roots = resolve_inputs(input, output_directory)
    atlases = load_atlases(atlas) if atlas else {}
    context = _create_context(output_directory, settings, atlases, longitudinal)
    if not dry_run:
        output_directory.check_writable()
        context = cluster.validate_slurm_context(context) if slurm else context.with_software()

    scans, skipped = _discover_scans(roots, context, allow_empty=dry_run)
    if labels and scans:
        scans = add_demographics(scans, list_paths(labels), with_times=context.is_longitudinal)
    participants = selection.select_participants(scans)
    plan_update = partial(
        plan_manifest_update,
        output_directory,
        scans,
        skipped,
        context.specification,
        selection.contains_scan,
    )
    if dry_run:
        summary = plan_update().summarize_changes(output_directory)
        summary = complete_summary(output_directory, summary, context.specification)
        return _filter_summary(summary, participants, skipped)
    with ExitStack() as stack:
        with output_directory.acquire_lock():
            update = plan_update()
            for item in atlases.values():
                with write_atomically(output_directory.get_atlas_path(item.checksum)) as path:
                    item.image.to_filename(path)
            update.commit_changes(
                output_directory, is_queued=lambda: bool(cluster.list_active_jobs(output_directory))
            )
            stack.enter_context(output_directory.mark_in_use())
        selected = [scan for scan in update.manifest.scans if scan.participant_id in participants]
        job_ids = cluster.submit_scans(context, selected, jobs) if slurm else []
        reported_ids = set() if slurm else run_scans(context, selected, jobs)
        summary = _filter_summary(write_group(output_directory), participants, skipped)
    unreported = [outcome for outcome in summary.failed if outcome.scan.scan_id not in reported_ids]
    for message in format_status_messages(unreported):
        log.warning("%s", message)
    return replace(summary, jobs=job_ids)


def _create_context(
    output_directory: DerivativesDirectory,
    settings: PreprocessSettings,
    atlases: dict[str, LabelAtlas],
    longitudinal: bool,
) -> RunContext:
    """Keep the products of earlier runs. One of `atlases` replaces a stored atlas of its name."""
    manifest = output_directory.read_manifest()
    merged = dict(manifest.specification.atlases) if manifest else {}
    for name, item in atlases.items():
        name = next((other for other in merged if other.lower() == name.lower()), name)
        merged[name] = {"checksum": item.checksum, "regions": item.regions}
    was_longitudinal = bool(manifest and manifest.specification.longitudinal)
    return RunContext(output_directory, settings, merged, longitudinal or was_longitudinal)


def _filter_summary(
    summary: RunSummary, participants: set[str], skipped: dict[str, list[SkippedSource]]
) -> RunSummary:
    return RunSummary(
        [outcome for outcome in summary.outcomes if outcome.scan.participant_id in participants],
        [entry for entries in skipped.values() for entry in entries],
        series=[series for series in summary.series if series.scan.participant_id in participants],
    )


def _discover_scans(
    roots: list[Path], context: RunContext, *, allow_empty: bool
) -> tuple[list[Scan], dict[str, list[SkippedSource]]]:
    """Return the scans of all `roots`, and the skipped sources by root."""
    results = {
        str(root): find_scans(root, context.output_directory.path, context.settings.scans)
        for root in roots
    }
    scans = merge_scans(scan for result in results.values() for scan in result.scans)
    skipped = [entry for result in results.values() for entry in result.skipped]
    for root, result in results.items():
        if not result.scans and not (result.skipped and (scans or allow_empty)):
            details = "".join(f" Skipped {e.source}: {e.reason}." for e in result.skipped[:3])
            advice = " Run with --dry-run to see the rest." if result.skipped[3:] else ""
            raise InputError(f"{root} holds no T1 scan as NIfTI, MGZ or DICOM.{details}{advice}")
    pet_count = sum(scan.modality == PET for scan in scans)
    log.info(
        "Found %s%s of %s%s.",
        format_count(len(scans) - pet_count, "T1 scan"),
        f" and {format_count(pet_count, 'PET scan')}" if pet_count else "",
        format_count(len({scan.participant_id for scan in scans}), "participant"),
        f"; skipped {format_count(len(skipped), 'other item')}" if skipped else "",
    )
    if invalid := [entry.source for entry in skipped if entry.reason == UNREAD_SIDECAR]:
        log.warning("Ignored sidecars that are not valid JSON: %s.", format_list(invalid, 3))
    return scans, {root: result.skipped for root, result in results.items()}
