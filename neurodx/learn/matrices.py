"""Ridge regression and singular value thresholding, using the smaller of the two Gram matrices."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

# The ridge penalties to search, as fractions of the total variance.
PENALTIES = np.logspace(1, -5, 25)


def fit_weighted_ridge(
    x: NDArray, y: NDArray, weight: NDArray, rho: float
) -> tuple[NDArray, float]:
    """Minimise sum_i weight_i (y_i - x_i . w - b)^2 + rho |w|^2, and return w and b."""
    design, target, x_mean, y_mean = center_and_weight(x, y, weight)
    tall = len(design) >= design.shape[1]
    gram = design.T @ design if tall else design @ design.T
    gram.flat[:: len(gram) + 1] += rho
    solution = _call_lapack("gesv", gram, target @ design if tall else target)[2]
    w = solution if tall else solution @ design
    return w, float(y_mean - x_mean @ w)


def fit_ridge_loo(
    x: NDArray, y: NDArray, weight: NDArray, participant: NDArray | None
) -> tuple[NDArray, NDArray]:
    """Fit ridge regression to T centred targets, tuned by closed-form leave-one-out (LOO) error.

    Return (d + 1) x T coefficients, with the intercepts last, and N x T LOO predictions. The latter
    are exact if each participant has one row, or identical rows. `x` is overwritten.
    """
    root = np.sqrt(weight)[:, None].astype(x.dtype)
    mean = (weight / weight.sum()).astype(x.dtype) @ x
    design = np.subtract(x, mean, out=x)
    design *= root
    tall = len(design) > design.shape[1]
    eigenvalues, vectors = _decompose_gram(design.T @ design if tall else design @ design.T)
    kept = eigenvalues > 1e-6 * max(eigenvalues[-1], 1e-6)
    eigenvalues, vectors = eigenvalues[kept], vectors[:, kept]
    left = design @ (vectors / np.sqrt(eigenvalues)) if tall else vectors
    # Pool the rows of each participant, so that they are left out together.
    index = np.arange(len(x))
    if participant is not None and len(np.unique(participant)) < len(x):
        index = np.unique(participant, return_inverse=True)[1]
    total = np.bincount(index, weight)
    pooling = sparse.csr_array((np.sqrt(weight / total[index]), (index, np.arange(len(x)))))
    pooled_left = pooling.astype(x.dtype) @ left if len(total) < len(x) else left
    projections = left.T @ (y * root).astype(x.dtype)
    penalties = PENALTIES[:, None] * eigenvalues.sum()
    shrinkage = (eigenvalues / (eigenvalues + penalties)).astype(x.dtype)
    leverage_complement = np.maximum(
        1 - total / total.sum() - shrinkage @ np.square(pooled_left).T, 1e-4
    )
    means = pooling @ (y * root)
    residuals = means - pooled_left @ (shrinkage[:, :, None] * projections)
    errors = residuals / leverage_complement[:, :, None]
    best = np.square(errors).sum(axis=(1, 2)).argmin()
    dual = left @ (projections / (eigenvalues + penalties[best])[:, None]).astype(x.dtype)
    w = (design.T @ dual).astype(float)
    return np.vstack([w, -mean @ w]), ((means - errors[best]) / np.sqrt(total)[:, None])[index]


def center_and_weight(
    x: NDArray, y: NDArray, weight: NDArray
) -> tuple[NDArray, NDArray, NDArray, float]:
    """Reduce weighted least squares with an intercept to OLS. Return design, target and means."""
    unit_weight, root = weight / weight.sum(), np.sqrt(weight)
    x_mean, y_mean = unit_weight @ x, unit_weight @ y
    design = x - x_mean
    design *= root[:, None]
    return design, (y - y_mean) * root, x_mean, y_mean


def shrink_singular_values(matrix: NDArray, threshold: float) -> NDArray:
    """Apply singular value thresholding, the proximal operator of the nuclear norm."""
    if len(matrix) < matrix.shape[1]:
        return shrink_singular_values(matrix.T, threshold).T
    eigenvalues, vectors = _decompose_gram(matrix.T @ matrix)
    kept = eigenvalues > threshold**2
    scaled = vectors[:, kept] * np.sqrt(1 - threshold / np.sqrt(eigenvalues[kept]))
    return matrix @ (scaled @ scaled.T)


def compute_gram_factor(matrix: NDArray) -> NDArray:
    """Return F with orthogonal columns and F F' = matrix' matrix. It contains no input row."""
    tall = len(matrix) >= matrix.shape[1]
    eigenvalues, vectors = _decompose_gram(matrix.T @ matrix if tall else matrix @ matrix.T)
    kept = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
    return vectors[:, kept] * np.sqrt(eigenvalues[kept]) if tall else matrix.T @ vectors[:, kept]


def _decompose_gram(gram: NDArray) -> tuple[NDArray, NDArray]:
    eigenvalues, vectors = _call_lapack("syevd", gram, lower=True)
    return eigenvalues, vectors


def _call_lapack(name: str, matrix: NDArray, *arguments: NDArray, **options: bool) -> list[NDArray]:
    """Call a LAPACK routine in the precision of `matrix`, which NumPy would upcast.

    On the small matrices of an ADMM iteration, scipy.linalg's wrappers cost more than the routine.
    """
    routine = linalg.get_lapack_funcs(name, (matrix, *arguments))
    *results, status = routine(matrix, *arguments, overwrite_a=True, **options)
    if status:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the status {status}.")
    return results
