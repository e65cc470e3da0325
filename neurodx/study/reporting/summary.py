"""The summary of a cohort, as text and as demographic tables."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy from scipy.stats import chi2_contingency, f_oneway

from neurodx.derivatives import DECISIONS
from neurodx.formatting import format_count, format_list, format_value_counts
from neurodx.study.covariates.confounders import Confounding
from neurodx.study.data.cohort import Cohort, Modality
from neurodx.study.data.columns import COVARIATES
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.reporting.performance import format_p_value
from neurodx.study.tables.assembly import Study
from neurodx.study.tables.exclusions import UNMATCHED_ID_REASON

MAX_DISPLAYED_LEVELS = 6
# The noun for a kind of measure, where it is not the kind itself.
FEATURE_NOUNS = {"number": "feature", "uptake": "uptake value", "deviation": "z-score"}


def describe_study(study: Study, is_excluded: NDArray[np.bool_] | None = None) -> list[str]:
    """Return the lines that summarise the cohort, omitting the rows that `is_excluded` marks."""
    cohort = study.cohort
    is_included = np.ones(len(cohort.ids), bool) if is_excluded is None else ~is_excluded
    total_text = format_count(len(np.unique(cohort.participant[is_included])), "person")
    row_count = format_count(is_included.sum(), "row")
    lines = [f"Cohort: {total_text}, {row_count}.", _describe_target(cohort, is_included)]
    for modality in cohort.modalities:
        is_missing = cohort.features.loc[is_included, list(modality.features)].isna().to_numpy()
        is_missing = is_missing[~is_missing.all(axis=1)]
        missing = f", with {format_count(is_missing.sum(), 'blank cell')}" * bool(is_missing.any())
        lines.append(
            f"Features: {len(modality.features):,} from '{modality.name}', "
            f"in {format_count(len(is_missing), 'row')}{missing} ({_format_kinds(modality)})."
        )
    by_reason = study.excluded_columns.groupby(["table", "left_out"], sort=False)
    for (table, reason), columns in by_reason:
        lines.append(f"Not features in {table} ({reason}): {format_list(columns['column'])}.")
    covariates = [
        f"{name} (blank in {format_count(missing, 'row')})" if missing else str(name)
        for name, missing in cohort.covariates.isna().sum().items()
        if name not in cohort.predictors or name in COVARIATES
    ]
    lines.append(f"Covariates: {', '.join(covariates) or 'none'}.")
    if cohort.predictors:
        lines.append(f"Predictors, used beside the features: {', '.join(cohort.predictors)}.")
    lines += study.inferences
    for reason, count in count_exclusions(study).items():
        noun = "id" if reason == UNMATCHED_ID_REASON else "row"
        lines.append(f"Left out: {format_count(count, noun)}, {reason}.")
    if len(review := study.in_review):
        counts = (
            f"by {name}, {format_value_counts(review[name].fillna('unknown'))}"
            for name in ("class", "site")
            if name in review
        )
        lines.append(
            f"Scans marked review: {'; '.join(counts)}. "
            f"To use one, pass it in {DECISIONS} beside its table."
        )
    return lines


def count_exclusions(study: Study) -> dict[str, int]:
    reasons = study.inclusion_table["left_out"]
    return reasons[reasons.ne("")].value_counts().to_dict()


def describe_features(cohort: Cohort) -> str:
    return describe_modalities(cohort.modalities)


def describe_modalities(modalities: Sequence[Modality]) -> str:
    """Count the features by kind. A table's name is given, in quotes, only if there are several."""
    phrases = []
    for modality in modalities:
        kinds = Counter(FEATURE_NOUNS.get(item.kind, item.kind) for item in modality.measures)
        phrase = format_count(
            len(modality.features), next(iter(kinds)) if len(kinds) == 1 else "feature"
        )
        details = [_format_kinds(modality)] * (len(kinds) > 1)
        details += [
            f"{key.replace('_', ' ')} {value}" for key, value in modality.provenance.items()
        ]
        phrase += f" in the table '{modality.name}'" * (len(modalities) > 1)
        phrases.append(f"{phrase} ({', '.join(details)})" if details else phrase)
    return " and ".join(phrases)


def _format_kinds(modality: Modality) -> str:
    kinds = Counter(item.kind.replace("number", "plain number") for item in modality.measures)
    return format_list(format_count(count, kind) for kind, count in kinds.items())


def describe_participants(target: Target, sizes: dict[str, int]) -> str:
    total_text = format_count(sum(sizes.values()), "person")
    if not target.class_names:
        return total_text
    return f"{total_text} ({'; '.join(f'{name}, n = {size:,}' for name, size in sizes.items())})"


def describe_inseparable(confounding: Confounding, contrast: str) -> str:
    names = format_list(confounding.inseparable[contrast])
    return f"{contrast} cannot be separated from {names} in this cohort, so nothing is claimed."


def describe_software(*libraries: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    return f"We used neurodx {version('neurodx')} ({versions})"


def build_demographics_table(
    cohort: Cohort, rows: NDArray | None = None, include_tests: bool = False
) -> pd.DataFrame:
    """Summarise each covariate except the site, with a column for each group."""
    groups = _split_covariates_by_group(cohort, rows)
    pooled = pd.concat(groups)
    records = {"People": [f"{len(members):,}" for members in groups.values()]}
    p_values = {}
    for name, values in pooled.drop(columns="site", errors="ignore").items():
        group_values = [members[name].dropna() for members in groups.values()]
        if values.dtype.kind == "f":
            digits = 0 if values.abs().mean() >= 1000 else 1
            summaries = [f"{x.mean():,.{digits}f} ({x.std():,.{digits}f})" for x in group_values]
            entries = {f"{name}, mean (SD)": [item.replace("nan", "n/a") for item in summaries]}
        else:
            entries = {
                f"{name} {level}": [
                    f"{item.eq(level).sum():,} ({item.eq(level).sum() / max(len(item), 1):.0%})"
                    for item in group_values
                ]
                for level in sorted(values.value_counts().index[:MAX_DISPLAYED_LEVELS])
            }
        records |= entries
        if entries and include_tests and len(groups) > 1:
            p_values[next(iter(entries))] = format_p_value(_test_group_difference(values.dropna()))
    table = pd.DataFrame.from_dict(records, orient="index", columns=list(groups))
    return table.join(pd.Series(p_values, name="p-value")).fillna("") if p_values else table


def count_classes_by_site(cohort: Cohort, rows: NDArray | None = None) -> pd.DataFrame | None:
    if "site" not in cohort.covariates:
        return None
    counts = {
        name: members["site"].fillna("unknown").value_counts()
        for name, members in _split_covariates_by_group(cohort, rows).items()
    }
    return pd.DataFrame(counts).fillna(0).astype(int).sort_index()


def _describe_target(cohort: Cohort, is_included: NDArray[np.bool_]) -> str:
    """Describe the target's range or classes, counting each participant by their first row."""
    if isinstance(cohort.target, ContinuousTarget):
        y = cohort.y[is_included if cohort.years is None else cohort.find_first_rows(is_included)]
        return f"Quantity: {cohort.target.name}, from {y.min():g} to {y.max():g}."
    sizes = cohort.count_group_sizes(is_included)
    classes = [f"{name} ({format_count(size, 'person')})" for name, size in sizes.items()]
    by_participant = pd.Series(cohort.y[is_included]).groupby(cohort.participant[is_included])
    converter_count = by_participant.nunique().gt(1).sum()
    change = f" Those are by first row; {converter_count} change class." * bool(converter_count)
    if len(classes) == 2:
        return f"Classes: {classes[0]} as controls, {classes[1]} as cases.{change}"
    return f"Classes: {', '.join(classes)}.{change}"


def _split_covariates_by_group(cohort: Cohort, rows: NDArray | None) -> dict[str, pd.DataFrame]:
    """Return the covariates of each group's `rows`: by default, each participant's first row."""
    covariates, rows = cohort.covariates, cohort.find_first_rows() if rows is None else rows
    if isinstance(cohort.target, ContinuousTarget):
        covariates = covariates.assign(**{cohort.target.name: cohort.y})
    groups = cohort.target.get_group_masks(cohort.y[rows])
    return {name: covariates.iloc[rows[members]] for name, members in groups.items()}


def _test_group_difference(values: pd.Series) -> float:
    """Return the p-value of a one-way ANOVA or Pearson's chi-squared test between groups.

    The first level of the index of `values` is the group.
    """
    group = values.index.get_level_values(0)
    group_count = group.nunique()
    if group_count < 2 or values.nunique() < 2 or len(values) <= group_count:
        return np.nan
    if values.dtype.kind == "f":
        return float(f_oneway(*(part for _, part in values.groupby(group))).pvalue)
    return float(chi2_contingency(pd.crosstab(group, values.to_numpy()), correction=False).pvalue)
