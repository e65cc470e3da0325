"""The files, figures and page that `compare` writes. docs/compare.md describes them."""

from dataclasses import asdict
from itertools import chain
from typing import Any

import pandas as pd

from neurodx.reports.citations import Bibliography
from neurodx.reports.page import render_page
from neurodx.study.data.columns import NOT_FOR_TRAINING
from neurodx.study.fit.design import StudyDesign
from neurodx.study.outputs import COHORT, COLUMNS, STATISTICS
from neurodx.study.reporting import comparison_prose as prose
from neurodx.study.reporting import rate_report
from neurodx.study.reporting.comparison_sections import FIGURE_LIMITS, build_sections
from neurodx.study.reporting.inclusion import (
    build_column_table,
    build_row_table,
    describe_adjustment,
    serialize_study,
)
from neurodx.study.reporting.summary import (
    build_demographics_table,
    count_classes_by_site,
    describe_study,
)
from neurodx.study.statistics.differences import Differences
from neurodx.study.tables.assembly import Study

FILE_NAMES = (
    *(STATISTICS, "rates.tsv", "adjusted.tsv", "demographics.tsv"),
    *(COHORT, COLUMNS, "statistics.json"),
)
_NUMBERED_NAMES = {
    stem: [stem, *(f"{stem}-{number}" for number in range(2, count + 1))]
    for stem, count in FIGURE_LIMITS.items()
}
FIGURE_NAMES = ("trajectories", *chain(*_NUMBERED_NAMES.values()))


def build_files(
    study: Study, plan: StudyDesign, differences: Differences, notes: list[str]
) -> dict[str, Any]:
    cohort, target = study.cohort, study.cohort.target
    # float32 exceeds the precision of any measurement, and is much faster to write.
    values = pd.DataFrame(differences.adjusted, columns=cohort.features.columns, dtype="float32")
    labels = {NOT_FOR_TRAINING: "yes", target.y_true_column: target.decode_labels(cohort.y)}
    id_columns = cohort.ids.assign(**labels)
    metadata = {
        "people": len(differences.participants.x),
        "rates_of_change": differences.is_longitudinal,
        "formula": plan.formula and plan.formula.text,
        "adjusted_for": plan.adjusted_for,
        **asdict(plan.confounding),
        "notes": notes,
    }
    contents = (
        differences.statistics,
        differences.rates,
        pd.concat([id_columns, values.loc[:, plan.usable]], axis=1),
        _build_demographics(plan, differences).rename_axis("fact").reset_index(),
        build_row_table(study, plan),
        build_column_table(study, plan),
        serialize_study(study, plan, metadata),
    )
    return dict(zip(FILE_NAMES, contents, strict=True))


def render_report(
    study: Study, plan: StudyDesign, differences: Differences, notes: list[str]
) -> tuple[str, dict[str, str | None]]:
    """Return the page, and the SVG or None for each of FIGURE_NAMES."""
    sections, bibliography = build_sections(plan, differences), Bibliography()
    svgs: dict[str, str | None] = dict.fromkeys(FIGURE_NAMES)
    for stem, names in _NUMBERED_NAMES.items():
        svgs |= zip(names, chain(*(section.figures[stem] for section in sections)), strict=False)
    if differences.is_longitudinal:
        svgs["trajectories"] = rate_report.draw_trajectories(plan, differences)
    page = render_page(
        "comparison.html",
        title=prose.format_title(differences),
        finding=prose.format_conclusion(plan, differences).splitlines(),
        notes=notes,
        summary=[*describe_study(study, plan.is_gross_outlier), describe_adjustment(plan)],
        demographics=_build_demographics(plan, differences),
        sites=count_classes_by_site(plan.cohort, differences.participants.row_index),
        sections=sections,
        sides=plan.cohort.hemispheres.sides if plan.cohort.hemispheres else (),
        over_time=differences.is_longitudinal,
        rates=differences.is_longitudinal and rate_report.build_rate_section(plan, differences),
        trajectories=svgs["trajectories"],
        methods=prose.describe_methods(study, plan, differences, bibliography),
        bibliography=bibliography,
    )
    return page, svgs


def _build_demographics(plan: StudyDesign, differences: Differences) -> pd.DataFrame:
    rows = differences.participants.row_index
    return build_demographics_table(plan.cohort, rows, include_tests=True)
