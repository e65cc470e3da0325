"""The template and the AAL+8 atlas that ship with the package.

Every image lies on one 1 mm RAS grid in the space MNI152NLin2009cAsym. See docs/atlas.md.
"""

import csv
import hashlib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

lazy import nibabel as nib
lazy import numpy as np
lazy from isal import igzip

ATLAS_NAME = "AALPD"
SPACE = "MNI152NLin2009cAsym"
TISSUES = ("gm", "wm", "csf")
# The images that decide a scan's volumes. The example scan beside them is not one of these.
IMAGES = (
    "template_T1w",
    "brain_mask",
    "prior_gm",
    "prior_wm",
    "cerebellum_mask",
    "regions",
    "deep_structures",
    "ventricles",
)
# The Desikan-Killiany regions, in FreeSurfer's order. The image `cortex` numbers them from 1 on the
# left, and then on the right. It decides the thickness, but no volume.
CORTEX_ATLAS_NAME, HEMISPHERES = "DK", ("lh", "rh")
CORTEX_REGIONS = (
    *("bankssts", "caudalanteriorcingulate", "caudalmiddlefrontal", "cuneus", "entorhinal"),
    *("fusiform", "inferiorparietal", "inferiortemporal", "isthmuscingulate", "lateraloccipital"),
    *("lateralorbitofrontal", "lingual", "medialorbitofrontal", "middletemporal"),
    *("parahippocampal", "paracentral", "parsopercularis", "parsorbitalis", "parstriangularis"),
    *("pericalcarine", "postcentral", "posteriorcingulate", "precentral", "precuneus"),
    *("rostralanteriorcingulate", "rostralmiddlefrontal", "superiorfrontal", "superiorparietal"),
    *("superiortemporal", "supramarginal", "frontalpole", "temporalpole", "transversetemporal"),
    *("insula",),
)
# By label, the names and FreeSurfer's numbers, which skip 4, the corpus callosum.
CORTEX_NAMES = tuple(f"{side}_{region}" for side in HEMISPHERES for region in CORTEX_REGIONS)
CORTEX_NUMBERS = tuple(side + n for side in (1000, 2000) for n in range(1, 36) if n != 4)


class Structure(NamedTuple):
    """A deep structure's numbers, left and right."""

    # FreeSurfer's, as in the image `deep_structures`.
    labels: tuple[int, int]
    # In the image `regions`, or 0 if it is not one of them.
    regions: tuple[int, int]


DEEP_STRUCTURES = {
    "Hippocampus": Structure((17, 53), (37, 38)),
    "Amygdala": Structure((18, 54), (41, 42)),
    "Caudate": Structure((11, 50), (71, 72)),
    "Putamen": Structure((12, 51), (73, 74)),
    "Pallidum": Structure((13, 52), (75, 76)),
    "Thalamus": Structure((10, 49), (77, 78)),
    "Accumbens": Structure((26, 58), (0, 0)),
}
# FreeSurfer's numbers, as in the image `ventricles`.
LATERAL_VENTRICLES, THIRD_VENTRICLE, FOURTH_VENTRICLE = (4, 43), 14, 15
CEREBELLAR_CORTEX, CEREBELLAR_WM, BRAINSTEM, HYPOINTENSITY = (8, 47), (7, 46), 16, 77
_PAIRED_LABELS = {name: structure.labels for name, structure in DEEP_STRUCTURES.items()} | {
    "Lateral_Ventricle": LATERAL_VENTRICLES,
    "Cerebellum_Cortex": CEREBELLAR_CORTEX,
    "Cerebellum_White_Matter": CEREBELLAR_WM,
}
# The names of the labels of a scan's image of structures.
STRUCTURE_LABELS = {
    label: f"{name}_{side}"
    for name, labels in _PAIRED_LABELS.items()
    for label, side in zip(labels, "LR", strict=True)
} | {
    THIRD_VENTRICLE: "Third_Ventricle",
    FOURTH_VENTRICLE: "Fourth_Ventricle",
    BRAINSTEM: "Brainstem",
    HYPOINTENSITY: "WM_Hypointensities",
}


def _get_resource_path(file_name: str) -> Path:
    return Path(str(resources.files("neurodx.atlases") / file_name))


def get_atlas_path(name: str) -> Path:
    """The file of one of `IMAGES`, of `cortex`, or of the example scan `colin27_T1w`."""
    return _get_resource_path(f"{name}.nii.gz")


@cache
def load_image(name: str) -> nib.Nifti1Image:
    """One of the atlas's 8-bit images, held in memory and shared, so its voxels are read-only."""
    image = nib.Nifti1Image.from_bytes(igzip.decompress(get_atlas_path(name).read_bytes()))
    voxels = np.asarray(image.dataobj)
    voxels.flags.writeable = False
    return nib.Nifti1Image(voxels, image.affine, image.header)


@cache
def region_names() -> tuple[str, ...]:
    """The names of regions 1 to 98, in order."""
    with _get_resource_path("regions.tsv").open(encoding="utf-8", newline="") as table:
        return tuple(row["name"] for row in csv.DictReader(table, delimiter="\t"))


def get_feature_names() -> tuple[str, ...]:
    """The 294 volume columns: every region's grey matter, then white matter, then CSF."""
    return tuple(f"{region}_{tissue}" for tissue in TISSUES for region in region_names())


@cache
def atlas_version(images: tuple[str, ...] = IMAGES) -> str:
    """A short hash of the atlas's images, to tell apart volumes made with different atlases."""
    digest = hashlib.sha256()
    for name in images:
        digest.update(get_atlas_path(name).read_bytes())
    return digest.hexdigest()[:12]
