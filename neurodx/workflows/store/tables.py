"""Serialise the tables of an output directory as TSV."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from neurodx import derivatives
from neurodx.derivatives import MISSING, T1, THICKNESS
from neurodx.files import escape_formula
from neurodx.scans.models import Scan, SkippedSource
from neurodx.workflows.store.manifest import PipelineSpecification
from neurodx.workflows.store.pairing import count_days_between
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus


def format_t1_table(outcomes: Iterable[ScanStatus], names: Sequence[str]) -> str:
    rows = (
        [*get_ids(outcome.scan), outcome.status, *format_numbers(outcome.values, ("tiv", *names))]
        for outcome in outcomes
        if outcome.is_measured and outcome.scan.modality == T1
    )
    return format_tsv([*derivatives.FEATURES_COLUMNS, *names], rows)


def format_supplement_table(
    outcomes: Iterable[ScanStatus], table_name: str, names: Sequence[str]
) -> str:
    """Return a row for each scan that has the supplement. An atlas's table has tiv too."""
    if table_name != THICKNESS:
        names = ["tiv", *names]
    rows = (
        [
            *get_ids(outcome.scan),
            outcome.status,
            *format_numbers({"tiv": outcome.values["tiv"]} | supplement["values"], names),
        ]
        for outcome in outcomes
        if outcome.is_measured and (supplement := outcome.get_supplement(table_name))
    )
    return format_tsv([*derivatives.THICKNESS_COLUMNS, *map(format_cell, names)], rows)


def format_pet_tables(
    outcomes: Iterable[ScanStatus], specification: PipelineSpecification
) -> dict[str, str]:
    """Return one table per tracer, with at most one row per T1."""
    rows = defaultdict(list)
    for pet in outcomes:
        if pet.is_measured and pet.t1 is not None and not pet.is_duplicate_pet:
            days = count_days_between(pet.t1, pet.scan)
            row = [*get_ids(pet.t1), pet.status, MISSING if days is None else str(days)]
            rows[pet.scan.tracer].append(row + format_numbers(pet.values, specification.regions))
    tables = {}
    for tracer, body in rows.items():
        columns = (f"{name}_{tracer}_suvr" for name in specification.regions)
        tables[tracer] = format_tsv([*derivatives.PET_COLUMNS, *columns], body)
    return tables


def format_scans_table(outcomes: Sequence[ScanStatus], has_thickness: bool) -> str:
    # The QC metrics of T1s precede those of PETs.
    by_modality = sorted(outcomes, key=lambda outcome: outcome.scan.modality != T1)
    metric_names = list({name: None for outcome in by_modality for name in outcome.qc_metrics})
    rows = (
        _format_scan_cells(outcome)
        + format_numbers(outcome.qc_metrics, metric_names)
        + [outcome.checksum or MISSING, outcome.passed_checksum or MISSING]
        + [format_cell(outcome.thickness_note)] * has_thickness
        for outcome in outcomes
    )
    columns = [*derivatives.SCANS_COLUMNS, *metric_names, *derivatives.CHECKSUM_COLUMNS]
    columns += ["thickness_note"] * has_thickness
    return format_tsv(columns, rows)


def format_skipped_table(skipped: Iterable[SkippedSource]) -> str:
    rows = ([format_cell(entry.source), format_cell(entry.reason)] for entry in skipped)
    return format_tsv(["source", "reason"], rows)


def format_labels_table(names: Mapping[int, str]) -> str:
    rows = ([str(index), name] for index, name in sorted(names.items()))
    return format_tsv(["index", "name"], rows)


def format_dry_run(summary: RunSummary) -> str:
    """Return the table that `--dry-run` prints: the scans, then the skipped sources."""
    rows = []
    for outcome in summary.outcomes:
        scan, kind = outcome.scan, outcome.scan.tracer or outcome.scan.modality
        rows.append([outcome.status, scan.scan_id, kind, scan.source, outcome.reason])
    rows += [["skipped", "", "", entry.source, entry.reason] for entry in summary.skipped]
    columns = ["status", "scan_id", "kind", "source", "reason"]
    return format_tsv(columns, ([cell and format_cell(cell) for cell in row] for row in rows))


def _format_scan_cells(outcome: ScanStatus) -> list[str]:
    cells = {
        **vars(outcome.scan),
        **outcome.scan.metadata,
        "status": outcome.status,
        "reason": outcome.reason,
        "orientation": outcome.result and outcome.result.orientation,
        "t1_scan_id": None if outcome.is_duplicate_pet else outcome.t1 and outcome.t1.scan_id,
    }
    return [format_cell(cells.get(column)) for column in derivatives.SCANS_COLUMNS]


def get_ids(scan: Scan) -> list[str]:
    return [scan.participant_id, scan.session_id or MISSING, scan.scan_id]


def format_cell(cell: str | None) -> str:
    """Replace tabs and line breaks, so that `cut` and `awk` can parse the table."""
    return escape_formula(" ".join((cell or MISSING).replace("\t", " ").splitlines()))


def format_numbers(values: Mapping[str, float], names: Iterable[str]) -> list[str]:
    numbers = (values.get(name, math.nan) for name in names)
    return [repr(value) if math.isfinite(value) else MISSING for value in numbers]


def format_tsv(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(rows)
    return text.getvalue()
