"""Build the group-level tables and the report from the stored scan records."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap

from neurodx import derivatives
from neurodx.decisions import format_stale_warning
from neurodx.derivatives import FEATURES, LONGITUDINAL_DIRECTORY, MEASURES
from neurodx.features import THICKNESS_MEASURES, Measure, describe_columns, list_atlas_measures
from neurodx.formatting import format_count, format_list
from neurodx.workflows.store import tables
from neurodx.workflows.store.dataset import format_json
from neurodx.workflows.store.directory import (
    DerivativesDirectory,
    remove_partial_files,
    write_if_changed,
)
from neurodx.workflows.store.manifest import PipelineSpecification
from neurodx.workflows.store.methods import describe_imaging_methods, format_methods_file
from neurodx.workflows.store.review import render_review_page
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus, summarize_manifest
from neurodx.workflows.store.series import (
    complete_summary,
    get_longitudinal_outcome,
    iter_longitudinal_visits,
)
lazy from neurodx.workflows.store import change

log = logging.getLogger("neurodx")
RATE_UNIT = "% a year"


def write_group(output_directory: DerivativesDirectory) -> RunSummary:
    """Rebuild the tables and the report under the lock, so the last job includes every record."""
    with output_directory.acquire_lock():
        summary = rebuild_group(output_directory)
    if summary.stale_ids:
        log.warning("%s", format_stale_warning(summary.stale_ids))
    _warn_about_duplicate_scans(summary)
    if coarse := [outcome for outcome in summary.outcomes if outcome.thickness_note]:
        log.warning(
            "Thickness is n/a in %s, such as %s: %s.",
            *(format_count(len(coarse), "scan"), coarse[0].scan.scan_id, coarse[0].thickness_note),
        )
    return summary


def _warn_about_duplicate_scans(summary: RunSummary) -> None:
    participants = defaultdict(set)
    for outcome in summary.outcomes:
        if outcome.is_measured and outcome.checksum:
            participants[outcome.checksum].add(outcome.scan.participant_id)
    if duplicates := [" = ".join(sorted(ids)) for ids in participants.values() if len(ids) > 1]:
        log.warning(
            "Different participants have identical scans: %s.",
            format_list(dict.fromkeys(duplicates)),
        )


def rebuild_group(output_directory: DerivativesDirectory) -> RunSummary:
    """Rebuild the tables and the report. Requires the directory lock."""
    manifest = output_directory.require_manifest()
    summary = summarize_manifest(manifest, output_directory.read_result)
    summary = complete_summary(output_directory, summary, manifest.specification)
    texts = _render_group_files(summary, manifest.specification)
    remove_partial_files(output_directory.path / LONGITUDINAL_DIRECTORY)
    remove_partial_files(output_directory.path)
    remove_partial_files(output_directory.state_directory)
    for table in output_directory.path.glob(derivatives.PET_TABLES):
        if table.name not in texts and derivatives.read_provenance(table):
            table.unlink()
            table.with_suffix(".json").unlink()
    # The methods text of an earlier algorithm version cannot be regenerated, so it is retained.
    if manifest.specification.has_current_algorithm and derivatives.METHODS not in texts:
        (output_directory.path / derivatives.METHODS).unlink(missing_ok=True)
    for name, text in texts.items():
        write_if_changed(output_directory.path / name, text)
    return summary


def _render_table(
    specification: PipelineSpecification,
    name: str,
    table: str,
    units: str,
    measures: dict[str, Measure] | None = None,
    /,
    **provenance: str,
) -> dict[str, str]:
    """Return the texts of a table and of its sidecar, by file name."""
    sidecar = {
        "format_version": derivatives.FORMAT_VERSION,
        "generated_by": "neurodx",
        "units": units,
        "provenance": specification.provenance | provenance,
        "imaging": specification.imaging,
        "measures": describe_columns(table.partition("\n")[0].split("\t"), measures or {}),
    }
    return {name.replace(".tsv", ".json"): format_json(sidecar), name: table}


def _render_t1_tables(
    outcomes: Sequence[ScanStatus], specification: PipelineSpecification
) -> dict[str, str]:
    texts = dict[str, str]()
    for name, columns in ((FEATURES, specification.features), (MEASURES, specification.measures)):
        if columns:
            table = tables.format_t1_table(outcomes, columns)
            texts |= _render_table(specification, name, table, "mm^3")
    atlas_measures = {
        derivatives.format_atlas_table_name(name): list_atlas_measures(stored["regions"])
        for name, stored in specification.atlases.items()
    }
    for name, provenance in specification.supplement_provenances.items():
        measures = atlas_measures.get(name)
        table = tables.format_supplement_table(outcomes, name, list(measures or THICKNESS_MEASURES))
        units = "mm^3 and mm" if measures else "mm"
        texts |= _render_table(specification, name, table, units, measures, **provenance)
    return texts


def _render_longitudinal_tables(
    summary: RunSummary, specification: PipelineSpecification
) -> tuple[dict[str, str], dict[str, float]]:
    """Return the texts by path, and each visit's time in years by scan id."""
    version = {derivatives.LONGITUDINAL_KEY: specification.longitudinal}
    specification = replace(specification, provenance=specification.provenance | version)
    outcomes = starmap(get_longitudinal_outcome, iter_longitudinal_visits(summary))
    texts = _render_t1_tables(list(filter(None, outcomes)), specification)
    years, no_times_note = change.find_visit_years(summary)
    names = [*specification.features, *specification.measures, *THICKNESS_MEASURES]
    texts |= _render_table(
        specification,
        derivatives.CHANGE,
        change.format_change_table(summary, names, years, no_times_note),
        RATE_UNIT,
        dict.fromkeys(names, Measure(unit=RATE_UNIT)),
        **specification.supplement_provenances[derivatives.THICKNESS],
    )
    texts[derivatives.VISITS] = change.format_visits_table(summary, years)
    return {f"{LONGITUDINAL_DIRECTORY}/{name}": text for name, text in texts.items()}, years


def _render_group_files(
    summary: RunSummary, specification: PipelineSpecification
) -> dict[str, str]:
    texts, years = _render_t1_tables(summary.outcomes, specification), dict[str, float]()
    for tracer, table in tables.format_pet_tables(summary.outcomes, specification).items():
        name = derivatives.format_pet_table_name(tracer)
        texts |= _render_table(
            specification, name, table, "SUVR", tracer=tracer, **specification.pet_provenance
        )
    if specification.longitudinal:
        longitudinal_texts, years = _render_longitudinal_tables(summary, specification)
        texts |= longitudinal_texts
    linked = [name for name in texts if name.endswith(".tsv")]
    if methods := describe_imaging_methods(summary, specification):
        texts[derivatives.METHODS] = format_methods_file(*methods)
    return texts | {
        derivatives.SCANS: tables.format_scans_table(
            summary.outcomes, bool(specification.thickness)
        ),
        derivatives.SKIPPED: tables.format_skipped_table(summary.skipped),
        derivatives.REPORT: render_review_page(summary, specification, linked, methods, years),
    }
