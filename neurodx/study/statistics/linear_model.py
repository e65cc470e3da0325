"""Contrasts in a linear model, for many response columns that share a design matrix."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import fdtrc, stdtr, stdtrit
lazy from scipy.stats import false_discovery_control

# A leverage this close to 1 marks a direction that the fit reproduces exactly.
LEVERAGE_TOLERANCE = 1e-8


@dataclass(frozen=True)
class LinearFit:
    """C contrasts in d response columns. A contrast that is not estimable is NaN."""

    estimates: NDArray  # C x d
    # C x d: those of the classical or the robust t-test, whichever has the larger p-value.
    standard_errors: NDArray
    degrees_of_freedom: NDArray
    classical_standard_errors: NDArray  # C x d
    residual_sd: NDArray  # d
    residual_degrees_of_freedom: int
    # C x d: the half-width of the classical or the robust 95% interval, whichever is wider.
    margins: NDArray


@dataclass(frozen=True)
class JointTest:
    """One F-test in d response columns: the classical or the robust, whichever has the larger p."""

    f: NDArray
    numerator_df: int
    denominator_df: NDArray
    p: NDArray
    # The fraction of the reduced model's residual sum of squares that the contrasts explain.
    partial_r2: NDArray


class _LeastSquares:
    """A weighted least-squares fit of N x d responses to an N x p design of any rank."""

    def __init__(self, design: NDArray, x: NDArray, weight: NDArray) -> None:
        root = np.sqrt(weight / weight.mean())[:, None]
        self.inverse, self.basis, self.right, self.norms = compute_pseudoinverse(design * root)
        self.coefficients = self.inverse @ (x * root)
        self.residuals = (x - design @ self.coefficients) * root
        self.residual_df = len(x) - self.basis.shape[1]
        self.residual_sd = np.sqrt((self.residuals**2).sum(axis=0) / max(self.residual_df, 1))
        self.has_variance = self.residual_sd > 1e-10 * np.abs(x).max(axis=0)
        self.has_variance &= self.residual_df > 0

    def find_estimable(self, contrasts: NDArray) -> NDArray:
        """Return a basis, as rows, of the estimable linear combinations of q x p `contrasts`."""
        scaled = np.linalg.qr((contrasts / self.norms).T)[0].T
        null_space_part = scaled - scaled @ self.right.T @ self.right
        vectors, singular_values, _ = np.linalg.svd(null_space_part, full_matrices=False)
        return vectors.T[singular_values < 1e-6] @ scaled * self.norms


def fit_linear_model(
    design: NDArray, x: NDArray, contrasts: NDArray, cluster: NDArray, weight: NDArray
) -> LinearFit:
    """Fit N x d responses `x` by weighted least squares, and test C x p `contrasts`.

    The robust test allows for unequal variances, and for correlation within each `cluster`. It
    is anticonservative where a small class of a skewed feature lacks the long tail, and the
    classical test is not. Requiring both keeps the error rate under either departure.
    """
    fit = _LeastSquares(design, x, weight)
    influence, residual_sd, residual_df = contrasts @ fit.inverse, fit.residual_sd, fit.residual_df
    is_estimable = [len(fit.find_estimable(contrast[None])) > 0 for contrast in contrasts]
    is_valid = np.outer(is_estimable, fit.has_variance)
    estimates = np.where(is_valid, contrasts @ fit.coefficients, np.nan)
    classical = np.outer(np.linalg.norm(influence, axis=1), residual_sd) + 0 * estimates
    jackknives = [_compute_jackknife_covariance(fit, row[None], cluster) for row in influence]
    robust = np.sqrt(np.maximum([covariance[:, 0, 0] for covariance, _ in jackknives], 1e-300))
    robust_df = np.array([[df] for _, df in jackknives])
    classical_p = compute_p_values(estimates / classical, residual_df)
    use_robust = ~(compute_p_values(estimates / robust, robust_df) <= classical_p)
    return LinearFit(
        estimates,
        np.where(use_robust, robust, classical) + 0 * estimates,
        np.where(use_robust, robust_df, residual_df) + 0 * estimates,
        classical,
        residual_sd,
        residual_df,
        np.maximum(stdtrit(residual_df, 0.975) * classical, stdtrit(robust_df, 0.975) * robust),
    )


def compute_joint_test(
    design: NDArray, x: NDArray, contrasts: NDArray, cluster: NDArray, weight: NDArray
) -> JointTest:
    """Test that the estimable part of q x p `contrasts` is zero, as `fit_linear_model` tests one.

    The robust test is the approximate Hotelling T-squared test of Tipton and Pustejovsky (2015).
    """
    fit = _LeastSquares(design, x, weight)
    contrasts = fit.find_estimable(contrasts)
    if not (rank := len(contrasts)):
        missing = np.full(x.shape[1], np.nan)
        return JointTest(missing, 0, missing, missing, missing)
    # In this basis of the contrasts, the classical covariance is a multiple of the identity.
    influence, triangle = np.linalg.qr((contrasts @ fit.inverse).T)
    estimates = np.linalg.solve(triangle.T, contrasts @ fit.coefficients).T
    residual_variance = np.where(fit.has_variance, fit.residual_sd**2, np.nan)
    classical = (estimates**2).sum(axis=1) / rank / residual_variance
    covariance, wishart_df = _compute_jackknife_covariance(fit, influence.T, cluster)
    precision = np.linalg.pinv(np.nan_to_num(covariance), hermitian=True)
    wald = np.einsum("ds,dst,dt->d", estimates, precision, estimates) + 0 * covariance[:, 0, 0]
    robust_df = wishart_df - rank + 1 if wishart_df > rank - 1 else np.nan
    robust = wald * robust_df / (wishart_df * rank) + 0 * classical
    use_robust = ~(fdtrc(rank, robust_df, robust) <= fdtrc(rank, fit.residual_df, classical))
    f = np.where(use_robust, robust, classical)
    df = np.where(use_robust, robust_df, fit.residual_df) + 0 * f
    partial_r2 = rank * classical / (rank * classical + fit.residual_df) + 0 * f
    return JointTest(f, rank, df, fdtrc(rank, df, f), partial_r2)


def compute_pseudoinverse(design: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the p x N pseudo-inverse of `design`, and the factors that it is computed from.

    Those are the left (N x rank) and right (rank x p) singular vectors of `design` with its columns
    normalised, which makes the rank independent of their units, and the p column norms.
    """
    norms = np.maximum(np.linalg.norm(design, axis=0), 1e-100)
    left, singular_values, right = np.linalg.svd(design / norms, full_matrices=False)
    rank = np.count_nonzero(singular_values > 1e-9 * singular_values[0])
    left, right = left[:, :rank], right[:rank]
    return (right.T / singular_values[:rank]) @ left.T / norms[:, None], left, right, norms


def compute_p_values(t: NDArray, degrees_of_freedom: NDArray | int) -> NDArray:
    """Return two-sided p-values from Student's t distribution."""
    return 2 * stdtr(degrees_of_freedom, -np.abs(t))


def compute_q_values(p: NDArray) -> NDArray:
    """Return Benjamini-Hochberg adjusted p-values. NaN stays NaN, and is not counted as a test."""
    q, is_tested = np.full(len(p), np.nan), ~np.isnan(p)
    q[is_tested] = false_discovery_control(p[is_tested])
    return q


def _compute_jackknife_covariance(
    fit: _LeastSquares, influence: NDArray, cluster: NDArray
) -> tuple[NDArray, float]:
    """Return the d x q x q CR3 covariances of q contrasts, and their degrees of freedom.

    CR3 is HC3 if each cluster is one row. `influence` is q x N. The degrees of freedom match the
    total variance of a Wishart distribution: for one contrast, as in Bell and McCaffrey (2002).
    """
    _, inverse, sizes = np.unique(cluster, return_inverse=True, return_counts=True)
    order = np.argsort(inverse, kind="stable")
    covariance = np.zeros((fit.residuals.shape[1], len(influence), len(influence)))
    # Under homoskedastic errors, the scores of the clusters g and h have the covariance matrix
    # (g == h) * squares[g] - projections[g] @ projections[h].T.
    square_parts, projection_parts = [], []
    for size in np.unique(sizes):
        row_indices = order[sizes[inverse[order]] == size].reshape(-1, size)
        blocks = fit.basis[row_indices]
        weights = _correct_for_leverage(blocks, influence.T[row_indices])
        scores = np.einsum("gns,gnd->gsd", weights, fit.residuals[row_indices])
        covariance += np.einsum("gsd,gtd->dst", scores, scores)
        square_parts.append(weights.mT @ weights)
        projection_parts.append(weights.mT @ blocks)
    squares, projections = np.concatenate(square_parts), np.concatenate(projection_parts)
    expected, vectors = np.linalg.eigh((squares - projections @ projections.mT).sum(axis=0))
    # A contrast within a single cluster has no variance between clusters to estimate.
    if expected[0] <= 1e-9 * (influence**2).sum():
        return covariance * np.nan, 1.0
    whitening = (vectors / np.sqrt(expected)).T
    variance = _compute_total_variance(whitening @ squares @ whitening.T, whitening @ projections)
    return covariance, max(len(influence) * (len(influence) + 1) / variance, 1.0)


def _compute_total_variance(squares: NDArray, projections: NDArray) -> float:
    """Return the sum of tr(P @ P) + tr(P)**2 over the score covariances P of all cluster pairs."""
    gram = np.tensordot(projections, projections, (0, 0))
    total = (gram * (gram + gram.transpose(2, 1, 0, 3))).sum()
    projected = projections @ projections.mT
    for sign, diagonal in ((1, squares - projected), (-1, projected)):
        total += sign * ((diagonal**2).sum() + (np.linalg.trace(diagonal) ** 2).sum())
    return float(total)


def _correct_for_leverage(blocks: NDArray, influence: NDArray) -> NDArray:
    """Multiply each cluster's `influence` by the pseudo-inverse of I minus its hat matrix.

    `blocks` is clusters x size x rank, and `influence` clusters x size x C.
    """
    if blocks.shape[1] == 1:
        vectors, leverage = np.ones((len(blocks), 1, 1)), (blocks**2).sum(axis=2)
    else:
        vectors, singular_values, _ = np.linalg.svd(blocks, full_matrices=False)
        leverage = singular_values**2
    gain = (1 - leverage > LEVERAGE_TOLERANCE) / np.maximum(1 - leverage, LEVERAGE_TOLERANCE)
    return influence + vectors @ ((gain - 1)[..., None] * (vectors.mT @ influence))
