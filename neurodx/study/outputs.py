"""A command's output files, which are written atomically and never replace its inputs."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from neurodx.derivatives import (
    ATLAS_TABLES,
    DECISION_FILES,
    DESCRIPTION,
    FEATURES,
    MEASURES,
    MISSING,
    PET_TABLES,
    REPORT,
    SCANS,
    SKIPPED,
    THICKNESS,
    is_output_directory,
)
from neurodx.errors import UsageError
from neurodx.files import escape_formula, write_atomically, write_text

METRICS, STATISTICS, ZSCORES = "metrics.json", "statistics.tsv", "zscores.tsv"
# The inclusion logs of the rows and of the columns.
COHORT, COLUMNS = "cohort.tsv", "columns.tsv"


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise UsageError if one of `outputs` is unwritable, repeated, reserved or in `inputs`."""
    inputs, outputs = list(inputs), list(outputs)
    for output in outputs:
        if output.is_dir():
            raise UsageError(f"{output} is a directory. Name a file to write.")
        if [other.resolve() for other in outputs].count(output.resolve()) > 1:
            raise UsageError(f"{output} is named for two outputs. Give each its own name.")
        if output.exists() and any(map(output.samefile, inputs)):
            raise UsageError(f"{output} is one of the inputs. Choose another name for the output.")
        if is_output_directory(output.parent) and _is_preprocess_output(output):
            raise UsageError(f"{output} belongs to `neurodx preprocess`. Choose another path.")
        directory = next(parent for parent in output.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise UsageError(
                f"{output} cannot be written: {directory} is not a writable directory."
            )


def check_output_directory(
    directory: Path, names: Iterable[str], figures: Iterable[str], inputs: Iterable[Path]
) -> None:
    """Check a report's paths, and that `directory` holds no other command's results."""
    names = list(names)
    paths = [directory / name for name in (REPORT, *names)]
    check_outputs([*paths, *_get_figure_paths(directory, figures).values()], inputs)
    for name in {METRICS, STATISTICS, ZSCORES}.difference(names):
        if (directory / name).exists():
            raise UsageError(
                f"{directory} holds another command's {name}. Choose another directory."
            )


def write_output_directory(
    directory: Path,
    page: str,
    files: Mapping[str, pd.DataFrame | str | None],
    figures: Mapping[str, str | None],
) -> None:
    """Write a report with its files. A file or figure that is None is deleted if it exists."""
    # Delete the report first and write it last, so that it never describes another run's files.
    (directory / REPORT).unlink(missing_ok=True)
    for name, content in files.items():
        if content is None:
            (directory / name).unlink(missing_ok=True)
        elif isinstance(content, str):
            write_text(directory / name, content)
        else:
            write_table(content, directory / name)
    for name, path in _get_figure_paths(directory, figures).items():
        if svg := figures[name]:
            write_text(path, svg)
        else:
            path.unlink(missing_ok=True)
    write_text(directory / REPORT, page)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV or xlsx by the extension of `path`, or else TSV, with formulas escaped."""
    table = table.rename(columns=_escape_formula)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_escape_formula, na_action="ignore")
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            table.to_excel(temporary_path, index=False, engine="openpyxl")
        else:
            separator = "," if suffix == ".csv" else "\t"
            table.to_csv(temporary_path, sep=separator, index=False, na_rep=MISSING)


def _get_figure_paths(directory: Path, names: Iterable[str]) -> dict[str, Path]:
    return {name: directory / "figures" / f"{name}.svg" for name in names}


def _escape_formula(cell: object) -> object:
    """Escape a spreadsheet formula, but not a signed number such as the class label +1."""
    is_text = isinstance(cell, str) and not re.fullmatch(r"[+-][\d.]+", cell)
    return escape_formula(str(cell)) if is_text else cell


def _is_preprocess_output(path: Path) -> bool:
    tables = (FEATURES, MEASURES, THICKNESS, ATLAS_TABLES, PET_TABLES)
    sidecars = (name.replace(".tsv", ".json") for name in tables)
    patterns = (DESCRIPTION, REPORT, SCANS, SKIPPED, *tables, *sidecars)
    return bool(DECISION_FILES.fullmatch(path.name)) or any(map(path.match, patterns))
