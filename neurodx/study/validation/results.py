"""The results of an evaluation. Every metric is computed from out-of-fold predictions."""

from dataclasses import dataclass

import pandas as pd

from neurodx.formatting import format_list
from neurodx.study.covariates.confounders import Confounding
from neurodx.study.data.target import Target
from neurodx.study.model.fit_summary import FitSummary
from neurodx.study.settings import StudySettings
from neurodx.study.validation.scores import Estimate, Scores


@dataclass(frozen=True)
class PermutationTest:
    """The first repeat's ROC AUC or R², and its null distribution under permuted labels."""

    observed: float
    shuffled: tuple[float, ...]
    p_value: float
    within_site: bool

    def __repr__(self) -> str:
        return f"<PermutationTest: p = {self.p_value:.3g}, {len(self.shuffled):,} permutations>"


@dataclass(frozen=True)
class MethodResult:
    """One method's cross-validation."""

    # One sentence that says what was fitted.
    description: str
    scores: Scores
    # A row for each repeat and scored row: row (its index in the cohort), repeat and fold (from 1),
    # the prediction columns, the scores and weight that reproduce the primary metric, and
    # modalities (names joined by "+"). A single-table method scores only complete cases.
    predictions: pd.DataFrame
    # A row for each feature: feature, modality, frequency (the fraction of folds that selected it),
    # shuffled_frequency (the same with permuted labels) and importance (as Model.importance,
    # averaged over folds). Both frequencies are NaN if the method does not select features.
    selection: pd.DataFrame
    # For each cohort row, the fraction of its training folds that dropped it (NaN if it was in
    # none). None if the method does not select samples.
    dropped: pd.Series | None
    # mmd-mkl only. A row for each feature: feature, modality, then its mean weight in each kernel:
    # linear, gaussian_1, gaussian_2.
    kernel_weights: pd.DataFrame | None
    # For each tuned setting ("jfss.fraction"), the value that each fold chose.
    tuned: dict[str, tuple[float, ...]]
    # What each fold's fit used.
    fits: tuple[FitSummary, ...]
    permutation: PermutationTest | None

    def __repr__(self) -> str:
        return f"<MethodResult: {self.scores!r}>"


@dataclass(frozen=True)
class Comparison:
    """The first method (`reference`), or its transfer test, against another on common rows."""

    reference: str
    method: str
    # The reference minus the method: in ROC AUC or R², and in `Evaluation.comparison_metric`.
    difference: Estimate
    comparison_metric_difference: float
    # Two-sided tests of `comparison_metric_difference`: Dietterich's 5x2cv t-test, and the paired
    # t-test over folds with the Nadeau-Bengio correction. Neither is corrected for multiplicity.
    p_5x2cv: float
    p_corrected_t: float
    alpha: float

    @property
    def mark(self) -> str:
        """An asterisk if `p_5x2cv` is below `alpha`, and a dagger if `p_corrected_t` is."""
        return "*" * (self.p_5x2cv < self.alpha) + "\N{DAGGER}" * (self.p_corrected_t < self.alpha)


@dataclass(frozen=True)
class ModalityResult:
    """An ablation of the first method, on the same folds and rows."""

    scores: Scores
    # The first method with all modalities, on the same rows.
    reference: Scores
    # The primary metric of `reference` minus that of `scores`.
    gain: Estimate


@dataclass(frozen=True)
class ModalityResults:
    """The first method's performance by pattern of modalities, and its ablations."""

    # Test rows grouped by the modalities that they have ("mri+pet", "mri").
    patterns: dict[str, Scores]
    # Trained on every modality, tested on this one only.
    tested_alone: dict[str, ModalityResult]
    # Trained and tested on this modality only.
    alone: dict[str, ModalityResult]
    # Trained and tested on rows with every modality. None if they are too few.
    complete_cases: ModalityResult | None

    def __repr__(self) -> str:
        return f"<ModalityResults: patterns {format_list(self.patterns)}>"


@dataclass(frozen=True)
class Evaluation:
    """Everything that `evaluate` reports."""

    settings: StudySettings
    target: Target
    # In the requested order. The first is the study's main method.
    methods: dict[str, MethodResult]
    # "majority" or "mean", then "covariates" and "predictors" if the study has any.
    baselines: dict[str, Scores]
    # The first method's ROC AUC or R² minus that of the covariates alone.
    gain_over_covariates: Estimate | None
    # The same, minus that of the columns of --predictors alone.
    gain_over_predictors: Estimate | None
    comparisons: tuple[Comparison, ...]
    # With several methods, a row for each: method, selector ("none" without one), classifier, its
    # metrics, and mark (Comparison.mark). Otherwise None.
    grid: pd.DataFrame | None
    # A row for each point of settings.curves: setting ("jfss.fraction"), value, method, and its
    # metrics. None if no curve was requested.
    curves: pd.DataFrame | None
    # The first method's results by "site", "sex" and "age", then by each one's value or band.
    subgroups: dict[str, dict[str, Scores]]
    # None for one table.
    modalities: ModalityResults | None
    # The fold count of each repeat, and the repeat count. A small cohort may reduce either.
    folds: int
    repeats: int
    # The covariates that were removed from test rows, and those of the covariates' baseline.
    adjusted_for: tuple[str, ...]
    baseline_covariates: tuple[str, ...]
    confounding: Confounding
    # Every warning, such as that only complete cases were used.
    notes: tuple[str, ...]

    @property
    def comparison_metric(self) -> str:
        """The metric that the tests between methods use."""
        is_classification = bool(self.target.class_names)
        return (
            self.settings.comparison_metric if is_classification else self.target.comparison_metric
        )

    def __repr__(self) -> str:
        metric = self.target.primary_metric
        results = (
            f"{name} {self.methods[name].scores.metrics[metric]:.2f}" for name in self.methods
        )
        return (
            f"<Evaluation: {self.target.title}, {self.repeats} x {self.folds} folds; "
            f"{metric} of {format_list(results, 3)}>"
        )
