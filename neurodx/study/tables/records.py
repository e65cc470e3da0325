"""The joined rows of a command's tables, and the lookup of columns in its tables and sheets."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from neurodx.errors import InputError
from neurodx.formatting import format_count
from neurodx.study.data.categories import (
    convert_tiv_units,
    decode_sex,
    is_numeric_code,
    normalize_categories,
    normalize_values,
)
from neurodx.study.data.columns import (
    BATCH_COVARIATES,
    COVARIATES,
    DELAYS_IN_YEARS,
    FEATURE_TABLE_ONLY_KEYS,
    LABEL,
    ROLES,
    get_role,
    normalize_column_name,
)
from neurodx.study.settings import CohortSettings
from neurodx.study.tables.feature_tables import FeatureTable
from neurodx.study.tables.io.cells import parse_dates
from neurodx.study.tables.io.table import Table
from neurodx.study.tables.linkage.ids import align_participant_keys, parse_ids, resolve_path_ids
from neurodx.study.tables.linkage.joins import join_tables
from neurodx.study.tables.sheets import PhenotypeTable, compute_years_between, has_visit_dates

log = logging.getLogger("neurodx")


class JoinedVisits:
    """One record for each visit of a participant, or for each row if there are no visits.

    A column is requested by name or by role. Its sources, in order of precedence, are the tables,
    the sheets, and the scans.tsv of `preprocess`. `named_columns` is from `map_named_columns`.
    """

    def __init__(
        self,
        tables: Sequence[FeatureTable],
        sheets: Sequence[Table],
        settings: CohortSettings,
        named_columns: Mapping[str, str],
        decodes_sex: bool = True,
    ) -> None:
        self.named_columns = named_columns
        # Messages that tell the user what was inferred.
        self.inferences: list[str] = []
        self.decodes_sex = decodes_sex
        self.tables = tables
        self.settings = settings
        self.ids, self.row_numbers = join_tables(tables, settings.join_window_days)
        sheet_paths = [sheet.path.resolve() for sheet in sheets]
        scan_tables = dict.fromkeys(source.scans for source in tables)
        scans = [item for item in scan_tables if item and item.path.resolve() not in sheet_paths]
        self._scan_tables = scans
        self.sheets: list[PhenotypeTable] = []
        # For each of the user's sheets, the ids in it that are in no table.
        self.unmatched_ids: dict[Path, pd.Series] = {}
        for table in (*sheets, *scans):
            ids = parse_ids(table).dropna(subset="person")
            ids = resolve_path_ids(ids, set(self.ids["person"]))
            ids["person"] = align_participant_keys(ids["person"], self.ids["person"], table.path)
            is_known = ids["person"].isin(self.ids["person"])
            self.sheets.append(PhenotypeTable(table, ids[is_known], has_visit_dates(table, ids)))
            if table in sheets:
                unmatched = ids[~is_known].drop_duplicates("person")
                self.unmatched_ids[table.path] = unmatched["participant_id"]

    @property
    def sources(self) -> list[FeatureTable | PhenotypeTable]:
        return [*self.tables, *self.sheets]

    @property
    def files(self) -> list[Table]:
        return [source.table for source in self.sources]

    def record_inference(self, message: str) -> None:
        if message not in self.inferences:
            self.inferences.append(message)

    def find_columns(self, name: str, column: str | None = None) -> dict[Table, str]:
        """Return the matching column of each file that has `name`, in order of precedence.

        `column` is the column that the user specified for `name`. A role's aliases apply only if no
        input has that column or, if it is the role's own name, in the files that lack it.
        """
        if name not in ROLES:
            column = column or name
            return {table: match for table in self.files if (match := table.find_column(column))}
        column = column or self.named_columns.get(name)
        named = {
            table: match
            for table in self.files
            if column and table not in self._scan_tables and (match := table.find_column(column))
        }
        if named and normalize_column_name(column or "") != normalize_column_name(name):
            return named
        sheets = [sheet.table for sheet in self.sheets]
        return named | {
            table: match
            for table in self.files
            if table not in named
            and (match := table.find_role(name))
            and not (table in sheets and normalize_column_name(match) in FEATURE_TABLE_ONLY_KEYS)
        }

    def reindex_to_visits[Values: (pd.Series, pd.DataFrame)](
        self, table_index: int, values: Values
    ) -> Values:
        """Reindex `values` from the rows of the table `table_index` to the records."""
        rows = self.row_numbers[table_index]
        return values.loc[rows].set_axis(rows.index).reindex(self.ids.index)

    @cached_property
    def dates(self) -> pd.Series:
        """Each record's date: its table's, its scan's or session's in a sheet, or ses-20240131."""
        dates = pd.Series(pd.NaT, index=self.ids.index, dtype="datetime64[s]")
        for table_index, table in enumerate(self.tables):
            dates = dates.fillna(self.reindex_to_visits(table_index, table.dates))
        for link in ("same_scan", "same_session"):
            for sheet in self.sheets:
                pairs = sheet.pair_rows(self.ids[dates.isna()])
                if len(pairs := pairs[pairs[link]]):
                    days = sheet.table.get_dates(sheet.table.find_role("date"), sheet.ids.index)
                    days = days.loc[pairs["row"]].set_axis(pairs["record"])
                    dates = dates.fillna(days.groupby(level=0).min())
        sessions = self.ids["session"].dropna().astype(str)
        return dates.fillna(parse_dates(sessions[sessions.str.fullmatch(r"(19|20)\d{6}")])[0])

    def resolve_column(
        self,
        name: str,
        *,
        column: str | None = None,
        numeric: bool = False,
        same_visit: bool = False,
        normalizer: Callable[[pd.Series], pd.Series] | None = None,
    ) -> pd.DataFrame:
        """Return each record's `value` of a column, with its source `file` and `row`.

        With `same_visit`, a sheet's rows for other visits are ignored. With a `normalizer`, files
        whose normalised values differ raise InputError. Without one, the first file takes
        precedence.
        """
        resolved = pd.DataFrame(None, self.ids.index, ["value", "file", "row"], dtype=object)
        columns = self.find_columns(name, column)
        by_table = dict(self._iter_source_values(name, columns, numeric, same_visit))
        candidates = [(table, by_table[table]) for table in columns]
        for table, candidate in _decode_sex_codes(candidates) if name == "sex" else candidates:
            candidate = candidate.assign(file=str(table.path)).dropna(subset="value")[
                resolved.columns
            ]
            existing = resolved.loc[candidate.index].dropna(subset="value")
            overlap = candidate.loc[existing.index]
            self._check_agreement(name, existing, overlap, numeric, normalizer)
            new = candidate.drop(existing.index)
            resolved.loc[new.index] = new.astype(object)
        if name == "age" and numeric:
            self._fill_ages(resolved, columns)
        return resolved.astype({"value": float}) if numeric else resolved

    def _iter_source_values(
        self, name: str, columns: dict[Table, str], numeric: bool, same_visit: bool
    ) -> Iterator[tuple[Table, pd.DataFrame]]:
        for source, rows in zip(self.tables, self.row_numbers, strict=True):
            if column := columns.get(source.table):
                values = self._read_values(source, column, numeric)
                candidate = {"value": values.loc[rows].set_axis(rows.index), "row": rows}
                yield source.table, pd.DataFrame(candidate)
        window = self.settings.diagnosis_window_days if same_visit else None
        for sheet in self.sheets:
            column = columns.get(sheet.table)
            if column and name == "age" and numeric:
                yield sheet.table, self._match_ages(sheet, column)
            elif column:
                values = self._read_values(sheet, column, numeric)
                # Delays differ between visits, so a visit that the sheet lacks has no conflict.
                tolerance = 0 if name in DELAYS_IN_YEARS else None
                yield (
                    sheet.table,
                    sheet.match_values(self.ids, lambda: self.dates, values, window, tolerance),
                )

    def _read_values(
        self, source: FeatureTable | PhenotypeTable, column: str, numeric: bool
    ) -> pd.Series:
        """Read `column`. A category that is recorded at only one session applies to all."""
        table, ids = source.table, source.ids
        if numeric:
            return table.get_numbers([column], ids.index)[column]
        values = table.get_text(column)
        if self.decodes_sex and get_role(column) == "sex":
            values = decode_sex(values, column, table.names)
        values = values.loc[ids.index]
        named = map(table.find_column, self.named_columns.values())
        is_attribute = get_role(column) or column in named
        sessions = ids["session"][values.notna()]
        if is_attribute and sessions.nunique(dropna=False) == 1 < ids["session"].nunique():
            self.record_inference(
                f"'{column}' in {table.path} is filled at one visit, and is taken for all visits."
            )
            return values.fillna(values.groupby(ids["person"]).transform("first"))
        return values

    def _match_ages(self, sheet: PhenotypeTable, column: str) -> pd.DataFrame:
        """Return the sheet's ages, advanced to each scan's date if both dates are known."""
        ages, age_dates = sheet.read_ages(column)
        candidate = sheet.match_values(self.ids, lambda: self.dates, ages, None, tolerance=1.0)
        age_dates = age_dates.loc[candidate["row"]].set_axis(candidate.index)
        if age_dates.notna().any():
            candidate["value"] += compute_years_between(age_dates, self.dates.loc[candidate.index])
        return candidate

    def _fill_ages(self, resolved: pd.DataFrame, columns: dict[Table, str]) -> None:
        """Fill the ages of unmatched scans, taking the first scan to be at the first visit."""
        participants = self.ids["person"]
        for sheet in self.sheets:
            if resolved["value"].notna().all() or not (column := columns.get(sheet.table)):
                continue
            ages = sheet.read_ages(column)[0].dropna()
            first_rows = participants.map(ages.groupby(sheet.ids["person"]).idxmin())
            row = first_rows[resolved["value"].isna()].dropna()
            if len(row) and sheet.ids["session"].notna().any():
                first_dates = self.dates.groupby(participants).transform("min")
                elapsed_years = compute_years_between(first_dates, self.dates).loc[row.index]
                resolved.loc[row.index, "value"] = ages.loc[row].to_numpy() + elapsed_years
                log.warning(
                    "%s has no visit that matches %s, so each person's first scan takes their "
                    "age at the first visit.",
                    *(sheet.table.path, format_count(len(row), "row")),
                )

    def _check_agreement(
        self,
        name: str,
        first: pd.DataFrame,
        second: pd.DataFrame,
        numeric: bool,
        normalizer: Callable[[pd.Series], pd.Series] | None,
    ) -> None:
        first_values, second_values = first["value"], second["value"]
        if name == "tiv" and len(first_values):
            typical_tiv = float(first_values.iloc[0])
            second_values = convert_tiv_units(second_values.to_numpy(dtype=float), typical_tiv)
        if numeric:
            # Ages are often rounded to a year.
            differ = (first_values.astype(float) - second_values).abs() > (
                1 if name == "age" else 1e-3 * abs(second_values)
            )
        else:
            normalize = normalizer or partial(normalize_categories, covariate=name)
            differ = normalize(first_values) != normalize(second_values)
        if not differ.any():
            return
        record = differ.idxmax()
        locations = " but ".join(
            "{value} in {file}, row {row}".format(**side.loc[record]) for side in (first, second)
        )
        conflict = (
            f"Two files disagree on {name} in {format_count(differ.sum(), 'row')}: "
            f"{self.ids.at[record, 'participant_id']} has {locations}."
        )
        if normalizer:
            hint = ", or name the column to use with --target" if name == LABEL else ""
            raise InputError(f"{conflict} Correct one of them{hint}.")
        log.warning("%s The first is used.", conflict)


def map_named_columns(columns: Iterable[str], files: Sequence[Table]) -> dict[str, str]:
    """Return the user-specified `columns`, keyed by the name that each has in the study.

    That name is the column's role, such as sex for PTGENDER. A column keeps its own name if another
    has that role, or if it is one of several site or scanner columns in a file.
    """
    bindings: dict[str, str] = {}
    role_keys = set(map(normalize_column_name, ROLES))
    for column in sorted(columns, key=lambda name: normalize_column_name(name) not in role_keys):
        role = get_role(column)
        matching_tables = [table for table in files if table.find_column(column)]
        if normalize_column_name(column) in map(normalize_column_name, bindings.values()):
            continue
        if not role or role not in COVARIATES:
            bindings[column] = column
        elif matching_tables and normalize_column_name(column) != normalize_column_name(role):
            is_taken = role in bindings and any(item.find_column(bindings[role]) for item in files)
            is_second_batch = role in BATCH_COVARIATES and any(
                table.find_role(role) != table.find_column(column) for table in matching_tables
            )
            bindings[column if is_taken or is_second_batch else role] = column
        else:
            bindings.setdefault(role, column)
    return bindings


def _decode_sex_codes(
    candidates: list[tuple[Table, pd.DataFrame]],
) -> list[tuple[Table, pd.DataFrame]]:
    """Infer each file's numeric codes for sex from participants who are M or F in other files."""
    values = [candidate["value"].dropna() for _, candidate in candidates]
    letters = pd.concat([series[~is_numeric_code(series)] for series in values] or [pd.Series()])
    letters = normalize_categories(letters[~letters.index.duplicated()], "sex")
    for (_, candidate), file_values in zip(candidates, values, strict=True):
        codes = normalize_values(file_values[is_numeric_code(file_values)])
        shared = letters.reindex(codes.index).dropna()
        code_map = shared.groupby(codes).agg(lambda sexes: sexes.mode().iloc[0])
        if len(code_map) and code_map.is_unique:
            decoded = codes.map(code_map).reindex(candidate.index)
            candidate["value"] = decoded.fillna(candidate["value"])
    return candidates
