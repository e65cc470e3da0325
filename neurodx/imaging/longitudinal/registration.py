"""Register a participant's visits to their own average (Reuter et al. 2012).

The average lies in the template's affine space. Each visit is registered to it in the same way, so
none is the reference. Only the visits marked in `is_included` contribute to it.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import linalg

from neurodx.imaging import template
from neurodx.imaging.filters import dilate_mask, smooth_volume
from neurodx.imaging.registration.affine import FixedImageLevel, refine_affine
from neurodx.imaging.registration.diffeomorphic import (
    RegistrationLevel,
    build_pyramid,
    register_deformable,
)
from neurodx.imaging.registration.transforms import resample_to_template_affine
from neurodx.imaging.resample import downsample_to_grid
from neurodx.imaging.volume import Array, Grid, Mask, Matrix, Volume

SPACING_MM, ANTIALIASING_SIGMA_MM = 2, 0.7
AFFINE_ROUNDS = 2
LEVELS = (
    RegistrationLevel(4, 8, gains=(0.4, 0.05)),
    RegistrationLevel(SPACING_MM, 8, step_sigma=2.0, field_sigma=0.6, gains=(0.25, 0.05)),
)
# The metric excludes this margin of the brain and of any missing data. The edge of a stripping mask
# differs between visits, and would be registered as if it were anatomy.
MARGIN_MM = 5


@cache
def get_grid() -> Grid:
    """Return the grid on which visits are compared."""
    return template.get_grid().scale_voxels(SPACING_MM)


@cache
def _get_brain_mask() -> Mask:
    return downsample_to_grid(template.load_cropped("brain_mask"), get_grid()).data > 0.5


def build_interior_mask(has_data: Mask | bool = True) -> Volume:
    """Return the brain where it `has_data`, on the grid of `get_grid`, without its margin."""
    return Volume(
        dilate_mask(_get_brain_mask() & has_data, SPACING_MM, -MARGIN_MM), get_grid().affine
    )


def apply_antialiasing(image: Volume) -> Volume:
    return smooth_volume(image, ANTIALIASING_SIGMA_MM)


def align_images(images: Iterable[Volume], affines: Iterable[Matrix]) -> Array:
    """Resample each visit's image to the grid of `get_grid`, and stack them."""
    pairs = zip(images, affines, strict=True)
    return np.array([resample_to_template_affine(*pair, get_grid()).data for pair in pairs])


def compute_similarities(contrasts: Sequence[Volume], affines: Sequence[Matrix]) -> Matrix:
    """Return the correlation of each pair of local-contrast images, visits x visits."""
    return np.atleast_2d(
        np.corrcoef(align_images(contrasts, affines)[:, build_interior_mask().data])
    )


def refine_affines(
    contrasts: Sequence[Volume], affines: Sequence[Matrix], is_included: Mask, interior: Volume
) -> list[Matrix]:
    """Refit each visit's transform from the template's space to the average of the visits."""
    for _ in range(AFFINE_ROUNDS):
        average = align_images(contrasts, affines)[is_included].mean(axis=0)
        target = FixedImageLevel.from_contrast(interior.with_data(average), interior)
        affines = [refine_affine(target, *pair)[0] for pair in zip(contrasts, affines, strict=True)]
    return list(affines)


def register_to_average(aligned: Array, is_included: Mask, interior: Volume) -> list[Volume]:
    """Return for each image the field u, in mm, for which the average at x + u(x) matches it at x.

    The fields of the included visits sum to zero, so the average has their mean shape.
    """
    average = build_pyramid(interior.with_data(aligned[is_included].mean(axis=0)), LEVELS)
    fields = np.array(
        [
            register_deformable(interior.with_data(image), average, LEVELS, interior).data
            for image in aligned
        ]
    )
    fields -= fields[is_included].mean(axis=0)
    return [interior.with_data(field) for field in fields]


def equalize_stretch(affines: Sequence[Matrix]) -> list[Matrix]:
    """Give all transforms the mean stretch of their polar decompositions, about the grid's centre.

    Visits that are resampled by the results are aligned rigidly, so a change of size shows.
    """
    centre = apply_affine(get_grid().affine, np.divide(get_grid().shape, 2))
    rotations, stretches = zip(*(linalg.polar(affine[:3, :3]) for affine in affines), strict=True)
    matrices = np.array(rotations) @ np.mean(stretches, axis=0)
    return [
        from_matvec(matrix, apply_affine(affine, centre) - matrix @ centre)
        for matrix, affine in zip(matrices, affines, strict=True)
    ]
