"""The sentences that the methods of `evaluate` and `predict` share. They follow TRIPOD+AI."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neurodx.features import get_native_measure
from neurodx.formatting import format_count, format_list
from neurodx.reports import citations
from neurodx.reports.citations import IMAGING_REFERENCES, Bibliography
from neurodx.study.data.calibrators import COVERAGE
from neurodx.study.data.cohort import Modality
from neurodx.study.data.target import Target
from neurodx.study.model.fit_summary import FitSummary
from neurodx.study.settings import StudySettings
from neurodx.study.validation.scores import RESAMPLE_COUNT

# The registry imports scikit-learn and Numba, which `compare` does not need.
lazy from neurodx.study.fit.methods import (
    AVERAGED_METHOD,
    CLASSIFIERS,
    REGRESSORS,
    SELECTORS,
    describe_table_restriction,
)

# The estimators whose description names a Gaussian kernel, which a fit may give no weight.
KERNEL_METHODS = ("kernel-ridge", "mmd-mkl")
IMPUTATION = (
    "A missing value was imputed by the centre (mean or median) of its feature in training."
)


@dataclass(frozen=True)
class FittedMethod:
    """A method as it was fitted: once in a model, or once in each fold of an evaluation."""

    name: str
    target: Target
    settings: StudySettings
    feature_count: int
    fits: Sequence[FitSummary]
    # By setting, the value that each fit chose.
    tuned: Mapping[str, Sequence[float]]
    # A phrase for each covariate of the adjustment.
    adjustments: Sequence[str]
    predictors: Sequence[str]
    # For classes, the training proportions of each fit: fits x classes.
    priors: np.ndarray


def format_range(values: Iterable[float], format_spec: str = ",") -> str:
    ordered = sorted(values)
    low, high = format(ordered[0], format_spec), format(ordered[-1], format_spec)
    return low if low == high else f"{low} to {high}"


def describe_exclusions(row_count: int, reasons: Mapping[str, int], action: str) -> str:
    """State how many of `row_count` rows were not `action` (a past participle), and why."""
    rows, reasons = format_count(row_count, "row"), {key: n for key, n in reasons.items() if n}
    if not reasons:
        return f"Of {rows}, none was excluded."
    excluded_count = sum(reasons.values())
    counts = "; ".join(f"{reason}, n = {count:,}" for reason, count in reasons.items())
    return f"Of {rows}, we excluded {excluded_count:,} ({counts}), and {action} the rest."


def describe_atlases(modalities: Sequence[Modality], bibliography: Bibliography) -> list[str]:
    """Cite the atlases of the columns that are named as `preprocess` names them."""
    measures = (get_native_measure(name) for item in modalities for name in item.features)
    kinds = {measure.kind for measure in measures if measure and measure.region}
    sentences = []
    if kinds & {"tissue volume", "uptake"}:
        aal, nuclei = ("Tzourio-Mazoyer et al., 2002", "Pauli et al., 2018")
        sentences.append(
            f"Regions were those of the AAL atlas {bibliography.cite(IMAGING_REFERENCES[aal])} and "
            f"of the brainstem, with nuclei from CIT168 "
            f"{bibliography.cite(IMAGING_REFERENCES[nuclei])}."
        )
    if "thickness" in kinds:
        number = bibliography.cite(IMAGING_REFERENCES["Desikan et al., 2006"])
        sentences.append(f"Thickness was measured in the Desikan-Killiany regions {number}.")
    return sentences


def describe_missing_data(
    features: pd.DataFrame, modalities: Sequence[Modality], treatment: str = IMPUTATION
) -> list[str]:
    """Count the rows that lack each table, and the missing values in the other rows."""
    sentences, missing_count, value_count = [], 0, 0
    is_incomplete = np.zeros(len(features), bool)
    for modality in modalities:
        is_missing = features.reindex(columns=list(modality.features)).isna().to_numpy()
        is_present = ~is_missing.all(axis=1)
        if absent_count := len(features) - is_present.sum():
            subject = f"The table '{modality.name}' was" if modalities[1:] else "Every feature was"
            rows = format_count(len(features), "row")
            sentences.append(f"{subject} missing in {absent_count:,} of {rows}.")
        missing_count += is_missing[is_present].sum()
        value_count += is_missing[is_present].size
        is_incomplete |= is_present & is_missing.any(axis=1)
    other = "other " * bool(sentences)
    if not missing_count:
        return [*sentences, f"No {other}feature value was missing."]
    return [
        *sentences,
        f"Of {value_count:,} {other}feature values, {missing_count:,} (in "
        f"{format_count(is_incomplete.sum(), 'row')}) were missing. {treatment}",
    ]


def list_stages(name: str, target: Target) -> list[tuple[str, str]]:
    """Return the description and reference of each stage of a method: its paper, or a textbook."""
    *selectors, estimator = name.partition("@")[0].split("+")
    entries = [SELECTORS[selector] for selector in selectors]
    entries.append((CLASSIFIERS if target.class_names else REGRESSORS)[estimator])
    return [(entry.description, entry.citation or citations.HASTIE) for entry in entries]


def describe_fitted_method(method: FittedMethod, bibliography: Bibliography) -> list[str]:
    return [
        *_describe_preprocessing(method, bibliography),
        *_describe_estimator(method, bibliography),
        *_describe_calibrator(method, bibliography),
        *filter(None, [describe_threshold(method.target, method.priors)]),
    ]


def describe_threshold(target: Target, priors: np.ndarray) -> str:
    """State the decision rule, for fits x classes `priors`. Empty for a continuous target."""
    if not target.class_names:
        return ""
    values = [format_range(column, ".4g") for column in priors.T]
    if target.score_count == 1:
        return (
            f"The threshold was not tuned: {target.class_names[1]} was predicted if its "
            f"probability was at least its proportion in training ({values[1]})."
        )
    proportions = "; ".join(map(", ".join, zip(target.class_names, values, strict=True)))
    return (
        "No threshold was tuned: the predicted class had the highest ratio of its probability to "
        f"its proportion in training ({proportions})."
    )


def describe_metrics(
    target: Target, unit: str, bibliography: Bibliography, *, is_cross_validated: bool
) -> list[str]:
    """Describe the metrics and their intervals, which resample `unit`."""
    cite = bibliography.cite
    if target.class_names:
        rest = ", for each class against the rest" * (target.score_count > 1)
        measures = (
            f"We measured discrimination by the area under the ROC curve, calibration by its slope "
            f"and intercept {cite(citations.COX)}, and net benefit by decision curve analysis "
            f"{cite(citations.VICKERS)}{rest}."
        )
    else:
        measures = (
            "We measured R², the mean absolute and root mean square errors, the coverage of the "
            f"prediction intervals, and the calibration slope and intercept {cite(citations.COX)}."
        )
    doubling = ", each doubled to allow for the variation between fits" * is_cross_validated
    return [
        measures,
        f"95% confidence intervals use the variance of {RESAMPLE_COUNT} bootstrap resamples of "
        f"{unit} {cite(citations.EFRON)}, or for calibration the cluster-robust variance "
        f"{cite(citations.LIANG)}{doubling}; proportions"
        f"{' and areas' * bool(target.class_names)} have Wilson intervals {cite(citations.WILSON)} "
        "at the effective sample size.",
    ]


def _describe_preprocessing(method: FittedMethod, bibliography: Bibliography) -> list[str]:
    fits, total = method.fits, method.feature_count
    counts = [fit.screened_count for fit in fits]
    sentences = [
        "Screening for constant and nearly empty features "
        + (f"left {format_range(counts)} of {total:,}." if min(counts) < total else "removed none.")
    ]
    steps = "centred and scaled"
    if any(fit.uses_yeo_johnson for fit in fits):
        steps = f"Yeo-Johnson transformed {bibliography.cite(citations.YEO)}, {steps}"
    sentences.append(f"Features were {steps}.")
    if method.adjustments:
        scores = ", and out-of-fold scores again with the target in the model"
        sentences.append(
            f"They were adjusted for {', '.join(method.adjustments)} by linear regression"
            f"{scores * any(fit.adjusts_scores for fit in fits)}."
        )
    if name := next(filter(None, (fit.batch_covariate for fit in fits)), None):
        sentences.append(
            f"The location and scale of each training {name} were harmonised by ComBat "
            f"{bibliography.cite(citations.JOHNSON)}."
        )
    return sentences


def _describe_estimator(method: FittedMethod, bibliography: Bibliography) -> list[str]:
    fits, base_name = method.fits, method.name.partition("@")[0]
    description = ", then ".join(
        f"{text} {bibliography.cite(reference)}"
        for text, reference in list_stages(method.name, method.target)
    )
    is_averaged = base_name == AVERAGED_METHOD and any(fit.is_ensemble for fit in fits)
    description += ", with the scores averaged over stages and penalties" * is_averaged
    description += ", for each class against the rest" * (method.target.score_count > 1)
    description += describe_table_restriction(method.name)
    sentences = [f"The method ({method.name}) was {description}."]
    if kernel_count := sum(fit.uses_gaussian_kernel for fit in fits):
        kernel = "A Gaussian kernel"
        if any(fit.uses_fourier_features for fit in fits):
            kernel += f", approximated by Fourier features {bibliography.cite(citations.RAHIMI)},"
        scope = f" in {kernel_count} of {len(fits)} fits" * (len(fits) > 1)
        role = "joined the average" if is_averaged else "had nonzero weight"
        sentences.append(f"{kernel} {role}{scope}.")
    elif is_averaged:
        sentences.append("No Gaussian kernel joined the average.")
    elif base_name.rpartition("+")[2] in KERNEL_METHODS:
        sentences.append("The Gaussian kernel had no weight, so the kernel was linear.")
    fixed = [
        f"{stage}.{name} = {value}"
        for stage in dict.fromkeys(base_name.split("+"))
        for name, value in method.settings.parameters.get(stage, {}).items()
    ]
    if fixed:
        sentences.append(f"We set {', '.join(fixed)}.")
    if method.tuned:
        chosen = (f"{name} ({format_range(values, 'g')})" for name, values in method.tuned.items())
        sentences.append(f"Inner cross-validation chose {format_list(chosen, len(method.tuned))}.")
    counts = format_range(fit.weighted_count for fit in fits)
    return [*sentences, f"The number of features with nonzero weight was {counts}."]


def _describe_calibrator(method: FittedMethod, bibliography: Bibliography) -> list[str]:
    target, cite = method.target, bibliography.cite
    # A saved model does not store its count of families, which can lower its fold count.
    folds = "at most " * (len(method.fits) == 1)
    folds += format_range(fit.inner_fold_count for fit in method.fits)
    source = f"Scores from inner cross-validation ({folds} folds) were calibrated by"
    balance = "with the classes weighted equally, and then shifted to their training proportions"
    if not target.class_names:
        sentences = [f"{source} linear regression, with the slope shrunk towards 1."]
    elif target.score_count > 1:
        sentences = [f"{source} penalised multinomial logistic regression, {balance}."]
    else:
        sentences = [f"{source} Platt scaling {cite(citations.PLATT)}, {balance}."]
    if method.predictors:
        sentences.append(
            f"That score was combined with {format_list(method.predictors, len(method.predictors))}"
            f" by L2-penalised {'logistic' if target.class_names else 'linear'} regression "
            f"(pre-validation {cite(citations.TIBSHIRANI)}), with natural cubic splines for "
            "continuous predictors if the sample allowed."
        )
    if not target.class_names:
        sentences.append(
            f"The {COVERAGE:.0%} prediction intervals are cross-conformal {cite(citations.VOVK)}, "
            "from the absolute out-of-fold errors."
        )
    if target.title == "age":
        sentences.append(
            "The brain-age gap was corrected for the trend of predicted on true age in training "
            f"{cite(citations.DE_LANGE)}."
        )
    return sentences
