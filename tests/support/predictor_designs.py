"""Simulated cohorts with informative clinical columns, to which the features may add something."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from neurodx.study.data.cohort import Cohort
from tests.support.simulations import make_cohort


def simulate_clinical_columns(
    rng: np.random.Generator, row_count: int
) -> tuple[dict[str, NDArray], NDArray]:
    """Return age, sex and a score with a ceiling, and the risk that they determine."""
    age, is_male = rng.normal(70, 8, row_count), rng.random(row_count) < 0.5
    deficit = np.minimum(rng.exponential(3, row_count).round(), 20)
    risk = 2.5 * np.log1p(deficit) + 0.06 * (age - 70) + 0.4 * is_male
    columns = {"age": age, "sex": np.where(is_male, "M", "F"), "MMSE": 30 - deficit}
    return columns, risk - risk.mean()


def simulate_predictor_cohort(
    seed: int,
    row_count: int = 150,
    feature_count: int = 294,
    *,
    class_count: int = 2,
    correlation: float = 0.0,
    effect: float = 0.0,
) -> Cohort:
    """Simulate a target of `class_count` classes, or a continuous one if that is 0.

    A fifth of the features have a loading of `correlation` on the clinical risk. Another fifth
    measure a factor that adds `effect` per standard deviation to it; with 0 they add nothing.
    """
    rng = np.random.default_rng(seed)
    columns, risk = simulate_clinical_columns(rng, row_count)
    factor, block = rng.normal(size=row_count), feature_count // 5
    x = rng.normal(size=(row_count, feature_count)) + 0.5 * rng.normal(size=(row_count, 1))
    x[:, :block] += correlation * (risk / risk.std())[:, None]
    x[:, -block:] += 0.5 * factor[:, None]
    y = risk + effect * factor + rng.logistic(size=row_count)
    if class_count:
        y = np.searchsorted(np.quantile(y, np.arange(1, class_count) / class_count), y)
    return replace(make_cohort(x, y, **columns), predictors=tuple(columns))
