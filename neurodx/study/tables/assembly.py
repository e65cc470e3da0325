"""Assembly of a cohort from tables and label sheets, with the reason for each exclusion."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from neurodx.derivatives import FAILED, FEATURES, ID_COLUMNS, MEASURES, REVIEW, THICKNESS
from neurodx.errors import InputError, UsageError
from neurodx.formatting import format_count, format_list, format_value_counts
from neurodx.study.covariates.formula import ModelFormula
from neurodx.study.data.categories import normalize_values
from neurodx.study.data.cohort import Cohort
from neurodx.study.data.columns import (
    ACQUISITION_COVARIATES,
    LABEL,
    TIV_COLUMN,
    get_covariate_name,
    get_role,
    normalize_column_name,
)
from neurodx.study.data.target import ContinuousTarget, Target
from neurodx.study.settings import StudySettings
from neurodx.study.tables.complete_cases import (
    Analysis,
    choose_default_covariates,
    exclude_incomplete_rows,
    find_tiv_sources,
    get_default_candidates,
    mask_tiv_ratios,
)
from neurodx.study.tables.conditions import Condition
from neurodx.study.tables.controls import select_controls
from neurodx.study.tables.covariate_columns import (
    find_formula_types,
    find_stripped,
    gather_covariates,
    warn_about_stripped,
)
from neurodx.study.tables.exclusions import ExclusionLog, FeatureBlocks, build_inclusion_table
from neurodx.study.tables.feature_columns import check_features, classify_columns, split_patterns
from neurodx.study.tables.feature_tables import (
    IN_SAMPLE_NOTE,
    FeatureTable,
    TableSource,
    find_note,
    get_qc_status,
    open_inputs,
)
from neurodx.study.tables.hemisphere_features import (
    exclude_unpaired_rows,
    get_output_sides,
    transform_hemispheres,
)
from neurodx.study.tables.labels import (
    ENROLLMENT_COLUMN,
    find_unenrolled,
)
from neurodx.study.tables.linkage.clusters import (
    assign_clusters,
    assign_group_ids,
    check_duplicate_labels,
)
from neurodx.study.tables.linkage.visits import (
    TOO_FEW_LONGITUDINAL_MESSAGE,
    compute_elapsed_years,
    find_later_visits,
)
from neurodx.study.tables.predictor_columns import check_predictors, move_predictor_tables
from neurodx.study.tables.records import JoinedVisits, map_named_columns
from neurodx.study.tables.schema.measures import find_measures
from neurodx.study.tables.schema.modalities import (
    build_modalities,
    group_tables,
    select_feature_columns,
)
from neurodx.study.tables.target_column import find_target, get_target_name

log = logging.getLogger("neurodx")
# The PET table of a directory is used only if each class has this many participants in it.
MIN_PET_CLASS_SIZE = 3
_QUALITY_REASONS = {REVIEW: "scan marked review", FAILED: "scan failed or was rejected"}


@dataclass(frozen=True)
class Study:
    cohort: Cohort
    # A row for each joined record, then for each id of a sheet that is in no table. `left_out` is
    # the reason for exclusion, and is empty for the cohort's rows, which keep their order.
    inclusion_table: pd.DataFrame
    # A row for each `column` of a `table` that is not a feature, with the reason in `left_out`.
    excluded_columns: pd.DataFrame
    # The class and site of each scan that awaits the user's decision.
    in_review: pd.DataFrame
    inputs: tuple[Path, ...]
    # What was inferred from the files, such as the source of times, in sentences.
    inferences: tuple[str, ...]


def assemble_study(
    table_sources: Sequence[TableSource],
    sheet_sources: Sequence[TableSource],
    settings: StudySettings,
    *,
    id_column: str | None = None,
    classes: tuple[str, ...] | None = None,
    conditions: Sequence[Condition] = (),
    analysis: Analysis = "model",
    formula: ModelFormula | None = None,
) -> Study:
    """Read, join, label and filter the rows.

    `analysis` selects the default covariates. A comparison of all visits has their times, and a
    normative reference has one class, the controls.
    """
    options, is_comparison = settings.cohort, analysis != "model"
    is_longitudinal = is_comparison and options.visits == "all"
    sides = get_output_sides(options)
    predictor_columns = () if is_comparison else settings.predictors
    requested = list(
        filter(
            None, [options.target, *(settings.adjust or ()), *predictor_columns, settings.leave_out]
        )
    )
    filters = [condition.column for condition in conditions]
    named_columns = [*requested, *filters, *filter(None, [options.groups, options.affected_side])]
    tables, sheets = open_inputs(table_sources, sheet_sources, id_column, named_columns)
    patterns = split_patterns(options.features, [item.table for item in tables])
    unused = {item: classify_columns(item.table, patterns, named_columns) for item in tables}
    tables, sheets = move_predictor_tables(
        tables, sheets, predictor_columns, lambda source: "" in unused[source].values()
    )
    columns = select_feature_columns({item: unused[item] for item in tables}, patterns)
    measures = {source: find_measures(source, names) for source, names in columns.items()}
    bindings = map_named_columns(requested, [*(source.table for source in columns), *sheets])
    records = JoinedVisits(list(columns), sheets, options, bindings)

    exclusions = ExclusionLog(records)
    for condition in conditions:
        exclusions.exclude_where(~condition.evaluate_mask(records), f"not {condition}")
    if normalize_column_name(ENROLLMENT_COLUMN) not in map(normalize_column_name, filters):
        exclusions.exclude_rows(find_unenrolled(records))
    if analysis == "reference":
        target, labels = select_controls(records, exclusions, conditions)
    else:
        target, labels = find_target(records, exclusions, classes, is_longitudinal)
    default_candidates = get_default_candidates(settings, analysis)
    predictors = tuple(
        dict.fromkeys(get_covariate_name(name, bindings) for name in predictor_columns)
    )
    types = find_formula_types(records, formula) if formula else {}
    covariates = _read_covariates(records, settings, target, default_candidates, predictors, types)
    blocks, in_review = _read_blocks(records, columns, exclusions)
    if sides:
        exclude_unpaired_rows(blocks, exclusions)
    years = None
    if is_longitudinal:
        years, covariates = _select_longitudinal(records, covariates, exclusions)
    elif options.visits == "first":
        included = exclusions.get_included_index()
        is_later_visit = find_later_visits(records, included, _count_modalities(records, blocks))
        exclusions.exclude_where(is_later_visit, "not the earliest scan")
    included = exclusions.get_included_index()
    warn_about_stripped(find_stripped(records).loc[included], labels["class"])
    adjusted = [get_covariate_name(name, bindings) for name in settings.adjust or ()]
    tiv_sources = find_tiv_sources(blocks, measures, adjusted, is_comparison)
    if options.hemispheres == "asymmetry":
        tiv_sources = []
    names = [name for name in default_candidates if name not in adjusted]
    candidates = covariates.filter(names).loc[included]
    defaults = choose_default_covariates(candidates, blocks, tiv_sources, labels["class"])
    if "site" in defaults:
        # The site term absorbs its scanners and protocols, so a missing value can be a level.
        protocols = set(defaults) & set(ACQUISITION_COVARIATES) - {"site"}
        covariates = covariates.fillna(dict.fromkeys(protocols, "UNKNOWN"))
    if TIV_COLUMN in covariates:
        blocks = {key: mask_tiv_ratios(blocks[key], covariates[TIV_COLUMN]) for key in blocks}
    required = covariates[list(dict.fromkeys([*adjusted, *defaults, *predictors]))]
    blocks = exclude_incomplete_rows(required, blocks, tiv_sources, exclusions, predictors)
    included = exclusions.get_included_index()
    y = labels.loc[included, "y"].astype(target.dtype)
    _check_groups(target, y, exclusions)
    _check_not_in_sample(records, included)
    check_predictors(
        covariates.loc[included, list(predictors)], labels.loc[included, "value"], target, y
    )

    blocks = _filter_blocks(records, blocks, labels.loc[included, "value"], target, y, unused)
    groups = group_tables({source: list(block) for source, block in blocks.items()})
    modalities = build_modalities(groups, measures)
    parts = [[blocks[item][names] for item, names in group.items()] for group in groups.values()]
    features = [pd.concat(part, axis=1).reindex(included) for part in parts]
    ids = _build_cohort_ids(records).loc[included]
    participant = assign_group_ids(ids["participant_id"], features)
    y_true = pd.Series(target.decode_labels(y.to_numpy()), included)
    check_duplicate_labels(ids["participant_id"], participant, y_true, bool(target.class_names))
    cohort = Cohort(
        ids=ids.reset_index(drop=True),
        participant=participant,
        features=pd.DataFrame(
            np.hstack(features), columns=[n for item in modalities for n in item.features]
        ),
        modalities=modalities,
        covariates=covariates.loc[included].dropna(axis=1, how="all").reset_index(drop=True),
        target=target,
        y=y.to_numpy(),
        years=None if years is None else years.loc[included].to_numpy(),
        cluster=assign_clusters(records, included, participant),
        default_covariates=defaults,
        named_columns=bindings,
        predictors=predictors,
    )
    review = covariates.filter(["site"]).assign(**{"class": labels["class"]}).loc[in_review]
    inclusion_table = build_inclusion_table(
        records, labels, exclusions.reasons, blocks, ids["participant_id"], participant, target
    )
    column_records = [
        (item.name, *entry)
        for item, column_reasons in unused.items()
        for entry in column_reasons.items()
        if entry[1]
    ]
    if sides:
        cohort, unpaired = transform_hemispheres(cohort, records, included, settings.seed)
        column_records += unpaired
    excluded_columns = pd.DataFrame(column_records, columns=["table", "column", "left_out"])
    files = (*(source.table for source in tables), *records.files)
    inputs = tuple(dict.fromkeys(table.path for table in files if table.is_file))
    inferences = tuple(records.inferences)
    return Study(cohort, inclusion_table, excluded_columns, review, inputs, inferences)


def _read_covariates(
    records: JoinedVisits,
    settings: StudySettings,
    target: Target,
    defaults: tuple[str, ...],
    predictors: tuple[str, ...],
    is_categorical: dict[str, bool],
) -> pd.DataFrame:
    """Read the covariates. Raise InputError if one that an option names is unreadable."""
    target_name = get_target_name(records) or ""
    leave_out = get_covariate_name(settings.leave_out or "", records.named_columns)
    names = [get_covariate_name(name, records.named_columns) for name in settings.adjust or ()]
    names += filter(None, [leave_out, *predictors])
    for name in names:
        kind = "predictor" if name in predictors else "covariate"
        is_diagnosis = get_role(name) == LABEL and target.class_names
        if is_diagnosis or normalize_column_name(name) == normalize_column_name(target_name):
            raise UsageError(f"'{name}' is what is predicted, so it cannot be a {kind}.")
        if not records.find_columns(name):
            raise InputError(f"No table or sheet has the {kind} '{name}'. Add it with --labels.")
    names += defaults
    covariates = gather_covariates(records, names, is_categorical | {leave_out: True}, predictors)
    return covariates.drop(columns=target_name, errors="ignore")


def _select_longitudinal(
    records: JoinedVisits, covariates: pd.DataFrame, exclusions: ExclusionLog
) -> tuple[pd.Series, pd.DataFrame]:
    """Keep the participants who have two timed visits, and return the times and the covariates.

    A covariate that a visit lacks is taken from the participant's earliest visit that has it.
    """
    years = compute_elapsed_years(records, exclusions.get_included_index())
    if years.isna().all():
        raise InputError(TOO_FEW_LONGITUDINAL_MESSAGE)
    exclusions.exclude_where(years.isna(), "without two visits at known times")
    by_participant = covariates.loc[years.sort_values().index].groupby(records.ids["person"])
    return years, covariates.fillna(by_participant.transform("first"))


def _read_blocks(
    records: JoinedVisits, columns: dict[FeatureTable, list[str]], exclusions: ExclusionLog
) -> tuple[FeatureBlocks, pd.Index]:
    """Read each table's usable rows, and find the records with a scan that awaits a decision."""
    candidates = exclusions.get_included_index()
    qualities = [
        records.reindex_to_visits(table_index, get_qc_status(source))
        for table_index, source in enumerate(columns)
    ]
    for source, quality in zip(columns, qualities, strict=True):
        if source.path.name in (
            FEATURES,
            MEASURES,
            THICKNESS,
        ):  # Excluding a T1 excludes its visit.
            exclusions.exclude_where(quality.isin(_QUALITY_REASONS), quality.map(_QUALITY_REASONS))
    blocks = {}
    for source, rows, quality in zip(columns, records.row_numbers, qualities, strict=True):
        rows = rows[(quality.eq("") & exclusions.reasons.eq("")).loc[rows.index]]
        block = source.table.get_numbers(columns[source], pd.Index(rows)).set_axis(rows.index)
        blocks[source] = block.dropna(how="all")
    lacks_all = _count_modalities(records, blocks) == 0
    for quality in qualities:
        reasons = quality.map(_QUALITY_REASONS)
        exclusions.exclude_where(lacks_all & reasons.notna(), reasons)
    exclusions.exclude_where(lacks_all, "every feature is blank")
    is_in_review = pd.concat(qualities, axis=1).eq(REVIEW).any(axis=1)
    return blocks, candidates[is_in_review.loc[candidates]]


def _count_modalities(records: JoinedVisits, blocks: FeatureBlocks) -> pd.Series:
    index = records.ids.index
    return pd.Series(sum(index.isin(block.index) for block in blocks.values()), index=index)


def _check_groups(target: Target, y: pd.Series, exclusions: ExclusionLog) -> None:
    for name, members in target.get_group_masks(y.to_numpy()).items():
        if not members.any():
            reason_counts = format_value_counts(exclusions.reasons[exclusions.reasons.ne("")])
            raise InputError(f"No row of the class {name} is left. Left out: {reason_counts}.")
    if isinstance(target, ContinuousTarget) and y.nunique() == 1:
        raise InputError(f"{target.name} is {y.iloc[0]:g} in every row that is left.")


def _check_not_in_sample(records: JoinedVisits, included: pd.Index) -> None:
    """Raise InputError if a row holds z-scores from a normative model that was fitted to it."""
    for table_index, source in enumerate(records.tables):
        is_in_sample = records.reindex_to_visits(table_index, find_note(source, IN_SAMPLE_NOTE))
        if len(rows := included[is_in_sample.loc[included].eq(True)]):
            raise InputError(
                f"{source.path}: the z-scores of {format_count(len(rows), 'row')} "
                f"({format_list(records.ids.loc[rows, 'participant_id'], 3)}) come from a model "
                "that was fitted to them, which would exaggerate group differences. Score them "
                "again with the .folds file of `normative fit` beside the model, or score other "
                "controls."
            )


def _filter_blocks(
    records: JoinedVisits,
    blocks: FeatureBlocks,
    labels: pd.Series,
    target: Target,
    y: pd.Series,
    unused: dict[FeatureTable, dict[str, str]],
) -> FeatureBlocks:
    """Keep the study's rows and usable columns, and add the other columns to `unused`."""
    screened: FeatureBlocks = {}
    for source, block in blocks.items():
        block = block[block.index.isin(y.index)]
        block_y = y.loc[block.index].to_numpy()
        participants = records.ids.loc[block.index, "person"]
        groups = target.get_group_masks(block_y).values()
        min_class_size = min(participants[members].nunique() for members in groups)
        is_optional_table = source.from_directory and source.path.name != FEATURES and screened
        if is_optional_table and min_class_size < MIN_PET_CLASS_SIZE:
            log.warning(
                "%s is not used: it has %s of this study, and needs %d of each class.",
                *(source.path, format_count(participants.nunique(), "person"), MIN_PET_CLASS_SIZE),
            )
            unused[source] |= dict.fromkeys(block, "too few people")
            continue
        if len(block):
            keys = normalize_values(labels.loc[block.index])
            empty_columns = check_features(source.table, block, keys, target, block_y)
            unused[source] |= dict.fromkeys(empty_columns, "blank throughout a class")
            block = block.drop(columns=empty_columns)
        if block.empty:
            raise InputError(
                f"{source.path} has no usable features for the rows of this study. "
                "Name the other tables without it."
            )
        screened[source] = block
    return screened


def _build_cohort_ids(records: JoinedVisits) -> pd.DataFrame:
    """Return the id columns with one spelling for each participant, on which folds depend."""
    ids = records.ids[list(ID_COLUMNS)].dropna(axis=1, how="all")
    return ids.assign(participant_id=records.ids.groupby("person")["name"].transform("first"))
