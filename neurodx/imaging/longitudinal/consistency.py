"""Check that a participant's visits show one person under one protocol, and select the template's.

Each check compares every pair of visits, so that none is the reference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurodx.derivatives import FAILED, OK, REVIEW
from neurodx.formatting import format_list
from neurodx.imaging.volume import Mask, Matrix

# Two people's local contrasts correlate below the first, and copies of one image above the second.
MIN_SIMILARITY, MAX_SIMILARITY = 0.65, 0.9995
# The largest relative differences within one protocol.
VOXEL_TOLERANCE, CONTRAST_TOLERANCE = 0.02, 0.12
# The FWHM of the additional blur that would turn one visit into another.
BLUR_TOLERANCE_MM = 0.9


@dataclass(frozen=True)
class Acquisition:
    """What is known about a visit before it is compared with the others."""

    # The scan's own QC status. FAILED is a user's decision.
    status: str
    # By name, such as "scanner". An unknown value is omitted.
    protocol: dict[str, str]
    spacing_mm: tuple[float, ...]
    is_stripped: bool
    # 1 less the ratio of GM to WM.
    contrast: float
    blur_mm: float


@dataclass(frozen=True)
class VisitCheck:
    # FAILED if the visit is not measured, REVIEW if its change is confounded.
    status: str
    reason: str
    # The median correlation with the participant's other visits.
    similarity: float
    in_template: bool


def find_majority(is_match: NDArray[np.bool_], is_voter: Mask) -> Mask:
    """Mark the visits that match the voter with the most matches. With a tie, none is marked."""
    groups = is_match[is_voter]
    counts = groups[:, is_voter].sum(axis=1)
    largest = groups[counts == counts.max()]
    return largest.any(axis=0) & largest.all(axis=0)[is_voter].any()


def check_visits(visits: Sequence[Acquisition], similarities: Matrix) -> list[VisitCheck]:
    """Check each visit. The template takes those that pass, or else the best available."""
    statuses = np.array([visit.status for visit in visits])
    is_match = similarities >= MIN_SIMILARITY
    is_voter = _prefer_visits(np.ones(len(visits), bool), statuses != FAILED)
    # A badly degraded visit matches no other, and must not tie with a good one.
    if not (is_same_participant := find_majority(is_match, is_voter)).any():
        is_same_participant = find_majority(is_match, _prefer_visits(is_voter, statuses == OK))
    is_candidate = _prefer_visits(is_same_participant, statuses != FAILED, statuses == OK)
    changes = _describe_protocol_changes(visits, is_candidate)
    in_template = _prefer_visits(is_candidate, np.array([not change for change in changes]))
    checks = []
    for index, change in enumerate(changes):
        is_other = np.arange(len(visits)) != index
        similarity = float(
            np.median(similarities[index, _prefer_visits(is_other, is_same_participant)])
        )
        status, reason = OK, ""
        if not is_same_participant[index]:
            status = FAILED
            reason = (
                f"may be another person (similarity {similarity:.2f}, under "
                f"{MIN_SIMILARITY}), and is left out"
            )
        elif (similarities[index, is_other & is_candidate] > MAX_SIMILARITY).any():
            status, reason = REVIEW, "is a copy of another visit's image"
        elif change:
            status, reason = REVIEW, f"differs from other visits in {format_list(change, 8)}"
        checks.append(VisitCheck(status, reason, similarity, bool(in_template[index])))
    return checks


def _prefer_visits(selected: Mask, *preferences: Mask) -> Mask:
    """Restrict `selected` by each preference in turn, unless that would leave no visit."""
    for preference in preferences:
        selected = selected & preference if (selected & preference).any() else selected
    return selected


def _describe_protocol_changes(visits: Sequence[Acquisition], is_voter: Mask) -> list[list[str]]:
    """Return for each visit the properties in which it differs from the majority."""
    changes: list[list[str]] = [[] for _ in visits]

    def compare_values(
        name: str, values: list[Any], is_close: Callable[[Any, Any], Any], describe: Any = str
    ) -> None:
        known = [index for index, value in enumerate(values) if value is not None]
        if is_voter[known].any():
            is_match = np.array([[is_close(values[i], values[j]) for j in known] for i in known])
            for index in np.compress(~find_majority(is_match, is_voter[known]), known):
                changes[index].append(f"{name} ({describe(values[index])})")

    for name in sorted({name for visit in visits for name in visit.protocol}):
        compare_values(
            name.replace("_", " "),
            [visit.protocol.get(name) for visit in visits],
            lambda first, second: first.casefold() == second.casefold(),
        )
    compare_values(
        "voxel size",
        [np.sort(visit.spacing_mm) for visit in visits],
        lambda first, second: np.abs(np.log(first / second)).max() <= VOXEL_TOLERANCE,
        lambda sides: " x ".join(f"{side:.3g}" for side in sides) + " mm",
    )
    compare_values(
        "skull stripping",
        ["stripped" if visit.is_stripped else "whole head" for visit in visits],
        str.__eq__,
    )
    compare_values(
        "GM-WM contrast",
        [visit.contrast for visit in visits],
        lambda first, second: abs(np.log(first / second)) <= CONTRAST_TOLERANCE,
        "{:.2f}".format,
    )
    compare_values(
        "blur",
        [visit.blur_mm for visit in visits],
        lambda first, second: abs(first**2 - second**2) <= BLUR_TOLERANCE_MM**2,
        "{:.1f} mm".format,
    )
    return changes
