"""Each record's age, sex, site, total intracranial volume (tiv) and other covariates."""

import difflib
import logging
import re
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pandas as pd

from neurodx.errors import InputError
from neurodx.formatting import format_count, format_list, format_value_counts
from neurodx.study.covariates.formula import ModelFormula
from neurodx.study.data.categories import (
    convert_tiv_units,
    get_age_unit_years,
    is_numeric_code,
    normalize_categories,
)
from neurodx.study.data.columns import (
    CONTINUOUS_COVARIATES,
    COVARIATES,
    TIV_COLUMN,
    get_covariate_name,
    get_role,
    match_column_name,
    normalize_column_name,
)
from neurodx.study.tables.records import JoinedVisits
from neurodx.study.tables.schema.tools import TOOLS

log = logging.getLogger("neurodx")
# Integers are category codes if they have at most this many values, and this many rows per value.
MAX_CODE_COUNT, MIN_ROWS_PER_CODE = 30, 5
_CODE_NAME = r"(.+_)?(site|cent(er|re)|hospital|clinic|scanner|batch)\d*|.+_(id|no|code)"
_QUANTITY_NAME = re.compile(
    r"edu|years|yrs|months|days|duration|score|total|count$|dose|^age|iq$"
    r"|mmse|moca|updrs|adas|bmi|weight|height|ledd"
)
# A tiv at or below this fraction of the median is impossible.
MIN_FRACTION_OF_MEDIAN = 0.1


def read_covariate(
    records: JoinedVisits, name: str, categorical: bool | None = None, is_predictor: bool = False
) -> pd.Series:
    """Return floats for a continuous covariate and text for a categorical one.

    A predictor other than a recognised covariate is read as the target is, from the scan's visit:
    a later score would leak the outcome.
    """
    role = get_role(name)
    resolve = partial(
        records.resolve_column, name, same_visit=is_predictor and role not in COVARIATES
    )
    if _is_categorical(records, name) if categorical is None else categorical:
        if name == "voxel_mm" and _is_numeric(records, name):
            sizes = records.resolve_column(name, numeric=True)["value"]
            return sizes.map("{:.1f}".format, na_action="ignore").astype(object)
        values = _read_sex(records) if name == "sex" else resolve()["value"]
        return normalize_categories(values, name)
    if name == TIV_COLUMN:
        return read_tiv(records)
    values = resolve(numeric=True)["value"]
    if role == "age" and (unit_years := get_age_unit_years(values)) != 1:
        records.record_inference(f"{name} is mostly over 130, and is converted from months.")
        return values * unit_years
    return values


def gather_covariates(
    records: JoinedVisits,
    required: Collection[str],
    is_categorical: Mapping[str, bool],
    predictors: Collection[str],
) -> pd.DataFrame:
    """Return the `required` covariates, and whichever recognised ones can be read.

    The type of a covariate that is not in `is_categorical` is inferred.
    """
    covariates = {}
    for name in dict.fromkeys((*COVARIATES, *required)):
        if not (columns := records.find_columns(name)):
            continue
        try:
            covariates[name] = read_covariate(
                records, name, is_categorical.get(name), name in predictors
            )
        except InputError as error:
            if name in predictors:
                raise InputError(f"{error} --predictors names {name}.") from error
            if name in required:
                raise InputError(f"{error} The study adjusts for {name}: see --adjust.") from error
            log.warning("%s The study goes on without %s.", error, name)
            continue
        key = normalize_column_name(name)
        aliases = [column for column in columns.values() if normalize_column_name(column) != key]
        if aliases:
            records.record_inference(f"{name} is {format_list(map(repr, dict.fromkeys(aliases)))}.")
    return pd.DataFrame(covariates, index=records.ids.index)


def find_formula_types(records: JoinedVisits, formula: ModelFormula) -> dict[str, bool]:
    """Return whether each covariate of `formula` is categorical, if the formula decides that.

    By the convention of formulas, numbers are continuous unless they are inside C().
    """
    is_categorical = {}
    stated = set(map(normalize_column_name, records.settings.categorical))
    for column in formula.covariates:
        if not records.find_columns(name := get_covariate_name(column, records.named_columns)):
            known = {other.casefold(): other for table in records.files for other in table.cells}
            closest = difflib.get_close_matches(column.casefold(), known, 1)
            raise InputError(
                f"--formula names '{column}', which no table or sheet has. "
                + "".join(f"Did you mean '{known[match]}'? " for match in closest)
                + "Put a name that has spaces or punctuation in backticks."
            )
        if formula.is_categorical(column):
            is_categorical[name] = True
        elif get_role(name) not in COVARIATES and normalize_column_name(column) not in stated:
            is_categorical[name] = not _is_numeric(records, name)
    return is_categorical


def _is_numeric(records: JoinedVisits, name: str) -> bool:
    return all(table.is_numeric(column) for table, column in records.find_columns(name).items())


def _has_age_bands(records: JoinedVisits, name: str) -> bool:
    """Return whether most values are ranges, such as 22-25, and not malformed numbers."""
    if _is_numeric(records, name):
        return False
    values = records.resolve_column(name)["value"].dropna().astype(str)
    return bool(values.str.fullmatch(r"\d+ ?(?:-|\u2013|to) ?\d+", case=False).mean() > 0.5)


def _is_categorical(records: JoinedVisits, name: str) -> bool:
    """Infer a covariate's type from the settings, or else its role, or else its values."""
    settings, columns = records.settings, records.find_columns(name)
    keys = set(map(normalize_column_name, [name, *columns.values()]))
    for names, result in ((settings.categorical, True), (settings.continuous, False)):
        if keys & set(map(normalize_column_name, names)):
            return result
    if (role := get_role(name)) in COVARIATES:
        is_banded = role == "age" and _has_age_bands(records, name)
        return role not in CONTINUOUS_COVARIATES or is_banded
    if not _is_numeric(records, name):
        return True
    values = records.resolve_column(name, numeric=True)["value"].dropna()
    value_count = values.nunique()
    has_few_values = value_count <= min(MAX_CODE_COUNT, len(values) / MIN_ROWS_PER_CODE)
    is_code = bool(
        values.mod(1).eq(0).all()
        and not _QUANTITY_NAME.search(normalize_column_name(name))
        and (has_few_values or match_column_name(_CODE_NAME, name))
    )
    kind = f"{value_count} categories" if is_code else "a continuous variable"
    setting = "continuous" if is_code else "categorical"
    records.record_inference(
        f"{name} is fitted as {kind}. To change that, list it in the setting cohort.{setting}."
    )
    return is_code


def _read_sex(records: JoinedVisits) -> pd.Series:
    sexes = records.resolve_column("sex").dropna(subset="value")
    is_code = is_numeric_code(sexes["value"])
    if is_code.any() and not is_code.all():
        codes = format_list(sorted(sexes.loc[is_code, "value"].unique()))
        raise InputError(
            f"{sexes.loc[is_code, 'file'].iloc[0]} gives sex as {codes}, beside others' M and F, "
            "and the coding cannot be inferred. Write M and F."
        )
    return sexes["value"].reindex(records.ids.index)


def read_tiv(records: JoinedVisits) -> pd.Series:
    """Return tiv in one unit. It is NaN where it is impossible, or the scan has no skull."""
    values = records.resolve_column(TIV_COLUMN, numeric=True)["value"].mask(find_stripped(records))
    if values.dropna().lt(0).mean() > 0.25:  # The user has centred it.
        return values
    median = values[values > 0].quantile(0.5, interpolation="lower")
    values = pd.Series(convert_tiv_units(values.to_numpy(), median), values.index)
    is_impossible = values.le(np.fmax(MIN_FRACTION_OF_MEDIAN * median, 0))
    is_impossible |= values < _compute_brain_volume(records, median)
    if is_impossible.any():
        log.warning(
            "tiv is impossible (near 0, or less than the brain), and so is taken as blank, in "
            "%s: %s.",
            format_count(is_impossible.sum(), "row"),
            format_list(records.ids.loc[is_impossible, "participant_id"], 20),
        )
    return values.mask(is_impossible)


def find_stripped(records: JoinedVisits) -> pd.Series:
    """Mark the records whose scan `preprocess` found to be skull-stripped."""
    is_stripped = pd.Series(False, index=records.ids.index)
    for scans in dict.fromkeys(source.scans for source in records.tables):
        if scans and (column := scans.find_column("stripped")):
            scan_ids = scans.get_text(scans.find_column("scan_id"))
            scan_ids = scan_ids[scans.get_numbers([column])[column].eq(1)]
            is_stripped |= records.ids["scan_id"].isin(scan_ids)
    return is_stripped


def warn_about_stripped(is_stripped: pd.Series, classes: pd.Series) -> None:
    if is_stripped.all():
        log.warning("Every scan is skull-stripped, so tiv is unknown and head size is not removed.")
    elif is_stripped.any():
        log.warning(
            "%d of %d scans are skull-stripped (%s). They have no tiv, and may be measured "
            "differently.",
            *(is_stripped.sum(), len(is_stripped)),
            format_value_counts(classes.loc[is_stripped.index[is_stripped]].fillna("no class")),
        )


def _compute_brain_volume(records: JoinedVisits, typical_tiv: float) -> pd.Series:
    """Return the largest whole-brain volume in the tables, in the unit of `typical_tiv`."""
    largest = pd.Series(np.nan, index=records.ids.index)
    for table_index, source in enumerate(records.tables):
        for names in (names for tool in TOOLS for names in tool.brain_volumes):
            columns = [column for name in names if (column := source.table.find_column(name))]
            if len(columns) == len(names):
                volumes = source.table.get_numbers(columns).sum(axis=1)
                volumes = records.reindex_to_visits(table_index, volumes)
                # A ratio of two or more indicates another unit, not a failed registration.
                converted = convert_tiv_units(volumes.to_numpy(), typical_tiv)
                largest = np.fmax(largest, np.where(converted < 2 * typical_tiv, converted, np.nan))
    return largest
