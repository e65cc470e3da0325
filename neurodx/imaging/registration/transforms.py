"""The transform between a scan and the template."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from numpy.typing import NDArray

from neurodx.imaging.resample import resample_labels, resample_volume
from neurodx.imaging.volume import Array, Box, Grid, Matrix, Volume

INVERSION_STEPS, SMALL_FIELD_INVERSION_STEPS = 12, 2


@dataclass(frozen=True)
class CompositeTransform:
    """The scan's point template_to_native @ x matches the template's x + field(x), in mm."""

    template_to_native: Matrix
    field: Volume

    def create_resampler(self, grid: Grid) -> TemplateResampler:
        aligned_grid = grid.apply_affine(np.linalg.inv(self.template_to_native))
        return TemplateResampler(
            aligned_grid, resample_volume(self.field, aligned_grid, pad=False).data
        )

    def compose_field(self, field: Volume) -> CompositeTransform:
        """Return the transform to the space into which `field` maps this transform's target."""
        first = resample_volume(self.field, field.grid, pad=False).data
        return CompositeTransform(
            self.template_to_native, field.with_data(first + _sample_field(field, first))
        )

    def warp_to_template(self, image: Volume, grid: Grid) -> Volume:
        """Resample a scan's image onto a template grid, if the field's gradient is small."""
        inverse = -self.field.data
        for _ in range(SMALL_FIELD_INVERSION_STEPS):
            inverse = -_sample_field(self.field, inverse)
        aligned = image.apply_affine(np.linalg.inv(self.template_to_native))
        to_voxels = np.linalg.inv(aligned.affine[:3, :3]).astype(np.float32)
        voxel_field = self.field.with_data(np.tensordot(to_voxels, inverse, 1))
        return resample_volume(aligned, grid, resample_volume(voxel_field, grid, pad=False).data)

    def invert_warp(self, template_mm: NDArray) -> NDArray:
        """Solve x + field(x) = `template_mm` for one point, by damped fixed-point iteration."""
        point = np.array(template_mm, float)
        for _ in range(INVERSION_STEPS):
            grid = Grid((1, 1, 1), from_matvec(np.eye(3), point))
            point += (
                template_mm - point - resample_volume(self.field, grid, pad=False).data.ravel()
            ) / 2
        return point


def _sample_field(field: Volume, displacement_mm: Array) -> Array:
    """Return field(x + displacement(x)) on the isotropic grid of `field`."""
    scale = 1 / field.grid.spacing_mm[0]
    return resample_volume(
        field, field.grid, displacement_mm, displacement_scale=scale, pad=False
    ).data


@dataclass(frozen=True)
class TemplateResampler:
    """A `CompositeTransform` evaluated at each voxel of one grid of the scan."""

    # That grid, mapped into template space by the affine alone.
    grid: Grid
    displacement_mm: Array

    def crop(self, box: Box) -> TemplateResampler:
        return TemplateResampler(
            self.grid.crop(box), np.ascontiguousarray(self.displacement_mm[:, *box])
        )

    def compute_template_mm(self, axis: int) -> Array:
        """Return the template coordinate along `axis` of each voxel."""
        *steps, start = self.grid.affine[axis]
        indices = np.indices(self.grid.shape, sparse=True)
        x, y, z = (np.float32(step * index) for step, index in zip(steps, indices, strict=True))
        return self.displacement_mm[axis] + (np.float32(start) + x + y) + z

    def warp_image(self, image: Volume) -> Array:
        """Warp one of the template's images, or a stack of them."""
        spacing_mm = image.grid.spacing_mm[0]
        return resample_volume(
            image, self.grid, self.displacement_mm, displacement_scale=1 / spacing_mm
        ).data

    def warp_labels(self, image: Volume) -> NDArray:
        """Warp one of the template's 1 mm label images."""
        return resample_labels(image, self.grid, self.displacement_mm)


def resample_to_template_affine(image: Volume, template_to_native: Matrix, grid: Grid) -> Volume:
    """Resample a scan's image onto a grid of the template by the affine alone."""
    return resample_volume(image.apply_affine(np.linalg.inv(template_to_native)), grid)
