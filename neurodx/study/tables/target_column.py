"""A study's target, and each record's value of it."""

import pandas as pd

from neurodx.study.data.columns import get_covariate_name
from neurodx.study.data.target import ContinuousTarget, Target, create_class_target
from neurodx.study.tables.exclusions import ExclusionLog
from neurodx.study.tables.labels import (
    choose_classes,
    encode_labels,
    find_labels,
    is_continuous_target,
)
from neurodx.study.tables.linkage.visits import sort_visits
from neurodx.study.tables.records import JoinedVisits


def find_target(
    records: JoinedVisits,
    exclusions: ExclusionLog,
    classes: tuple[str, ...] | None,
    is_longitudinal: bool,
) -> tuple[Target, pd.DataFrame]:
    """Return the target, and the labels with each record's `y` and `class`."""
    name = get_target_name(records)
    numeric = classes is None and is_continuous_target(records, name)
    labels = find_labels(records, name, numeric)
    # Rates are related to the first visit's label, so a later visit is kept whatever its own is.
    # Otherwise the follow-up of those who decline fastest would end at their conversion.
    order = sort_visits(records, exclusions.get_included_index()) if is_longitudinal else None
    participant = records.ids["person"]
    if order is not None:
        by_participant = labels["value"].groupby(participant)
        is_constant = by_participant.transform("nunique").eq(1)
        first_values = by_participant.transform("first").where(is_constant)
        labels["value"] = _fill_later_visits(
            labels["value"].fillna(first_values), participant, order
        )
    exclusions.exclude_where(labels["value"].isna(), labels["reason"])
    if numeric and name:
        return ContinuousTarget(name), labels.assign(y=labels["value"], **{"class": None})
    included_labels = labels.loc[exclusions.get_included_index(), "value"]
    names = choose_classes(included_labels, classes, is_longitudinal)
    y = encode_labels(labels["value"], names)
    if order is not None:
        y = _fill_later_visits(y, participant, order)
    exclusions.exclude_where(y.isna(), "diagnosis is " + labels["value"].fillna("").astype(str))
    labels["y"], labels["class"] = y, y.map(dict(enumerate(names)))
    return create_class_target(names), labels


def get_target_name(records: JoinedVisits) -> str | None:
    column = records.settings.target
    return column and get_covariate_name(column, records.named_columns)


def _fill_later_visits(values: pd.Series, participant: pd.Series, order: pd.Index) -> pd.Series:
    """Forward-fill `values` within each participant, in the chronological `order`."""
    return values.fillna(values.loc[order].groupby(participant).ffill())
