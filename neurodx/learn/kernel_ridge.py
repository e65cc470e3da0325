"""Kernel ridge regression, tuned by leave-one-participant-out error.

Random Fourier features (Rahimi and Recht 2007) approximate the Gaussian kernel, so a fitted model
contains no training row, and the cost is linear in the number of rows.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from neurodx.learn.base import (
    COUNT,
    POSITIVE,
    Classifier,
    EstimatorFit,
    Predictor,
    Regressor,
    TrainingData,
)
from neurodx.learn.matrices import fit_ridge_loo
from neurodx.learn.rules import (
    FOURIER_CLIP,
    ColumnsRule,
    DecisionFunction,
    FourierRule,
    LinearRule,
    SumRule,
)

# The prior variance of the linear term that is added to the unit-variance Gaussian kernel.
LINEAR_VARIANCE = 0.5
# A redundant modality keeps this weight, for participants who have no other modality.
MIN_MODALITY_WEIGHT = 0.15


@dataclass(frozen=True)
class _ModalityFit:
    """One modality's fit to T targets."""

    frequencies: NDArray
    # (d + 2 waves + 1) x T: on the columns, the cosines, the sines and a constant.
    coefficients: NDArray
    loo_predictions: NDArray  # rows x T

    def build_rule(self, target: int) -> FourierRule:
        feature_count, frequency_count = self.frequencies.shape
        weights, cosines, sines, (intercept,) = np.split(
            self.coefficients[:, target],
            np.cumsum([feature_count, frequency_count, frequency_count]),
        )
        return FourierRule(weights, self.frequencies, cosines, sines, float(intercept))


class _KernelRidge(Predictor):
    """Fits each modality on the rows that have it, and stacks the modalities' predictions."""

    constraints: ClassVar = {
        "kernel": {"linear", "gaussian", "mixed"},
        "gamma": POSITIVE,
        "waves": COUNT,
    }

    # The number of independent frequency draws to average, which is cheaper than one joint fit.
    draw_count: ClassVar = 1
    # The standard deviation of the Gaussian prior, centred on 0.5, on the kernels' mixing weight.
    mixing_prior_sd: ClassVar = np.inf

    def __init__(
        self, kernel: str = "mixed", gamma: float = 0.5, waves: int = 500, random_state: int = 0
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.waves = waves
        self.random_state = random_state

    def fit_scaled(self, training: TrainingData) -> EstimatorFit:
        return self.fit_targets([training])[0]

    def fit_targets(self, datasets: list[TrainingData]) -> list[EstimatorFit]:
        training, y = datasets[0], np.column_stack([item.y for item in datasets])
        present = np.flatnonzero(training.observed.any(axis=0))
        loo_predictions, blocks = np.zeros((len(present), *y.shape)), []
        for slot_index, index in enumerate(present):
            rows = training.observed[:, index]
            subset = training.select_subset(rows, training.modality == index)
            blocks.append(self._fit_modality(subset, y[rows]))
            loo_predictions[slot_index, rows] = blocks[-1].loo_predictions
        mean = np.average(y, axis=0, weights=training.weight)
        weights = _fit_modality_weights(loo_predictions, y - mean, training.weight)
        fits = []
        for target, centre in enumerate(mean if isinstance(self, Regressor) else 0 * mean):
            terms: list[DecisionFunction] = [LinearRule(np.zeros(len(training.modality)), centre)]
            for index, block in zip(present, blocks, strict=True):
                terms.append(ColumnsRule(training.modality == index, block.build_rule(target)))
            fits.append(EstimatorFit(SumRule(tuple(terms), (1.0, *weights.tolist()))))
        return fits

    def _fit_modality(self, training: TrainingData, y: NDArray) -> _ModalityFit:
        z = np.clip(training.imputed, -FOURIER_CLIP, FOURIER_CLIP)
        y = y - np.average(y, axis=0, weights=training.weight)
        if self.kernel == "gaussian":
            return self._fit_gaussian(z, y, training)
        no_frequencies = np.zeros((z.shape[1], 0), np.float32)
        linear = _ModalityFit(
            no_frequencies, *fit_ridge_loo(z.copy(), y, training.weight, training.participant)
        )
        if self.kernel == "linear":
            return linear
        gaussian = self._fit_gaussian(z, y, training)
        difference = gaussian.loo_predictions - linear.loo_predictions
        residuals = y - linear.loo_predictions
        mixing = _fit_mixing_weight(difference, residuals, training.weight, self.mixing_prior_sd)
        coefficients = mixing * gaussian.coefficients
        coefficients[np.r_[: z.shape[1], -1]] += (1 - mixing) * linear.coefficients
        loo_predictions = linear.loo_predictions + mixing * difference
        return replace(gaussian, coefficients=coefficients, loo_predictions=loo_predictions)

    def _fit_gaussian(self, z: NDArray, y: NDArray, training: TrainingData) -> _ModalityFit:
        feature_count, variance = z.shape[1], max(float(z.var(axis=0).sum()), 1e-6)
        rng, varies = np.random.default_rng(self.random_state), np.ptp(z, axis=0) > 0
        frequencies = np.zeros((feature_count, self.draw_count * self.waves), np.float32)
        frequencies[varies] = rng.standard_normal((varies.sum(), frequencies.shape[1]), np.float32)
        frequencies *= (2 * self.gamma / variance) ** 0.5
        linear_scale = (LINEAR_VARIANCE * self.waves / variance) ** 0.5
        batches = np.split(frequencies, self.draw_count, axis=1)
        designs = (_compute_fourier_features(z, batch, linear_scale) for batch in batches)
        fits = [fit_ridge_loo(x, y, training.weight, training.participant) for x in designs]
        split_indices = np.cumsum([feature_count, self.waves, self.waves])
        linear, cosines, sines, constant = zip(
            *(np.split(fit[0], split_indices) for fit in fits), strict=True
        )
        coefficients = np.vstack(
            [linear_scale * np.sum(linear, 0), *cosines, *sines, np.sum(constant, 0)]
        )
        return _ModalityFit(
            frequencies, coefficients / self.draw_count, np.mean([fit[1] for fit in fits], 0)
        )


class KernelRidgeRegressor(_KernelRidge, Regressor):
    """Ridge regression on a mixture of a linear and a Gaussian kernel.

    The default for a continuous target. The penalty is tuned by leave-one-participant-out error.
    Several modalities are fitted separately, and stacked by non-negative least squares.

    Parameters
    ----------
    kernel : {"linear", "gaussian", "mixed"}, default="mixed"
        "mixed" weights the other two by their leave-one-participant-out errors. In a small sample
        the weights are shrunk towards equality.
    gamma : float, default=0.5
        The Gaussian kernel is exp(-gamma * squared distance / total variance).
    waves : int, default=500
        The number of random Fourier frequencies. Each gives a cosine and a sine feature.
    random_state : int, default=0
        The seed of the frequencies.
    """

    scaling: ClassVar = "standard"
    draw_count: ClassVar = 2
    mixing_prior_sd: ClassVar = 0.15


class KernelRidgeClassifier(_KernelRidge, Classifier):
    """Kernel ridge regression on labels of +1 and -1: the default for three or more classes.

    Parameters
    ----------
    kernel : {"linear", "gaussian", "mixed"}, default="mixed"
    gamma : float, default=0.5
    waves : int, default=500
    random_state : int, default=0
        All as in `KernelRidgeRegressor`.
    """

    scaling: ClassVar = "power"


def _compute_fourier_features(
    z: NDArray, frequencies: NDArray, linear_scale: float
) -> NDArray[np.float32]:
    """Return the design matrix [linear_scale * z, cos(z @ frequencies), sin(z @ frequencies)]."""
    feature_count, frequency_count = frequencies.shape
    # float32 halves the run time, and its error is far below that of the kernel approximation.
    design = np.empty((len(z), feature_count + 2 * frequency_count), np.float32)
    linear, cosines, sines = np.split(
        design, [feature_count, feature_count + frequency_count], axis=1
    )
    linear[:] = z
    phase = linear @ frequencies
    np.cos(phase, out=cosines)
    np.sin(phase, out=sines)
    linear *= linear_scale
    return design


def _fit_mixing_weight(
    difference: NDArray, residuals: NDArray, weight: NDArray, prior_sd: float
) -> float:
    """Return the posterior mode, in [0, 1], of the slope of `residuals` on `difference` (N x T).

    The two kernels predict alike, so in a small sample the least-squares slope is mostly noise.
    """
    weighted = difference * weight[:, None]
    prior_weight = np.average(residuals**2, axis=0, weights=weight).mean() / prior_sd**2
    covariance = np.vdot(weighted, residuals) + 0.5 * prior_weight
    return float(np.clip(covariance / (np.vdot(weighted, difference) + prior_weight or 1), 0, 1))


def _fit_modality_weights(loo_predictions: NDArray, y: NDArray, weight: NDArray) -> NDArray:
    """Return stacking weights, by non-negative least squares on the leave-one-out predictions."""
    if len(loo_predictions) < 2:
        return np.ones(len(loo_predictions))
    root = np.sqrt(weight)[:, None]
    coefficients = nnls(
        (loo_predictions * root).reshape(len(loo_predictions), -1).T, (y * root).ravel()
    )[0]
    return np.clip(coefficients, MIN_MODALITY_WEIGHT, 1)
