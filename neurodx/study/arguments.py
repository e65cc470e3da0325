"""The steps that the study commands share: settings, inputs and the collection of warnings."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from neurodx.errors import UsageError
from neurodx.settings import load_settings
from neurodx.study.covariates.formula import ModelFormula, parse_formula
from neurodx.study.reporting.summary import describe_study
from neurodx.study.settings import StudySettings
from neurodx.study.tables.assembly import Study, assemble_study
from neurodx.study.tables.complete_cases import Analysis
from neurodx.study.tables.conditions import parse_conditions
from neurodx.study.tables.feature_tables import TableSource
from neurodx.study.tables.labels import parse_classes

log = logging.getLogger("neurodx")
type StringOrStrings = str | Iterable[str]
type Tables = str | Path | pd.DataFrame | Iterable[str | Path | pd.DataFrame]


def build_study_settings(
    config: str | Path | StudySettings | None,
    *,
    features: StringOrStrings,
    target: str | None = None,
    visits: str | None = None,
    method: StringOrStrings = (),
    adjust: StringOrStrings = (),
    predictors: StringOrStrings = (),
    groups: str | None = None,
    hemispheres: str | None = None,
    affected_side: str | None = None,
    **options: Any,
) -> StudySettings:
    """Return the settings of `config`, overridden by each option that is not None or empty."""
    values = load_settings(StudySettings, config).model_dump()
    columns = {"adjust": _split_names(adjust), "predictors": _split_names(predictors)}
    values |= _drop_unset_options(methods=ensure_list(method), **columns, **options)
    values["cohort"] |= _drop_unset_options(
        target=target,
        visits=visits,
        features=ensure_list(features),
        groups=groups,
        hemispheres=hemispheres,
        affected_side=affected_side,
    )
    try:
        return StudySettings.model_validate(values)
    except ValidationError as error:
        detail = error.errors()[0]
        raise UsageError(f"{detail['loc'][-1]} is {detail['input']!r}. {detail['msg']}.") from error


def apply_formula(
    settings: StudySettings, text: str | None
) -> tuple[StudySettings, ModelFormula | None]:
    """Parse the formula `text`, if any, and add its target and covariates to `settings`."""
    if text is None:
        return settings, None
    formula = parse_formula(text, settings.cohort.target)
    # The name diagnosis stands for whichever alias the files have.
    target = settings.cohort.target or (None if formula.target == "diagnosis" else formula.target)
    adjust = tuple(dict.fromkeys([*formula.covariates, *(settings.adjust or ())]))
    cohort = settings.cohort.model_copy(update={"target": target})
    return settings.model_copy(update={"adjust": adjust, "cohort": cohort}), formula


def open_study(
    tables: Tables,
    labels: Tables,
    settings: StudySettings,
    *,
    id_column: str | None,
    classes: StringOrStrings | None,
    where: StringOrStrings,
    analysis: Analysis = "model",
    formula: ModelFormula | None = None,
) -> Study:
    """Assemble the cohort from a command's arguments."""
    return assemble_study(
        list_table_sources(tables),
        list_table_sources(labels),
        settings,
        id_column=id_column,
        classes=parse_classes(classes) if classes else None,
        conditions=parse_conditions(ensure_list(where)),
        analysis=analysis,
        formula=formula,
    )


def log_study(study: Study, is_excluded: NDArray[np.bool_] | None = None) -> None:
    """Log the study's summary, omitting the rows that `is_excluded` marks."""
    for line in describe_study(study, is_excluded):
        log.info("%s", line)


def list_table_sources(tables: Tables) -> list[TableSource]:
    """Return one or several tables as a list of paths and DataFrames."""
    if isinstance(tables, pd.Series):
        raise UsageError("A table or a label sheet cannot be a Series. Call its to_frame().")
    items = [tables] if isinstance(tables, str | Path | pd.DataFrame) else tables
    return [item if isinstance(item, pd.DataFrame) else Path(item) for item in items]


def ensure_list(value: StringOrStrings) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _split_names(value: StringOrStrings) -> list[str]:
    return [name.strip() for name in ",".join(ensure_list(value)).split(",") if name.strip()]


def _drop_unset_options(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != []}


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that records each distinct warning, even if the log level suppresses it."""
    messages: list[str] = []
    level, effective_level, thread = log.level, log.getEffectiveLevel(), threading.get_ident()

    def filter_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.thread == thread:
            if record.getMessage() in messages:
                return False
            messages.append(record.getMessage())
        return record.levelno >= effective_level

    log.addFilter(filter_record)
    log.setLevel(min(effective_level, logging.WARNING))
    try:
        yield messages
    finally:
        log.removeFilter(filter_record)
        log.setLevel(level)
