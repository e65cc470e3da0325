"""Performance metrics with 95% bootstrap confidence intervals.

`predictions` is a DataFrame of the prediction columns with each row's `y` and `person`, and after
cross-validation its `repeat` and `fold`. Participants are weighted equally, and metrics are
averaged over repeats. The bootstrap resamples the first of SAMPLING_UNITS that is present and
varies.
"""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

from neurodx.learn.scaling import compute_participant_weights
from neurodx.study.data.metrics import compute_ratio
from neurodx.study.data.target import Target

# The value of --leave-out, the family, and the participant.
SAMPLING_UNITS = ("held_out_group", "cluster", "person")
RESAMPLE_COUNT = 400
CELLS_PER_BATCH = 500_000
Z = 1.959964
# Resampling test rows ignores the variance between fits. In cross-validation each pair of
# participants counts twice, once with each in training, which roughly doubles the variance. Nadeau
# and Bengio's correction for 10 folds gives the same factor.
CV_VARIANCE_INFLATION = 2.0
_RANGES = {
    "r": (-1, 1),
    "r2": (-np.inf, 1),
    "brier": (0, 1),
    "mae": (0, np.inf),
    "rmse": (0, np.inf),
}


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. NaN if undefined, as an AUC is with one class."""

    value: float
    low: float
    high: float

    def __format__(self, format_spec: str) -> str:
        """Return "value (low to high)" with each number in `format_spec`, or "n/a" for NaN."""
        if not format_spec:
            return repr(self)
        value, low, high = (format(x, format_spec) for x in (self.value, self.low, self.high))
        interval = "" if np.isnan(self.low) else f" ({low} to {high})"
        return "n/a" if np.isnan(self.value) else value + interval


@dataclass(frozen=True)
class Scores:
    participant_count: int
    row_count: int
    # By name, starting with the target's primary metric.
    metrics: dict[str, Estimate]
    # The scored predictions, with each row's `weight`: its fraction of a participant.
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        name, estimate = next(iter(self.metrics.items()))
        return f"<Scores: {name} {estimate:.2f}, {self.participant_count:,} participants>"


def score_with_intervals(target: Target, predictions: pd.DataFrame, seed: int = 0) -> Scores:
    """Compute every metric of `predictions`, with its confidence interval."""

    def compute_metrics(part: pd.DataFrame, weights: NDArray) -> dict[str, NDArray]:
        primary = target.compute_primary_metric(part, weights)
        return {target.primary_metric: primary} | target.compute_secondary_metrics(part, weights)

    predictions = _add_weights(predictions)
    replicates = _bootstrap_metrics(predictions, compute_metrics, seed)
    y, weight = predictions["y"].to_numpy(), predictions["weight"].to_numpy()
    sizes = target.compute_sample_sizes(y, weight)
    inflation = _get_variance_inflation(predictions)
    metrics = {
        name: _estimate_proportion(samples, sizes[name], inflation)
        if name in sizes
        else _estimate_symmetric(samples, inflation, _RANGES[name])
        for name, samples in replicates.items()
    }
    if predictions["person"].nunique() == 1:
        # Every resample is that participant, so the bootstrap has no variance.
        metrics |= {
            key: Estimate(metrics[key].value, np.nan, np.nan) for key in metrics.keys() - sizes
        }
    row_count = int(predictions.groupby("repeat").size().max())
    return Scores(predictions["person"].nunique(), row_count, metrics, predictions)


def estimate_metric_difference(
    target: Target, first: pd.DataFrame, second: pd.DataFrame, seed: int
) -> Estimate:
    """Return the primary metric of `first` minus that of `second`, by a paired bootstrap."""

    def compute_primary(part: pd.DataFrame, weights: NDArray) -> dict[str, NDArray]:
        return {"": target.compute_primary_metric(part, weights)}

    first_values, second_values = (
        _bootstrap_metrics(_add_weights(item), compute_primary, seed)[""]
        for item in (first, second)
    )
    differences, inflation = first_values - second_values, _get_variance_inflation(first)
    return _estimate_symmetric(differences, inflation, (-np.inf, np.inf))


def estimate_from_influence(
    predictions: pd.DataFrame, value: float, influence: NDArray
) -> Estimate:
    """Return the Wald interval of `value`, from the sandwich variance of its rows' `influence`."""
    unit = _encode_sampling_units(predictions)
    variance = (np.bincount(unit, influence) ** 2).sum() if unit.any() else np.nan
    half_width = Z * np.sqrt(_get_variance_inflation(predictions) * variance).item()
    half_width *= _compute_cluster_correction(predictions, unit)
    return Estimate(value, value - half_width, value + half_width)


def _compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    z2_over_n = Z**2 / sample_size
    half_width = np.sqrt(z2_over_n * proportion * (1 - proportion) + z2_over_n**2 / 4)
    limits = proportion + z2_over_n / 2 + np.array([-half_width, half_width])
    low, high = np.clip(limits / (1 + z2_over_n), 0, 1)
    return float(low), float(high)


def _add_weights(predictions: pd.DataFrame) -> pd.DataFrame:
    predictions = predictions if "repeat" in predictions else predictions.assign(repeat=0)
    weight = predictions.groupby("repeat")["person"].transform(compute_participant_weights)
    return predictions.assign(weight=weight / predictions["repeat"].nunique())


def _bootstrap_metrics(
    predictions: pd.DataFrame,
    compute_metrics: Callable[[pd.DataFrame, NDArray], dict[str, NDArray]],
    seed: int,
) -> dict[str, NDArray]:
    """Return each metric's observed value, followed by its cluster-bootstrap replicates."""
    unit = _encode_sampling_units(predictions)
    repeats = [part for _, part in predictions.assign(unit=unit).groupby("repeat")]
    rng, unit_count = np.random.default_rng(seed), unit.max() + 1
    batch_size, batches = max(1, CELLS_PER_BATCH // len(repeats[0])), []
    for start in range(0, 1 + RESAMPLE_COUNT, batch_size):
        draw_count = min(batch_size, 1 + RESAMPLE_COUNT - start)
        draws = rng.integers(unit_count, size=(draw_count, unit_count))
        counts = np.array([np.bincount(draw, minlength=unit_count) for draw in draws])
        counts[0] = counts[0] if start else 1
        per_repeat = [
            compute_metrics(item, counts[:, item["unit"]] * item["weight"].to_numpy())
            for item in repeats
        ]
        batches.append(
            {key: np.mean([item[key] for item in per_repeat], 0) for key in per_repeat[0]}
        )
    replicates = {name: np.concatenate([part[name] for part in batches]) for name in batches[0]}
    if (factor := _compute_cluster_correction(predictions, unit)) == 1:
        return replicates
    return {name: values[0] + factor * (values - values[0]) for name, values in replicates.items()}


def _encode_sampling_units(predictions: pd.DataFrame) -> NDArray[np.intp]:
    varying = (n for n in SAMPLING_UNITS if n in predictions and predictions[n].nunique() > 1)
    return pd.factorize(predictions[next(varying, "person")], sort=True)[0]


def _compute_cluster_correction(predictions: pd.DataFrame, unit: NDArray[np.intp]) -> float:
    """Return the factor on a standard error, which is 1 if each `unit` is a participant.

    The variance of few clusters is underestimated. The factor gives Student's t interval with
    Bessel's correction, for Kish's effective number of clusters.
    """
    if unit.max() + 1 == predictions["person"].nunique():
        return 1.0
    sizes = np.bincount(unit, predictions["weight"])
    effective_count = max(sizes.sum() ** 2 / (sizes**2).sum(), 2)
    t_ratio = stdtrit(effective_count - 1, 0.975) / Z
    return float(t_ratio * np.sqrt(effective_count / (effective_count - 1)))


def _compute_bootstrap_variance(samples: NDArray) -> float:
    known = samples[1:][np.isfinite(samples[1:])]
    return float(known.var()) if len(known) else np.nan


def _get_variance_inflation(predictions: pd.DataFrame) -> float:
    return CV_VARIANCE_INFLATION if "fold" in predictions else 1.0


def _estimate_proportion(samples: NDArray, max_size: float, inflation: float) -> Estimate:
    """Return the Wilson interval, for the effective sample size that the bootstrap implies."""
    if not np.isfinite(samples[0]):
        return Estimate(np.nan, np.nan, np.nan)
    proportion, variance = float(np.clip(samples[0], 0, 1)), _compute_bootstrap_variance(samples)
    effective_size = proportion * (1 - proportion) / variance if variance > 1e-20 else np.inf
    sample_size = min(max_size, effective_size)
    low, high = _compute_wilson_interval(proportion, (sample_size or max_size) / inflation)
    if inflation > 1:
        # The Wilson interval shrinks towards 0.5, and cross-validation is already pessimistic.
        high = max(high, _estimate_symmetric(samples, inflation, (0, 1)).high)
    return Estimate(proportion, low, high)


def _estimate_symmetric(
    samples: NDArray, inflation: float, limits: tuple[float, float]
) -> Estimate:
    half_width = Z * np.sqrt(inflation * _compute_bootstrap_variance(samples))
    low, high = np.clip([samples[0] - half_width, samples[0] + half_width], *limits)
    return Estimate(float(samples[0]), float(low), float(high))


def compute_predictive_values(
    metrics: Mapping[str, Estimate], prevalence: float
) -> dict[str, Estimate]:
    """Return the positive and negative predictive values at `prevalence`, by Bayes' rule.

    Each limit combines the same limit of sensitivity and specificity, which is conservative.
    """
    sensitivity = np.array(astuple(metrics["sensitivity"]))
    specificity = np.array(astuple(metrics["specificity"]))
    true_positives, false_negatives = prevalence * sensitivity, prevalence * (1 - sensitivity)
    true_negatives = (1 - prevalence) * specificity
    false_positives = (1 - prevalence) * (1 - specificity)
    positive = compute_ratio(true_positives, true_positives + false_positives)
    negative = compute_ratio(true_negatives, true_negatives + false_negatives)
    return {"ppv": Estimate(*positive.tolist()), "npv": Estimate(*negative.tolist())}
