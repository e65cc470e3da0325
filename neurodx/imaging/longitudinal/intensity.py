"""Differential bias correction (Lewis and Fox 2004): match a visit's intensities to the average's.

A visit is modelled as a smooth gain times the average, plus one offset. Voxels of high gradient
have little weight, since a boundary that has moved changes their intensity too.
"""

from dataclasses import dataclass

import numpy as np

from neurodx.imaging.filters import apply_gaussian
from neurodx.imaging.preprocessing.brain_extraction import MAX_OUTPUT_INTENSITY
from neurodx.imaging.resample import resample_volume
from neurodx.imaging.volume import Array, Mask, Matrix, Volume

GAIN_SIGMA_MM = 5
# With white matter at 1, the gradient per mm at which a voxel's weight falls to a quarter.
GRADIENT_SCALE = 0.03
# The robust weight is 0.5 at this multiple of the median residual.
OUTLIER_MEDIANS, ITERATIONS = 4, 3
# The ridge penalty on the gain, relative to the mean weight. The gain tends to 1 without data.
RIDGE = 1e-3
GAIN_RANGE = (0.5, 2.0)


@dataclass(frozen=True)
class DifferentialBias:
    # In the template's affine space.
    gain: Volume
    offset: float

    def correct_brain(
        self, brain: Volume, template_to_native: Matrix, csf_level: float, mean_csf_level: float
    ) -> Volume:
        """Remove the bias from a stripped brain whose 0 is `csf_level`, and move 0 to the mean."""
        gain = resample_volume(self.gain.apply_affine(template_to_native), brain.grid, pad=False)
        values = brain.data * (1 - csf_level) + (csf_level - self.offset)
        values /= gain.data
        values -= mean_csf_level
        values *= (brain.data > 0) / np.float32(1 - mean_csf_level)
        return brain.with_data(values.clip(0, MAX_OUTPUT_INTENSITY))


def compute_homogeneity_weights(average: Volume, mask: Mask) -> Array:
    squared_gradient = sum(map(np.square, np.gradient(average.data, *average.grid.spacing_mm)))
    return (mask / (1 + squared_gradient / GRADIENT_SCALE**2) ** 2).astype(np.float32)


def estimate_differential_bias(image: Array, average: Volume, weights: Array) -> DifferentialBias:
    """Fit the model to a visit's `image` on the grid of `average`, by robust local regression."""
    sigma, expected = GAIN_SIGMA_MM / average.grid.spacing_mm, average.data
    difference, robust_weights, offset = image - expected, weights, 0.0
    for _ in range(ITERATIONS):
        weighted = robust_weights * expected
        squares = apply_gaussian(weighted * expected, sigma) + np.float32(RIDGE * weights.mean())
        # The local slopes on the average, of the difference and of a constant.
        slope = apply_gaussian(weighted * difference, sigma) / squares
        constant_slope = apply_gaussian(weighted, sigma) / squares
        residual, regressor = difference - slope * expected, 1 - constant_slope * expected
        offset = float(
            np.vdot(robust_weights * regressor, residual)
            / np.vdot(robust_weights * regressor, regressor)
        )
        residual -= offset * regressor
        scale = OUTLIER_MEDIANS * np.median(np.abs(residual[weights > weights.mean()])) + 1e-6
        robust_weights = weights / (1 + (residual / scale) ** 2)
    gain = 1 + slope - offset * constant_slope
    return DifferentialBias(average.with_data(gain.clip(*GAIN_RANGE)), offset)
