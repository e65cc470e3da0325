"""Grouping of a study's tables into modalities, and matching of a model's to new tables."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations

from neurodx.errors import InputError
from neurodx.features import Measure
from neurodx.formatting import format_list
from neurodx.study.data.cohort import Modality
from neurodx.study.data.columns import get_current_key, normalize_column_name
from neurodx.study.tables.feature_columns import matches_patterns
from neurodx.study.tables.feature_tables import (
    FeatureTable,
    describe_provenance_mismatch,
    get_provenance_advice,
)
from neurodx.study.tables.schema.measures import is_freesurfer

log = logging.getLogger("neurodx")
FREESURFER = "freesurfer"
# The provenance key of a table of z-scores, whose value identifies the normative model.
NORMATIVE_KEY = "normative_model"
# Two tables of one study may differ in these.
_PER_TABLE_KEYS = ("tracer", "reference", "pet_algorithm", "labels", NORMATIVE_KEY)


def select_feature_columns(
    unused: dict[FeatureTable, dict[str, str]], patterns: Sequence[str]
) -> dict[FeatureTable, list[str]]:
    """Return each table's feature columns, omitting a table in which `patterns` select none."""
    columns = {
        source: [name for name in column_reasons if not column_reasons[name]]
        for source, column_reasons in unused.items()
    }
    all_features, first = [name for names in columns.values() for name in names], next(iter(unused))
    for pattern in patterns:
        is_matched = any(matches_patterns(name, [pattern]) for name in all_features)
        if not (is_matched or pattern.startswith("!")):
            excluded = [
                f"{name} ({reason})"
                for reasons in unused.values()
                for name, reason in reasons.items()
                if matches_patterns(name, [pattern])
            ]
            hint = f"The columns of {first.path} are {format_list(first.table.cells.columns, 12)}"
            if excluded:
                hint = f"These columns are not features: {format_list(excluded)}"
            raise InputError(f"--features {pattern} matches no feature. {hint}.")
    for source in [source for source in unused if not columns[source]]:
        if not patterns or not all_features:
            raise InputError(
                f"{source.path} has no features: no column of numbers is left besides ids, labels "
                "and covariates. If it is a label sheet, give it with --labels."
            )
        log.info("%s is not used: --features leaves none of its columns.", source.path)
        del columns[source]
    for source_a, source_b in combinations(columns, 2):
        same_columns = _normalize_names(columns[source_a]) == _normalize_names(columns[source_b])
        _check_distinct(source_a, source_b, same_columns)
    return columns


def group_tables(
    columns: dict[FeatureTable, list[str]],
) -> dict[str, dict[FeatureTable, list[str]]]:
    """Return the tables of each modality: one each, except that FreeSurfer's form one together.

    The totals that several FreeSurfer tables repeat are kept once.
    """
    parts: dict[FeatureTable, list[str]] = {}
    for source in filter(is_freesurfer, columns):
        seen = _normalize_names([name for names in parts.values() for name in names])
        new = [name for name in columns[source] if normalize_column_name(name) not in seen]
        if 2 * len(new) > len(columns[source]):
            parts[source] = new
    groups: dict[str, dict[FeatureTable, list[str]]] = {}
    for source, names in columns.items():
        if source in parts and len(parts) > 1:
            groups[FREESURFER] = parts
        else:
            groups[source.name] = {source: names}
    return groups


def build_modalities(
    groups: dict[str, dict[FeatureTable, list[str]]],
    measures: dict[FeatureTable, dict[str, Measure]],
) -> tuple[Modality, ...]:
    """Return a Modality for each group. A column name in several of them becomes `table:name`."""
    features = {name: list(chain(*parts.values())) for name, parts in groups.items()}
    name_counts = Counter(key for names in features.values() for key in _normalize_names(names))
    return tuple(
        Modality(
            name,
            tuple(
                f"{name}:{n}" if name_counts[normalize_column_name(n)] > 1 else n
                for n in features[name]
            ),
            next(iter(parts)).provenance,
            tuple(measures[source][n] for source, names in parts.items() for n in names),
        )
        for name, parts in groups.items()
    )


def match_modalities(
    modalities: Sequence[Modality], tables: Sequence[FeatureTable]
) -> dict[FeatureTable, dict[str, str]]:
    """Return, for each table that is used, its column for each of the model's features."""
    matches: dict[FeatureTable, dict[str, str]] = {}
    freesurfer = list(filter(is_freesurfer, tables))
    for modality in modalities:
        candidates = [source for source in tables if not _find_missing_features(modality, source)]
        if any(_has_same_columns(modality, other) for other in modalities):
            candidates = [source for source in candidates if source.name == modality.name]
        if len(candidates) > 1:
            raise InputError(
                f"{candidates[0].path} and {candidates[1].path} both hold the features of "
                f"'{modality.name}'. Predict on one at a time, or put their rows in one table."
            )
        is_split = modality.name == FREESURFER and not candidates
        if is_split and not _find_missing_features(modality, *freesurfer):
            candidates = freesurfer
        for source in candidates:
            _check_provenance(modality, source)
        for feature, name in zip(modality.features, get_unprefixed_names(modality), strict=True):
            for source in [table for table in candidates if table.table.find_column(name)][:1]:
                matches.setdefault(source, {})[feature] = source.table.find_column(name) or name
    for source in tables:
        if source not in matches and source.from_directory and matches:
            log.info("%s is not used: the model was not trained on its columns.", source.path)
        elif source not in matches:
            parts = freesurfer if source in freesurfer else [source]
            raise _build_mismatch_error(modalities, source, parts)
    return {source: matches[source] for source in tables if source in matches}


def has_both_versions(modality: Modality) -> bool:
    """Return whether a column that FreeSurfer renamed is a feature under both of its names."""
    current_keys = set(map(get_current_key, modality.features))
    return len(current_keys) < len(_normalize_names(modality.features))


def _normalize_names(names: Sequence[str]) -> set[str]:
    return set(map(normalize_column_name, names))


def get_unprefixed_names(modality: Modality) -> list[str]:
    return [name.removeprefix(f"{modality.name}:") for name in modality.features]


def _find_missing_features(modality: Modality, *sources: FeatureTable) -> list[str]:
    get_key = normalize_column_name if has_both_versions(modality) else get_current_key
    keys = {get_key(name) for source in sources for name in source.table.cells.columns}
    return [name for name in get_unprefixed_names(modality) if get_key(name) not in keys]


def _has_same_columns(modality: Modality, other: Modality) -> bool:
    """Return whether `other` is another modality that has all the columns of `modality`."""
    return modality is not other and _normalize_names(
        get_unprefixed_names(modality)
    ) <= _normalize_names(get_unprefixed_names(other))


def _check_distinct(source: FeatureTable, other: FeatureTable, same_columns: bool) -> None:
    shared = {key: value for key, value in source.provenance.items() if key not in _PER_TABLE_KEYS}
    if difference := describe_provenance_mismatch(shared, other.provenance):
        advice = get_provenance_advice(source.provenance, other.provenance)
        raise InputError(
            f"{source.path} and {other.path} differ in provenance ({difference}), so their "
            f"features are not comparable. {advice}"
        )
    provenance = source.provenance or other.provenance
    if same_columns and (provenance or not source.ids["person"].isin(other.ids["person"]).any()):
        raise InputError(
            f"{source.path} and {other.path} have the same features, but each table is one "
            "modality. To pool two cohorts, concatenate their rows or preprocess them together."
        )


def _check_provenance(modality: Modality, source: FeatureTable) -> None:
    actual, expected = (item.provenance.get(NORMATIVE_KEY) for item in (source, modality))
    if source.provenance and actual != expected:
        actual, expected = (
            f"z-scores of the normative model {key}" if key else "measurements"
            for key in (actual, expected)
        )
        raise InputError(f"{source.path} holds {actual}, but the model takes {expected}.")
    if difference := describe_provenance_mismatch(source.provenance, modality.provenance):
        raise InputError(
            f"{source.path} differs in provenance from the model's features ({difference}). "
            f"{get_provenance_advice(source.provenance, modality.provenance)}"
        )
    if modality.provenance and not source.provenance:
        description = ", ".join(f"{key} {value}" for key, value in modality.provenance.items())
        sidecar = f"{source.path.stem}.json beside it" if source.table.is_file else "provenance"
        log.warning(
            "%s has no %s, so it cannot be checked against the provenance of the model's "
            "features (%s).",
            *(source.path, sidecar, description),
        )


def _build_mismatch_error(
    modalities: Sequence[Modality], source: FeatureTable, parts: list[FeatureTable]
) -> InputError:
    nearest = min(
        modalities,
        key=lambda modality: len(_find_missing_features(modality, *parts)) / len(modality.features),
    )
    if missing := _find_missing_features(nearest, *parts):
        return InputError(
            f"{source.path} lacks {len(missing):,} of the {len(nearest.features):,} features that "
            f"the model takes from '{nearest.name}': {format_list(missing)}. Add those columns."
        )
    action = "Name the file" if source.table.is_file else "Set its attrs['name']"
    return InputError(
        f"The columns of {source.path} match several of the model's tables. {action} as in "
        f"training: {format_list(modality.name for modality in modalities)}."
    )
