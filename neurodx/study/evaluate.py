"""`neurodx evaluate`."""

import logging
from dataclasses import replace
from pathlib import Path

from neurodx.derivatives import REPORT
from neurodx.study.arguments import (
    StringOrStrings,
    Tables,
    build_study_settings,
    collect_warnings,
    log_study,
    open_study,
)
from neurodx.study.fit.design import StudyDesign
from neurodx.study.outputs import check_output_directory, write_output_directory
from neurodx.study.reporting.evaluation_files import FILE_NAMES, build_evaluation_files
from neurodx.study.reporting.evaluation_prose import format_conclusion
from neurodx.study.reporting.evaluation_report import (
    FIGURE_NAMES,
    draw_evaluation_figures,
    render_evaluation_page,
)
from neurodx.study.reporting.inclusion import describe_adjustment
from neurodx.study.reporting.performance import format_scores
from neurodx.study.settings import StudySettings
from neurodx.study.validation.results import Evaluation

# scikit-learn takes a second to import, so input errors are reported before it is loaded.
lazy from neurodx.study.validation.cross_validation import cross_validate

log = logging.getLogger("neurodx")


def evaluate(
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
    method: StringOrStrings = (),
    adjust: StringOrStrings = (),
    predictors: StringOrStrings = (),
    groups: str | None = None,
    hemispheres: str | None = None,
    affected_side: str | None = None,
    config: str | Path | StudySettings | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    permutations: int | None = None,
    leave_out: str | None = None,
) -> Evaluation:
    """Estimate the performance of one or more methods by nested cross-validation.

    Parameters
    ----------
    tables : path, DataFrame, or list of them
        The feature tables, one for each modality, with a row for each scan or visit. A path may be
        an output directory of `preprocess`. A DataFrame has its ids in a column or in a named
        index.
    output : path
        The directory for report.html and the tables that docs/study.md lists.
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
        Whether to use each participant's earliest usable visit (the default) or every visit.
    features : str or list of str, optional
        Glob patterns of the feature columns to use, such as ``"*_gm,*_wm"``. A leading "!"
        excludes the matches.
    method : str or list of str, optional
        Each is "CLASSIFIER" or "SELECTOR+CLASSIFIER", and the first is tested against the others.
        The default depends on the target and the table count.
    adjust : str or list of str, optional
        Covariates to regress out in addition to tiv, or "none" for no adjustment.
    predictors : str or list of str, optional
        Clinical columns to use beside the features, such as ``"age,sex,MMSE"``.
        The conclusion tests the gain over them alone.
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
        The random seed. The default is 0.
    jobs : int, optional
        The number of processes, which does not affect the result. By default, all available CPUs.
    folds : int, optional
        The number of outer folds. The default is 10.
    repeats : int, optional
        The number of cross-validations, each with new folds. The default is 1.
    permutations : int, optional
        The number of label permutations in the permutation test. The default is 0.
    leave_out : str, optional
        A column, such as "site", for leave-one-group-out cross-validation.

    Returns
    -------
    Evaluation
        ``methods[name].scores.metrics[metric]`` has a `value` and its 95% interval, `low` and
        `high`.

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
        method=method,
        adjust=adjust,
        predictors=predictors,
        groups=groups,
        hemispheres=hemispheres,
        affected_side=affected_side,
        seed=seed,
        folds=folds,
        repeats=repeats,
        permutations=permutations,
        leave_out=leave_out,
    )
    output_directory = Path(output)
    with collect_warnings() as notes:
        study = open_study(tables, labels, settings, id_column=id, classes=classes, where=where)
        log_study(study)
        check_output_directory(output_directory, FILE_NAMES, FIGURE_NAMES, study.inputs)
        plan = StudyDesign(study.cohort, settings, min_class_size=3)
        log.info("%s", describe_adjustment(plan))
        evaluation = cross_validate(plan, jobs=jobs, checkpoint_dir=output_directory)
    evaluation = replace(evaluation, notes=tuple(dict.fromkeys([*notes, *evaluation.notes])))
    figures = draw_evaluation_figures(study.cohort, evaluation)
    page = render_evaluation_page(study, plan, evaluation, figures)
    files = build_evaluation_files(study, plan, evaluation)
    write_output_directory(output_directory, page, files, figures)

    for name, result in evaluation.methods.items():
        log.info("%s: %s.", name, format_scores(result.scores))
    log.info("%s\nOpen %s.", format_conclusion(study.cohort, evaluation), output_directory / REPORT)
    return evaluation
