"""Several classes and new sites on real tables, beside scikit-learn's tuned models.

python -m benchmarks.targets [classes] [new_sites]
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import neurodx
from benchmarks.study_tables import (
    evaluate_cohort,
    get_real_table_path,
    load_real_cohort,
    print_table,
    run_parts,
)

DEMENTIAS = "control,alzheimers,bvftd"
# The method was chosen on the first three of these.
CLASSES = {
    "oasis1_aseg": "control,very_mild,mild",
    "fdg_dementia_pet": DEMENTIAS,
    "srpb_thickness": "control,depression,schizophrenia,autism,bipolar",
    "fdg_dementia_cognition": DEMENTIAS,
    "fdg_dementia_ace3": DEMENTIAS,
}
CONTROL_COUNT = 20


def run_with_baseline(cohort, baseline):
    """Return the result of neurodx, and each repeat's predictions of `baseline` on its folds."""
    repeats = 3 if len(cohort.y) < 500 else 1
    result = evaluate_cohort(cohort, adjust=["none"], repeats=repeats).methods["kernel-ridge"]
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), baseline)
    return result, [
        cross_val_predict(
            pipeline,
            cohort.features,
            cohort.y,
            cv=PredefinedSplit(predictions["fold"]),
            method="predict_proba",
        )
        for _, predictions in result.predictions.groupby("repeat")
    ]


def compute_mean_auc(y_true, repeats, folds):
    """Average over folds: pooling would penalise a baseline whose tuned penalty varies by fold."""
    pairs = zip(repeats, folds, strict=True)
    return np.mean(
        [
            roc_auc_score(y_true[fold == k], scores[fold == k])
            for scores, fold in pairs
            for k in set(fold)
        ]
    )


def measure_classes():
    records = {}
    baseline = GridSearchCV(
        LogisticRegression(max_iter=3000), {"alpha": np.logspace(-1, 4, 6)}, scoring="roc_auc_ovr"
    )
    for name, names in CLASSES.items():
        cohort = load_real_cohort(name, classes=names)
        result, baseline_scores = run_with_baseline(cohort, baseline)
        y_true = np.eye(cohort.target.score_count)[cohort.y]
        repeats = [part for _, part in result.predictions.groupby("repeat")]
        probabilities = map(cohort.target.get_probabilities, repeats)
        folds = [item["fold"] for item in repeats]
        records[name] = {
            "AUC": compute_mean_auc(y_true, probabilities, folds),
            "logistic's": compute_mean_auc(y_true, baseline_scores, folds),
            "Brier": result.scores.metrics["brier"].value,
            "logistic's Brier": np.mean(
                [((y_true - scores) ** 2).sum(axis=1) / 2 for scores in baseline_scores]
            ),
        }
    print_table("Mean AUC of each class against the rest, 10 folds", pd.DataFrame(records).T)


def evaluate_held_out_site(table, site, case, directory):
    """Train on the other sites. Score `site` without and with harmonisation by --controls."""
    options = {"classes": ("control", case), "adjust": "age,sex,site", "jobs": 1}
    model = neurodx.train(table[table["site"] != site], directory / "model", **options)
    site_rows = table[table["site"] == site].copy()
    for seed in range(5):
        control_index = (
            site_rows[site_rows["diagnosis"] == "control"]
            .sample(CONTROL_COUNT, random_state=seed)
            .index
        )
        new_data = site_rows.assign(volunteer=site_rows.index.isin(control_index))
        variants = {
            "as it is": {"where": "volunteer=False"},
            "--controls": {"controls": "volunteer=True"},
        }
        for variant, option in variants.items():
            predictions = neurodx.predict(model, new_data, **option)
            yield {"variant": variant} | predictions.attrs["metrics"]


def measure_new_sites():
    records = []
    studies = [
        ("schizophrenia_cat12", "schizophrenia"),
        *(("srpb_thickness", item) for item in ("schizophrenia", "depression")),
    ]
    for name, case in studies:
        table = pd.read_csv(get_real_table_path(name)).copy()
        table = table[table["diagnosis"].isin(["control", case])]
        sizes = pd.crosstab(table["site"], table["diagnosis"])
        for site in sizes.index[(sizes["control"] >= 2 * CONTROL_COUNT) & (sizes[case] >= 15)]:
            with tempfile.TemporaryDirectory() as directory:
                results = evaluate_held_out_site(table, site, case, Path(directory))
                records += [
                    record | {"study": f"{name} {case}", "site": site} for record in results
                ]
    metric_names = ["roc_auc", "balanced_accuracy", "sensitivity", "specificity", "brier"]
    table = pd.DataFrame(records).groupby(["study", "site", "variant"])[metric_names].mean()
    print_table(f"A site left out, over 5 draws of {CONTROL_COUNT} controls", table)
    table["gap"] = (table["sensitivity"] - table["specificity"]).abs()
    print_table("Mean over sites", table.groupby(["study", "variant"]).mean())


if __name__ == "__main__":
    run_parts(__doc__, measure_classes, measure_new_sites)
