"""--predictors: the false-positive rate and power of the test of gain, and real tables.

python -m benchmarks.predictors
    [real] [independent] [correlated] [real_null] [tied_null] [second_table]
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.study_tables import evaluate_cohort, load_real_cohort, print_table, run_parts
from neurodx.features import Measure
from neurodx.study.data.cohort import Cohort, Modality
from neurodx.study.validation.scores import Estimate
from tests.support.predictor_designs import simulate_predictor_cohort

OASIS = {"classes": "control,very_mild+mild", "sheet": "oasis1_scores"}
PREDICTORS = ("age", "sex", "MMSE")
NULL_SEED_COUNT, TIED_SEED_COUNT, POWER_SEED_COUNT, FOLD_COUNT = 60, 30, 10, 5
CORRELATED_SEED_COUNT, INDEPENDENT_SEED_COUNT, SECOND_TABLE_SEED_COUNT = 40, 20, 20


def score_linear_peer(cohort: Cohort, fold: pd.Series) -> float:
    """Score scikit-learn's logistic or ridge regression on the predictors alone."""
    x = pd.get_dummies(cohort.covariates[list(cohort.predictors)], dtype=float)
    model = LogisticRegression() if cohort.target.class_names else RidgeCV()
    predict = partial(
        cross_val_predict, make_pipeline(StandardScaler(), model), cv=PredefinedSplit(fold)
    )
    if cohort.target.class_names:
        return roc_auc_score(cohort.y, predict(x, cohort.y, method="predict_proba")[:, 1])
    return r2_score(cohort.y, predict(x, cohort.y))


def measure_real() -> None:
    pet = {"sheet": "fdg_dementia_cognition", "predictors": ("MMSE",)}
    cohorts = {
        "oasis1_aseg, MMSE": load_real_cohort("oasis1_aseg", **OASIS, predictors=("MMSE",)),
        "oasis1_aseg": load_real_cohort("oasis1_aseg", **OASIS, predictors=PREDICTORS),
        "oasis1_thickness": load_real_cohort(
            "oasis1_thickness", sheet="oasis1_scores", predictors=PREDICTORS
        ),
        "fdg_dementia_pet, MMSE": load_real_cohort("fdg_dementia_pet", **pet),
        "schizophrenia_cat12": load_real_cohort("schizophrenia_cat12", predictors=("age", "sex")),
        "oasis1_aseg, predicting MMSE": load_real_cohort(
            "oasis1_aseg", target="MMSE", sheet="oasis1_scores", predictors=("age", "sex")
        ),
    }
    records = {}
    for name, cohort in cohorts.items():
        evaluation, metric = evaluate_cohort(cohort), cohort.target.primary_metric
        (result,) = evaluation.methods.values()
        records[name] = {
            "people": len(cohort.y),
            "scikit-learn": score_linear_peer(cohort, result.predictions["fold"]),
            "alone": evaluation.baselines["predictors"].metrics[metric].value,
            "combined": result.scores.metrics[metric].value,
            "gain": f"{evaluation.gain_over_predictors:+.3f}",
        }
    print_table("AUC or R², 10 folds", pd.DataFrame.from_dict(records, orient="index"))


def summarize_gains(name: str, simulate: Callable[[int], Cohort], seed_count: int) -> None:
    gains = [
        evaluate_cohort(simulate(seed), folds=FOLD_COUNT, seed=seed).gain_over_predictors
        for seed in range(seed_count)
    ]
    print_gains(name, gains)


def print_gains(name: str, gains: list[Estimate]) -> None:
    claim_count, values = sum(gain.low > 0 for gain in gains), [gain.value for gain in gains]
    print(
        f"{name}: a gain is claimed in {claim_count} of {len(gains)}; "
        f"mean gain {np.mean(values):+.4f}, lowest {min(values):+.3f}",
        flush=True,
    )


def measure_independent() -> None:
    summarize_gains("independent features", simulate_predictor_cohort, INDEPENDENT_SEED_COUNT)


def measure_correlated() -> None:
    for effect, seed_count in (0.0, CORRELATED_SEED_COUNT), (2.0, POWER_SEED_COUNT):
        for target, class_count in ("two classes", 2), ("continuous", 0):
            options = {"class_count": class_count, "correlation": 1.0, "effect": effect}
            simulate = partial(simulate_predictor_cohort, **options)
            summarize_gains(f"{target}, an effect of {effect:g}", simulate, seed_count)


def draw_labels(cohort: Cohort, seed: int) -> Cohort:
    """Replace the labels by a draw from their logistic regression on the predictors."""
    x = StandardScaler().fit_transform(pd.get_dummies(cohort.covariates[list(cohort.predictors)]))
    probability = LogisticRegression().fit(x, cohort.y).predict_proba(x)[:, 1]
    return replace(cohort, y=np.random.default_rng(seed).binomial(1, probability))


def measure_real_null() -> None:
    cohort = load_real_cohort("oasis1_aseg", **OASIS, predictors=PREDICTORS)
    summarize_gains("oasis1_aseg, simulated labels", partial(draw_labels, cohort), NULL_SEED_COUNT)


def measure_tied_null() -> None:
    """Use MMSE alone, whose many ties pooling over folds breaks to the baseline's disadvantage."""
    cohort = load_real_cohort("oasis1_aseg", **OASIS, predictors=("MMSE",))
    summarize_gains("MMSE as a predictor", partial(draw_labels, cohort), TIED_SEED_COUNT)


def measure_second_table() -> None:
    """As `measure_tied_null`, with MMSE as a feature in a table of its own."""
    cohort = load_real_cohort("oasis1_aseg", **OASIS, predictors=("MMSE",))
    two_tables = replace(
        cohort,
        features=cohort.features.join(cohort.covariates["MMSE"]),
        modalities=(*cohort.modalities, Modality("scores", ("MMSE",), {}, (Measure(),))),
        covariates=cohort.covariates[["tiv"]],
        predictors=(),
    )
    cohorts = (
        replace(two_tables, y=draw_labels(cohort, seed).y)
        for seed in range(SECOND_TABLE_SEED_COUNT)
    )
    results = [evaluate_cohort(item, folds=FOLD_COUNT).modalities for item in cohorts]
    print_gains("MMSE as a second table", [result.alone["scores"].gain for result in results])


if __name__ == "__main__":
    run_parts(
        __doc__,
        measure_real,
        measure_independent,
        measure_correlated,
        measure_real_null,
        measure_tied_null,
        measure_second_table,
    )
