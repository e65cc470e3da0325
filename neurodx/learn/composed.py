"""Any selector followed by any classifier."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from neurodx.learn.base import (
    BaseNeurodxEstimator,
    Classifier,
    EstimatorFit,
    Selection,
    Selector,
    TrainingData,
)
from neurodx.learn.matrices import fit_weighted_ridge
from neurodx.learn.rules import (
    ColumnsRule,
    EncodedRule,
    Encoder,
    LinearRule,
    ScaledRule,
    impute_and_clip,
)
from neurodx.learn.scaling import PowerScaling, Scaling, ScalingKind, fit_scaling


class Composed(Classifier):
    """A selector followed by a classifier. Unlike a `Pipeline`, it can drop training samples.

    Test rows are never dropped. Columns are scaled before selection, and rescaled only if the
    classifier uses a different scaling.

    Parameters
    ----------
    selector : Selector
        Selects or transforms the features and the training samples, such as `JFSS()`.
    classifier : Classifier
        Fitted to the selector's output, such as `RLDA()`.
    """

    def __init__(self, selector: Selector, classifier: Classifier) -> None:
        self.selector = selector
        self.classifier = classifier

    def get_scaling_kind(self) -> ScalingKind:
        return self.selector.scaling

    def fit_scaled(self, training: TrainingData) -> EstimatorFit:
        selection = training.get_or_compute(
            _get_cache_key(self.selector), partial(self.selector.fit_selection, training)
        )
        if selection.encoder is not None:
            return _fit_on_components(self.classifier, training, selection.encoder)
        # Denoised values have less variance than the test rows, so they must not define a scale.
        keeps_scaling = (
            self.classifier.get_scaling_kind() == self.get_scaling_kind()
            or selection.cleaned is not None
        )
        fit_function = _fit_cached if keeps_scaling else _fit_rescaled
        return fit_on_selection(partial(fit_function, self.classifier), training, selection)


def fit_on_selection(
    fit_function: Callable[[TrainingData], EstimatorFit],
    training: TrainingData,
    selection: Selection,
) -> EstimatorFit:
    """Fit to the selected rows and columns, and expand the result to the original shape."""
    rows = np.ones(len(training.z), bool) if selection.rows is None else selection.rows
    columns = np.ones(training.z.shape[1], bool) if selection.columns is None else selection.columns
    if not columns.any():
        return EstimatorFit(LinearRule(np.zeros(len(columns)), 0.0), columns, selection.rows)
    if (cleaned := selection.cleaned) is not None:
        z = np.where(np.isnan(training.z), np.nan, cleaned)
        training = training.get_or_compute(cleaned.tobytes(), partial(replace, training, z=z))
    subset = training.get_or_compute(
        (rows.tobytes(), columns.tobytes()), partial(training.select_subset, rows, columns)
    )
    fit = fit_function(subset)
    return EstimatorFit(
        ColumnsRule(columns, fit.rule),
        selected=selection.columns
        if fit.selected is None
        else expand_to_mask(fit.selected, columns),
        kept=selection.rows if fit.kept is None else expand_to_mask(fit.kept, rows),
        kernel_weights=expand_to_mask(fit.kernel_weights, columns),
    )


def _get_cache_key(estimator: BaseNeurodxEstimator) -> str:
    return f"{type(estimator)}{vars(estimator)}"


def _fit_cached(classifier: Classifier, training: TrainingData) -> EstimatorFit:
    """Fit once for all the candidates of a grid search whose selectors agree."""
    key = ("fit", _get_cache_key(classifier))
    return training.get_or_compute(key, partial(classifier.fit_scaled, training))


def _fit_rescaled(classifier: Classifier, training: TrainingData) -> EstimatorFit:
    def rescale_columns() -> tuple[Scaling | PowerScaling, TrainingData]:
        scaling = fit_scaling(training.z, training.weight, classifier.get_scaling_kind())
        return scaling, replace(training, z=scaling.transform(training.z))

    scaling, rescaled = training.get_or_compute(classifier.get_scaling_kind(), rescale_columns)
    fit = _fit_cached(classifier, rescaled)
    return replace(fit, rule=ScaledRule(scaling, fit.rule))


def _fit_on_components(
    classifier: Classifier, training: TrainingData, encoder: Encoder
) -> EstimatorFit:
    components = encoder.transform(training.z)
    modality = np.zeros(components.shape[1], int)
    encoded = training.get_or_compute(
        components.tobytes(), partial(replace, training, z=components, modality=modality)
    )
    fit = _fit_rescaled(classifier, encoded)
    score = fit.rule.score_rows(components).score
    slopes = fit_weighted_ridge(
        impute_and_clip(training.z), score, training.class_weight, rho=1e-3
    )[0]
    return EstimatorFit(EncodedRule(encoder, fit.rule, slopes), kept=fit.kept)


def expand_to_mask(values: NDArray | None, mask: NDArray) -> NDArray | None:
    """Scatter `values` to the true positions of `mask`, with zeros elsewhere. None gives None."""
    if values is None:
        return None
    expanded = np.zeros((len(mask), *values.shape[1:]), values.dtype)
    expanded[mask] = values
    return expanded
