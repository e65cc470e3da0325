"""The interface that measures the cortex, and the regions of a user's atlases."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nipype.interfaces.base import File, TraitedSpec, traits

from neurodx.atlas import CORTEX_ATLAS_NAME, CORTEX_NAMES
from neurodx.features import THICKNESS_MEASURES
from neurodx.imaging import export, template
from neurodx.imaging.morphometry.regional_thickness import (
    compute_atlas_measures,
    compute_regional_thickness_mm,
    describe_invalid_thickness,
)
from neurodx.imaging.morphometry.thickness import Cortex, reconstruct_cortex
from neurodx.imaging.registration.transforms import CompositeTransform, TemplateResampler
from neurodx.imaging.segmentation.lesions import fill_lesions
from neurodx.imaging.segmentation.tissues import estimate_gm_level
from neurodx.imaging.volume import Volume
from neurodx.interfaces.base import (
    ImagingInterface,
    RequiredFile,
    ThreadedInputSpec,
    load_volume,
    write_gzip,
)


class CortexInputSpec(ThreadedInputSpec):
    reference, brain, warp = (RequiredFile() for _ in range(3))
    affine, head_metrics = traits.List(mandatory=True), traits.Dict(mandatory=True)
    atlases = traits.List(
        File(exists=True),
        usedefault=True,
        desc="images in the template's space, of labels from 1, with isotropic voxels in RAS order",
    )


class CortexOutputSpec(TraitedSpec):
    thickness_mm = traits.Dict(desc="the values of thickness.tsv")
    thickness_note = traits.Str(desc="why every thickness is NaN, or empty")
    atlas_measures = traits.List(desc="for each atlas, 4 x labels: GM, WM, CSF and thickness")


class _CorticalThicknessInputSpec(CortexInputSpec):
    tissues, lesions = RequiredFile(), RequiredFile()


class _CorticalThicknessOutputSpec(CortexOutputSpec):
    cortex_labels = File(desc="the Desikan-Killiany regions on the scan's own grid")
    cortex_boundaries = File(desc="two images that change sign at the inner and outer boundary")


class CorticalThickness(ImagingInterface):
    """Reconstruct the cortex, and measure its thickness in each region."""

    input_spec, output_spec = _CorticalThicknessInputSpec, _CorticalThicknessOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        brain = fill_lesions(load_volume(inputs.brain), load_volume(inputs.lesions))
        transform = CompositeTransform(np.array(inputs.affine), load_volume(inputs.warp))
        reference = nib.Nifti1Image.from_filename(inputs.reference)
        cortex, outputs = measure_cortex(
            brain,
            load_volume(inputs.tissues),
            transform.create_resampler(brain.grid),
            reference,
            inputs,
        )
        image = export.build_cortex_image(brain.with_data(cortex.labels), reference)
        # Eight bits keep the position of the zero crossings.
        levels = cortex.boundaries.data.clip(-0.5, 0.5) * 254
        return outputs | {
            "cortex_labels": write_gzip(
                image, Path.cwd() / f"atlas-{CORTEX_ATLAS_NAME}_dseg.nii.gz"
            ),
            "cortex_boundaries": brain.with_data(levels.astype(np.int8)),
        }


def measure_cortex(
    filled_brain: Volume,
    tissues: Volume,
    resampler: TemplateResampler,
    reference: nib.Nifti1Image,
    inputs: Any,
) -> tuple[Cortex, dict[str, Any]]:
    """Return the cortex and the outputs of CortexOutputSpec, for `inputs` of CortexInputSpec."""
    atlas_labels = resampler.warp_labels(template.load_cropped("cortex"))
    gm_level = estimate_gm_level(filled_brain, resampler)
    cortex = reconstruct_cortex(filled_brain, gm_level, atlas_labels)
    note = describe_invalid_thickness(voxel_sizes(reference.affine), inputs.head_metrics["blur_mm"])
    thickness_mm = compute_regional_thickness_mm(cortex, len(CORTEX_NAMES))
    if note:
        thickness_mm[:] = math.nan
    atlas_measures = []
    for path in inputs.atlases:
        image = nib.Nifti1Image.from_filename(path)
        labels = Volume(np.ascontiguousarray(image.dataobj, np.uint16), image.affine)
        measures = compute_atlas_measures(tissues, cortex, labels, resampler)
        if note:
            measures[-1] = math.nan
        atlas_measures.append(measures.tolist())
    return cortex, {
        "thickness_mm": dict(zip(THICKNESS_MEASURES, thickness_mm.tolist(), strict=True)),
        "thickness_note": note,
        "atlas_measures": atlas_measures,
    }
