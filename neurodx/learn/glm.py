"""Small generalised linear models with Gaussian priors on their coefficients, by Newton's method.

A design is N x S x P: the P regressors of each row's S linear predictors. S is 1 for a continuous
response and for two classes, and otherwise the class count.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

Family = Literal["gaussian", "multinomial"]
MAX_ITERATIONS, TOLERANCE = 50, 1e-8


@dataclass(frozen=True)
class GlmFit:
    coefficients: NDArray  # P
    # -2 log-likelihood at the posterior mode, with the penalty, up to a constant.
    deviance: float
    # The Laplace approximation of the log marginal likelihood, up to a constant.
    log_evidence: float


def fit_glm(
    design: NDArray, y: NDArray, weight: NDArray, penalties: NDArray, family: Family
) -> GlmFit:
    """Minimise the weighted loss plus sum(`penalties` * coefficients ** 2) / 2.

    `y` holds class indices, or the response. A Gaussian's variance is profiled out.
    """
    flat = design.reshape(-1, design.shape[2])
    compute_loss = _compute_squared_loss if family == "gaussian" else _compute_log_loss
    coefficients, step, objective = np.zeros(len(penalties)), np.zeros(len(penalties)), np.inf
    for _ in range(MAX_ITERATIONS):
        candidate = coefficients - step
        loss, slope, curvature = compute_loss(design @ candidate, y)
        value = weight @ loss + penalties @ candidate**2 / 2
        if value > objective:
            step /= 2
            continue
        coefficients, objective = candidate, value
        gradient = (slope * weight[:, None]).ravel() @ flat + penalties * coefficients
        weighted = (curvature * weight[:, None, None]) @ design
        hessian = flat.T @ weighted.reshape(flat.shape) + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step <= TOLERANCE * objective:
            break
    deviance = weight.sum() * np.log(objective + 1e-300) if family == "gaussian" else 2 * objective
    complexity = np.linalg.slogdet(hessian)[1] - np.log(penalties).sum()
    return GlmFit(coefficients, float(deviance), float(-(deviance + complexity) / 2))


def _compute_squared_loss(linear: NDArray, y: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each row's loss, and its gradient (N x S) and Hessian (N x S x S) in `linear`."""
    residuals = linear - y[:, None]
    return residuals[:, 0] ** 2 / 2, residuals, np.ones((len(y), 1, 1))


def _compute_log_loss(linear: NDArray, y: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """As `_compute_squared_loss`. With one linear predictor, that of class 0 is zero."""
    start = int(linear.shape[1] == 1)
    log_probs = log_softmax(np.hstack([np.zeros((len(y), start)), linear]), axis=1)
    identity, probs = np.eye(log_probs.shape[1])[:, start:], np.exp(log_probs[:, start:])
    curvature = probs[:, :, None] * (identity[start:] - probs[:, None, :])
    return -log_probs[np.arange(len(y)), y], probs - identity[y], curvature
