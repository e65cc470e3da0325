"""Baseline methods of feature and sample selection."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from neurodx.learn.base import COUNT, POSITIVE, Selection, Selector, TrainingData
from neurodx.learn.jfss import JFSS
from neurodx.learn.linear import SparseRegression
from neurodx.learn.matrices import fit_weighted_ridge
from neurodx.learn.rlda import RLDA


class Impute(Selector):
    """Mean imputation, including of missing modalities. All features and samples are kept."""

    scaling: ClassVar = "standard"

    def fit_selection(self, training: TrainingData) -> Selection:
        return Selection()


class FeaturesThenSamples(JFSS):
    """Sequential selection: features by the elastic net, then samples by their residuals.

    Parameters
    ----------
    fraction : float, default=0.1
    tau : float, default=1.25
    cap : float, default=0.25
    rho : float, default=0.25
        All as in `JFSS`.
    """

    def fit_selection(self, training: TrainingData) -> Selection:
        fit = JFSS(self.fraction, cap=0, rho=self.rho).fit_scaled(training)
        residual = training.y - fit.rule.score_rows(training.z).score
        no_outliers = np.zeros(len(residual), bool)
        return Selection(
            fit.selected,
            self._select_inliers(abs(residual) - self.tau, no_outliers, training.is_case),
        )


class MRMR(Selector):
    """Minimum-redundancy maximum-relevance feature selection (Peng, Long and Ding 2005).

    Mutual information is computed after discretising each feature at -0.5 and 0.5 SD.

    Parameters
    ----------
    count : int, default=30
        The number of features to select.
    """

    constraints: ClassVar = {"count": COUNT}
    grid: ClassVar = {"count": (10, 30, 90)}
    scaling: ClassVar = "standard"

    def __init__(self, count: int = 30) -> None:
        self.count = count

    def fit_selection(self, training: TrainingData) -> Selection:
        z, weight = training.imputed, training.class_weight
        levels = np.array([z < -0.5, abs(z) <= 0.5, z > 0.5], dtype=np.float32)
        relevance = _compute_mutual_information(
            np.array([training.is_case, ~training.is_case]), levels, weight
        )
        relevance[np.ptp(z, axis=0) == 0] = -np.inf
        selected, redundancy = np.zeros(z.shape[1], bool), np.zeros(z.shape[1])
        for selected_count in range(min(self.count, np.isfinite(relevance).sum())):
            best = np.where(
                selected, -np.inf, relevance - redundancy / max(selected_count, 1)
            ).argmax()
            selected[best] = True
            redundancy += _compute_mutual_information(levels[:, :, best], levels, weight)
        return Selection(columns=selected)


class LassoSelector(Selector):
    """The features that lasso regression on the labels gives a nonzero weight (Tibshirani 1996).

    Parameters
    ----------
    fraction : float, default=0.2
        The L1 penalty, as a fraction of the smallest that selects no feature.
    """

    constraints: ClassVar = SparseRegression.constraints
    grid: ClassVar = SparseRegression.grid
    scaling: ClassVar = "standard"

    def __init__(self, fraction: float = 0.2) -> None:
        self.fraction = fraction

    def fit_selection(self, training: TrainingData) -> Selection:
        return Selection(columns=SparseRegression(self.fraction).fit_scaled(training).selected)


class RLDADenoiser(Selector):
    """In `Composed`, replaces the training data with the denoised data of robust LDA.

    Parameters
    ----------
    eta : float, default=1.0
    gamma : float, default=2.0
    rho : float, default=1.0
        All as in `RLDA`.
    """

    constraints: ClassVar = RLDA.constraints
    grid: ClassVar = RLDA.grid

    def __init__(self, eta: float = 1.0, gamma: float = 2.0, rho: float = 1.0) -> None:
        self.eta = eta
        self.gamma = gamma
        self.rho = rho

    def fit_selection(self, training: TrainingData) -> Selection:
        errors = RLDA(self.eta, self.gamma, self.rho).estimate_sparse_errors(training)
        return Selection(cleaned=training.imputed - errors)


class RobustPCA(Selector):
    """Robust PCA: in `Composed`, replaces the training data with their low-rank component.

    Parameters
    ----------
    gamma : float, default=1.0
        The L1 penalty on the sparse errors, as in `RLDA`.
    """

    constraints: ClassVar = {"gamma": POSITIVE}

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def fit_selection(self, training: TrainingData) -> Selection:
        return RLDADenoiser(eta=0, gamma=self.gamma).fit_selection(training)


class RANSAC(Selector):
    """Sample selection by random sample consensus (Fischler and Bolles 1981).

    Each trial fits least-squares LDA to a random quarter of each class. The inliers of the trial
    that has the most are kept.

    Parameters
    ----------
    trials : int, default=50
        The number of random subsets.
    random_state : int, default=0
        The seed of the subsets.
    threshold : float, default=1.0
        A sample is an inlier if its hinge loss is below this. At 1, it is classified correctly.
    """

    constraints: ClassVar = {"trials": COUNT, "threshold": POSITIVE}
    scaling: ClassVar = "standard"

    def __init__(self, trials: int = 50, random_state: int = 0, threshold: float = 1.0) -> None:
        self.trials = trials
        self.random_state = random_state
        self.threshold = threshold

    def fit_selection(self, training: TrainingData) -> Selection:
        rng = np.random.default_rng(self.random_state)
        classes = [np.flatnonzero(training.is_case == label) for label in (False, True)]
        best, best_score = np.ones(len(training.z), bool), 0.0
        for _ in range(self.trials):
            quarters = [rng.choice(rows, -(-len(rows) // 4), replace=False) for rows in classes]
            subset = training.select_subset(np.concatenate(quarters), slice(None))
            w, b = fit_weighted_ridge(subset.imputed, subset.y, subset.class_weight, rho=1.0)
            is_inlier = training.y * (training.imputed @ w + b) > 1 - self.threshold
            score = training.class_weight @ is_inlier
            if score > best_score and training.has_both_classes(is_inlier):
                best, best_score = is_inlier, score
        return Selection(rows=best)


def _compute_mutual_information(variable: NDArray, candidates: NDArray, weight: NDArray) -> NDArray:
    """Mutual information of one variable (levels x N) with each of many (levels x N x d)."""
    joint = ((variable * weight).astype(candidates.dtype) @ candidates).astype(float)
    marginals = entr(joint.sum(axis=0)).sum(axis=0) + entr(joint.sum(axis=1)).sum(axis=0)
    return marginals - entr(joint).sum(axis=(0, 1))
