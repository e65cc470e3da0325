"""The section of the report of `compare` for each tested term: its figures and its table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from neurodx.features import Measure
from neurodx.study.data.target import ContinuousTarget
from neurodx.study.fit.design import StudyDesign
from neurodx.study.reporting.comparison_table import (
    build_result_table,
    describe_unit,
    format_probability,
    get_effect_name,
)
from neurodx.study.reporting.feature_names import describe_feature
from neurodx.study.statistics.contrasts import Contrast
from neurodx.study.statistics.differences import FALSE_DISCOVERY_RATE, Differences
lazy from neurodx.reports import brain_map, feature_figures, finding_figures

# By the stem of a file's name, the maximum count of such figures. Six maps cover four classes.
FIGURE_LIMITS = {"forest": 12, "findings": 6, "brain-effects": 6}
MAX_PANEL_COUNT, MAX_GROUP_COUNT = 6, 12


@dataclass(frozen=True)
class TermSection:
    title: str
    effect_name: str
    is_joint: bool
    significant_count: int
    table: pd.DataFrame
    # SVGs by the keys of FIGURE_LIMITS.
    figures: dict[str, list[str]]


def build_sections(plan: StudyDesign, differences: Differences) -> list[TermSection]:
    """Return a section for the target, and for each of its interactions, if it was tested."""
    table, contrasts = differences.statistics.dropna(subset="p"), differences.contrasts
    measures = dict(zip(plan.cohort.features.columns, plan.cohort.measures, strict=True))
    table = table.assign(
        measure=table["feature"].map(measures),
        description=[describe_feature(name, measures[name]) for name in table["feature"]],
        kind=[_describe_kind(measures[name]) for name in table["feature"]],
        is_significant=table["q"] < FALSE_DISCOVERY_RATE,
    )
    sections, remaining = [], dict(FIGURE_LIMITS)
    terms = table["contrast"].map(lambda name: " and ".join(contrasts[name].moderators))
    for moderators, rows in table.groupby(terms, sort=False):
        contrast = contrasts[rows["contrast"].iloc[0]]
        candidates = {
            "forest": _draw_forests(rows, contrast),
            "findings": _draw_findings(plan, differences, rows, contrast),
            "brain-effects": _draw_brain_maps(rows, contrast),
        }
        figures = {stem: list(islice(candidates[stem], remaining[stem])) for stem in candidates}
        remaining = {stem: count - len(figures[stem]) for stem, count in remaining.items()}
        title = f"Interaction with {moderators}" if moderators else "Effects"
        count, results = rows["is_significant"].sum(), build_result_table(differences, rows)
        sections.append(
            TermSection(
                title, get_effect_name(contrast), contrast.is_joint, count, results, figures
            )
        )
    return sections


def _describe_kind(measure: Measure) -> str:
    if measure.kind == "number":
        return "Features of unknown kind" + ", asymmetry" * measure.is_asymmetry
    return brain_map.describe_measure(replace(measure, region=""))


def _draw_forests(rows: pd.DataFrame, contrast: Contrast) -> Iterator[str]:
    """Yield a plot for each kind of measure, by ascending p, so that none displaces another."""
    if contrast.is_joint:
        return
    kind_count, contrast_count = rows["kind"].nunique(), rows["contrast"].nunique()
    count = max((24 if kind_count == 1 else 12) - 2 * contrast_count, 6)
    ranked = rows.sort_values("p", kind="stable").drop_duplicates("feature")
    shown = rows[rows["feature"].isin(ranked.groupby("kind").head(count)["feature"])]
    limits = min(shown["low"].min(), 0), max(shown["high"].max(), 0)
    for kind, features in ranked.groupby("kind", sort=False):
        finding_count = rows.loc[
            rows["kind"].eq(kind) & rows["is_significant"], "feature"
        ].nunique()
        title = f"{kind}: {finding_count:,} of {len(features):,} at q < {FALSE_DISCOVERY_RATE}"
        results = shown[shown["kind"] == kind]
        yield feature_figures.plot_forest(results, title, get_effect_name(contrast), limits)


def _draw_brain_maps(rows: pd.DataFrame, contrast: Contrast) -> Iterator[str]:
    findings = rows[rows["is_significant"]]
    column = "partial_r2" if contrast.is_joint else "effect_size"
    limit = None if contrast.is_joint else findings[column].abs().max()
    for name, results in findings.groupby("contrast", sort=False):
        values = zip(results["measure"], results[column], strict=True)
        label = f"{get_effect_name(contrast)}, {name}"
        if svg := brain_map.plot_brain_map(values, label, signed_limit=limit):
            yield svg


def _draw_findings(
    plan: StudyDesign, differences: Differences, rows: pd.DataFrame, contrast: Contrast
) -> Iterator[str]:
    """Yield a plot of the leading findings, taken from each kind of measure in turn."""
    findings = rows[rows["is_significant"]].sort_values("p").drop_duplicates("feature")
    findings = findings.iloc[np.argsort(findings.groupby("kind").cumcount(), kind="stable")]
    variables, continuous = _build_plot_variables(differences, contrast)
    if findings.empty or variables["group"].nunique() > MAX_GROUP_COUNT:
        return
    panels = []
    for row in findings.head(MAX_PANEL_COUNT).itertuples():
        column = plan.cohort.features.columns.get_loc(row.feature)
        values, fitted = differences.compute_partial_residuals(column, contrast)
        points = variables.assign(value=values, **{"fitted": fitted} if not continuous[1:] else {})
        unit = describe_unit(differences, row.measure)
        y_label = "Adjusted " * bool(set(plan.adjusted_for) - set(contrast.moderators))
        y_label = (y_label + ("change" if differences.is_longitudinal else "value")).capitalize()
        statistic = f"q = {format_probability(row.q)}"
        statistic += f", {row.contrast}"[:34] * (rows["contrast"].nunique() > 1)
        panels.append(
            finding_figures.FindingPanel(
                row.description, statistic, y_label + f" ({unit})" * bool(unit), points.dropna()
            )
        )
    yield finding_figures.plot_findings(panels, "".join(continuous[:1]))


def _build_plot_variables(
    differences: Differences, contrast: Contrast
) -> tuple[pd.DataFrame, list[str]]:
    """Return each participant's `group` and any `x`, and the names of the continuous variables.

    The first continuous variable is `x`. Any other is split at its median.
    """
    rows, target = differences.participants, differences.participants.target
    variables = {name: rows.covariates[name] for name in contrast.moderators}
    continuous: list[str] = []
    factors = []
    if isinstance(target, ContinuousTarget):
        variables = {target.name: rows.y} | variables
    else:
        factors.append(pd.Categorical.from_codes(rows.y, target.class_names))
    for name, values in variables.items():
        if values.dtype.kind != "f":
            factors.append(pd.Categorical(np.strings.upper(values)))
            continue
        if continuous:
            is_high = values > (median := np.nanmedian(values))
            labels = [f"{name} {sign} {median:.4g}" for sign in "≤>"]
            factors.append(pd.Categorical.from_codes(is_high.astype(int), labels))
        continuous.append(name)
    cells = pd.MultiIndex.from_arrays(factors[::-1] or [np.full(len(rows.y), "")])
    names = [", ".join(cell[::-1]) for cell in cells.unique().sort_values()]
    group = pd.Categorical([", ".join(cell[::-1]) for cell in cells], names)
    points = pd.DataFrame({"group": group})
    return (points.assign(x=variables[continuous[0]]) if continuous else points), continuous
