"""Read and validate the label images of `--atlas`, and their tables of names."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine
from nibabel.processing import resample_from_to
from nibabel.spatialimages import HeaderDataError
from scipy import ndimage

from neurodx import atlas
from neurodx.errors import InputError, UsageError
from neurodx.formatting import format_list
from neurodx.scans.io.formats import VOLUME_EXTENSION
from neurodx.scans.io.volume_files import read_header
from neurodx.scans.opening import open_scan
from neurodx.table_text import read_rows

type Atlases = str | Iterable[str] | Mapping[str, str | Path]
MAX_LABEL_COUNT = 4000
# An image is in another space if a larger fraction of its labels lies farther outside the brain.
MAX_OUTSIDE_FRACTION, MARGIN_MM = 0.02, 4
# An atlas of this volume covers a hemisphere's cortex, so it must reach the brain's top and poles.
WHOLE_BRAIN_MM3, MAX_GAP_MM = 350_000, 9
# FSL's grids of MNI152NLin6Asym at 1 and 2 mm, in RAS order: the shape and the first voxel.
FSL_GRIDS = (((182, 218, 182), (-91, -126, -72)), ((91, 109, 91), (-90, -126, -72)))


@dataclass(frozen=True)
class LabelAtlas:
    # Labels 1 to n, cropped, with isotropic voxels in RAS order.
    image: nib.Nifti1Image
    regions: list[str]

    @property
    def checksum(self) -> str:
        content = np.asarray(self.image.dataobj).tobytes(), self.image.affine.round(3).tobytes()
        identity = repr((self.image.shape, self.regions)).encode()
        return hashlib.sha256(b"".join([*content, identity])).hexdigest()[:12]


def load_atlases(options: Atlases) -> dict[str, LabelAtlas]:
    """Load each NAME=FILE, or each item of a mapping."""
    if isinstance(options, Mapping):
        options = [f"{name}={path}" for name, path in options.items()]
    atlases: dict[str, LabelAtlas] = {}
    for option in [options] if isinstance(options, str) else options:
        name, _, path = option.partition("=")
        if not path or not re.fullmatch("[A-Za-z0-9]{1,60}", name):
            raise UsageError(
                f"--atlas {option} is not NAME=FILE, with a NAME of letters and digits."
            )
        if name.lower() in map(str.lower, (atlas.ATLAS_NAME, atlas.CORTEX_ATLAS_NAME, *atlases)):
            raise UsageError(f"--atlas {option}: the name {name} is taken. Choose another.")
        atlases[name] = _load_atlas(Path(path).expanduser())
    return atlases


def _load_atlas(path: Path) -> LabelAtlas:
    if not (path.is_file() and VOLUME_EXTENSION.search(path.name)):
        raise InputError(f"The atlas {path} is not a NIfTI or MGH file that exists.")
    not_labels = InputError(
        f"{path} is not a label image: it looks like a probability map or a scan. Give one 3D "
        "image of whole numbers, resampled by nearest neighbour, with 0 as the background."
    )
    is_stack = False
    with suppress(InputError, HeaderDataError):  # `open_scan` reports an unreadable header.
        is_stack = math.prod(read_header(path).get_data_shape()[3:]) > 1
    if is_stack:
        raise not_labels
    image = nib.as_closest_canonical(open_scan(path).image)
    values, inverse = np.unique(np.append(0, image.dataobj), return_inverse=True)
    indices = inverse[1:].reshape(image.shape)
    # A scale factor in the header leaves integers slightly off.
    is_integer = np.allclose(values, values.round(), atol=0.02) and values[0] > -0.5
    is_inside = (indices[1:] > 0) & (indices[:-1] > 0)
    is_ragged = 2 * np.count_nonzero((indices[1:] != indices[:-1]) & is_inside) > is_inside.sum()
    if is_ragged or not is_integer or len(np.unique(values.round())) < len(values):
        raise not_labels
    if len(values) - 1 > MAX_LABEL_COUNT:
        raise InputError(
            f"{path} has {len(values) - 1:,} labels. The limit is {MAX_LABEL_COUNT:,}."
        )
    labels = nib.Nifti1Image(indices.astype(np.uint16), image.affine)
    _check_space(path, labels)
    regions = _read_region_names(path, values[1:].round().astype(int).tolist())
    if not np.allclose(labels.affine[:3, :3], np.eye(3) * labels.affine[0, 0], atol=1e-4):
        labels = resample_from_to(labels, atlas.load_image("brain_mask"), order=0)
        if lost := [regions[n - 1] for n in np.setdiff1d(range(1, len(values)), labels.dataobj)]:
            raise InputError(
                f"{path} has regions that vanish on the template's 1 mm grid: {format_list(lost)}. "
                "Resample it to finer isotropic voxels along the template's axes, or remove them."
            )
    box = ndimage.find_objects((np.asarray(labels.dataobj) > 0).view(np.uint8))[0]
    return LabelAtlas(labels.slicer[box], regions)


def _check_space(path: Path, labels: nib.Nifti1Image) -> None:
    """Raise InputError if the name, the grid or the labels' extent shows another space."""
    entities = _parse_entities(path)
    space, mask = entities.get("space") or entities.get("tpl"), atlas.load_image("brain_mask")
    points_mm = apply_affine(labels.affine, np.argwhere(labels.dataobj))
    voxels = apply_affine(np.linalg.inv(mask.affine), points_mm).round().astype(int)
    dilated = ndimage.maximum_filter(mask.dataobj, 2 * MARGIN_MM + 1)
    outside = 1 - ndimage.map_coordinates(dilated, voxels.T, order=0).mean()
    brain_mm = apply_affine(mask.affine, np.argwhere(mask.dataobj))
    gaps_mm = [*(brain_mm.max(axis=0) - points_mm.max(axis=0))[1:]]
    gaps_mm.append(points_mm[:, 1].min() - brain_mm[:, 1].min())
    volume_mm3 = len(points_mm) * abs(np.linalg.det(labels.affine))
    is_fsl_grid = any(
        labels.shape == shape and np.allclose(labels.affine[:3, 3], origin, atol=1.01)
        for shape, origin in FSL_GRIDS
    )
    if space and space != atlas.SPACE:
        evidence = f"its name gives the space {space}"
    elif outside > MAX_OUTSIDE_FRACTION:
        evidence = f"{outside:.0%} of its labels lie outside the template's brain"
    elif not space and volume_mm3 > WHOLE_BRAIN_MM3 and max(gaps_mm) > MAX_GAP_MM:
        evidence = f"its labels end {max(gaps_mm):.0f} mm short of the template's brain"
    elif not space and (is_fsl_grid or "sub" in entities):
        evidence = "it has the grid of FSL's MNI152" if is_fsl_grid else "it is named for a subject"
    else:
        return
    override = f" If it is in that space, add space-{atlas.SPACE}_ to its name and its table's."
    raise InputError(
        f"{path} seems not to be in the template's space: {evidence}. Warp it to {atlas.SPACE}."
        + (override if not space and outside <= MAX_OUTSIDE_FRACTION else "")
    )


def _parse_entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"(?:^|_)([a-z]+)-([A-Za-z0-9]+)", path.name))


def _find_name_table(path: Path) -> Path:
    """Return the table with the image's stem, or else the one that BIDS inheritance selects."""
    stem, entities = re.sub(r"\.\w+(\.gz)?$", "", path.name), _parse_entities(path).items()
    expected = path.with_name(f"{stem.removesuffix('_dseg')}_dseg.tsv")
    inherited = [
        table
        for table in sorted(path.parent.glob("*_dseg.tsv"), key=lambda item: -len(item.name))
        if set() < _parse_entities(table).items() <= entities
    ]
    for table in filter(Path.is_file, (expected, path.with_name(f"{stem}.tsv"), *inherited)):
        return table
    raise InputError(
        f"{path} has no table of names. Write {expected.name} beside it, with the columns index "
        "and name."
    )


def _read_region_names(path: Path, labels: list[int]) -> list[str]:
    table, names = _find_name_table(path), dict[int, str]()
    header, rows = read_rows(
        table, lambda cells: {"index", "name"} <= set(_normalize_header(cells))
    )
    if not header:
        raise InputError(f"{table} needs the columns index and name.")
    for row in rows:
        cells = dict(zip(_normalize_header(header), row.cells, strict=False))
        index = re.fullmatch(r"(\d+)([.,]0+)?", cells.get("index", "").strip())
        if not index or int(index[1]) in names:
            raise InputError(f"{table}, row {row.stop}: index must be a whole number, used once.")
        names[int(index[1])] = "_".join(cells.get("name", "").split())
    if unnamed := [label for label in labels if not names.get(label)]:
        raise InputError(f"{table} has no name for the labels {format_list(unnamed)} of {path}.")
    counts = Counter(names[label].casefold() for label in labels)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"{table} gives several labels the name {format_list(repeated)}. Make each name "
            "distinct, for example by its side."
        )
    return [names[label] for label in labels]


def _normalize_header(cells: list[str]) -> list[str]:
    return [cell.strip("# \xa0\ufeff").casefold() for cell in cells]
