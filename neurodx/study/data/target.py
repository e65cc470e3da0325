"""What a study predicts: two classes, several classes, or a continuous quantity.

Behaviour that depends on the kind of target is a method of the target. Its values `y` are class
indices from 0, or the quantity itself.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neurodx.learn.rules import compute_sigmoid
from neurodx.study.data import calibrators, metrics
from neurodx.study.data.calibrators import LinearCalibrator
from neurodx.study.data.target_limits import infer_target_limits

CONTINUOUS_STRATUM_COUNT = 5


@dataclass(frozen=True)
class MulticlassTarget:
    """Three or more classes. The first is the reference."""

    names: tuple[str, ...]

    # The metric for tuning, for the test against chance, and for the covariate baseline.
    primary_metric: ClassVar = "roc_auc"
    chance_level: ClassVar = 0.5
    # The metric by which two methods are compared, fold by fold.
    comparison_metric: ClassVar = "balanced_accuracy"
    # The name of the column of true values in a table of predictions.
    y_true_column: ClassVar = "diagnosis"
    # The name of the baseline that predicts a constant.
    constant_baseline: ClassVar = "majority"
    # The unit of calibrated scores and of feature contributions.
    unit: ClassVar = "log-odds"
    dtype: ClassVar[type] = int
    effect_size_name: ClassVar = "Cohen's d"
    # The method of the baseline that predicts from the covariates alone.
    baseline_method: ClassVar = "logistic"

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def score_count(self) -> int:
        """The number of scores that a method computes for each row."""
        return len(self.names) if len(self.names) > 2 else 1

    @property
    def scored_classes(self) -> dict[int, str]:
        """By index, the classes that have a one-vs-rest curve: all, or of two, the cases."""
        return dict(list(enumerate(self.names))[-self.score_count :])

    @property
    def title(self) -> str:
        return " and ".join(filter(None, [", ".join(self.names[:-1]), self.names[-1]]))

    @property
    def result_phrase(self) -> str:
        """The predicate of a report's conclusion, as in "svm told apart ..."."""
        return f"told apart {self.title}"

    @property
    def direction(self) -> str:
        """The completion of "a feature is higher ...". Empty for three or more classes."""
        return f"in {self.names[1]}" if len(self.names) == 2 else ""

    @property
    def class_pairs(self) -> dict[str, tuple[int, int]]:
        """The indices of the two classes of each contrast, by its name."""
        pairs = combinations(range(len(self.names)), 2)
        return {f"{self.names[high]} - {self.names[low]}": (low, high) for low, high in pairs}

    @property
    def contrasts(self) -> dict[str, NDArray]:
        """Each contrast's weights on an intercept and `build_design`. One class: its mean."""
        class_count = len(self.names)
        means = np.column_stack([np.ones(class_count), self.build_design(np.arange(class_count))])
        pairs = self.class_pairs.items()
        differences = {name: means[high] - means[low] for name, (low, high) in pairs}
        return differences or {self.names[0]: means[0]}

    def to_metadata(self) -> dict[str, Any]:
        """Return the entry that describes the target in metrics.json and statistics.json."""
        return {"classes": self.names}

    def get_default_method(self, table_count: int) -> str:
        return "kernel-ridge" if table_count == 1 else "mmd-mkl"

    def get_group_masks(self, y: NDArray) -> dict[str, NDArray[np.bool_]]:
        """Return the row mask of each group that every training set must contain."""
        return {name: y == number for number, name in enumerate(self.names)}

    def assign_strata(self, y: NDArray) -> NDArray:
        """Return each row's stratum for stratified folds."""
        return y

    def build_design(self, y: NDArray) -> NDArray:
        """Return the target's columns in the design matrix of a model with an intercept."""
        return (y[:, None] == np.arange(1, len(self.names))).astype(float)

    def decode_labels(self, y: NDArray) -> NDArray:
        return np.array(self.names, dtype=object)[y.astype(int)]

    def compute_balanced_weights(self, y: NDArray, weight: NDArray) -> NDArray:
        """Return row weights that sum to 1, with an equal total in each class."""
        totals = np.bincount(y, weight)
        return weight / totals[y] / np.count_nonzero(totals)

    def compute_prior(self, y: NDArray, weight: NDArray) -> NDArray:
        """Return the class proportions, rounded so that the printed threshold is the one used."""
        proportions = np.bincount(y, weight, len(self.names)) / weight.sum()
        return np.clip(proportions.round(4), 1e-4, 0.9999)

    def infer_limits(self, y: NDArray, weight: NDArray) -> NDArray | None:
        """Return the lowest and highest possible value of a continuous target."""
        return None

    def fit_calibrator(
        self, scores: NDArray, y: NDArray, weight: NDArray, prior: NDArray
    ) -> LinearCalibrator:
        balanced = self.compute_balanced_weights(y, weight)
        return calibrators.fit_multinomial_calibrator(scores, y, balanced, weight.sum())

    def build_predictions(
        self, calibrated: NDArray, calibrator: LinearCalibrator, prior: NDArray
    ) -> pd.DataFrame:
        """Return the prediction columns. The predicted class maximises posterior / prior."""
        odds = np.exp(calibrated - calibrated.max(axis=1, keepdims=True)) * prior
        probability = odds / odds.sum(axis=1, keepdims=True)
        return pd.DataFrame(
            {"prediction": self.decode_labels(calibrated.argmax(axis=1))}
            | dict(zip(self.get_column_names("probability"), probability.T, strict=True))
            | dict(zip(self.get_column_names("threshold"), prior, strict=True))
        )

    def get_column_names(self, kind: str) -> list[str]:
        return [f"{kind}_{name}" for name in self.names]

    def get_probabilities(self, predictions: pd.DataFrame, kind: str = "probability") -> NDArray:
        """Return the N x classes probabilities, or the thresholds if `kind` is "threshold"."""
        return predictions[self.get_column_names(kind)].to_numpy(dtype=float)

    def predict_constant(self, y: NDArray, weight: NDArray) -> pd.DataFrame:
        prior = self.compute_prior(y, weight)
        zeros = np.zeros((len(y), self.score_count))
        calibrator = LinearCalibrator.create_zero(self.score_count)
        predictions = self.build_predictions(zeros, calibrator, prior)
        return predictions.assign(prediction=self.names[prior.argmax()])

    def add_age_gap(self, predictions: pd.DataFrame, y: NDArray, trend: NDArray) -> pd.DataFrame:
        return predictions

    def get_contribution_direction(self, calibrated: NDArray) -> NDArray:
        """Return N x S weights that reduce a row's calibrated scores to the one explained."""
        class_count = len(self.names)
        one_hot = np.eye(class_count)[calibrated.argmax(axis=1)]
        return (one_hot * class_count - 1) / (class_count - 1)

    def compute_prior_scores(self, prior: NDArray) -> NDArray:
        """Return the S values to which calibrated scores are added: the log-odds of `prior`."""
        return np.log(prior) if self.score_count > 1 else np.log(prior[1:] / (1 - prior[1:]))

    def compute_prior_corrected_scores(self, predictions: pd.DataFrame) -> NDArray:
        """Return the probabilities under one prior that is common to all folds.

        A fold's training prior is lowest for the class that is most frequent in its test rows.
        Without this correction an uninformative model would score below chance.
        """
        prior = self.get_probabilities(predictions, "threshold")
        odds = self.get_probabilities(predictions) / prior * prior.mean(axis=0)
        return (odds / odds.sum(axis=1, keepdims=True)).round(12)

    def get_score_columns(self, predictions: pd.DataFrame) -> dict[str, NDArray]:
        """Return, by name, the columns from which one repeat's primary metric is computed."""
        scores = self.compute_prior_corrected_scores(predictions)
        return dict(zip(self.get_column_names("score"), scores.T, strict=True))

    def compute_primary_metric(self, predictions: pd.DataFrame, weights: NDArray) -> NDArray:
        """Return B values for B x N `weights`. `predictions` includes the column `y`."""
        y, scores = predictions["y"].to_numpy(), self.compute_prior_corrected_scores(predictions)
        class_indices = [1] if len(self.names) == 2 else np.unique(y).tolist()
        aucs = [metrics.compute_roc_auc(y == k, scores[:, k], weights) for k in class_indices]
        return np.mean(aucs, 0)

    def compute_row_metric(self, predictions: pd.DataFrame) -> NDArray:
        """Return the value for each row whose balanced mean is `comparison_metric`."""
        expected = self.decode_labels(predictions["y"].to_numpy())
        return (predictions["prediction"].to_numpy() == expected) * 1.0

    def compute_secondary_metrics(
        self, predictions: pd.DataFrame, weights: NDArray
    ) -> dict[str, NDArray]:
        y, correct = predictions["y"].to_numpy(), self.compute_row_metric(predictions)
        recalls = {
            name: metrics.compute_mean(correct, weights * rows)
            for name, rows in self.get_group_masks(y).items()
        }
        errors = self.get_probabilities(predictions) - (y[:, None] == np.arange(len(self.names)))
        return {
            "balanced_accuracy": np.mean(list(recalls.values()), axis=0),
            "accuracy": metrics.compute_mean(correct, weights),
            **self._label_class_metrics(recalls),
            "brier": metrics.compute_mean((errors**2).sum(axis=1) / 2, weights),
        }

    def compute_sample_sizes(self, y: NDArray, weight: NDArray) -> dict[str, float]:
        """Return the maximum effective sample size of each metric that is a proportion."""
        sizes = np.bincount(y, weight, len(self.names))
        balanced = np.count_nonzero(sizes) ** 2 / (1 / sizes[sizes > 0]).sum()
        by_class = self._label_class_metrics(dict(zip(self.names, sizes, strict=True)))
        if "specificity" in by_class:
            by_class["false_positive_rate"] = by_class["specificity"]
        overall = {"roc_auc": balanced, "balanced_accuracy": balanced, "accuracy": sizes.sum()}
        return overall | by_class

    def _label_class_metrics[T: (NDArray, float)](self, recalls: dict[str, T]) -> dict[str, T]:
        return {f"sensitivity_{name}": recall for name, recall in recalls.items()}


@dataclass(frozen=True)
class BinaryTarget(MulticlassTarget):
    """Controls, then cases. Predictions hold only the probability of a case."""

    @property
    def title(self) -> str:
        return f"{self.names[1]} against {self.names[0]}"

    @property
    def result_phrase(self) -> str:
        return f"told {self.names[1]} from {self.names[0]}"

    def to_metadata(self) -> dict[str, Any]:
        return {"classes": {"control": self.names[0], "case": self.names[1]}}

    def get_default_method(self, table_count: int) -> str:
        return "jfss+rlda" if table_count == 1 else "mmd-mkl"

    def fit_calibrator(
        self, scores: NDArray, y: NDArray, weight: NDArray, prior: NDArray
    ) -> LinearCalibrator:
        return calibrators.fit_platt_calibrator(scores[:, 0], y, weight)

    def build_predictions(
        self, calibrated: NDArray, calibrator: LinearCalibrator, prior: NDArray
    ) -> pd.DataFrame:
        prevalence = prior[1]
        probability = compute_sigmoid(calibrated[:, 0] + self.compute_prior_scores(prior))
        probability[calibrated[:, 0] == 0] = prevalence
        prediction = self.decode_labels(probability >= prevalence)
        columns = {"prediction": prediction, "probability": probability, "threshold": prevalence}
        return pd.DataFrame(columns)

    def get_probabilities(self, predictions: pd.DataFrame, kind: str = "probability") -> NDArray:
        case = predictions[kind].to_numpy(dtype=float)
        return np.column_stack([1 - case, case])

    def get_score_columns(self, predictions: pd.DataFrame) -> dict[str, NDArray]:
        return {"score": self.compute_prior_corrected_scores(predictions)[:, 1]}

    def get_contribution_direction(self, calibrated: NDArray) -> NDArray:
        return np.ones_like(calibrated)

    def _label_class_metrics[T: (NDArray, float)](self, recalls: dict[str, T]) -> dict[str, T]:
        control, case = recalls.values()
        return {"sensitivity": case, "specificity": control, "false_positive_rate": 1 - control}


@dataclass(frozen=True)
class ContinuousTarget:
    """A quantity, such as age or a clinical score, with the interface of `MulticlassTarget`."""

    name: str

    primary_metric: ClassVar = "r2"
    chance_level: ClassVar = 0.0
    comparison_metric: ClassVar = "mae"
    y_true_column: ClassVar = "observed"
    constant_baseline: ClassVar = "mean"
    score_count: ClassVar = 1
    dtype: ClassVar[type] = float
    effect_size_name: ClassVar = "Partial correlation"
    baseline_method: ClassVar = "ridge"
    class_names: ClassVar[tuple[str, ...]] = ()

    @property
    def title(self) -> str:
        return self.name

    @property
    def result_phrase(self) -> str:
        return f"predicted {self.name}"

    @property
    def direction(self) -> str:
        return f"with more {self.name}"

    @property
    def unit(self) -> str:
        return self.name

    @property
    def class_pairs(self) -> dict[str, tuple[int, int]]:
        return {}

    @property
    def contrasts(self) -> dict[str, NDArray]:
        return {self.name: np.array([0.0, 1.0])}

    def to_metadata(self) -> dict[str, Any]:
        return {"quantity": self.name}

    def get_default_method(self, table_count: int) -> str:
        return "kernel-ridge"

    def get_group_masks(self, y: NDArray) -> dict[str, NDArray[np.bool_]]:
        return {"everyone": np.ones(len(y), bool)}

    def assign_strata(self, y: NDArray) -> NDArray:
        levels = np.arange(1, CONTINUOUS_STRATUM_COUNT) / CONTINUOUS_STRATUM_COUNT
        return np.searchsorted(np.quantile(y, levels), y)

    def build_design(self, y: NDArray) -> NDArray:
        return y[:, None].astype(float)

    def decode_labels(self, y: NDArray) -> NDArray:
        return y

    def compute_balanced_weights(self, y: NDArray, weight: NDArray) -> NDArray:
        return weight / weight.sum()

    def compute_prior(self, y: NDArray, weight: NDArray) -> NDArray:
        return np.array([np.average(y, weights=weight)])

    def infer_limits(self, y: NDArray, weight: NDArray) -> NDArray | None:
        return infer_target_limits(self.name, y, weight)

    def fit_calibrator(
        self, scores: NDArray, y: NDArray, weight: NDArray, prior: NDArray
    ) -> LinearCalibrator:
        return calibrators.fit_regression_calibrator(scores[:, 0], y - prior[0], weight)

    def build_predictions(
        self, calibrated: NDArray, calibrator: LinearCalibrator, prior: NDArray
    ) -> pd.DataFrame:
        value, margin = prior[0] + calibrated[:, 0], calibrator.half_width
        return pd.DataFrame({"prediction": value, "low": value - margin, "high": value + margin})

    def predict_constant(self, y: NDArray, weight: NDArray) -> pd.DataFrame:
        zeros, prior = np.zeros((len(y), 1)), self.compute_prior(y, weight)
        return self.build_predictions(zeros, self.fit_calibrator(zeros, y, weight, prior), prior)

    def add_age_gap(self, predictions: pd.DataFrame, y: NDArray, trend: NDArray) -> pd.DataFrame:
        """For age, add the brain-age gap, corrected for regression to the mean.

        `trend` is N x 2: the intercept and slope of the training predictions on the true values.
        """
        if self.name != "age":
            return predictions
        return predictions.assign(gap=predictions["prediction"] - trend[:, 0] - trend[:, 1] * y)

    def get_contribution_direction(self, calibrated: NDArray) -> NDArray:
        return np.ones_like(calibrated)

    def compute_prior_scores(self, prior: NDArray) -> NDArray:
        return prior

    def get_score_columns(self, predictions: pd.DataFrame) -> dict[str, NDArray]:
        return {"prediction": predictions["prediction"].to_numpy()}

    def compute_primary_metric(self, predictions: pd.DataFrame, weights: NDArray) -> NDArray:
        y, predicted = (predictions[name].to_numpy(dtype=float) for name in ("y", "prediction"))
        return metrics.compute_r_squared(y, predicted, weights)

    def compute_row_metric(self, predictions: pd.DataFrame) -> NDArray:
        return (predictions["prediction"] - predictions["y"]).abs().to_numpy(dtype=float)

    def compute_secondary_metrics(
        self, predictions: pd.DataFrame, weights: NDArray
    ) -> dict[str, NDArray]:
        y, predicted = (predictions[name].to_numpy(dtype=float) for name in ("y", "prediction"))
        covered = predictions["y"].between(predictions["low"], predictions["high"]).to_numpy()
        return {
            "mae": metrics.compute_mean(np.abs(predicted - y), weights),
            "rmse": np.sqrt(metrics.compute_mean((predicted - y) ** 2, weights)),
            "r": metrics.compute_correlation(y, predicted, weights),
            "coverage": metrics.compute_mean(covered, weights),
        }

    def compute_sample_sizes(self, y: NDArray, weight: NDArray) -> dict[str, float]:
        return {"coverage": weight.sum()}


type Target = MulticlassTarget | ContinuousTarget


def create_class_target(names: tuple[str, ...]) -> MulticlassTarget:
    return BinaryTarget(names) if len(names) == 2 else MulticlassTarget(names)
