"""The QC review page of a cohort: one scan at a time, in descending order of severity."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neurodx import derivatives
from neurodx.derivatives import OK, REVIEW
from neurodx.reports.colours import build_colour_key
from neurodx.reports.page import render_page

# The cohort's range is drawn between the outer quantiles. The tooltip adds the median.
QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class ScanEntry:
    """A measured scan, or a series of them."""

    scan_id: str
    modality: str
    source: str
    status: str
    reason: str
    # Higher is worse.
    qc_severity: float
    qc_metrics: Mapping[str, float]
    metadata: Mapping[str, str]
    # The image path, relative to the page. Images are linked, and loaded on demand.
    overlay: str
    # The path of the image without contours. Empty if there is none.
    underlay: str
    # The scan's most extreme volume relative to the cohort, and whether it exceeds the threshold.
    outlier_description: str = ""
    is_outlier: bool = False
    checksum: str = ""
    decision: str = ""
    is_stale: bool = False
    # For a series: the image path and the caption of each visit, in order of time.
    frames: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class MetricDisplay:
    """The display label of a QC metric, and the thresholds outside which a scan needs review."""

    label: str
    low: float | None
    high: float | None


def render_cohort_page(
    entries: Sequence[ScanEntry],
    *,
    displays: Mapping[str, Mapping[str, MetricDisplay]],
    tables: Sequence[str],
    **context: Any,
) -> str:
    """Render cohort.html with `context`. `displays` is keyed by modality, then by metric."""
    scales = {
        modality: _compute_metric_scales(entries, modality, by_name)
        for modality, by_name in displays.items()
    }
    worst_first = sorted(
        entries,
        key=lambda entry: (
            entry.status == OK,
            not entry.is_outlier,
            bool(entry.frames),
            -entry.qc_severity,
        ),
    )
    scans = [entry for entry in entries if not entry.frames]
    data = {
        "scans": [_serialize_entry(entry, scales[entry.modality]) for entry in worst_first],
        "scales": {modality: list(by_name.values()) for modality, by_name in scales.items()},
    }
    return render_page(
        "cohort.html",
        data=data,
        counts={status: sum(entry.status == status for entry in scans) for status in (OK, REVIEW)},
        series=[entry for entry in entries if entry.frames],
        outlier_count=sum(entry.is_outlier and entry.status == OK for entry in entries),
        has_pet=any(entry.modality == derivatives.PET for entry in entries),
        tables=[*tables, derivatives.SCANS],
        names=derivatives,
        colour_key=build_colour_key(),
        **context,
    )


def _compute_metric_scales(
    entries: Sequence[ScanEntry], modality: str, displays: Mapping[str, MetricDisplay]
) -> dict[str, Any]:
    scales = {}
    for name, display in displays.items():
        metric_values = (
            entry.qc_metrics.get(name, math.nan) for entry in entries if entry.modality == modality
        )
        if values := sorted(filter(math.isfinite, metric_values)):
            quantiles = [values[round(quantile * (len(values) - 1))] for quantile in QUANTILES]
            scales[name] = vars(display) | {"quantiles": quantiles}
    return scales


def _serialize_entry(entry: ScanEntry, names: Mapping[str, Any]) -> dict[str, Any]:
    values = (entry.qc_metrics.get(name, math.nan) for name in names)
    return vars(entry) | {
        "qc_metrics": [value if math.isfinite(value) else None for value in values],
        "metadata": " · ".join(
            f"{name.replace('_', ' ')} {text}" for name, text in entry.metadata.items()
        ),
    }
