"""Assemble the data of the review page from the scan statuses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median

from neurodx.derivatives import OK, OVERLAY, PENDING, PET, SERIES, T1, UNDERLAY
from neurodx.imaging.pet import limits as pet_limits
from neurodx.imaging.quality import thresholds as t1_limits
from neurodx.reports.cohort import MetricDisplay, ScanEntry, render_cohort_page
from neurodx.workflows.store.directory import build_output_path
from neurodx.workflows.store.manifest import PipelineSpecification
from neurodx.workflows.store.outliers import (
    VolumeOutlier,
    find_volume_outliers,
)
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus
from neurodx.workflows.store.series import format_frame_suffix, get_visit_label
from neurodx.workflows.store.status_messages import group_by_cause

# The volumes whose range over a series is shown, as sums of columns of measures.tsv.
SERIES_VOLUMES = {
    "brain": ("total_gm", "total_wm"),
    "cortex": ("cortex_gm",),
    "hippocampi": ("Hippocampus_L", "Hippocampus_R"),
    "ventricles": ("Lateral_Ventricle_L", "Lateral_Ventricle_R"),
}
SERIES_DISPLAYS = {"similarity": MetricDisplay("Lowest similarity", None, None)} | {
    name: MetricDisplay(f"Range of {name} (%)", None, None) for name in SERIES_VOLUMES
}


def render_review_page(
    summary: RunSummary,
    specification: PipelineSpecification,
    tables: Sequence[str],
    methods: tuple[str, list[str]] | None,
    visit_years: Mapping[str, float],
) -> str:
    measured = [outcome for outcome in summary.outcomes if outcome.is_measured]
    t1s = [outcome for outcome in measured if outcome.scan.modality == T1]
    outliers, excesses = find_volume_outliers(t1s, specification), _compute_excess_severities(t1s)
    failures = [
        [(item.scan.source, item.reason, _get_image_path(item, OVERLAY)) for item in group]
        for group in group_by_cause(summary.failed)
    ]
    return render_cohort_page(
        [
            _build_scan_entry(
                outcome, outliers.get(outcome.scan.scan_id), excesses.get(outcome.scan.scan_id)
            )
            for outcome in measured
        ]
        + [
            _build_series_entry(series, visit_years)
            for series in summary.series
            if series.is_measured
        ],
        displays={
            T1: _build_t1_displays(specification),
            PET: _build_pet_displays(),
            SERIES: SERIES_DISPLAYS,
        },
        failures=failures,
        pending=[outcome.scan.scan_id for outcome in summary.filter_by_status(PENDING)],
        skipped=len(summary.skipped),
        tables=tables,
        methods=methods,
        provenance=specification.provenance,
    )


def _compute_excess_severities(t1s: Sequence[ScanStatus]) -> dict[str, float]:
    """Return each scan's maximum QC severity in excess of the cohort median, by scan id.

    A property of the whole cohort, such as its voxel size, then has no effect on the ordering.
    """
    excesses: dict[str, float] = {}
    for threshold in t1_limits.QC_THRESHOLDS:
        severities = {
            outcome.scan.scan_id: threshold.compute_severity(value)
            for outcome in t1s
            if math.isfinite(value := outcome.qc_metrics.get(threshold.metric, math.nan))
        }
        baseline = max(median(severities.values() or [0]), 0)
        for scan_id, severity in severities.items():
            excesses[scan_id] = max(severity - baseline, excesses.get(scan_id, -math.inf))
    return excesses


def _build_scan_entry(
    outcome: ScanStatus, outlier: VolumeOutlier | None, excess_severity: float | None
) -> ScanEntry:
    scan, distance = outcome.scan, outlier.severity if outlier else 0
    severity = outcome.result.qc_severity if outcome.result else 0.0
    if outcome.status == OK and excess_severity is not None:
        severity = excess_severity
    return ScanEntry(
        scan_id=scan.scan_id,
        modality=scan.modality,
        source=scan.source,
        status=outcome.status,
        reason=outcome.reason,
        qc_severity=max(severity, distance) if math.isfinite(severity) else 1e9,
        qc_metrics=outcome.qc_metrics,
        metadata=scan.metadata | ({"T1": outcome.t1.scan_id} if outcome.t1 else {}),
        overlay=_get_image_path(outcome, OVERLAY),
        underlay=_get_image_path(outcome, UNDERLAY),
        outlier_description=_describe_outlier(outlier) if outlier else "",
        is_outlier=distance >= 1,
        checksum=outcome.checksum,
        decision=outcome.decision,
        is_stale=outcome.is_stale,
    )


def _build_series_entry(series: ScanStatus, years: Mapping[str, float]) -> ScanEntry:
    frames = []
    scans = [visit.scan for visit in series.dependencies]
    for scan in sorted(scans, key=lambda scan: years.get(scan.scan_id, math.nan)):
        time = years.get(scan.scan_id, math.nan)
        caption = get_visit_label(scan) + (f", {time:.2f} years" if math.isfinite(time) else "")
        caption += "" if series.visits[scan.scan_id]["in_template"] else ", not in the template"
        frames.append((_get_image_path(series, format_frame_suffix(scan)), caption))
    metrics = {"similarity": min(visit["similarity"] for visit in series.visits.values())}
    measured = [visit["values"] for visit in series.visits.values() if "values" in visit]
    for name, columns in SERIES_VOLUMES.items():
        volumes = [sum(values[column] for column in columns) for values in measured]
        metrics[name] = 100 * (max(volumes) - min(volumes)) / (fmean(volumes) or math.nan)
    return replace(
        _build_scan_entry(series, None, None),
        qc_severity=1 - metrics["similarity"],
        qc_metrics=metrics,
        frames=frames,
    )


def _describe_outlier(outlier: VolumeOutlier) -> str:
    side = "above" if outlier.z > 0 else "below"
    caveat = "" if outlier.is_age_adjusted else "; age is unknown, and not adjusted for"
    return (
        f"{outlier.name} is {abs(outlier.percent):.0f}% {side} the expected "
        f"({outlier.z:+.1f} SD{caveat})"
    )


def _get_image_path(outcome: ScanStatus, suffix: str) -> str:
    name = build_output_path(outcome.scan, suffix)
    return name if name in outcome.files else ""


def _build_t1_displays(specification: PipelineSpecification) -> dict[str, MetricDisplay]:
    # The current thresholds do not apply to the scans of an earlier algorithm version.
    thresholds = t1_limits.QC_THRESHOLDS if specification.has_current_algorithm else ()
    lower = {item.metric: item.limit for item in thresholds if item.limit < item.typical_value}
    upper = {item.metric: item.limit for item in thresholds if item.limit > item.typical_value}
    return {
        name: MetricDisplay(label, lower.get(name), upper.get(name))
        for name, label in t1_limits.METRIC_LABELS.items()
    }


def _build_pet_displays() -> dict[str, MetricDisplay]:
    return {
        "detail_fit": MetricDisplay("Fit to the T1's detail", pet_limits.MIN_DETAIL_FIT, None),
        "mirrored_fit": MetricDisplay("The same, mirrored", None, None),
        "halves_apart_mm": MetricDisplay("Halves apart (mm)", None, pet_limits.MAX_SPLIT_HALF_MM),
        "motion_mm": MetricDisplay("Motion (mm)", None, pet_limits.MAX_MOTION_MM),
        "unaligned_counts": MetricDisplay(
            "Counts not aligned", None, pet_limits.MAX_UNALIGNED_COUNTS
        ),
        "reference_in_view": MetricDisplay("Reference in view", pet_limits.MIN_FOV_FRACTION, None),
    }
