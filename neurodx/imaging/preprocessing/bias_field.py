"""Joint estimation of the bias field and the tissue intensities.

Partial volume would bias each tissue's mean towards the others'. Each voxel is therefore weighted
by its inverse gradient magnitude and by its proximity to a tissue's current intensity. The priors
only select the samples. The field is initialised from the local maxima of white matter, which
atrophy does not affect.
"""

from dataclasses import dataclass

import numpy as np

from neurodx.imaging import template
from neurodx.imaging.filters import apply_gaussian, compute_local_maximum, smooth_volume
from neurodx.imaging.preprocessing.splines import SplineField
from neurodx.imaging.registration.transforms import CompositeTransform
from neurodx.imaging.volume import Array, Grid, Volume

ODD = slice(1, -1, 2)
COARSE_ITERATIONS, FINE_ITERATIONS = 2, 6
# The radius, in samples, within which white matter is the brightest tissue; and the tolerance below
# that maximum, relative to the maximum at initialisation and to the GM-WM contrast afterwards.
PEAK_SAMPLES, PEAK_WIDTH, PEAK_GAP_FRACTION = 3, 0.06, 0.22
# The minimum WM prior of a local maximum.
MIN_PEAK_WM_PRIOR = 0.1
# The scale of the robust weight, for log residuals from the initial field.
OUTLIER_SCALE = 0.1
# The intensity window of cortex: its minimum relative distances from CSF and from WM, and the width
# of its ramp. It must exclude the wide sulci of an atrophic brain.
GM_CSF_MARGIN, GM_WM_MARGIN, GM_RAMP = 0.68, 0.4, 0.2
# Relative to the GM-WM contrast: the gradient per mm at which a sample's weight halves, and the SD
# of the intensity window of white matter.
GRADIENT_SCALE, WM_WINDOW_WIDTH = 0.1, 0.25
# Cortical intensity varies with myelination, so it is weaker evidence of the bias field.
CORTEX_WEIGHT = 0.1
# The regularisation weight of a field with a typical coil's bending energy.
PENALTY, TYPICAL_BENDING_ENERGY = 1e-4, 2e-3


@dataclass(frozen=True)
class BiasCorrectionResult:
    """A bias-corrected scan, scaled so that white matter is 1."""

    image: Volume
    csf_level: float
    gm_level: float
    # The robust SD of the high-pass residual in pure white matter.
    noise: float
    # The robust SD of denoised deep white matter, relative to the GM-WM contrast.
    wm_spread: float

    @property
    def normalized_gm_intensity(self) -> float:
        return normalize_gm_level(self.gm_level, self.csf_level)


def normalize_gm_level(gm_level: float, csf_level: float) -> float:
    """Return the GM intensity on the scale from CSF at 0 to white matter at 1."""
    return (gm_level - csf_level) / (1 - csf_level)


class _Samples:
    """Every second voxel of the brain along each axis, and the bias field fitted to them."""

    def __init__(self, image: Volume, transform: CompositeTransform) -> None:
        denoised = smooth_volume(image, 0.6)
        values = denoised.data[ODD, ODD, ODD]
        to_odd = np.array([[2, 0, 0, 1], [0, 2, 0, 1], [0, 0, 2, 1], [0, 0, 0, 1]])
        resampler = transform.create_resampler(Grid(values.shape, image.affine @ to_odd))
        priors = resampler.warp_image(template.get_typical_tissue())
        self.inside = (priors.sum(axis=0) > 0.3) & (values > 1e-4)
        self.values, self.gradients = (
            values[self.inside],
            _compute_gradient_magnitude(denoised)[self.inside],
        )
        self.gm_prior, self.wm_prior, self.csf_prior = priors[:, self.inside]
        self.field = SplineField(image.grid, ODD)

    def compute_peak_deficit(self, bias: Array) -> Array:
        """Return each sample's relative difference from the local maximum of white matter."""
        y, dense = self.values / bias, np.zeros(self.inside.shape, np.float32)
        # Masking by the WM prior excludes the fat of the scalp.
        dense[self.inside] = y * (self.wm_prior > MIN_PEAK_WM_PRIOR)
        return 1 - y / np.maximum(compute_local_maximum(dense, PEAK_SAMPLES)[self.inside], y)

    def fit_bias(self, expected: Array, weights: Array, penalty: float) -> Array:
        dense = np.zeros((2, *self.inside.shape), np.float32)
        dense[0][self.inside], dense[1][self.inside] = np.log(self.values / expected), weights
        return np.exp(self.field.fit(dense[0], dense[1], penalty)[self.inside])


def _compute_gradient_magnitude(image: Volume) -> Array:
    """Return the gradient magnitude at the voxels with odd indices."""
    squares = []
    for axis, spacing_mm in enumerate(image.grid.spacing_mm):
        before, after = (
            image.data[tuple(side if n == axis else ODD for n in range(3))]
            for side in (slice(0, -2, 2), slice(2, None, 2))
        )
        squares.append(((after - before) / np.float32(2 * spacing_mm)) ** 2)
    return np.sqrt(sum(squares))


def _compute_weighted_quantile(values: Array, weights: Array, quantile: float = 0.5) -> float:
    return float(np.quantile(values, quantile, weights=weights + 1e-12, method="inverted_cdf"))


def _initialize_from_peaks(samples: _Samples) -> tuple[Array, float]:
    """Return an initial bias field and GM intensity, without assuming any tissue's intensity."""
    bias = robust_weights = np.ones_like(samples.values)
    for _ in range(COARSE_ITERATIONS):
        wm_weights = samples.wm_prior**2 * _compute_gaussian_weights(
            samples.compute_peak_deficit(bias), PEAK_WIDTH
        )
        bias = samples.fit_bias(np.ones_like(bias), robust_weights * wm_weights, PENALTY)
        robust_weights = 1 / (1 + (np.log(samples.values / bias) / OUTLIER_SCALE) ** 2) ** 2
    y = samples.values / bias
    return bias, _compute_weighted_quantile(y[::5], samples.gm_prior[::5] ** 4, 0.6)


def _compute_gaussian_weights(distances: Array, width: float) -> Array:
    return np.exp(-0.5 * np.minimum((distances / width) ** 2, 40))


def correct_bias(
    image: Volume, transform: CompositeTransform, regularization: float
) -> BiasCorrectionResult:
    """Estimate and remove a multiplicative B-spline bias field, with a penalty on its bending."""
    samples = _Samples(image, transform)
    bias, gm = _initialize_from_peaks(samples)
    cortex, csf_indices = samples.gm_prior**3, np.flatnonzero(samples.csf_prior > 0.3)
    for _ in range(FINE_ITERATIONS):
        y, gap = samples.values / bias, max(1 - gm, 0.05)
        homogeneity = 1 / (1 + (samples.gradients / bias / (GRADIENT_SCALE * gap)) ** 2)
        # The ventricles also hold choroid plexus and partial volume, which are brighter than CSF.
        csf = _compute_weighted_quantile(
            y[csf_indices],
            ((samples.csf_prior * homogeneity) ** 2 * (y < 0.8 * gm))[csf_indices],
            0.3,
        )
        csf = min(csf, 0.8 * gm)
        proximity = _compute_gaussian_weights(
            y - 1, WM_WINDOW_WIDTH * gap
        ) * _compute_gaussian_weights(samples.compute_peak_deficit(bias), PEAK_GAP_FRACTION * gap)
        wm_weights = homogeneity**2 * samples.wm_prior * proximity + 1e-20
        # Blurred cortex has no mode in the histogram, so its mean is taken in an intensity window.
        csf_margin, wm_margin = (
            (y - csf) / (gm - csf) - GM_CSF_MARGIN,
            (1 - y) / gap - GM_WM_MARGIN,
        )
        gm_weights = (
            homogeneity * cortex * np.clip(np.minimum(csf_margin, wm_margin) / GM_RAMP, 0, 1)
            + 1e-20
        )
        gm = float(np.average(y, weights=gm_weights) / np.average(y, weights=wm_weights))
        gm_weights *= CORTEX_WEIGHT * wm_weights.sum() / gm_weights.sum()
        # Reweighting minimises the logarithm of the bending energy, so that a strong field is
        # penalised less and a weak one does not follow anatomy.
        penalty = (
            regularization
            * PENALTY
            * TYPICAL_BENDING_ENERGY
            / (samples.field.compute_bending_energy() + 1e-4)
        )
        bias = samples.fit_bias(
            gm ** (gm_weights / (wm_weights + gm_weights)), wm_weights + gm_weights, penalty
        )

    roughness = (
        np.abs(image.data - apply_gaussian(image.data, 1))[ODD, ODD, ODD][samples.inside] / bias
    )
    noise = 1.4826 * _compute_weighted_quantile(roughness[::5], wm_weights[::5])
    spread = (
        1.4826
        * _compute_weighted_quantile(np.abs(y - 1)[::5], (samples.wm_prior > 0.95)[::5])
        / gap
    )
    corrected = image.with_data(image.data * np.exp(-samples.field.evaluate_grid()))
    return BiasCorrectionResult(corrected, csf, gm, noise, spread)
