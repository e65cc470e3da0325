"""Simulated changes of known size to real scans. They use SciPy alone, not the code under test."""

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.eulerangles import euler2mat
from numpy.typing import NDArray
from scipy import fft, ndimage, signal, special

Image = nib.Nifti1Image


def _get_voxels(image: Image) -> NDArray:
    return image.get_fdata(dtype=np.float32, caching="unchanged")


def _with_voxels(image: Image, voxels: NDArray) -> Image:
    return Image(voxels.astype(np.float32), image.affine)


def shrink_structure(
    image: Image, structure: NDArray, fraction: float, fade_mm: float = 10
) -> Image:
    """Scale a structure about its centre, so that it loses a fraction of its volume.

    The displacement decays to 0 at `fade_mm`, so the surrounding tissue expands.
    """
    spacing_mm = voxel_sizes(image.affine)
    margin = np.ceil((fade_mm + 6) / spacing_mm).astype(int)
    tight = ndimage.find_objects(structure.astype(np.uint8))[0]
    box = tuple(slice(max(s.start - r, 0), s.stop + r) for s, r in zip(tight, margin, strict=True))
    distance_mm = ndimage.distance_transform_edt(~structure[box], spacing_mm)
    weight = np.cos(np.pi / 2 * np.clip((distance_mm - 1) / fade_mm, 0, 1)) ** 2
    points = np.indices(weight.shape, float)
    centre = np.reshape(ndimage.center_of_mass(structure[box]), (3, 1, 1, 1))
    points += weight * ((1 - fraction) ** (-1 / 3) - 1) * (points - centre)
    voxels = _get_voxels(image).copy()
    voxels[box] = ndimage.map_coordinates(voxels[box], points, order=3, mode="nearest")
    return _with_voxels(image, voxels)


def simulate_atrophy(image: Image, brain: NDArray, csf_level: float, fraction: float) -> Image:
    """Shrink the whole brain inside an unchanged skull, and fill the gap with CSF."""
    voxels, centre = _get_voxels(image), np.array(ndimage.center_of_mass(brain))
    scale = (1 - fraction) ** (-1 / 3)
    # Splines of a high order keep the brain as sharp as it was.
    smaller = ndimage.affine_transform(
        np.where(brain, voxels, csf_level),
        np.full(3, scale),
        centre * (1 - scale),
        order=5,
        mode="nearest",
    )
    return _with_voxels(image, np.where(brain, smaller.clip(0), voxels))


def rotate_header(image: Image, degrees: tuple[float, float, float]) -> Image:
    """Turn the header about z, y and x, and leave the voxels as they are."""
    return Image(_get_voxels(image), from_matvec(euler2mat(*np.radians(degrees))) @ image.affine)


def _generate_smooth_noise(shape: tuple[int, ...], knots: int, rng: np.random.Generator) -> NDArray:
    """A random field made of cosines with up to `knots` half waves along each axis."""
    field = rng.normal(size=(knots + 1,) * 3)
    field[0, 0, 0] = 0
    for size in shape:
        cosines = np.cos(np.pi * np.outer(np.arange(knots + 1), np.linspace(0, 1, size)))
        field = np.tensordot(field, cosines, (0, 0)).astype(np.float32)
    return field / field.std()


def add_bias_field(
    image: Image, brain: NDArray, fraction: float, rng: np.random.Generator
) -> Image:
    """Multiply by a smooth random field with the given relative range over the brain."""
    field = _generate_smooth_noise(image.shape, 2, rng)
    field = (field - field[brain].mean()) / np.ptp(field[brain])
    return _with_voxels(image, _get_voxels(image) * np.exp(fraction * field))


def add_rician_noise(image: Image, sigma: float, rng: np.random.Generator) -> Image:
    """Add Rician noise."""
    real, imaginary = sigma * rng.standard_normal((2, *image.shape), np.float32)
    return _with_voxels(image, np.hypot(_get_voxels(image) + real, imaginary))


def deform_image(image: Image, sigma_mm: float, rng: np.random.Generator) -> Image:
    """Displace by a smooth random field, whose components have a deviation of `sigma_mm`."""
    points = np.indices(image.shape, np.float32)
    for axis, spacing_mm in zip(points, voxel_sizes(image.affine), strict=True):
        axis += _generate_smooth_noise(image.shape, 5, rng) * (sigma_mm / spacing_mm)
    return _with_voxels(image, ndimage.map_coordinates(_get_voxels(image), points, order=1))


def simulate_random_motion(image: Image, sigma_mm: float, rng: np.random.Generator) -> Image:
    """Apply a random translation to every few lines of k-space."""
    spectrum = fft.fftn(_get_voxels(image))
    frequencies = map(fft.fftfreq, image.shape, voxel_sizes(image.affine), strict=True)
    fx, fy, fz = np.meshgrid(*frequencies, indexing="ij", sparse=True)
    for start in range(0, image.shape[1], 3):
        lines, (x, y, z) = slice(start, start + 3), rng.normal(0, sigma_mm, 3)
        spectrum[:, lines] *= np.exp(-2j * np.pi * (fx * x + fy[:, lines] * y + fz * z))
    return _with_voxels(image, np.abs(fft.ifftn(spectrum)))


def simulate_nodding(image: Image, shift_mm: float) -> Image:
    """Displace the head during five stretches of the phase encoding, which runs along y."""
    spectrum = fft.fftn(_get_voxels(image))
    frequencies = map(fft.fftfreq, image.shape, voxel_sizes(image.affine), strict=True)
    fx, fy, fz = np.meshgrid(*frequencies, indexing="ij", sparse=True)
    for index, centre in enumerate((-0.27, -0.17, -0.09, 0.11, 0.21)):
        lines = np.abs(fft.fftfreq(image.shape[1]) - centre) < 0.02
        phase = (-1) ** index * shift_mm * (fx / 3 + 2 * fy[:, lines] / 3 + 2 * fz / 3)
        spectrum[:, lines] *= np.exp(-2j * np.pi * phase)
    return _with_voxels(image, np.abs(fft.ifftn(spectrum)))


def add_ghost(image: Image, fraction: float) -> Image:
    """Add a faint copy, half the field of view away along y."""
    return _with_voxels(
        image, _get_voxels(image) + fraction * fft.fftshift(_get_voxels(image), axes=1)
    )


def standardize_intensity(image: Image) -> Image:
    """Z-score the nonzero voxels."""
    voxels = _get_voxels(image)
    head = voxels[voxels > 0]
    return _with_voxels(image, (voxels - head.mean()) / head.std())


def simulate_mp2rage(
    image: Image, brain: NDArray, wm_level: float, rng: np.random.Generator
) -> Image:
    """Imitate MP2RAGE's UNI image: a range of -0.5 to 0.5, all of which air and bone take."""
    voxels = np.minimum(_get_voxels(image) / (1.3 * wm_level), 1)
    no_signal = ~brain & (ndimage.gaussian_filter(voxels, 0.7 / voxel_sizes(image.affine)) < 0.12)
    return _with_voxels(image, np.where(no_signal, rng.beta(0.5, 0.5, image.shape), voxels) - 0.5)


def fill_region(image: Image, mask: NDArray, level: float, rng: np.random.Generator) -> Image:
    """Replace part of the head by a slightly noisy level, with a soft edge."""
    weight = ndimage.gaussian_filter(np.float32(mask), 0.6 / voxel_sizes(image.affine))
    fill = level * rng.normal(1, 0.03, image.shape)
    return _with_voxels(image, _get_voxels(image) + weight * (fill - _get_voxels(image)))


def compute_distance_mm(image: Image, point: NDArray) -> NDArray:
    """Each voxel's distance from a point, which is given in voxels."""
    axes = zip(np.indices(image.shape, sparse=True), point, voxel_sizes(image.affine), strict=True)
    return np.sqrt(sum(np.square((index - coordinate) * size) for index, coordinate, size in axes))


def select_lowest_scoring(image: Image, scores: NDArray, allowed: NDArray, ml: float) -> NDArray:
    """The allowed voxels with the lowest scores, up to a volume."""
    voxels = int(1000 * ml / voxel_sizes(image.affine).prod())
    return allowed & (scores < np.sort(scores[allowed])[voxels])


def generate_lesion_mask(
    image: Image, wm_mask: NDArray, ml: float, rng: np.random.Generator
) -> NDArray:
    """Select random patches of upper white matter, at least 2 mm deep, mostly central."""
    spacing_mm, centre = voxel_sizes(image.affine), np.array(ndimage.center_of_mass(wm_mask))
    deep = ndimage.distance_transform_edt(wm_mask, spacing_mm) > 2
    deep[:, :, : int(centre[2])] = False
    noise = ndimage.gaussian_filter(rng.standard_normal(image.shape, np.float32), 4 / spacing_mm)
    return select_lowest_scoring(
        image, compute_distance_mm(image, centre) + 12 * noise / noise.std(), deep, ml
    )


def zero_beyond_plane(
    image: Image, tissue: NDArray, direction: tuple[float, ...], depth_mm: float
) -> Image:
    """Zero all beyond a plane that lies `depth_mm` inside the brain, as careless defacing does."""
    axes = zip(
        np.indices(image.shape, sparse=True), direction, voxel_sizes(image.affine), strict=True
    )
    along_mm = sum(index * component * size for index, component, size in axes)
    return _with_voxels(image, _get_voxels(image) * (along_mm < along_mm[tissue].max() - depth_mm))


def crop_top(image: Image, tissue: NDArray, depth_mm: float) -> Image:
    """End the field of view `depth_mm` below the top of the brain."""
    slices = np.nonzero(tissue)[2].max() + 1 - round(depth_mm / voxel_sizes(image.affine)[2])
    return _with_voxels(image, _get_voxels(image)).slicer[:, :, :slices]


def downsample_kspace(image: Image, spacing_mm: tuple[float, ...]) -> Image:
    """Acquire larger voxels, by keeping the middle of k-space."""
    shape = np.minimum(np.rint(image.shape * voxel_sizes(image.affine) / spacing_mm), image.shape)
    voxels = _get_voxels(image)
    for axis, size in enumerate(shape.astype(int)):
        voxels = signal.resample(voxels, size, axis=axis)
    return Image(np.abs(voxels), image.affine @ np.diag([*(image.shape / shape), 1]))


def resample_to_1mm(image: Image) -> Image:
    """Interpolate linearly onto 1 mm voxels that lie between the old ones."""
    steps = 1 / voxel_sizes(image.affine)
    shape = tuple((image.shape / steps).astype(int))
    voxels = ndimage.affine_transform(_get_voxels(image), steps, steps / 2, shape, order=1)
    return Image(voxels, image.affine @ from_matvec(np.diag(steps), steps / 2))


def blur_image(image: Image, fwhm_mm: float) -> Image:
    sigma = fwhm_mm / np.sqrt(8 * np.log(2)) / voxel_sizes(image.affine)
    return _with_voxels(image, ndimage.gaussian_filter(_get_voxels(image), sigma))


def enlarge_ventricles(
    image: Image, brain: NDArray, ventricles: NDArray, target_ml: float
) -> tuple[Image, float]:
    """Expand `ventricles` along a smooth flow that stops at the brain's surface.

    Returns the image and their volume in ml, which is the first step's beyond `target_ml`.
    """
    spacing_mm = voxel_sizes(image.affine)
    potential = sum(
        sigma_mm**2 * ndimage.gaussian_filter(np.float32(ventricles), sigma_mm / spacing_mm)
        for sigma_mm in (4, 8, 16)
    )
    depth_mm = ndimage.distance_transform_edt(brain, spacing_mm)
    velocity = np.array(np.gradient(potential, *spacing_mm)) * np.clip(depth_mm / 25, 0, 1)
    velocity /= np.abs(velocity).max() * spacing_mm[:, None, None, None]
    points = np.array(np.nonzero(brain), np.float32)
    for _ in range(200):
        points += [ndimage.map_coordinates(component, points, order=1) for component in velocity]
        fractions = ndimage.map_coordinates(np.float32(ventricles), points, order=1)
        if (volume_ml := fractions.sum() * spacing_mm.prod() / 1000) >= target_ml:
            break
    voxels = _get_voxels(image).copy()
    csf_level = np.percentile(voxels[ventricles], 25)
    tissue = ndimage.map_coordinates(voxels, points, order=3).clip(0)
    # The flow magnifies a few voxels of partial volume, which would fill the ventricles.
    voxels[brain] = tissue + fractions * (csf_level - tissue)
    return _with_voxels(image, voxels), float(volume_ml)


def clear_slice(image: Image, axis: int, index: int) -> Image:
    """Replace one slice by zeros, as when a DICOM file is damaged."""
    voxels = _get_voxels(image).copy()
    voxels.swapaxes(0, axis)[index] = 0
    return _with_voxels(image, voxels)


def apply_eroded_mask(image: Image, brain: NDArray, depth_mm: float) -> Image:
    """Strip the skull with a mask that is `depth_mm` too tight."""
    depths_mm = ndimage.distance_transform_edt(brain, voxel_sizes(image.affine))
    return _with_voxels(image, _get_voxels(image) * (depths_mm > depth_mm))


def add_signal_void(image: Image, centre: NDArray, radius_mm: float) -> Image:
    """Fade the signal out within a ball about the voxel `centre`, as metal does."""
    return _with_voxels(
        image,
        _get_voxels(image) * special.ndtr((compute_distance_mm(image, centre) - radius_mm) / 4),
    )


def thin_cortex(image: Image, region: NDArray, gm_level: float, distance_mm: float) -> Image:
    """Move the GM-WM boundary outwards near `region`, by a sub-voxel greyscale dilation."""
    voxels, spacing_mm = _get_voxels(image).copy(), voxel_sizes(image.affine)
    near = ndimage.binary_dilation(region, iterations=2)
    box = ndimage.find_objects(ndimage.binary_dilation(near, iterations=3).astype(np.uint8))[0]
    directions = np.random.default_rng(0).normal(size=(20, 3))
    shifts = distance_mm * directions / np.linalg.norm(directions, axis=1)[:, None] / spacing_mm
    shifted = [ndimage.shift(voxels[box], shift, mode="nearest") for shift in (*shifts, *-shifts)]
    increase = np.max([*shifted, voxels[box]], axis=0) - np.maximum(voxels[box], gm_level)
    voxels[box] += np.maximum(increase, 0) * near[box]
    return _with_voxels(image, voxels)


def erode_cortex(
    image: Image, region: NDArray, levels: tuple[float, float], distance_mm: float
) -> Image:
    """Move the GM-CSF boundary inwards near `region`. `levels` are those of CSF and of GM."""
    voxels, (csf_level, gm_level) = _get_voxels(image), levels
    eroded = -_get_voxels(thin_cortex(_with_voxels(image, -voxels), region, -gm_level, distance_mm))
    return _with_voxels(image, np.maximum(eroded, np.minimum(voxels, csf_level)))


def simulate_rescan(image: Image, rng: np.random.Generator) -> Image:
    """Move the head by a few degrees and millimetres, and add another bias field and noise."""
    voxels, scales = _get_voxels(image), np.diag(voxel_sizes(image.affine))
    matrix = np.linalg.solve(scales, euler2mat(*np.radians(rng.normal(0, 3, 3))) @ scales)
    centre = np.divide(voxels.shape, 2)
    offset = centre - matrix @ centre + rng.normal(0, 2, 3)
    moved = _with_voxels(image, ndimage.affine_transform(voxels, matrix, offset).clip(0))
    bright, wm_level = np.percentile(voxels, (80, 92))
    return add_rician_noise(add_bias_field(moved, voxels > bright, 0.3, rng), 0.02 * wm_level, rng)
