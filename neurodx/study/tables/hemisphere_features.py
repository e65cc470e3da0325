"""The features of --hemispheres and --affected-side in a study's cohort."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from neurodx.errors import InputError, UsageError
from neurodx.features import Side
from neurodx.formatting import format_count, format_list
from neurodx.study.data.cohort import Cohort, Modality
from neurodx.study.data.dataset import Dataset
from neurodx.study.data.hemispheres import (
    HemisphereTransform,
    Pair,
    find_bilateral_pairs,
    list_pairs,
)
from neurodx.study.data.screening import find_usable_columns
from neurodx.study.settings import CohortSettings
from neurodx.study.tables.affected_side import assign_missing_sides, read_affected_sides
from neurodx.study.tables.exclusions import ExclusionLog, FeatureBlocks
from neurodx.study.tables.records import JoinedVisits
from neurodx.study.tables.schema.modalities import group_tables

# The table, the name and the reason of each.
type DroppedColumns = list[tuple[str, str, str]]
_PAIR_ADVICE = "A pair is two columns of one table, such as Left-Putamen and Right-Putamen."


def get_output_sides(options: CohortSettings) -> tuple[Side, ...]:
    """Return the features that replace each pair, or () if left and right are kept."""
    if not options.affected_side:
        sides: dict[str, tuple[Side, ...]] = {
            "mean": ("bilateral",),
            "asymmetry": ("left - right",),
        }
        return sides.get(options.hemispheres, ())
    if options.hemispheres == "mean":
        raise UsageError("--affected-side has no effect on --hemispheres mean. Give only one.")
    if options.hemispheres == "asymmetry":
        return ("contralateral - ipsilateral",)
    return "contralateral", "ipsilateral"


def exclude_unpaired_rows(blocks: FeatureBlocks, exclusions: ExclusionLog) -> None:
    """Exclude the records that have no modality with a complete pair, or with no pairs at all."""
    is_asymmetry = exclusions.records.settings.hemispheres == "asymmetry"
    is_usable = pd.Series(False, exclusions.reasons.index)
    for group in group_tables({source: list(block) for source, block in blocks.items()}).values():
        values = pd.concat([blocks[source][names] for source, names in group.items()], axis=1)
        pairs = find_bilateral_pairs(list(values))
        totals = np.abs(values.to_numpy()[:, pairs]).sum(axis=2)
        # An asymmetry index is undefined if both sides are 0.
        has_pair = (totals > 0 if is_asymmetry else totals >= 0).any(axis=1)
        is_usable[values.index[has_pair | (len(pairs) == 0)]] = True
    exclusions.exclude_where(~is_usable, "no feature has both hemispheres")


def transform_hemispheres(
    cohort: Cohort, records: JoinedVisits, included: pd.Index, seed: int
) -> tuple[Cohort, DroppedColumns]:
    """Return `cohort` with its pairs replaced, and the columns that were dropped.

    `included` are the records of its rows. The target is not used.
    """
    sides = get_output_sides(records.settings)
    sources, pairs = cohort.modalities, _find_pairs(cohort)
    dropped: DroppedColumns = []
    if records.settings.hemispheres == "asymmetry":
        sources, pairs, dropped = _select_asymmetry_sources(cohort, pairs)
    transform, is_right = HemisphereTransform(sources, pairs, sides, seed=seed), None
    if column := records.settings.affected_side:
        if not records.find_columns(column):
            raise InputError(
                f"--affected-side names '{column}', which no table or sheet has. "
                "Add it with --labels."
            )
        # Ids that share a scan are one participant, with one side.
        keys = records.ids.loc[included, "person"].groupby(cohort.participant).transform("min")
        known = read_affected_sides(records, keys)
        if not len(by_participant := known.groupby(keys).first().dropna()):
            raise InputError(f"--affected-side: no participant is left or right in '{column}'.")
        asymmetry = pd.DataFrame(transform.compute_asymmetry(cohort.features))
        normal = asymmetry.groupby(cohort.participant).mean().mean().fillna(0)
        transform = replace(
            transform,
            pairs=tuple(replace(pair, normal_asymmetry=normal[n]) for n, pair in enumerate(pairs)),
            right_proportion=float(by_participant.mean()),
        )
        is_right = assign_missing_sides(known, keys, by_participant.mean(), seed)
        right_count, missing_count = int(by_participant.sum()), keys[known.isna()].nunique()
        records.record_inference(
            f"Affected side ('{column}'): right in {right_count:,}, left in "
            f"{len(by_participant) - right_count:,}, and assigned at random in {missing_count:,}."
        )
    names = Counter(name for modality in transform.modalities for name in modality.features)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(
            f"Pairing the hemispheres gives two features the name {format_list(repeated)}. "
            "Exclude one with --features."
        )
    records.record_inference(
        f"Hemispheres: {format_count(len(pairs), 'pair')} of left and right columns, used as "
        f"{' and '.join(sides)}."
    )
    features = transform.transform(cohort.features, is_right)
    cohort = replace(cohort, features=features, modalities=transform.modalities)
    return replace(cohort, hemispheres=transform), dropped


def _find_pairs(cohort: Cohort) -> tuple[Pair, ...]:
    minimum = cohort.features.min()
    kinds = {name: item.kind for name, item in zip(cohort.features, cohort.measures, strict=True)}

    def can_be_negative(name: str) -> bool:
        return kinds[name] == "deviation" or (kinds[name] == "number" and minimum[name] < 0)

    if not (pairs := [pair for modality in cohort.modalities for pair in list_pairs(modality)]):
        raise InputError(
            "--hemispheres and --affected-side need pairs of left and right features, and there "
            f"is none among {format_list(cohort.features, 4)}. {_PAIR_ADVICE}"
        )
    return tuple(
        replace(pair, is_relative=not (can_be_negative(pair.left) or can_be_negative(pair.right)))
        for pair in pairs
    )


def _select_asymmetry_sources(
    cohort: Cohort, pairs: tuple[Pair, ...]
) -> tuple[tuple[Modality, ...], tuple[Pair, ...], DroppedColumns]:
    """Drop the unpaired features, and the pairs whose asymmetry index would be noise."""
    usable = set(cohort.features.columns[find_usable_columns(Dataset.from_cohort(cohort))])
    reasons = dict.fromkeys(cohort.features, "without a pair in the other hemisphere")
    for pair in pairs:
        reason = "" if {pair.left, pair.right} <= usable else "constant or nearly empty on a side"
        reasons |= {pair.left: reason, pair.right: reason}
    sources, dropped = [], []
    for item in cohort.modalities:
        dropped += [(item.name, name, reasons[name]) for name in item.features if reasons[name]]
        inputs = zip(item.features, item.measures, strict=True)
        if not (kept := {name: measure for name, measure in inputs if not reasons[name]}):
            raise InputError(
                f"{item.name} has no usable pair for --hemispheres asymmetry. {_PAIR_ADVICE} "
                "Exclude its columns with --features."
            )
        sources.append(replace(item, features=tuple(kept), measures=tuple(kept.values())))
    return tuple(sources), tuple(pair for pair in pairs if not reasons[pair.left]), dropped
