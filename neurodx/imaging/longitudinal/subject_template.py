"""Build a participant's template from skull-stripped visits, and match each visit to it.

No visit is interpolated for measurement: each stays on its own grid, where its tissues are
segmented. Full-size images are loaded on demand, so that memory grows little with their number.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from neurodx.imaging import template
from neurodx.imaging.filters import apply_gaussian, dilate_mask
from neurodx.imaging.longitudinal import registration
from neurodx.imaging.longitudinal.intensity import (
    DifferentialBias,
    compute_homogeneity_weights,
    estimate_differential_bias,
)
from neurodx.imaging.registration.transforms import CompositeTransform
from neurodx.imaging.volume import Array, Mask, Matrix, Volume

# With white matter at 1, a darker voxel holds no data.
MIN_INTENSITY = 0.01
# An interpolated voxel has data if this much of its weight is on such voxels.
MIN_DATA_FRACTION = 0.99
# The bias is estimated where the average brain exceeds this, and this far from missing data.
MIN_BRAIN_INTENSITY, BIAS_MARGIN_MM = 0.02, 2
# The sigma that smooths the voxels outside a stripping mask, and the gain that makes it a weight.
EDGE_SIGMA_MM, EDGE_GAIN = 0.7, 2


@dataclass(frozen=True)
class Visit:
    # Returns "corrected", "brain" or "filled_brain", as brain extraction gave it.
    load_image: Callable[[str], Volume]
    # The local contrast of the corrected image.
    contrast: Volume
    template_to_native: Matrix
    csf_level: float


@dataclass(frozen=True)
class SubjectTemplate:
    # The mean stripped and filled brain, on the template's grid.
    brain: Volume
    # For skull-stripped scans, a weight that is 1 at and beyond the edge of any visit's mask.
    edge_weight: Array | None
    csf_level: float
    # For each visit.
    transforms: list[CompositeTransform]
    biases: list[DifferentialBias]

    def match_brain(self, index: int, visit: Visit) -> Volume:
        """Return the stripped brain of the visit at `index`, with the template's intensities."""
        transform = self.transforms[index]
        brain = self.biases[index].correct_brain(
            visit.load_image("brain"), transform.template_to_native, visit.csf_level, self.csf_level
        )
        if self.edge_weight is None:
            return brain
        # Where a stripping mask cuts, the mask and not the anatomy decides the intensity. There,
        # each visit's difference from the template is removed.
        difference = self.brain.data - transform.warp_to_template(brain, self.brain.grid).data
        correction = transform.create_resampler(brain.grid).warp_image(
            self.brain.with_data(difference * self.edge_weight)
        )
        return brain.with_data(np.maximum(brain.data + correction, 0))


def _load_data_mask(visit: Visit) -> Volume:
    """Return the voxels that were neither stripped nor defaced."""
    corrected = visit.load_image("corrected")
    return corrected.with_data(corrected.data > MIN_INTENSITY)


def build_subject_template(
    visits: Sequence[Visit], is_included: Mask, is_stripped: bool
) -> SubjectTemplate:
    """Register all `visits` to the average of those marked in `is_included`."""
    included = np.flatnonzero(is_included).tolist()
    affines = [visit.template_to_native for visit in visits]
    data_fractions = registration.align_images(
        (_load_data_mask(visits[n]) for n in included),
        (affines[n] for n in included),
    )
    has_data = data_fractions.min(axis=0) > MIN_DATA_FRACTION
    interior = registration.build_interior_mask(has_data)
    contrasts = [visit.contrast for visit in visits]
    affines = registration.refine_affines(contrasts, affines, is_included, interior)

    def load_smoothed(visit: Visit) -> Volume:
        return registration.apply_antialiasing(visit.load_image("corrected"))

    aligned = registration.align_images(map(load_smoothed, visits), affines)
    fields = registration.register_to_average(aligned, is_included, interior)
    transforms = list(map(CompositeTransform, affines, fields, strict=True))
    for image, visit, transform in zip(aligned, visits, transforms, strict=True):
        image[:] = transform.warp_to_template(load_smoothed(visit), interior.grid).data

    def iter_warped_images(load_image: Callable[[Visit], Volume]) -> Iterator[Array]:
        for n in included:
            yield transforms[n].warp_to_template(load_image(visits[n]), template.get_grid()).data

    total = reduce(np.add, iter_warped_images(lambda visit: visit.load_image("filled_brain")))
    brain, edge_weight = Volume(total / len(included), template.get_grid().affine), None
    if is_stripped:
        outside = reduce(np.minimum, iter_warped_images(_load_data_mask)) < MIN_DATA_FRACTION
        edge_weight = np.minimum(EDGE_GAIN * apply_gaussian(outside, EDGE_SIGMA_MM), 1)
    average = interior.with_data(aligned[is_included].mean(axis=0))
    is_brain = registration.align_images([brain], [np.eye(4)])[0] > MIN_BRAIN_INTENSITY
    weights = compute_homogeneity_weights(
        average, is_brain & dilate_mask(has_data, registration.SPACING_MM, -BIAS_MARGIN_MM)
    )
    return SubjectTemplate(
        brain,
        edge_weight,
        float(np.mean([visits[n].csf_level for n in included])),
        transforms,
        [estimate_differential_bias(image, average, weights) for image in aligned],
    )
