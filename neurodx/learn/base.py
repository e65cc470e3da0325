"""The estimators' base classes, which implement the scikit-learn API, and their data types."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_consistent_length, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from neurodx.learn.rules import DecisionFunction, Encoder, ScaledRule, find_observed_modalities
from neurodx.learn.scaling import (
    PowerScaling,
    Scaling,
    ScalingKind,
    compute_participant_weights,
    fit_scaling,
    impute_center,
)


def compute_balanced_weights(is_case: NDArray, weight: NDArray) -> NDArray[np.float64]:
    """Rescale the sample weights to sum to 0.5 in each class."""
    label = is_case.astype(np.intp)
    return weight / (2 * np.bincount(label, weight)[label])


def warn_not_converged(solver: str, iterations: int) -> None:
    message = f"{solver} stopped at its limit of {iterations} iterations."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


@dataclass(frozen=True)
class TrainingData:
    """N scaled samples of d features, with their target."""

    z: NDArray  # N x d, NaN where missing
    target: NDArray  # boolean, with both classes present; or continuous
    weight: NDArray  # 1 / the number of rows of the same participant
    modality: NDArray  # the modality index of each column
    participant: NDArray | None = None  # None: each row is a different participant
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache a result under `key`, for reuse by the other candidates of a grid search."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    @cached_property
    def imputed(self) -> NDArray:
        return impute_center(self.z)

    @cached_property
    def y(self) -> NDArray:
        return np.where(self.target, 1.0, -1.0) if self.target.dtype == bool else self.target

    @cached_property
    def is_case(self) -> NDArray[np.bool_]:
        return self.y > 0

    @cached_property
    def class_weight(self) -> NDArray:
        return compute_balanced_weights(self.is_case, self.weight)

    @cached_property
    def observed(self) -> NDArray[np.bool_]:
        return find_observed_modalities(self.z, self.modality, self.modality.max() + 1)

    def has_both_classes(self, rows: NDArray) -> bool:
        return bool(self.is_case[rows].any() and not self.is_case[rows].all())

    def select_subset(self, rows: NDArray | slice, columns: NDArray | slice) -> TrainingData:
        z = self.z[:, columns][rows]
        participant = None if self.participant is None else self.participant[rows]
        return TrainingData(
            z, self.target[rows], self.weight[rows], self.modality[columns], participant
        )


@dataclass(frozen=True)
class Selection:
    """What a selector passes to a classifier. None means all, or unchanged."""

    columns: NDArray[np.bool_] | None = None
    rows: NDArray[np.bool_] | None = None
    cleaned: NDArray | None = None  # replaces the training values
    encoder: Encoder | None = None


@dataclass(frozen=True)
class EstimatorFit:
    """A fitted decision function, with masks of its features and samples (None: no selection)."""

    rule: DecisionFunction
    selected: NDArray[np.bool_] | None = None
    kept: NDArray[np.bool_] | None = None
    kernel_weights: NDArray | None = None  # d x 3


class Range(NamedTuple):
    """The valid interval and type of a numeric parameter."""

    low: float = 0
    high: float | None = None
    includes_low: bool = True
    kind: type = Real


POSITIVE = Range(includes_low=False)
COUNT = Range(1, kind=Integral)


class BaseNeurodxEstimator(BaseEstimator):
    """The base of all estimators. It scales the columns of X, and accepts NaN as missing."""

    # A Range for a numeric parameter, or the set of valid strings.
    constraints: ClassVar[dict[str, Range | set[str]]] = {}
    # The main hyperparameter and its tuning grid, from the strongest regularisation.
    grid: ClassVar[dict[str, tuple[float, ...]]] = {}
    scaling: ClassVar[ScalingKind] = "robust"

    def check_parameters(self) -> None:
        """Raise ValueError or TypeError for a parameter that is out of range."""
        for name, value in self.get_params(deep=False).items():
            constraint = self.constraints.get(name)
            if isinstance(value, BaseNeurodxEstimator):
                value.check_parameters()
            elif isinstance(constraint, Range):
                boundaries: Any = "both" if constraint.includes_low else "neither"
                limits = {"min_val": constraint.low, "max_val": constraint.high}
                check_scalar(value, name, constraint.kind, include_boundaries=boundaries, **limits)
            elif constraint is not None and value not in constraint:
                raise ValueError(f"{name} must be one of {sorted(constraint)}, not {value!r}.")

    def get_scaling_kind(self) -> ScalingKind:
        return self.scaling

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        modalities: ArrayLike | None = None,
        scaling: ScalingKind | None = None,
    ) -> Self:
        """Fit the estimator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a missing value.
        y : array-like of shape (n_samples,)
            Class labels, or a continuous target for a regressor.
        groups : array-like of shape (n_samples,), optional
            The participant of each row. Participants get equal total weight.
        modalities : array-like of shape (n_features,), optional
            The modality of each column. A row lacks a modality if all of its columns are NaN.
        scaling : {"standard", "robust", "power"}, optional
            Overrides the estimator's default column scaling.

        Returns
        -------
        self
        """
        fitted_scaling, datasets = self._prepare_data(X, y, groups, modalities, scaling)
        for training in datasets if modalities is not None else ():
            for name, rows in zip(
                np.unique(np.asarray(modalities)), training.observed.T, strict=True
            ):
                if training.target.dtype == bool and not training.has_both_classes(rows):
                    raise ValueError(f"Modality {name} is not present in both classes.")
        return self._fit_prepared(fitted_scaling, datasets)

    def fit_grid(
        self, grid: Iterable[Mapping[str, Any]], X: ArrayLike, y: ArrayLike, **options: Any
    ) -> list[Self]:
        """Fit one copy for each parameter set, reusing the scaling and the selections.

        Unlike `fit`, this accepts a modality that is present in one class only, as can happen in
        a cross-validation fold.

        Parameters
        ----------
        grid : iterable of dict
            Keyword arguments of `set_params`.
        X, y, **options
            As for `fit`.

        Returns
        -------
        list of estimators
            In the order of `grid`.
        """
        template = clone(self)
        prepared = template._prepare_data(X, y, **options)
        candidates = (deepcopy(template).set_params(**deepcopy(values)) for values in grid)
        return [candidate._fit_prepared(*prepared) for candidate in candidates]

    def _prepare_data(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        modalities: ArrayLike | None = None,
        scaling: ScalingKind | None = None,
    ) -> tuple[Scaling | PowerScaling, list[TrainingData]]:
        self.check_parameters()
        x, labels = validate_data(self, X, y, dtype=np.float64, ensure_all_finite="allow-nan")
        targets = self._encode_targets(labels)
        participant = None if groups is None else np.asarray(groups)
        weight = (
            np.ones(len(x)) if participant is None else compute_participant_weights(participant)
        )
        names = np.zeros(x.shape[1]) if modalities is None else np.asarray(modalities)
        check_consistent_length(x, weight)
        check_consistent_length(x.T, names)
        fitted_scaling = fit_scaling(x, weight, scaling or self.get_scaling_kind())
        z, modality = fitted_scaling.transform(x), np.unique(names, return_inverse=True)[1]
        return fitted_scaling, [
            TrainingData(z, target, weight, modality, participant) for target in targets
        ]

    def _encode_targets(self, labels: NDArray) -> list[NDArray]:
        """Return one boolean target for two classes, or one-vs-rest targets for more."""
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class; two are needed.")
        return [labels == name for name in self.classes_[len(self.classes_) == 2 :]]

    def _fit_prepared(self, scaling: Scaling | PowerScaling, datasets: list[TrainingData]) -> Self:
        raise NotImplementedError

    def _validate_input(self, X: ArrayLike) -> NDArray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags


class Selector(TransformerMixin, BaseNeurodxEstimator):
    """The base of estimators that select or transform features and samples for a classifier.

    A `Pipeline` applies only the column selection. `composed.Composed` also drops samples.

    Attributes
    ----------
    selections_ : list of Selection
        One for two classes, or one per class for more.
    """

    def fit_selection(self, training: TrainingData) -> Selection:
        raise NotImplementedError

    def _fit_prepared(self, scaling: Scaling | PowerScaling, datasets: list[TrainingData]) -> Self:
        self.scaling_, self.selections_ = scaling, [self.fit_selection(item) for item in datasets]
        return self

    def transform(self, X: ArrayLike) -> NDArray:
        """Return the components of X, or its selected columns, scaled and imputed.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            With more than two classes, a column is included if it was selected for any class.
        """
        x = self._validate_input(X)
        z, encoder = impute_center(self.scaling_.transform(x)), self.selections_[0].encoder
        return z[:, self._get_column_index()] if encoder is None else encoder.transform(z)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            The input names. By default, those seen in `fit`, or else "x0", "x1", ...

        Returns
        -------
        ndarray of str
            The selected names. Components are named by the class: "principalcomponents0", ...
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if (encoder := self.selections_[0].encoder) is None:
            return names[self._get_column_index()]
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(len(encoder.offsets))], object)

    def _get_column_index(self) -> NDArray | slice:
        masks = [item.columns for item in self.selections_ if item.columns is not None]
        return np.any(masks, axis=0) if masks else slice(None)


class Predictor(BaseNeurodxEstimator):
    """The base of classifiers and regressors: one decision function, or one per class if over two.

    Attributes
    ----------
    results_ : list of EstimatorFit
        Each decision function on scaled columns, the `selected` features, the `kept` samples,
        and any method-specific results.
    rules_ : list of ScaledRule
        The decision functions on unscaled columns.
    result_, rule_
        The first element of each.
    """

    def fit_scaled(self, training: TrainingData) -> EstimatorFit:
        raise NotImplementedError

    def fit_targets(self, datasets: list[TrainingData]) -> list[EstimatorFit]:
        """Fit several targets that have the same samples."""
        return [self.fit_scaled(training) for training in datasets]

    def _fit_prepared(self, scaling: Scaling | PowerScaling, datasets: list[TrainingData]) -> Self:
        self.results_ = self.fit_targets(datasets)
        self.rules_ = [ScaledRule(scaling, fit.rule) for fit in self.results_]
        self.result_, self.rule_ = self.results_[0], self.rules_[0]
        return self

    def _compute_scores(self, X: ArrayLike) -> NDArray:
        x = self._validate_input(X)
        scores = np.column_stack([rule.score_rows(x).score for rule in self.rules_])
        return scores if len(self.rules_) > 1 else scores[:, 0]


class Classifier(ClassifierMixin, Predictor):
    """The base of classifiers. For probabilities, wrap one in `CalibratedClassifierCV`."""

    def decision_function(self, X: ArrayLike) -> NDArray:
        """Return uncalibrated scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, a positive score predicts `classes_[1]`.
        """
        return self._compute_scores(X)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class label of each row of X."""
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0).astype(int)]


class Regressor(RegressorMixin, Predictor):
    def _encode_targets(self, labels: NDArray) -> list[NDArray]:
        return [labels.astype(float)]

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the predicted target of each row of X."""
        return self._compute_scores(X)
