"""A command's feature tables, from files, DataFrames or output directories of `preprocess`."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from neurodx.decisions import FAIL, PASS, load_valid_qc_decisions, read_qc_rows
from neurodx.derivatives import (
    FAILED,
    FEATURES,
    LONGITUDINAL_KEY,
    PET_TABLES,
    REVIEW,
    SCANS,
    VISITS,
    format_series_id,
    read_provenance,
)
from neurodx.errors import InputError, UsageError
from neurodx.formatting import format_list
from neurodx.study.data.categories import normalize_values
from neurodx.study.data.columns import get_current_key
from neurodx.study.tables.io.table import Table
from neurodx.study.tables.io.table_reader import read_frame, read_table
from neurodx.study.tables.linkage.ids import parse_ids, resolve_path_ids

type TableSource = Path | pd.DataFrame
_SUMMARY_ROWS = ("total", "totals", "sum", "mean", "average", "median", "sd", "std")
_QC = {"review": REVIEW, "fail": FAILED, "failed": FAILED}
# Phrases of the `note` column of `normative score`, which a study of its tables obeys.
NOTE_COLUMN = "note"
IN_SAMPLE_NOTE = "a control of the reference, scored in sample"
REVIEW_NOTE = "the scan is marked review"
log = logging.getLogger("neurodx")


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """One modality's rows."""

    name: str
    table: Table
    ids: pd.DataFrame
    # The atlas and preset that produced the features, if known.
    provenance: dict[str, str]
    # Whether the argument was its directory instead of the file.
    from_directory: bool
    # The scans.tsv that `preprocess` wrote beside it.
    scans: Table | None

    @property
    def path(self) -> Path:
        return self.table.path

    @cached_property
    def dates(self) -> pd.Series:
        """Each row's own date, or else its scan's."""
        dates = self.table.get_dates(self.table.find_role("date"))
        if self.scans is None:
            return dates
        by_scan = self.scans.get_dates(self.scans.find_column("date"))
        by_scan = by_scan.groupby(self.scans.get_text(self.scans.find_column("scan_id"))).first()
        return dates.fillna(by_scan.reindex(self.ids["scan_id"]).set_axis(dates.index))


def open_inputs(
    table_sources: Sequence[TableSource],
    sheet_sources: Sequence[TableSource],
    id_column: str | None,
    as_text: Collection[str],
    *,
    merge_renamed: bool = True,
) -> tuple[list[FeatureTable], list[Table]]:
    """Read a command's tables and label sheets. The columns in `as_text` are not parsed."""
    tables = _open_tables(table_sources, id_column, as_text)
    sheets = _open_sheets(sheet_sources, id_column, as_text, tables)
    if merge_renamed:
        tables = [replace(source, table=merge_renamed_columns(source.table)) for source in tables]
    if any(source.ids["name"].str.contains(r"[/\\]").any() for source in tables):
        all_ids = [*(source.ids for source in tables), *map(parse_ids, sheets)]
        for index, source in enumerate(tables):
            others = (ids["person"].dropna() for ids in all_ids if ids is not source.ids)
            tables[index] = replace(source, ids=resolve_path_ids(source.ids, set().union(*others)))
    return tables, sheets


def _open_tables(
    sources: Sequence[TableSource], id_column: str | None, as_text: Collection[str]
) -> list[FeatureTable]:
    if not sources:
        raise UsageError("Give at least one table.")
    items = [(item, item is not source) for source in sources for item in _expand_directory(source)]
    names = _assign_names([item for item, _ in items], "table")
    tables: list[FeatureTable] = []
    read_scans = cache(read_table)
    for name, (item, from_directory) in zip(names, items, strict=True):
        if isinstance(item, pd.DataFrame):
            if sum(item is other for other in sources) > 1:
                raise UsageError(f"The DataFrame {name} is given twice. Give each table once.")
            table = read_frame(item, name, id_column, as_text)
            tables.append(FeatureTable(name, table, _read_validated_ids(table), {}, False, None))
            continue
        table = read_table(item, id_column, as_text)
        if any(other.table.is_file and item.samefile(other.path) for other in tables):
            raise UsageError(f"{item} is given twice. Give each table once.")
        ids, provenance = _read_validated_ids(table), read_provenance(item)
        scans_path = _get_output_directory(item, provenance) / SCANS
        has_scans = ids["scan_id"].notna().any() and scans_path.is_file()
        scans = read_scans(scans_path) if has_scans else None
        tables.append(FeatureTable(name, table, ids, provenance, from_directory, scans))
    return tables


def _get_output_directory(table_path: Path, provenance: Mapping[str, str]) -> Path:
    """Return the directory that has the scans.tsv and the QC decisions of a table."""
    directory = table_path.parent
    return directory.resolve().parent if LONGITUDINAL_KEY in provenance else directory


def _assign_names(sources: Sequence[TableSource], default: str) -> list[str]:
    """Name a file by its stem, and a DataFrame by `attrs["name"]`. Number repeated names."""
    names = [
        source.stem if isinstance(source, Path) else str(source.attrs.get("name", default))
        for source in sources
    ]
    return [f"{name}-{n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _open_sheets(
    sources: Sequence[TableSource],
    id_column: str | None,
    as_text: Collection[str],
    tables: Sequence[FeatureTable],
) -> list[Table]:
    """Open the label sheets, and check that they or the `tables` have the `id_column`."""
    by_source: dict[Path | int, Table] = {}
    for name, source in zip(_assign_names(sources, "labels"), sources, strict=True):
        if isinstance(source, pd.DataFrame):
            by_source[id(source)] = read_frame(source, name, id_column, as_text)
        else:
            path = source / SCANS if source.is_dir() else source
            by_source[path] = read_table(path, id_column, as_text)
    sheets = list(by_source.values())
    all_tables = [*sheets, *(source.table for source in tables)]
    if id_column and not any(table.find_column(id_column) for table in all_tables):
        raise InputError(
            f"--id {id_column}: no table or sheet has that column. {all_tables[0].path} has "
            f"{format_list(all_tables[0].cells.columns, 12)}."
        )
    return sheets


def describe_provenance_mismatch(provenance: Mapping[str, str], other: Mapping[str, str]) -> str:
    """List the keys that both mappings have with different values, or return ""."""
    differing = [key for key in provenance if other.get(key, provenance[key]) != provenance[key]]
    return ", ".join(f"{key} {provenance[key]} against {other[key]}" for key in differing)


def get_provenance_advice(provenance: Mapping[str, str], other: Mapping[str, str]) -> str:
    """Return the remedy for a provenance mismatch, for an error message."""
    if all(
        provenance.get(key) == other.get(key)
        for key in ("atlas", "algorithm", "pet_algorithm", "thickness_algorithm", LONGITUDINAL_KEY)
    ):
        return "Preprocess all scans with one --config."
    return (
        "Another release measured them. Preprocess the older scans again and train on the new "
        "volumes, or use the tables that a rerun keeps in OUT/earlier/."
    )


def _expand_directory(path: TableSource) -> list[TableSource]:
    if isinstance(path, pd.DataFrame) or not path.is_dir():
        return [path]
    if not (path / FEATURES).is_file():
        raise InputError(
            f"{path} is a directory without {FEATURES}. Give a table, or the output directory of "
            "`neurodx preprocess`."
        )
    return [path / FEATURES, *sorted(path.glob(PET_TABLES))]


def _read_validated_ids(table: Table) -> pd.DataFrame:
    ids = parse_ids(table)
    for row in ids.index[ids["person"].isna()][:1]:
        raise InputError(
            f"{table.path}, row {row} has no id in '{table.id_column}'. Give it one, or delete the "
            "row if it holds units, totals or a note."
        )
    for row in ids.index[ids["person"].isin(_SUMMARY_ROWS)][:1]:
        advice = "That looks like a summary row. Delete it."
        raise table.build_cell_error(row, table.id_column, advice)
    return ids


def find_note(source: FeatureTable, phrase: str) -> pd.Series:
    """Mark the rows whose note contains `phrase`."""
    notes = source.table.get_text(source.table.names.get(NOTE_COLUMN))
    return notes.astype(str).str.contains(phrase, regex=False, na=False)


def get_qc_status(source: FeatureTable) -> pd.Series:
    """Return "review", "failed" or "" for each row, from its `qc` column and decisions.tsv."""
    table = source.table
    statuses = normalize_values(table.get_text(table.find_role("qc")))
    quality = _map_statuses(statuses).mask(find_note(source, REVIEW_NOTE), REVIEW)
    if not table.is_file or source.ids["scan_id"].isna().all():
        return quality
    decisions = load_valid_qc_decisions(_get_output_directory(table.path, source.provenance))
    if LONGITUDINAL_KEY in source.provenance:
        return _get_longitudinal_status(source, quality, decisions)
    if "tracer" not in source.provenance or (scans := source.scans) is None:
        return _apply_decisions(quality, source.ids["scan_id"], decisions)
    # A PET table holds the T1 scans' ids, but decisions refer to the PET scans' own ids.
    names = ("scan_id", "t1_scan_id", "tracer", "status")
    scan_table = pd.DataFrame({name: scans.get_text(scans.find_column(name)) for name in names})
    has_tracer = scan_table["tracer"].eq(source.provenance["tracer"])
    pets = scan_table[has_tracer & scan_table["status"].ne(FAILED)]
    t1_ids = source.ids["scan_id"]
    pet_ids = t1_ids.map(dict(zip(pets["t1_scan_id"], pets["scan_id"], strict=True)))
    quality = _apply_decisions(quality, pet_ids, decisions)
    # A PET scan is measured in its T1's regions, so it inherits that scan's warnings.
    t1_statuses = _map_statuses(_look_up_statuses(scans, t1_ids))
    return _inherit_warnings(quality, _apply_decisions(t1_statuses, t1_ids, decisions))


def _get_longitudinal_status(
    source: FeatureTable, quality: pd.Series, decisions: dict[str, str]
) -> pd.Series:
    """Combine the status of each scan with that in its series. Each has its own QC decision."""
    scan_ids, visits_path = source.ids["scan_id"], source.path.with_name(VISITS)
    if source.scans is None or not visits_path.is_file():
        return quality
    scan_statuses = _look_up_statuses(source.scans, scan_ids)
    visits = read_qc_rows(visits_path, ("scan_id", "status"))
    visit_statuses = scan_ids.map({row["scan_id"]: row["status"] for _, row in visits})
    series_ids = source.ids["participant_id"].map(format_series_id)
    quality = quality.where(scan_statuses.isna(), _map_statuses(scan_statuses))
    quality = _apply_decisions(quality, scan_ids, decisions)
    series_quality = _apply_decisions(_map_statuses(visit_statuses), series_ids, decisions)
    return _inherit_warnings(quality, series_quality)


def _look_up_statuses(scans: Table, scan_ids: pd.Series) -> pd.Series:
    ids, statuses = (scans.get_text(scans.find_column(name)) for name in ("scan_id", "status"))
    return scan_ids.map(dict(zip(ids, statuses, strict=True)))


def _inherit_warnings(quality: pd.Series, inherited: pd.Series) -> pd.Series:
    """Give each row that has not failed the `inherited` status, unless that is empty."""
    return quality.mask(inherited.ne("") & quality.ne(FAILED), inherited)


def _map_statuses(statuses: pd.Series) -> pd.Series:
    return statuses.map(_QC).astype(object).fillna("")


def _apply_decisions(
    quality: pd.Series, scan_ids: pd.Series, decisions: dict[str, str]
) -> pd.Series:
    ratings = scan_ids.map(str.casefold, na_action="ignore").map(decisions)
    overrides = ratings.map({PASS: "", FAIL: FAILED})
    return quality.where(overrides.isna(), overrides)


def merge_renamed_columns(table: Table) -> Table:
    """Merge the columns that FreeSurfer renamed, and record each row's `software_version`.

    `asegstats2table --all-segs` writes 0 under the name that a row's version lacks.
    """
    cells, merged_names = table.cells, []
    version = np.zeros(len(cells), int)
    for key, former_name in table.names.items():
        current_name = table.names.get(get_current_key(key), former_name)
        if current_name == former_name:
            continue
        values = table.get_numbers([former_name, current_name]).replace(0, np.nan)
        former, current = values[former_name], values[current_name]
        if (former - current).abs().gt(0).any():
            continue
        cells = cells.drop(columns=former_name).assign(**{current_name: current.fillna(former)})
        version += current.isna() & former.notna()
        merged_names.append(f"{former_name} and {current_name}")
    if not merged_names:
        return table
    if np.ptp(version):
        log.warning(
            "%s mixes FreeSurfer versions, which measure differently. These are one feature each: "
            "%s. The version is the covariate software_version.",
            *(table.path, format_list(merged_names)),
        )
        if not table.find_role("software_version"):
            cells = cells.assign(software_version=np.where(version, "older", "newer"))
    return replace(table, cells=cells)
