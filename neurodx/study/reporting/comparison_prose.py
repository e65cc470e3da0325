"""The text of the report of `compare`: its title, conclusion and methods paragraph."""

from collections import Counter

import numpy as np

from neurodx.formatting import format_count, format_list
from neurodx.reports import citations
from neurodx.reports.citations import Bibliography
from neurodx.study.covariates.terms import build_covariate_term
from neurodx.study.fit.design import StudyDesign
from neurodx.study.reporting import model_prose
from neurodx.study.reporting.comparison_table import get_effect_name
from neurodx.study.reporting.hemisphere_prose import describe_hemispheres
from neurodx.study.reporting.inclusion import list_adjustments
from neurodx.study.reporting.rate_report import describe_leading_rates, describe_rate_methods
from neurodx.study.reporting.summary import (
    count_exclusions,
    describe_features,
    describe_inseparable,
    describe_participants,
    describe_software,
)
from neurodx.study.statistics.differences import FALSE_DISCOVERY_RATE, Differences
from neurodx.study.tables.assembly import Study
from neurodx.study.tables.exclusions import UNMATCHED_ID_REASON

_EFFECT_DESCRIPTIONS = {
    "Cohen's d": "Cohen's d (the estimate over the residual standard deviation) for differences "
    "between groups, with 95% intervals",
    "Partial correlation": "partial correlations for slopes and interactions, with 95% intervals "
    "by Fisher's transformation",
    "Partial R²": "partial R² for joint tests",
}


def format_title(differences: Differences) -> str:
    return f"{_describe_subject(differences)} {differences.participants.target.title}"


def _describe_subject(differences: Differences) -> str:
    subject = "Rates of change" if differences.is_longitudinal else "Features"
    return f"{subject} {'in' if differences.participants.target.class_names else 'against'}"


def format_conclusion(plan: StudyDesign, differences: Differences) -> str:
    tested, significant = differences.statistics.dropna(subset="p"), differences.significant
    inseparable = plan.confounding.inseparable
    sentences = [describe_inseparable(plan.confounding, contrast) for contrast in inseparable]
    separable = {
        name: contrast
        for name, contrast in differences.contrasts.items()
        if contrast.target_contrast not in inseparable
    }
    tested = tested[tested["contrast"].isin(list(separable))]
    for name, contrast_rows in tested.groupby("contrast", sort=False):
        contrast, findings = separable[name], significant[significant["contrast"] == name]
        sentence = f"{name}: {len(findings) or 'none'} of {len(contrast_rows):,} features"
        sentence += f" at q < {FALSE_DISCOVERY_RATE}"
        is_level = not (contrast.has_correlation or differences.is_longitudinal)
        directions = ("lower", "higher") if is_level else ("negative", "positive")
        for direction, sign in zip(directions, (-1, 1), strict=True):
            if len(names := findings.loc[sign * findings["estimate"] > 0, "feature"]):
                sentence += f"; {direction}: {format_list(names, 3)}"
        if contrast.is_joint and len(findings):
            sentence += f", by a joint test: {format_list(findings['feature'], 3)}"
        sentences.append(f"{sentence}.")
    if differences.is_longitudinal:
        sentences = [f"{_describe_subject(differences)} {sentence}" for sentence in sentences]
    if len(significant) and (omitted := plan.confounding.omitted) and len(tested):
        sentences.append(f"These results are confounded by {format_list(omitted)}.")
    if differences.is_longitudinal and len(tested):
        sentences += describe_leading_rates(plan, differences)
    return "\n".join(sentences)


def describe_methods(
    study: Study, plan: StudyDesign, differences: Differences, bibliography: Bibliography
) -> list[list[str]]:
    """Return the sentences of each paragraph: the data, the model and the tests."""
    libraries = ["numpy", "scipy", "pandas", *["formulaic"] * bool(plan.formula)]
    return [
        _describe_data(study, plan, differences, bibliography),
        _describe_model(plan, differences, bibliography),
        [
            *_describe_tests(plan, differences, bibliography),
            *([describe_rate_methods(plan)] if differences.is_longitudinal else []),
            f"{describe_software(*libraries)}.",
        ],
    ]


def _describe_data(
    study: Study, plan: StudyDesign, differences: Differences, bibliography: Bibliography
) -> list[str]:
    cohort, reasons = plan.cohort, count_exclusions(study)
    unmatched_count = reasons.pop(UNMATCHED_ID_REASON, 0)
    row_count = len(cohort.ids) + sum(reasons.values())
    is_analysed = np.isin(cohort.participant, differences.participants.participant)
    reasons["an outlier in most features"] = int(plan.is_gross_outlier.sum())
    reasons["without a slope in any feature"] = int((~is_analysed & ~plan.is_gross_outlier).sum())
    is_analysed &= ~plan.is_gross_outlier
    sample = describe_participants(cohort.target, differences.participants.group_sizes)
    subject = "annual rates of change of " if differences.is_longitudinal else ""
    sentences = [
        f"We analysed {subject}{describe_features(cohort)} in {sample}.",
        *model_prose.describe_atlases(cohort.source_modalities, bibliography),
        *describe_hemispheres(cohort.hemispheres),
        model_prose.describe_exclusions(row_count, reasons, "analysed"),
    ]
    if unmatched_count:
        sentences.append(f"A further {format_count(unmatched_count, 'id')} had no features.")
    if unusable_count := int((~plan.usable).sum()):
        features = format_count(unusable_count, "feature")
        sentences.append(f"We did not test {features}, for being constant or nearly empty.")
    treatment = "Each feature was analysed in the participants who had it, without imputation."
    sentences += model_prose.describe_missing_data(
        cohort.features[is_analysed], cohort.modalities, treatment
    )
    if not differences.is_longitudinal and len(differences.participants.x) < is_analysed.sum():
        sentences.append("A person's rows were averaged.")
    return sentences


def _describe_model(
    plan: StudyDesign, differences: Differences, bibliography: Bibliography
) -> list[str]:
    target, covariates, sentences = plan.cohort.target, list_adjustments(plan), []
    if differences.is_longitudinal:
        sentences.append(
            "Each person's annual change was their least-squares slope on time. Slopes were "
            "weighted by their inverse variance under a linear mixed model with fixed intercepts "
            "and random slopes, fitted to each group by restricted maximum likelihood. Groups and "
            "covariates were those of the first visit."
        )
    term = "group" if target.class_names else target.title
    sentences.append(
        f"For each feature, a linear model estimated the effect of {term}, "
        + (f"adjusted for {', '.join(covariates)}." if covariates else "without covariates.")
    )
    values = {name: differences.participants.covariates[name] for name in plan.adjusted_for}
    added = list(values)
    if formula := plan.formula:
        names = [plan.resolve_covariate(column, "--formula") for column in formula.covariates]
        added = [name for name in added if name not in names]
        sentences.append(
            f"In Wilkinson-Rogers notation {bibliography.cite(citations.WILKINSON)}, the model was "
            f"feature ~ {formula.text.strip().removeprefix('~').strip()}"
            + f", with additive terms for {', '.join(added)}" * bool(added)
            + "."
        )
    if any(contrast.moderators for contrast in differences.contrasts.values()):
        sentences.append(
            "The columns of interacting terms were centred, so a lower-order effect is that at "
            "their means."
        )
    if categorical := [name for name in values if values[name].dtype.kind != "f"]:
        sentences.append(f"We fitted a fixed effect for each level of {', '.join(categorical)}.")
    if "age" in added and (knots := build_covariate_term("age", values["age"]).knots):
        sentences.append(
            f"Age was a natural cubic spline {bibliography.cite(citations.HASTIE)} with "
            f"{len(knots)} knots at quantiles."
        )
    return sentences


def _describe_tests(
    plan: StudyDesign, differences: Differences, bibliography: Bibliography
) -> list[str]:
    tested, contrasts = differences.statistics.dropna(subset="p"), differences.contrasts
    if tested.empty:
        return ["No contrast could be separated from the covariates, so none was tested."]
    cite, tests = bibliography.cite, [contrasts[name] for name in tested["contrast"]]
    robust = "heteroskedasticity-robust (HC3) standard errors"
    if plan.cohort.cluster is not None:
        cluster_count = len(set(differences.participants.cluster))
        robust = f"cluster-robust (CR3) standard errors over {cluster_count:,} groups of relatives"
    sentences = [
        f"Each p-value was the larger of the classical test's and that from {robust} "
        f"{cite(citations.MACKINNON)}."
    ]
    if not all(contrast.is_joint for contrast in tests):
        sentences.append(
            "Single contrasts had two-sided t-tests, the robust one with Bell-McCaffrey degrees of "
            f"freedom {cite(citations.BELL)}."
        )
    if any(contrast.is_joint for contrast in tests):
        sentences.append(
            "A term of several columns had a joint F-test, and a robust Wald test with an "
            f"approximate Hotelling T-squared distribution {cite(citations.TIPTON)}."
        )
    effects = dict.fromkeys(_EFFECT_DESCRIPTIONS[get_effect_name(item)] for item in tests)
    sentences.append(f"Effect sizes are {'; '.join(effects)}.")
    families = Counter(contrast.moderators for contrast in tests)
    family = f"The p-values of all {len(tests):,} tests were corrected together"
    if len(families) > 1:
        counts = "; ".join(
            f"{format_count(count, 'test')} of the "
            + (f"interaction with {' and '.join(moderators)}" if moderators else "main effect")
            for moderators, count in families.items()
        )
        family = f"The p-values were corrected separately for each term ({counts})"
    sentences.append(
        f"{family} by the Benjamini-Hochberg procedure {cite(citations.BENJAMINI)}, at a false "
        f"discovery rate of {FALSE_DISCOVERY_RATE:.0%}."
    )
    return sentences
