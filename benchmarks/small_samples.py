"""The default regression beside scikit-learn's RidgeCV, on real tables at several sample sizes.

    python -m benchmarks.small_samples [choice] [confirmation]

All get the same training and test rows. Ridge is fitted to standardised features, and to their
logarithms if none is negative. The IXI volumes are those that `benchmarks.cohort` wrote to the same
--work directory.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.pipelines import create_parser, find_test_data
from benchmarks.study_tables import load_real_cohort, print_table
from neurodx.study.data.cohort import Cohort
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.design import StudyDesign
from neurodx.study.fit.folds import assign_stratified_folds
from neurodx.study.fit.methods import build_methods
from neurodx.study.fit.parallel import use_single_thread
from neurodx.study.fit.tuning import tune_and_fit
from neurodx.study.settings import StudySettings
from neurodx.study.tables.assembly import assemble_study

# The table, the target, and the sheet that has it. The method was chosen on the first five and IXI.
QUANTITIES = [
    ("srpb_thickness", "age", None),
    ("oasis1_aseg", "age", None),
    ("oasis1_thickness", "age", None),
    ("oasis1_aseg", "MMSE", "oasis1_scores"),
    ("fdg_dementia_pet", "MMSE", "fdg_dementia_cognition"),
    ("schizophrenia_cat12", "age", None),
    ("abide1_volumes", "age", None),
    ("abide1_volumes", "FIQ", "abide1_iq"),
    ("oasis1_thickness", "MMSE", "oasis1_scores"),
    ("fdg_dementia_pet", "ACE3total", "fdg_dementia_ace3"),
]
RIDGE_PENALTIES = np.logspace(-2, 5, 29)
SAMPLE_SIZES = (40, 80, 160)
DRAW_COUNT, MIN_TEST_ROWS, MAX_TEST_ROWS = 30, 20, 200
# Cross-validation of a whole table is repeated until it has made this many predictions.
MIN_PREDICTION_COUNT, MAX_REPEATS = 500, 5
PARTS = {"choice": QUANTITIES[:5], "confirmation": QUANTITIES[5:]}


def load_ixi_cohort(work_directory: Path) -> Cohort:
    ages = pd.read_csv(find_test_data("reference/ixi_dlmuse_volumes.csv")[0])
    table, sheet = work_directory / "cohort" / "fast", ages[["participant_id", "age"]]
    return assemble_study([table], [sheet], StudySettings(cohort={"target": "age"})).cohort


def iter_splits(rows: Dataset) -> Iterator[tuple[str, NDArray, NDArray]]:
    """Yield the sample size, and the masks of the training and the test rows."""
    row_count = len(rows.y)
    for size in (size for size in SAMPLE_SIZES if size + MIN_TEST_ROWS <= row_count):
        for seed in range(DRAW_COUNT):
            rank = np.random.default_rng([size, seed]).permutation(row_count)
            yield str(size), rank < size, (rank >= size) & (rank < size + MAX_TEST_ROWS)
    for seed in range(min(MAX_REPEATS, -(-MIN_PREDICTION_COUNT // row_count))):
        fold = assign_stratified_folds(rows, 10, [seed])
        yield from (("all", fold != index, fold == index) for index in range(10))


def compare_with_ridge(cohort: Cohort) -> pd.DataFrame:
    """Return, by sample size, each method's errors and the default's intervals."""
    rows, parts = StudyDesign(cohort, StudySettings(), min_class_size=3).dataset, []
    ridge = make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV(RIDGE_PENALTIES))
    features = {"ridge": rows.x} | ({} if (rows.x < 0).any() else {"log ridge": np.log1p(rows.x)})
    for seed, (size, is_training, is_test) in enumerate(iter_splits(rows)):
        training, test = rows.select_rows(is_training), rows.select_rows(is_test)
        settings = StudySettings(seed=seed)
        (method,) = build_methods(settings, cohort.target, 1)
        predicted = tune_and_fit(training, method, settings.inner_folds, [seed]).predict_rows(test)
        columns = {
            "MAE": np.abs(predicted["prediction"] - test.y),
            **{
                name: np.abs(ridge.fit(x[is_training], training.y).predict(x[is_test]) - test.y)
                for name, x in features.items()
            },
            "coverage": predicted["low"].le(test.y) & predicted["high"].ge(test.y),
            "below 0": predicted["low"].lt(0),
        }
        parts.append(pd.DataFrame(columns).assign(size=size))
    table = pd.concat(parts).groupby("size", sort=False).mean()
    return table.assign(**{f"over {name}": table["MAE"] / table[name] for name in features})


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    options = parser.parse_args()
    logging.disable()
    for part in options.parts or PARTS:
        cohorts = {"ixi age": load_ixi_cohort(options.work)} if part == "choice" else {}
        for name, target, sheet in PARTS[part]:
            cohorts[f"{name} {target}"] = load_real_cohort(name, target=target, sheet=sheet)
        with use_single_thread():
            tables = {name: compare_with_ridge(cohort) for name, cohort in cohorts.items()}
        print_table(part, pd.concat(tables))


if __name__ == "__main__":
    main()
