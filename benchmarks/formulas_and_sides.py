"""False positive rates of --formula and --affected-side, on null studies.

The studies are real controls with random labels, or are simulated. Set NEURODX_TEST_DATA.
"""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.error_rates import FIRST_SEED, RUN_COUNT, get_main_auc
from benchmarks.study_tables import run_parts
from neurodx.study.data.hemispheres import find_bilateral_pairs
from neurodx.study.statistics.differences import find_differences
from neurodx.study.validation.cross_validation import cross_validate
from tests.support import null_designs as designs

COMPARE_RUN_COUNT, EVALUATE_RUN_COUNT = 100, 20


def sample_real_controls(rng, name, row_count, case_count, sd_ratio=1.0):
    """The cases have independent noise added, which multiplies their SD by `sd_ratio`."""
    features, covariates = designs.sample_controls(rng, name, row_count)
    is_case = np.arange(row_count) < case_count
    noise = rng.normal(size=features.shape) * features.std(axis=0) * np.sqrt(sd_ratio**2 - 1)
    return designs.build_table(features + noise * is_case[:, None], is_case, **covariates)


def simulate_twins_with_ages(rng):
    return designs.simulate_twins(rng).assign(age=np.repeat(rng.uniform(20, 80, 60), 2))


CAT12, ABIDE, SRPB = "schizophrenia_cat12", "abide1_volumes", "srpb_thickness"
FORMULA_CELLS = {
    "CAT12, 75 and 75": (
        partial(sample_real_controls, name=CAT12, row_count=150, case_count=75),
        "diagnosis * (age + C(site)) + sex",
    ),
    "ABIDE, 100 and 12": (
        partial(sample_real_controls, name=ABIDE, row_count=112, case_count=12),
        "diagnosis * age",
    ),
    "SRPB, 120 and 30, SD ratio 2": (
        partial(sample_real_controls, name=SRPB, row_count=150, case_count=30, sd_ratio=2),
        "diagnosis * (cr(age, df=4) + sex)",
    ),
    "simulated twins": (simulate_twins_with_ages, "diagnosis * poly(age, 2)"),
}


def iter_generators(count):
    return map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + count))


def measure_formulas():
    for name, (generate, formula) in FORMULA_CELLS.items():
        results = []
        for rng in iter_generators(RUN_COUNT):
            table = find_differences(designs.plan_study(generate(rng), True, formula=formula))
            tests = table.statistics.set_index("contrast")[["q", "p"]] < 0.05
            results.append(tests.groupby("contrast").agg({"q": "any", "p": "mean"}))
        for contrast, rates in pd.concat(results).groupby("contrast").mean().iterrows():
            rates = f"any finding {rates['q']:6.1%}   p < 0.05 {rates['p']:6.1%}"
            print(f"{name:30} {contrast:32} {rates}", flush=True)


def swap_patients_only(table):
    """Return `table` with the hemispheres of left-affected cases swapped: the naive analysis."""
    pairs = table.columns.to_numpy()[find_bilateral_pairs(list(table))]
    swapped = table.rename(columns=dict([*pairs, *pairs[:, ::-1]]))[table.columns]
    is_left = table["side"].eq("left")
    return pd.concat([table[~is_left], swapped[is_left]]).drop(columns="side")


SIDE_CELLS = {
    "patients alone swapped": (swap_patients_only, {}),
    "--affected-side": (pd.DataFrame, {"affected_side": "side"}),
    "and asymmetry": (pd.DataFrame, {"affected_side": "side", "hemispheres": "asymmetry"}),
}


def iter_side_studies(cell, is_comparison, count):
    prepare, options = SIDE_CELLS[cell]
    # The naive analysis fails so clearly that fewer runs show it.
    for seed, rng in enumerate(iter_generators(count if options else count // 5)):
        table = prepare(designs.sample_affected_sides(rng, ABIDE))
        yield designs.plan_study(table, is_comparison, seed=seed, folds=5, **options)


def measure_compare_sides():
    for cell in SIDE_CELLS:
        plans = iter_side_studies(cell, True, COMPARE_RUN_COUNT)
        results = [len(find_differences(plan).significant) > 0 for plan in plans]
        print(f"{cell:24} any finding in {sum(results)} of {len(results)}", flush=True)


def measure_evaluate_sides():
    for cell in SIDE_CELLS:
        plans = iter_side_studies(cell, False, EVALUATE_RUN_COUNT)
        aucs = [get_main_auc(cross_validate(plan, jobs=1)) for plan in plans]
        print(
            f"{cell:24} mean AUC {np.mean([auc.value for auc in aucs]):.3f}   interval above 0.5 "
            f"in {sum(auc.low > 0.5 for auc in aucs)} of {len(aucs)}",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(__doc__, measure_formulas, measure_compare_sides, measure_evaluate_sides)
