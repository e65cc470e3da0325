"""`neurodx train`."""

import logging
from pathlib import Path

from neurodx.formatting import format_list
from neurodx.study.arguments import (
    StringOrStrings,
    Tables,
    build_study_settings,
    collect_warnings,
    log_study,
    open_study,
)
from neurodx.study.fit.design import StudyDesign
from neurodx.study.model.trained import Model
from neurodx.study.model_file import (
    CHECKSUM_COLUMN,
    check_sidecars_are_free,
    compute_model_checksum,
    get_sidecar_path,
    save_model,
)
from neurodx.study.outputs import COHORT, COLUMNS, check_outputs, write_table
from neurodx.study.reporting.inclusion import (
    build_column_table,
    build_row_table,
    describe_adjustment,
)
from neurodx.study.settings import StudySettings

# scikit-learn takes a second to import, so input errors are reported before it is loaded.
lazy from neurodx.study.fit.final_model import fit_model

log = logging.getLogger("neurodx")


def train(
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
) -> Model:
    """Tune, fit and calibrate a model on the whole cohort, and save it.

    Parameters
    ----------
    tables : path, DataFrame, or list of them
        The feature tables, one for each modality, with a row for each scan or visit. A path may be
        an output directory of `preprocess`. A DataFrame has its ids in a column or in a named
        index.
    output : path
        The model file, which holds no participant ids. NAME.cohort.tsv, which does, and
        NAME.columns.tsv are written beside it.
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
    method : str, optional
        "CLASSIFIER" or "SELECTOR+CLASSIFIER". The default depends on the target and the table
        count.
    adjust : str or list of str, optional
        Covariates to regress out in addition to tiv, or "none" for no adjustment.
    predictors : str or list of str, optional
        Clinical columns to use beside the features, such as ``"age,sex,MMSE"``.
        `predict` then needs them too.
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

    Returns
    -------
    Model
        The model that was saved.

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
    )
    output = Path(output)
    cohort_path, columns_path = get_sidecar_path(output, COHORT), get_sidecar_path(output, COLUMNS)
    with collect_warnings():
        study = open_study(tables, labels, settings, id_column=id, classes=classes, where=where)
        log_study(study)
        check_outputs([output, cohort_path, columns_path], study.inputs)
        check_sidecars_are_free(output)
        plan = StudyDesign(study.cohort, settings, min_class_size=2)
        log.info("%s", describe_adjustment(plan))
        model = fit_model(plan, jobs=jobs)
    save_model(model, output)
    checksum = {CHECKSUM_COLUMN: compute_model_checksum(output)}
    write_table(build_row_table(study, plan).assign(**checksum), cohort_path)
    write_table(build_column_table(study, plan), columns_path)
    top_features = format_list(model.importance[model.importance != 0].abs().nlargest(5).index)
    besides = f", besides {format_list(model.predictors)}," * bool(model.predictors)
    log.info(
        "Fitted %s. Most weight%s on: %s.", model.method, besides, top_features or "no feature"
    )
    if len(model.classes) == 2:
        log.info(
            "It predicts %s at a probability of %s or more.", model.classes[1], model.threshold
        )
    paths = f"{output}, {cohort_path} and {columns_path}"
    log.info("Wrote %s. `neurodx evaluate` measures how well it does.", paths)
    return model
