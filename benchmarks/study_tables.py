"""What the model benchmarks share: real tables, read as `neurodx evaluate` reads them."""

import argparse
import logging
from collections.abc import Callable

import pandas as pd

from neurodx.study.data.cohort import Cohort
from neurodx.study.fit.design import StudyDesign
from neurodx.study.settings import StudySettings
from neurodx.study.tables.assembly import assemble_study
from neurodx.study.tables.labels import parse_classes
from neurodx.study.validation.cross_validation import cross_validate
from neurodx.study.validation.results import Evaluation
from tests.support.null_designs import get_real_table_path

DEMENTIA = "control,alzheimers"
# In each pair, about 22% of people really lack the second table.
PAIRS = [("fdg_dementia_pet", "fdg_dementia_ace3"), ("abide1_volumes", "abide1_iq")]


def load_real_cohort(
    *names: str,
    classes: str | None = None,
    target: str | None = None,
    sheet: str | None = None,
    predictors: tuple[str, ...] = (),
) -> Cohort:
    """Join the named tables of NEURODX_TEST_DATA/tables, one modality each."""
    if names[0].startswith("fdg_dementia") and not target:
        classes = classes or DEMENTIA
    return assemble_study(
        list(map(get_real_table_path, names)),
        [get_real_table_path(sheet)] if sheet else [],
        StudySettings(cohort={"target": target}, predictors=predictors),
        classes=parse_classes(classes) if classes else None,
    ).cohort


def evaluate_cohort(cohort: Cohort, **settings: object) -> Evaluation:
    return cross_validate(StudyDesign(cohort, StudySettings(**settings), min_class_size=3), jobs=1)


def print_table(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def run_parts(description: str, *parts: Callable[[], None]) -> None:
    """Run the `parts` named on the command line, without the prefix measure_, or all of them."""
    by_name = {part.__name__.removeprefix("measure_"): part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=", ".join(by_name))
    names = parser.parse_args().parts or list(by_name)
    if not by_name.keys() >= set(names):
        parser.error(f"the parts are {', '.join(by_name)}")
    logging.disable()
    for name in names:
        by_name[name]()
