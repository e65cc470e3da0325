"""Study tables in which the target has no effect of its own, and the simulated effect to add."""

import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from neurodx.study.arguments import apply_formula, build_study_settings, open_study
from neurodx.study.data.dataset import Dataset
from neurodx.study.fit.design import StudyDesign
from neurodx.study.fit.folds import permute_labels
from neurodx.study.settings import StudySettings
from neurodx.study.statistics.differences import find_differences

FEATURE_COUNT = 50
COVARIATE_COLUMNS = ["participant_id", "diagnosis", "age", "sex", "site"]


def get_real_table_path(name: str) -> Path:
    if not os.environ.get("NEURODX_TEST_DATA"):
        sys.exit("Set NEURODX_TEST_DATA to the directory of real scans and tables.")
    return Path(os.environ["NEURODX_TEST_DATA"], "tables", f"{name}.csv")


def build_table(features, is_case, **covariates):
    """Return ids, diagnoses and `covariates`, followed by the N x d `features` as f0, f1..."""
    ids = [f"p{index}" for index in range(len(features))]
    columns = {"participant_id": ids, "diagnosis": np.where(is_case, "PD", "control")}
    return pd.concat(
        [pd.DataFrame(columns | covariates), pd.DataFrame(features).add_prefix("f")], axis=1
    )


@cache
def load_controls(name):
    return pd.read_csv(get_real_table_path(name)).query("diagnosis == 'control'")


def sample_controls(rng, name, row_count):
    """Return the features that vary, and the covariates, of `row_count` real controls."""
    table = load_controls(name).sample(row_count, random_state=rng)
    features = table.drop(columns=COVARIATE_COLUMNS)
    covariates = {name: table[name].to_numpy() for name in COVARIATE_COLUMNS[2:]}
    return features.loc[:, features.std() > 0].to_numpy(), covariates


def simulate_unequal_variances(rng, case_count=20, sd_ratio=1.0):
    is_case = np.arange(100 + case_count) >= 100
    noise = rng.normal(size=(len(is_case), FEATURE_COUNT))
    return build_table(20 + noise * np.where(is_case, sd_ratio, 1)[:, None], is_case)


def simulate_twins(rng):
    """60 pairs with a within-pair correlation of 0.6, and one label for each pair."""
    family = np.repeat(np.arange(60), 2)
    shared = rng.normal(size=(60, FEATURE_COUNT))[family] * np.sqrt(0.6)
    features = 20 + shared + rng.normal(size=shared.shape) * np.sqrt(0.4)
    return build_table(features, family < 30, family_id=[f"F{index}" for index in family])


def simulate_missing_tiv(rng):
    """The cases' heads are 10% larger, and a fifth of the rows have a tiv of 0."""
    is_case = np.arange(120) % 2 == 1
    tiv = rng.normal(1.5e6, 1.2e5, 120) + 1.5e5 * is_case
    features = tiv[:, None] / 400 * rng.normal(1, 0.05, (120, FEATURE_COUNT))
    return build_table(features, is_case, tiv=tiv * (rng.random(120) > 0.2))


def simulate_voxel_sizes(rng):
    """A 2 mm scan reads 2 SD lower, and 80% of the cases and 20% of the controls have one."""
    is_case = np.arange(120) % 2 == 1
    is_coarse = rng.random(120) < np.where(is_case, 0.8, 0.2)
    features = 20 + rng.normal(size=(120, FEATURE_COUNT)) - 2 * is_coarse[:, None]
    return build_table(features, is_case, voxel_mm=1.0 + is_coarse)


def sample_few_cases(rng):
    """108 of ABIDE's controls, whose volumes are skewed. Eight are called cases."""
    features, _ = sample_controls(rng, "abide1_volumes", 108)
    return build_table(features, np.arange(108) >= 100)


def sample_nonlinear_age(rng, row_count=530):
    """ABIDE's controls, called cases with a probability that peaks at 10 years."""
    features, covariates = sample_controls(rng, "abide1_volumes", row_count)
    probability = 0.8 * np.exp(-0.5 * ((covariates["age"] - 10) / 3) ** 2)
    return build_table(features, rng.random(row_count) < probability, age=covariates["age"])


def sample_site_prevalence(rng, row_count=300):
    """SRPB's controls, of whom 10 to 90% are called cases, by site."""
    features, covariates = sample_controls(rng, "srpb_thickness", row_count)
    site_index, sites = pd.factorize(covariates["site"])
    prevalence = rng.permutation(np.linspace(0.1, 0.9, len(sites)))
    return build_table(features, rng.random(row_count) < prevalence[site_index], **covariates)


def sample_confounded_quantity(rng):
    """SRPB's controls, with a score that follows age."""
    features, covariates = sample_controls(rng, "srpb_thickness", 400)
    score = 0.4 * covariates["age"] + rng.normal(0, 6, 400)
    return build_table(features, score > np.median(score), score=score, **covariates)


def add_effect(table, effect_size):
    """Raise every tenth feature in the cases by `effect_size` of the controls' SD."""
    names, is_case = table.filter(regex=r"^f\d").columns[::10], table["diagnosis"].eq("PD")
    shifts = np.outer(is_case, effect_size * table.loc[~is_case, names].std())
    return table.assign(**(table[names] + shifts)), names


# By name: the table's generator, and the command's options.
SHARED_CELLS = {
    "100 and 20, SD ratio 1.5": (partial(simulate_unequal_variances, sd_ratio=1.5), {}),
    "100 and 20, SD ratio 2": (partial(simulate_unequal_variances, sd_ratio=2), {}),
    "100 and 8, real volumes": (sample_few_cases, {}),
    "twins": (simulate_twins, {}),
}
COMPARE_CELLS = SHARED_CELLS | {
    "100 and 20, equal SD": (simulate_unequal_variances, {}),
    "100 and 8, SD ratio 2": (partial(simulate_unequal_variances, case_count=8, sd_ratio=2), {}),
    "nonlinear age": (sample_nonlinear_age, {}),
    "prevalence by site": (sample_site_prevalence, {}),
    "a quantity that follows age": (sample_confounded_quantity, {"target": "score"}),
    "voxel size": (simulate_voxel_sizes, {}),
    "missing tiv": (simulate_missing_tiv, {}),
}


def plan_study(table, is_comparison, classes=None, formula=None, **options):
    """Assemble a study from the DataFrame `table`, as the commands do."""
    defaults = {"target": None, "visits": None, "features": (), "adjust": ()}
    settings, formula = apply_formula(build_study_settings(None, **defaults | options), formula)
    study = open_study(
        table,
        (),
        settings,
        id_column=None,
        classes=classes,
        where=(),
        analysis="comparison" if is_comparison else "model",
        formula=formula,
    )
    return StudyDesign(
        study.cohort, settings, min_class_size=2, is_comparison=is_comparison, formula=formula
    )


def run_compare(generator, options, effect_size, seed):
    """Return whether a null study finds anything, or the proportion of the effects found."""
    table, affected = add_effect(generator(np.random.default_rng(seed)), effect_size)
    findings = find_differences(plan_study(table, True, **options)).significant["feature"]
    return affected.isin(findings).mean() if effect_size else len(findings) > 0


def measure_false_positive_rate(cohort, adjust, permutation_count):
    """Return the proportion of label permutations in which `compare` finds any feature."""
    plan = StudyDesign(
        cohort, StudySettings(adjust=adjust or None), min_class_size=2, is_comparison=True
    )
    rows, positive_count = Dataset.from_cohort(cohort), 0
    for seed in range(permutation_count):
        plan.dataset = replace(plan.dataset, y=permute_labels(rows, [seed]))
        positive_count += len(find_differences(plan).significant) > 0
    return positive_count / permutation_count


def sample_affected_sides(rng, name, row_count=120):
    """Real controls with their real column names. Half are called cases, 70% right-affected."""
    table = load_controls(name).sample(row_count, random_state=rng).reset_index(drop=True)
    is_case = rng.permutation(row_count) < row_count // 2
    sides = np.where(is_case, np.where(rng.random(row_count) < 0.7, "right", "left"), None)
    labels = pd.DataFrame({"diagnosis": np.where(is_case, "PD", "control"), "side": sides})
    return pd.concat([labels, table.drop(columns="diagnosis")], axis=1)
