"""The groups' rates of change of `compare --visits all`: their agreement, precision and coverage.

python -m benchmarks.rates [agreement] [precision] [coverage] [trials]
"""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.study_tables import get_real_table_path, print_table, run_parts
from neurodx.study.statistics.differences import find_differences
from neurodx.study.statistics.participants import compute_annual_slopes
from tests.support import longitudinal
from tests.support.longitudinal import compare_visits, simulate_visits
from tests.support.null_designs import build_table, plan_study

COHORT_COUNT, FEATURE_COUNT = 20, 500
# The features are independent, so each set of this many counts as a study.
STUDY_FEATURE_COUNT = 50
QSM_FEATURES = [
    *("CCog", "UPDRS-III", "Dentate", "SNpc", "SNpr", "Red nucleus", "NBM", "Caudate", "Putamen"),
    *("Globus pallidus", "Hippocampus", "Insula"),
    *("Lateral orbitofrontal ctx", "Medial orbitofrontal ctx"),
]
# CDR is omitted from OASIS: it defines the groups, and is nearly constant in one.
REAL_TABLES = {
    "oasis2_longitudinal": (longitudinal.read_oasis_visits, ["nWBV", "MMSE", "ASF"]),
    "pd_qsm_two_visits": (longitudinal.read_qsm_visits, QSM_FEATURES),
}
NULL_DESIGNS = {
    "70 and 60": {},
    "100 and 20, SD ratio 2": {"sizes": (100, 20), "sd_ratio": 2},
    "100 and 8, SD ratio 2": {"sizes": (100, 8), "sd_ratio": 2},
    "two visits each": {"max_visits": 2},
    "families of 3": {"sizes": (60, 60), "family_size": 3},
    "100 and 20, skewed slopes": {"sizes": (100, 20), "is_skewed": True},
}


def estimate_by_each_weighting(table, **options):
    """Return the rates by feature and group: ours, and two other means of the same slopes."""
    plan = plan_study(table, True, visits="all", **options)
    slopes = compute_annual_slopes(plan.dataset, plan.cohort.years)
    x = pd.DataFrame(slopes.dataset.x, columns=plan.cohort.features.columns)
    groups = plan.cohort.target.decode_labels(slopes.dataset.y)
    rates = find_differences(plan).rates.set_index(["feature", "group"])
    estimates = {"neurodx": rates["rate"]}
    for name, weights in (("unweighted", x.notna()), ("fixed effects", slopes.time_squares)):
        totals = (x.notna() * weights).groupby(groups).sum()
        estimates[name] = (
            ((x * weights).groupby(groups).sum() / totals).unstack().rename_axis(rates.index.names)
        )
    return pd.DataFrame(estimates)


def measure_agreement():
    for name, (read_visits, features) in REAL_TABLES.items():
        path = get_real_table_path(f"as-exported/{name}")
        visits = read_visits(path)
        oracle = longitudinal.fit_mixed_models(visits, features)
        groups = visits["group"].unique().tolist()
        classes = groups if len(groups) > 1 else None
        estimates = estimate_by_each_weighting(path, features=features, classes=classes)
        distances = estimates.sub(oracle["rate"], axis=0).div(oracle["standard_error"], axis=0)
        print_table(
            f"{name}: distance of {len(oracle)} rates from MixedLM's, in its standard errors",
            distances.abs().agg(["mean", "max", "count"]),
        )


def simulate_cohorts(**design):
    for seed in range(COHORT_COUNT):
        yield simulate_visits(
            np.random.default_rng(1000 + seed), feature_count=FEATURE_COUNT, **design
        )


def flip_real_changes(feature):
    """Yield OASIS's visits, in which each participant's changes in `feature` have a random sign."""
    visits = longitudinal.read_oasis_visits(get_real_table_path("as-exported/oasis2_longitudinal"))
    visits = visits[visits["group"] != "Converted"].dropna(subset=feature).reset_index()
    changes = (visits[feature] - visits.groupby("id")[feature].transform("first")).to_numpy()
    participant, identifiers = pd.factorize(visits["id"])
    for seed in range(COHORT_COUNT):
        rng = np.random.default_rng(1000 + seed)
        signs = rng.choice([-1, 1], (len(identifiers), FEATURE_COUNT))[participant]
        yield build_table(
            longitudinal.BASELINE + signs * changes[:, None],
            visits["group"] == "Demented",
            participant_id=visits["id"],
            days_from_baseline=visits["MR Delay"],
        )


def measure_precision():
    errors = {}
    for slope_sd in (0, 1, 3):
        estimates = pd.concat(map(estimate_by_each_weighting, simulate_cohorts(slope_sd=slope_sd)))
        errors[f"SD of true slopes {slope_sd}"] = (estimates**2).mean() ** 0.5
    print_table("Root mean square error of simulated rates", pd.DataFrame(errors).T)


def measure_coverage():
    results = {}
    cohorts = {name: simulate_cohorts(**design) for name, design in NULL_DESIGNS.items()}
    cohorts |= {f"OASIS {name}, random signs": flip_real_changes(name) for name in ("nWBV", "MMSE")}
    for name, tables in cohorts.items():
        studies = [compare_visits(table) for table in tables]
        rates = pd.concat([study.rates for study in studies], ignore_index=True)
        p = np.concatenate([study.statistics["p"] for study in studies])
        q = stats.false_discovery_control(p.reshape(-1, STUDY_FEATURE_COUNT), axis=1)
        coverage = longitudinal.measure_coverage(rates)["rate"]
        results[name] = {**coverage, "false findings": (q < 0.05).any(axis=1).mean()}
    print_table("Coverage of 95% intervals in simulated null cohorts", pd.DataFrame(results).T)
    changing = [compare_visits(table).rates for table in simulate_cohorts(rates=(-5, -5))]
    coverage = longitudinal.measure_coverage(pd.concat(changing, ignore_index=True), -5)
    print_table("Coverage with a simulated loss of 5% a year", coverage)


def measure_trials():
    """Size a trial from each simulated cohort, and simulate it with the true parameters."""
    rng, results = np.random.default_rng(0), {}
    for name in ("70 and 60", "two visits each"):
        cohorts = simulate_cohorts(rates=(0, -2), **NULL_DESIGNS[name])
        rates = pd.concat(compare_visits(table).rates for table in cohorts).query("group == 'PD'")
        sizes, true_sd = rates["n_per_arm"], np.sqrt(1 + 2 / rates["trial_years"] ** 2)
        p = [
            stats.ttest_ind(*rng.normal([[-2], [-1.5]], sd, (2, int(size)))).pvalue
            for size, sd in zip(sizes, true_sd, strict=True)
        ]
        results[name] = {"power": np.mean(np.less(p, 0.05)), **sizes.quantile([0.05, 0.5, 0.95])}
    print_table("Power of simulated trials, and quantiles of their size", pd.DataFrame(results).T)


if __name__ == "__main__":
    run_parts(__doc__, measure_agreement, measure_precision, measure_coverage, measure_trials)
