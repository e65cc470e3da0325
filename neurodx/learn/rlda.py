"""Robust linear discriminant analysis (Adeli et al. 2016, doi:10.1016/j.neuroimage.2016.05.054).

Training splits the data into a low-rank part D and sparse errors E while it fits least-squares
LDA to D. Each test row is then denoised independently, using the covariance of D.
"""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.neighbors import KNeighborsClassifier

from neurodx.learn.base import (
    POSITIVE,
    Classifier,
    EstimatorFit,
    Range,
    TrainingData,
    warn_not_converged,
)
from neurodx.learn.matrices import compute_gram_factor, fit_weighted_ridge, shrink_singular_values
from neurodx.learn.rules import CleanedRule, impute_and_clip

MAX_ITERATIONS = 300
MU_GROWTH = 1.1


@dataclass(frozen=True, kw_only=True)
class RLDAFit(EstimatorFit):
    errors: NDArray  # E, on the scaled columns
    scores: NDArray  # of the rows of D: in-sample, so not a measure of accuracy
    y: NDArray


class RLDA(Classifier):
    """Robust linear discriminant analysis: least-squares LDA fitted jointly with robust PCA.

    Sparse errors are removed from both training and test rows (Adeli et al. 2016).

    Parameters
    ----------
    eta : float, default=1.0
        The weight of the classification loss. At 0, training is robust PCA.
    gamma : float, default=2.0
        The L1 penalty on the training errors. A large value gives no errors.
    rho : float, default=1.0
        The L2 penalty on the discriminant.
    kappa : float, default=2.0
        A test value is denoised beyond this many conditional standard deviations.
    neighbors : int, default=0
        If positive, `predict` uses the published k-nearest-neighbour vote on the scores,
        instead of their sign.
    tol : float, default=1e-3
        Training stops when the root mean square of each ADMM residual is below this.
    """

    constraints: ClassVar = {
        "eta": Range(),
        "gamma": POSITIVE,
        "rho": POSITIVE,
        "kappa": POSITIVE,
        "neighbors": Range(kind=Integral),
        "tol": POSITIVE,
    }
    grid: ClassVar = {"rho": (3.0, 1.0, 0.1)}

    def __init__(
        self,
        eta: float = 1.0,
        gamma: float = 2.0,
        rho: float = 1.0,
        kappa: float = 2.0,
        neighbors: int = 0,
        tol: float = 1e-3,
    ) -> None:
        self.eta = eta
        self.gamma = gamma
        self.rho = rho
        self.kappa = kappa
        self.neighbors = neighbors
        self.tol = tol

    def fit_scaled(self, training: TrainingData) -> RLDAFit:
        errors = training.get_or_compute(
            ("errors", self.eta, self.gamma, self.rho, self.tol),
            partial(self.estimate_sparse_errors, training),
        )
        clean = training.imputed - errors
        w, b = fit_weighted_ridge(clean, training.y, training.class_weight, self.rho)
        unit_weight = training.weight / training.weight.sum()
        mean = unit_weight @ clean
        factor, variance = _compute_precision_factor((clean - mean) * np.sqrt(unit_weight)[:, None])
        thresholds = self.kappa * np.sqrt(variance * (1 - (factor**2).sum(axis=1)))
        thresholds[_find_binary_columns(training.z)] = np.inf
        rule = CleanedRule(w, b, mean, factor, thresholds)
        return RLDAFit(rule, errors=errors, scores=clean @ w + b, y=training.y)

    def estimate_sparse_errors(self, training: TrainingData) -> NDArray:
        """Estimate E by ADMM. `fitted` is the auxiliary copy of D in the classification loss."""
        # float32 halves the run time, and its error is far below `tol`.
        z, y, c = (
            array.astype(np.float32)
            for array in (training.imputed, training.y, training.class_weight)
        )
        q = max(z.shape) ** 0.5
        loss_weight = self.eta * len(z) / q * c
        exempt = _find_binary_columns(training.z)
        penalty = np.where(exempt, np.inf, self.gamma / q).astype(np.float32)
        low_rank = fitted = np.where(exempt, z, impute_and_clip(z))
        errors, mu = z - low_rank, 0.3 / q
        # The multipliers of Z = D + E and of the copy, divided by mu.
        split_dual: NDArray = np.zeros_like(z)
        copy_dual: NDArray = np.zeros_like(z)
        for _ in range(MAX_ITERATIONS):
            w, b = fit_weighted_ridge(fitted, y, c, self.rho)
            previous, shifted = low_rank, z + split_dual
            low_rank = shrink_singular_values((shifted - errors + fitted + copy_dual) / 2, 0.5 / mu)
            shifted -= low_rank
            # Soft thresholding gives the errors, and the clamped remainder is the next multiplier.
            clamped = np.maximum(np.minimum(shifted, penalty / mu), -penalty / mu)
            errors = shifted - clamped
            fitted = low_rank - copy_dual
            step = np.outer(loss_weight * (y - b - fitted @ w) / (mu + loss_weight * (w @ w)), w)
            fitted += step
            residuals = (clamped - split_dual, step - copy_dual, low_rank - previous)
            if max(np.vdot(residual, residual) for residual in residuals) < self.tol**2 * z.size:
                break
            split_dual, copy_dual, mu = clamped / MU_GROWTH, step / MU_GROWTH, mu * MU_GROWTH
        else:
            warn_not_converged("RLDA", MAX_ITERATIONS)
        return errors.astype(float)

    def predict(self, X: ArrayLike) -> NDArray:
        if not self.neighbors or (scores := self.decision_function(X)).ndim > 1:
            return super().predict(X)
        assert isinstance(self.result_, RLDAFit)
        knn = KNeighborsClassifier(min(self.neighbors, len(self.result_.y)))
        knn.fit(self.result_.scores[:, None], (self.result_.y > 0).astype(int))
        return self.classes_[knn.predict(scores[:, None])]


def _find_binary_columns(z: NDArray) -> NDArray[np.bool_]:
    """Flag columns with at most two values. Denoising them would erase a rare marker."""
    between = (z > np.fmin.reduce(z, axis=0)) & (z < np.fmax.reduce(z, axis=0))
    return ~between.any(axis=0)


def _compute_precision_factor(deviations: NDArray) -> tuple[NDArray, float]:
    """F and v such that (I - F F') / v inverts the shrunk covariance of weighted deviations."""
    row_count, column_count = deviations.shape
    shrinkage = max(0.05, column_count / (row_count + column_count))
    root = compute_gram_factor(deviations)
    spectrum = (root**2).sum(axis=0)
    variance = shrinkage * max(spectrum.sum() / column_count, 1e-12)
    return root * np.sqrt((1 - shrinkage) / ((1 - shrinkage) * spectrum + variance)), variance
