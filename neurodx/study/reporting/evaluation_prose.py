"""The text of the report of `evaluate`: its conclusion and methods section."""

import numpy as np
from numpy.typing import NDArray

from neurodx.formatting import format_count, format_list
from neurodx.reports import citations
from neurodx.reports.citations import Bibliography
from neurodx.study.data.cohort import Cohort
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.fit.design import StudyDesign
from neurodx.study.reporting import model_prose
from neurodx.study.reporting.hemisphere_prose import describe_hemispheres
from neurodx.study.reporting.inclusion import list_adjustments
from neurodx.study.reporting.performance import get_metric_name
from neurodx.study.reporting.summary import (
    count_exclusions,
    describe_features,
    describe_inseparable,
    describe_participants,
    describe_software,
)
from neurodx.study.tables.assembly import Study
from neurodx.study.tables.exclusions import UNMATCHED_ID_REASON
from neurodx.study.validation.results import Evaluation, MethodResult, ModalityResults
lazy from neurodx.study.fit.methods import describe_table_restriction

LIBRARIES = ("scikit-learn", "numpy", "scipy", "pandas")
TRANSDUCTIVE_METHODS = ("mc", "lrmc")
SIGNIFICANCE_LEVEL = 0.05


def format_conclusion(cohort: Cohort, evaluation: Evaluation) -> str:
    """State the first method's result, and whether it beats chance and its baseline."""
    name, result = next(iter(evaluation.methods.items()))
    if predictors := format_list(cohort.predictors, 10):
        name = f"{name}, with the features and {predictors},"
    target, metrics = cohort.target, result.scores.metrics
    primary = metrics[target.primary_metric]
    secondary = metrics[target.comparison_metric].value
    label = get_metric_name(target.primary_metric)
    secondary_text = (
        f"balanced accuracy {secondary:.0%}"
        if target.class_names
        else f"a mean absolute error of {secondary:.3g}"
    )
    sample = format_count(result.scores.participant_count, "person")
    summary = (
        f"{'mean ' * (target.score_count > 1)}{label} {primary.value:.2f} "
        f"(95% interval {primary.low:.2f} to {primary.high:.2f}) "
        f"and {secondary_text}, cross-validated in {sample}"
    )
    if leave_out := evaluation.settings.leave_out:
        summary += f", with the {evaluation.folds} values of {leave_out} as the sample"
    if inseparable := evaluation.confounding.inseparable:
        sentences = [describe_inseparable(evaluation.confounding, key) for key in inseparable]
        return f"{' '.join(sentences)} {name} scored {summary}, which may reflect that alone."
    test = result.permutation
    # With fewer than 20 permutations, no result could reach significance.
    p_value = test.p_value if test and 1 / (1 + len(test.shuffled)) < SIGNIFICANCE_LEVEL else None
    if p_value is not None:
        summary += f" (permutation p = {p_value:.3g})"
    if not primary.low > target.chance_level or (p_value or 0) >= SIGNIFICANCE_LEVEL:
        return f"{name} {target.result_phrase} no better than chance: {summary}."
    sentence = f"{name} {target.result_phrase} with {summary}."
    if gain := evaluation.gain_over_predictors:
        alone = evaluation.baselines["predictors"].metrics[target.primary_metric].value
        finding = "add to" if gain.low > 0 else "are not shown to add to"
        return (
            f"The features {finding} {predictors}: {label} {alone:.2f} from "
            f"{'those' if cohort.predictors[1:] else 'that'} alone, and a gain of {gain:+.3f} "
            f"with the features. {sentence}"
        )
    subject, is_combined = "That", bool(evaluation.modalities and evaluation.modalities.alone)
    if evaluation.modalities and is_combined:
        sentence = f"{sentence} {_describe_table_gain(evaluation.modalities, target)}"
        subject = "The combination"
    if (gain := evaluation.gain_over_covariates) is None:
        return (
            f"{sentence} {subject} is better than chance; no covariates were known to compare with."
        )
    baseline_value = evaluation.baselines["covariates"].metrics[target.primary_metric].value
    names = format_list(evaluation.baseline_covariates, 10)
    # With several tables this gain belongs to none of them, so it is not quoted.
    difference = "" if is_combined else f": the difference is {gain:+.3f}"
    comparison = " and than" if gain.low > 0 else ", but no better than"
    return (
        f"{sentence} {subject} is better than chance{comparison} the covariates alone ({names}: "
        f"{label} {baseline_value:.2f}){difference}."
    )


def _describe_table_gain(results: ModalityResults, target: Target) -> str:
    """State each table's own result, and test the gain over the table that leaves the smallest."""
    metric = target.primary_metric
    values = (
        f"{name} gives {item.scores.metrics[metric].value:.2f}"
        for name, item in results.alone.items()
    )
    best, result = min(results.alone.items(), key=lambda item: item[1].gain.value)
    others = format_list(name for name in results.alone if name != best)
    finding = "improves" if result.gain.low > 0 else "is not shown to improve"
    return (
        f"That is from all tables together. Alone, {format_list(values, 10)}. Adding {others} "
        f"{finding} on {best}: the difference is {result.gain:+.3f}."
    )


def describe_methods(
    study: Study, plan: StudyDesign, evaluation: Evaluation, bibliography: Bibliography
) -> list[list[str]]:
    """Return the sentences of each paragraph: the data, the model and its validation."""
    name, main = next(iter(evaluation.methods.items()))
    method = model_prose.FittedMethod(
        name=name,
        target=evaluation.target,
        settings=evaluation.settings,
        feature_count=len(plan.usable),
        fits=main.fits,
        tuned=main.tuned,
        adjustments=list_adjustments(plan),
        predictors=plan.cohort.predictors,
        priors=get_fold_priors(evaluation),
    )
    return [
        _describe_data(study, plan, main, bibliography),
        [
            "Each of the following steps was fitted within each fold, on its training rows only.",
            *model_prose.describe_fitted_method(method, bibliography),
        ],
        [
            *_describe_protocol(plan, evaluation, bibliography),
            f"{describe_software(*LIBRARIES)} with seed {evaluation.settings.seed}; scikit-learn "
            f"is described in {bibliography.cite(citations.SCIKIT_LEARN)}.",
        ],
    ]


def describe_each_method(evaluation: Evaluation, bibliography: Bibliography) -> dict[str, str]:
    descriptions = {}
    for name, result in evaluation.methods.items():
        references = [item for _, item in model_prose.list_stages(name, evaluation.target)]
        references += [citations.YEO] * any(fit.uses_yeo_johnson for fit in result.fits)
        references += [citations.RAHIMI] * any(fit.uses_fourier_features for fit in result.fits)
        descriptions[name] = f"{result.description.rstrip('.')} {bibliography.cite(*references)}."
    return descriptions


def get_fold_priors(evaluation: Evaluation) -> NDArray:
    """Return the first method's distinct training proportions, as rows. Empty for a quantity."""
    if isinstance(evaluation.target, ContinuousTarget):
        return np.empty((0, 0))
    predictions = next(iter(evaluation.methods.values())).predictions
    return np.unique(evaluation.target.get_probabilities(predictions, "threshold"), axis=0)


def _describe_data(
    study: Study, plan: StudyDesign, main: MethodResult, bibliography: Bibliography
) -> list[str]:
    cohort, target, reasons = plan.cohort, plan.cohort.target, count_exclusions(study)
    unmatched_count, row_count = reasons.pop(UNMATCHED_ID_REASON, 0), len(cohort.ids)
    action = "classified" if target.class_names else f"predicted {target.title} in"
    sample = describe_participants(target, cohort.count_group_sizes())
    sentences = [
        f"We {action} {sample} from {describe_features(cohort)}.",
        *model_prose.describe_atlases(cohort.source_modalities, bibliography),
        *describe_hemispheres(cohort.hemispheres),
        model_prose.describe_exclusions(row_count + sum(reasons.values()), reasons, "analysed"),
    ]
    if unmatched_count:
        sentences.append(f"A further {format_count(unmatched_count, 'id')} had no features.")
    sentences += model_prose.describe_missing_data(cohort.features, cohort.modalities)
    if main.scores.row_count < row_count:
        sentences.append(
            f"The method used only the {format_count(main.scores.row_count, 'row')} that had every "
            "table that it needs (complete cases)."
        )
    elif not plan.dataset.observed.all():
        sentences.append(
            "Rows that lacked a table were retained, and each combination of tables was calibrated "
            "separately."
        )
    if outlier_count := int(plan.is_gross_outlier.sum()):
        sentences.append(
            f"Gross outliers in most features ({format_count(outlier_count, 'row')}) were tested, "
            "but not trained on."
        )
    if main.dropped is not None:
        sentences.append(
            f"Sample selection dropped {format_count(int((main.dropped >= 0.5).sum()), 'row')} "
            "from at least half of the training sets, and none from the test sets."
        )
    return sentences


def _describe_protocol(
    plan: StudyDesign, evaluation: Evaluation, bibliography: Bibliography
) -> list[str]:
    settings = evaluation.settings
    design = f"stratified {evaluation.folds}-fold cross-validation"
    if settings.leave_out:
        design = (
            f"leaving out each value of {settings.leave_out} in turn ({evaluation.folds} folds)"
        )
    if evaluation.repeats > 1:
        design += f", repeated {evaluation.repeats} times"
    sentences = [f"Performance was estimated by {design}."]
    if len(set(plan.cohort.participant)) < len(plan.cohort.participant):
        sentences.append("A person's rows stayed in one fold, and people were weighted equally.")
    if plan.cohort.cluster is not None:
        sentences.append("Related people shared a fold, in the inner folds too.")
    unit = "people" if plan.cohort.cluster is None else "groups of related people"
    unit = f"values of {settings.leave_out}" if settings.leave_out else unit
    sentences += model_prose.describe_metrics(
        evaluation.target, unit, bibliography, is_cross_validated=True
    )
    sentences += _describe_baselines(evaluation)
    classifiers = {name.partition("@")[0].rpartition("+")[2] for name in evaluation.methods}
    if not classifiers.isdisjoint(TRANSDUCTIVE_METHODS):
        sentences.append("Matrix completion also sees the test rows' features, not their labels.")
    if test := next(iter(evaluation.methods.values())).permutation:
        sentences.append(
            f"Chance was tested by refitting with {format_count(len(test.shuffled), 'permutation')}"
            f" of the labels between people{' of the same site' if test.within_site else ''} "
            f"{bibliography.cite(citations.OJALA)}."
        )
    if evaluation.comparisons:
        metric_label = evaluation.comparison_metric.replace("mae", "absolute error").replace(
            "_", " "
        )
        sentences.append(
            f"Methods were compared in {metric_label} by the corrected "
            f"paired t-test {bibliography.cite(citations.NADEAU)} on those folds, and by the 5x2cv "
            f"t-test {bibliography.cite(citations.DIETTERICH)} on five further random splits "
            "into halves, without correction for the number of comparisons."
        )
    return sentences


def group_transfer_comparisons(evaluation: Evaluation) -> dict[str, list[str]]:
    """Return the methods whose reference is not the first method, by reference."""
    groups: dict[str, list[str]] = {}
    for item in evaluation.comparisons:
        if item.reference != next(iter(evaluation.methods)):
            groups.setdefault(item.reference, []).append(item.method)
    return groups


def _describe_baselines(evaluation: Evaluation) -> list[str]:
    sentences = []
    if evaluation.gain_over_covariates:
        names = ", ".join(evaluation.baseline_covariates)
        regression = "logistic" if evaluation.target.class_names else "linear"
        sentences.append(
            f"The gain over an L2-penalised {regression} regression on {names} was measured on the "
            "same folds, by a paired bootstrap."
        )
    if evaluation.gain_over_predictors:
        sentences.append(
            "The gain over the predictors was measured against their regression without the "
            "features' score, on the same folds, by a paired bootstrap."
        )
    if others := list(evaluation.methods)[1:]:
        sentences.append(
            f"We compared the method with {format_count(len(others), 'other')}, listed below."
        )
    for reference, methods in group_transfer_comparisons(evaluation).items():
        sentences.append(
            f"For {' and '.join(methods)}, the reference was {reference}: the method"
            f"{describe_table_restriction(reference).removeprefix(',')}."
        )
    return sentences
