"""The interfaces that measure a participant's visits together."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nipype.interfaces.base import File, TraitedSpec, traits

from neurodx.atlas import get_feature_names
from neurodx.derivatives import FAILED, OK
from neurodx.errors import InputError
from neurodx.imaging.longitudinal import registration
from neurodx.imaging.longitudinal.consistency import MIN_SIMILARITY, Acquisition, check_visits
from neurodx.imaging.longitudinal.subject_template import Visit, build_subject_template
from neurodx.imaging.morphometry.brainstem import measure_planimetry
from neurodx.imaging.preprocessing.bias_field import normalize_gm_level
from neurodx.imaging.registration.affine import compute_local_contrast
from neurodx.imaging.registration.alignment import align_brain
from neurodx.imaging.registration.transforms import CompositeTransform
from neurodx.imaging.segmentation.lesions import fill_lesions
from neurodx.imaging.volume import Matrix
from neurodx.interfaces.anatomical import (
    BrainExtraction,
    RequiredList,
    collect_measures,
    segment_brain,
)
from neurodx.interfaces.base import (
    ImagingInterface,
    RequiredFile,
    ThreadedInputSpec,
    load_volume,
    save_volume,
)
from neurodx.interfaces.cortex import CortexInputSpec, CortexOutputSpec, measure_cortex
from neurodx.reports.overlays import draw_visit


class VisitExtraction(BrainExtraction):
    """`BrainExtraction` without `conformed`, its largest file, which only QC reads."""

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        outputs = super().compute_outputs(inputs)
        del outputs["conformed"]
        return outputs


class _WithinSubjectTemplateInputSpec(ThreadedInputSpec):
    # The outputs of BrainExtraction, for each visit.
    reference, corrected, brain, filled_brain = (RequiredList(File(exists=True)) for _ in range(4))
    head_affine, intensities, head_metrics, tiv_mm3 = (RequiredList() for _ in range(4))
    statuses = traits.List(traits.Str, desc="each visit's own QC status; ok by default")
    protocols = traits.List(traits.Dict, desc="each visit's scanner, site and field strength")


class _WithinSubjectTemplateOutputSpec(TraitedSpec):
    checks = traits.List(desc="for each visit: status, reason, similarity and in_template")
    frames = traits.List(File, desc="for each visit, a JPEG file of rigidly aligned slices")
    subject_template = File(desc="the mean brain, in the template's affine space")
    tiv_mm3 = traits.Float(desc="the mean over the visits in the template")
    gm_level = traits.Float(desc="the GM intensity of the images in `brain`")
    # For each visit whose status is not failed.
    brain = traits.List(File, desc="the stripped brain, with the template's intensities")
    affine = traits.List(desc="4 x 4, from the template's millimetres to the visit's")
    visit_warp = traits.List(File, desc="the field from the visit to `subject_template`")
    reference, head_metrics = traits.List(File), traits.List()


class WithinSubjectTemplate(ImagingInterface):
    """Check the visits, build their template, and correct each one's differential bias."""

    input_spec, output_spec = _WithinSubjectTemplateInputSpec, _WithinSubjectTemplateOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        indices = range(len(inputs.brain))
        visits = [load_visit(inputs, index) for index in indices]
        affines = [visit.template_to_native for visit in visits]
        checks = check_visits(
            [_describe_acquisition(inputs, index) for index in indices],
            registration.compute_similarities([visit.contrast for visit in visits], affines),
        )
        measured = [index for index in indices if checks[index].status != FAILED]
        included = [index for index in indices if checks[index].in_template]
        if not measured:
            lowest = min(check.similarity for check in checks)
            raise InputError(
                f"may be of different people (similarity {lowest:.2f}, under {MIN_SIMILARITY}). "
                "Correct the ids, or fail the wrong scan in the report and run again."
            )
        subject = build_subject_template(
            [visits[index] for index in measured],
            np.isin(measured, included),
            all(inputs.head_metrics[index]["stripped"] for index in included),
        )
        brains, warps = [], []
        for position, (index, transform) in enumerate(
            zip(measured, subject.transforms, strict=True)
        ):
            brain = subject.match_brain(position, visits[index])
            brains.append(save_volume(brain, f"brain{index}.nii"))
            warps.append(save_volume(transform.field, f"warp{index}.nii"))
            affines[index] = transform.template_to_native
        gm_level = np.mean([inputs.intensities[index]["gm_level"] for index in included])
        tivs_mm3 = list(filter(math.isfinite, (inputs.tiv_mm3[index] for index in included)))
        return {
            "checks": list(map(vars, checks)),
            "frames": _draw_frames(visits, affines),
            "subject_template": subject.brain,
            "tiv_mm3": float(np.mean(tivs_mm3 or math.nan)),
            "gm_level": normalize_gm_level(float(gm_level), subject.csf_level),
            "brain": brains,
            "affine": [affines[index].tolist() for index in measured],
            "visit_warp": warps,
            "reference": [inputs.reference[index] for index in measured],
            "head_metrics": [inputs.head_metrics[index] for index in measured],
        }


def _draw_frames(visits: list[Visit], affines: list[Matrix]) -> list[str]:
    paths = [Path(f"visit{index}.jpg").absolute() for index in range(len(visits))]
    for visit, affine, path in zip(
        visits, registration.equalize_stretch(affines), paths, strict=True
    ):
        draw_visit(visit.load_image("corrected"), affine, path)
    return list(map(str, paths))


def load_visit(inputs: Any, index: int) -> Visit:
    return Visit(
        lambda name: load_volume(getattr(inputs, name)[index]),
        compute_local_contrast(load_volume(inputs.corrected[index]), registration.SPACING_MM),
        align_brain(load_volume(inputs.filled_brain[index]), np.array(inputs.head_affine[index])),
        inputs.intensities[index]["csf_level"],
    )


def _describe_acquisition(inputs: Any, index: int) -> Acquisition:
    return Acquisition(
        inputs.statuses[index] if inputs.statuses else OK,
        inputs.protocols[index] if inputs.protocols else {},
        tuple(voxel_sizes(nib.Nifti1Image.from_filename(inputs.reference[index]).affine)),
        bool(inputs.head_metrics[index]["stripped"]),
        1 - inputs.intensities[index]["gm_level"],
        inputs.head_metrics[index]["blur_mm"],
    )


class _VisitMorphometryInputSpec(CortexInputSpec):
    visit_warp = RequiredFile()
    gm_level = traits.Float(mandatory=True)
    method = traits.Enum("partial-volume", "atropos", usedefault=True)


class _VisitMorphometryOutputSpec(CortexOutputSpec):
    volumes_mm3 = traits.Dict(desc="the values of features.tsv, but for tiv")
    measures = traits.Dict(desc="the values of measures.tsv, but for tiv")


class VisitMorphometry(ImagingInterface):
    """Measure one visit's own tissue boundaries, in the regions of its participant's template."""

    input_spec, output_spec = _VisitMorphometryInputSpec, _VisitMorphometryOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        brain, reference = (
            load_volume(inputs.brain),
            nib.Nifti1Image.from_filename(inputs.reference),
        )
        to_subject = CompositeTransform(np.array(inputs.affine), load_volume(inputs.visit_warp))
        transform = to_subject.compose_field(load_volume(inputs.warp))
        resampler = transform.create_resampler(brain.grid)
        segmentation = segment_brain(brain, inputs.gm_level, resampler, reference, inputs.method)
        filled = fill_lesions(brain, segmentation.lesions)
        outputs = measure_cortex(filled, segmentation.tissues, resampler, reference, inputs)[1]
        volumes_mm3 = chain(*segmentation.regional_mm3.tolist())
        planimetry = measure_planimetry(brain, segmentation.tissues, transform)
        return outputs | {
            "volumes_mm3": dict(zip(get_feature_names(), volumes_mm3, strict=True)),
            "measures": collect_measures(segmentation, planimetry),
        }
