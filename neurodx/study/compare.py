"""`neurodx compare`."""

import logging
from pathlib import Path

import pandas as pd

from neurodx.derivatives import REPORT
from neurodx.study.arguments import (
    StringOrStrings,
    Tables,
    apply_formula,
    build_study_settings,
    collect_warnings,
    log_study,
    open_study,
)
from neurodx.study.fit.design import StudyDesign
from neurodx.study.outputs import check_output_directory, write_output_directory
from neurodx.study.reporting import comparison_report
from neurodx.study.reporting.comparison_prose import format_conclusion
from neurodx.study.reporting.comparison_report import FIGURE_NAMES, FILE_NAMES
from neurodx.study.reporting.inclusion import describe_adjustment
from neurodx.study.settings import StudySettings
from neurodx.study.statistics.differences import find_differences

log = logging.getLogger("neurodx")


class RateComparison(pd.DataFrame):
    """The contents of statistics.tsv, with those of rates.tsv as the attribute `rates`."""

    # Not `attrs`, which pandas copies in every operation, and cannot compare if it has a DataFrame.
    _metadata = ["rates"]  # noqa: RUF012
    rates: pd.DataFrame


def compare(
    tables: Tables,
    output: str | Path,
    *,
    labels: Tables = (),
    id: str | None = None,
    target: str | None = None,
    classes: StringOrStrings | None = None,
    where: StringOrStrings = (),
    visits: str | None = None,
    features: StringOrStrings = (),
    adjust: StringOrStrings = (),
    formula: str | None = None,
    groups: str | None = None,
    hemispheres: str | None = None,
    affected_side: str | None = None,
    config: str | Path | StudySettings | None = None,
    seed: int | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Test each feature for an effect of the target, with one linear model per feature.

    Parameters
    ----------
    tables : path, DataFrame, or list of them
        The feature tables, one for each modality, with a row for each scan or visit. A path may be
        an output directory of `preprocess`. A DataFrame has its ids in a column or in a named
        index.
    output : path
        The directory for report.html and the tables that docs/compare.md lists.
    labels : path, DataFrame, or list of them, optional
        Label sheets, which supply diagnoses and covariates but no features.
    id : str, optional
        The column of participant ids. By default it is recognised by its name.
    target : str, optional
        The column of class labels, or of a continuous target. By default, the diagnosis column.
    classes : str or list of str, optional
        Two or more classes, the controls first. "+" pools labels, as in ``("CN", "EMCI+LMCI")``.
    where : str or list of str, optional
        Row filters, such as ``"site=A,B"`` or ``"age>=50"``.
    visits : {"first", "all"}, optional
        "first" (the default) compares each participant's earliest usable visit, and "all" their
        annual rates of change.
    features : str or list of str, optional
        Glob patterns of the feature columns to use, such as ``"*_gm,*_wm"``. A leading "!"
        excludes the matches.
    adjust : str or list of str, optional
        The covariates of the model, or "none". By default, every recognised covariate.
    formula : str, optional
        The right-hand side of each feature's model, such as ``"diagnosis * age + C(site)"``. It
        replaces the default covariates, and `adjust` adds to it. It is executed as Python, so never
        pass untrusted text.
    groups : str, optional
        The column that identifies related participants, or "none". By default, a family id.
    hemispheres : {"separate", "mean", "asymmetry"}, optional
        Whether to keep each pair of left and right features (the default), or to replace it by its
        mean or its asymmetry index.
    affected_side : str, optional
        The column of the affected side of the body. Left and right features become contralateral
        and ipsilateral, and a participant without a side is assigned one at random.
    config : str, path or StudySettings, optional
        A preset's name, a TOML file or a settings object. The other arguments override it.
    seed : int, optional
        The seed of the sides that `affected_side` assigns. Nothing else is random.
    jobs : int, optional
        Has no effect: the analysis runs in one process.

    Returns
    -------
    DataFrame
        The contents of statistics.tsv: a row for each `feature` and `contrast`, with `n`,
        `estimate`, `effect_size`, its 95% interval `low` and `high`, `t`, `p`, `q` and `df`.
        A `formula` adds `f`, `numerator_df` and `partial_r2`, for its joint tests.
        With ``visits="all"``, its attribute `rates` is a DataFrame of rates.tsv: each group's own
        rate of change, in units and in percent a year, and the size of a trial that would slow it.

    Raises
    ------
    InputError
        If the data cannot be used.
    UsageError
        If an argument is invalid.
    """
    settings = build_study_settings(
        config,
        target=target,
        visits=visits,
        features=features,
        adjust=adjust,
        groups=groups,
        hemispheres=hemispheres,
        affected_side=affected_side,
        seed=seed,
    )
    settings, model_formula = apply_formula(settings, formula)
    output_directory = Path(output)
    with collect_warnings() as notes:
        study = open_study(
            tables,
            labels,
            settings,
            id_column=id,
            classes=classes,
            where=where,
            analysis="comparison",
            formula=model_formula,
        )
        check_output_directory(output_directory, FILE_NAMES, FIGURE_NAMES, study.inputs)
        plan = StudyDesign(
            study.cohort, settings, min_class_size=2, is_comparison=True, formula=model_formula
        )
        log_study(study, plan.is_gross_outlier)
        log.info("%s", describe_adjustment(plan))
        differences = find_differences(plan)
    page, figures = comparison_report.render_report(study, plan, differences, notes)
    files = comparison_report.build_files(study, plan, differences, notes)
    write_output_directory(output_directory, page, files, figures)
    log.info("%s\nOpen %s.", format_conclusion(plan, differences), output_directory / REPORT)
    if differences.rates is None:
        return differences.statistics
    result = RateComparison(differences.statistics)
    result.rates = differences.rates
    return result
