"""Folds of a reference, and their models."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from neurodx.study.data.cohort import Covariates, select_covariate_rows
from neurodx.study.data.columns import find_batch_covariate
from neurodx.study.normative.centile_model import CentileModel, fit_centile_model
from neurodx.study.normative.distribution import Distribution

FOLD_COUNT = 5


def assign_folds(covariates: Covariates, cluster: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each row's fold, stratified by site and then age. A cluster stays in one fold."""
    _, first_rows, inverse = np.unique(cluster, return_index=True, return_inverse=True)
    names = [name for name in ("age", find_batch_covariate(covariates)) if name in covariates]
    keys = [np.arange(len(first_rows)), *(covariates[name][first_rows] for name in names)]
    return (np.argsort(np.lexsort(keys)) % FOLD_COUNT)[inverse]


def fit_folds(
    x: NDArray, covariates: Covariates, uses_tiv: NDArray[np.bool_], fold: NDArray[np.intp]
) -> tuple[CentileModel, ...]:
    """Return, for each fold, the model of the rows of the other folds."""
    return tuple(
        fit_centile_model(x[rows], select_covariate_rows(covariates, rows), uses_tiv)
        for rows in fold != np.arange(FOLD_COUNT)[:, None]
    )


def predict_by_fold(
    models: tuple[CentileModel, ...], covariates: Covariates, fold: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.intp], Distribution]]:
    """Yield the rows of each fold, with their distribution under the model of the other folds."""
    for index, model in enumerate(models):
        rows = np.flatnonzero(fold == index)
        yield rows, model.predict_distribution(select_covariate_rows(covariates, rows), len(rows))
