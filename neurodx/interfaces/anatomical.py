"""The interfaces that measure a T1-weighted scan, in the order in which they run.

An input takes the output of the same name of an earlier interface.
"""

import math
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nipype.interfaces.base import File, TraitedSpec, traits

from neurodx.atlas import ATLAS_NAME, SPACE, TISSUES, get_feature_names
from neurodx.derivatives import OVERLAY, UNDERLAY
from neurodx.features import STRUCTURE_MEASURES
from neurodx.imaging import export, template
from neurodx.imaging.morphometry.brainstem import Planimetry, measure_planimetry
from neurodx.imaging.morphometry.intracranial_volume import estimate_intracranial_volume_mm3
from neurodx.imaging.preprocessing.bias_field import BiasCorrectionResult, correct_bias
from neurodx.imaging.preprocessing.brain_extraction import strip_skull
from neurodx.imaging.preprocessing.conform import conform_image, crop_to_brain
from neurodx.imaging.preprocessing.smoothness import measure_blur_mm, sharpen_image
from neurodx.imaging.quality import metrics, requirements
from neurodx.imaging.quality.artifacts import TemplateSpaceImages
from neurodx.imaging.quality.residuals import compute_residuals
from neurodx.imaging.registration import alignment
from neurodx.imaging.registration.transforms import CompositeTransform, TemplateResampler
from neurodx.imaging.segmentation.combination import Segmentation, combine_segmentations
from neurodx.imaging.segmentation.lesions import fill_lesions, find_lesions
from neurodx.imaging.segmentation.subcortical import segment_structures
from neurodx.imaging.segmentation.tissues import estimate_gm_level, estimate_tissue_fractions
from neurodx.imaging.volume import Volume
from neurodx.interfaces.base import (
    ImagingInterface,
    RequiredFile,
    ThreadedInputSpec,
    load_volume,
    save_grid,
    write_gzip,
    write_row,
)
from neurodx.reports.overlays import draw_anatomy
from neurodx.scans.opening import open_scan
lazy from neurodx.imaging.ants.stages import segment_atropos, warp_brain_syn
lazy from neurodx.imaging.ants.transforms import write_transforms

TRANSFORM_PREFIX = f"from-{SPACE}_to-T1w_mode-image"
RequiredDict = partial(traits.Dict, mandatory=True)
RequiredList = partial(traits.List, mandatory=True)


class _BrainExtractionInputSpec(ThreadedInputSpec):
    t1w = RequiredFile(desc="a T1-weighted scan, with or without its skull")
    bias_stiffness = traits.Float(1.0, usedefault=True, desc="weight of the bending energy")


class _BrainExtractionOutputSpec(TraitedSpec):
    reference = File(desc="an empty image with the scan's own grid")
    conformed = File(desc="the scan, on a scale near 1")
    corrected = File(desc="its bounding box of the brain, without bias, with white matter at 1")
    brain = File(desc="the same without the skull, with CSF at 0")
    filled_brain = File(desc="the same, with white-matter hypointensities filled")
    head_affine = traits.List(desc="4 x 4, from the template's millimetres to the scan's")
    intensities = traits.Dict(desc="the levels of CSF and GM in `corrected`, and its noise")
    head_metrics = traits.Dict(desc="the QC metrics that need no segmentation")
    tiv_mm3 = traits.Float(desc="the intracranial volume; NaN for a skull-stripped scan")


class BrainExtraction(ImagingInterface):
    """Register the whole head, correct the bias field, strip the skull and estimate tiv."""

    input_spec, output_spec = _BrainExtractionInputSpec, _BrainExtractionOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        template.prefetch_images()
        image = open_scan(inputs.t1w).image
        scan, reference = conform_image(image), save_grid(image, "reference.nii")
        del image
        head = alignment.register_affine(scan)
        head_warp = alignment.warp_head(head)
        requirements.require_head(head, head_warp)
        cropped = crop_to_brain(scan, head_warp)
        blur_mm = measure_blur_mm(cropped, head_warp.template_to_native)
        sharpened = sharpen_image(cropped, blur_mm, scan.grid.spacing_mm)
        corrected = correct_bias(sharpened, head_warp, inputs.bias_stiffness)
        requirements.require_t1(corrected, scan.grid)
        # Without a skull, any estimate would shrink with the brain.
        tiv_mm3 = math.nan
        if not head.is_stripped:
            tiv_mm3 = estimate_intracranial_volume_mm3(scan, corrected, head_warp)
        resampler = head_warp.create_resampler(cropped.grid)
        brain = strip_skull(corrected, resampler)
        lesions = find_lesions(brain, corrected.normalized_gm_intensity, resampler)
        return {
            "reference": reference,
            "conformed": scan,
            "corrected": corrected.image,
            "brain": brain,
            # Unfilled lesions would attract the template's ventricles and caudates.
            "filled_brain": fill_lesions(brain, lesions),
            "head_affine": head.template_to_native.tolist(),
            "intensities": {key: value for key, value in vars(corrected).items() if key != "image"},
            "head_metrics": metrics.compute_head_metrics(head, scan.grid, blur_mm),
            "tiv_mm3": tiv_mm3,
        }


class _AtlasRegistrationInputSpec(ThreadedInputSpec):
    filled_brain, head_affine = RequiredFile(), RequiredList()
    method = traits.Enum("greedy", "syn", usedefault=True)
    refit_affine = traits.Bool(True, usedefault=True, desc="refit `head_affine` to the brain")


class _AtlasRegistrationOutputSpec(TraitedSpec):
    affine = traits.List(desc="4 x 4, from the template's millimetres to the scan's")
    warp = File(desc="a field u in mm: the scan at affine(x) matches the template at x + u(x)")


class AtlasRegistration(ImagingInterface):
    """Register the template to a skull-stripped brain, by an affine and a diffeomorphism."""

    input_spec, output_spec = _AtlasRegistrationInputSpec, _AtlasRegistrationOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        brain = load_volume(inputs.filled_brain)
        warp_brain = warp_brain_syn if inputs.method == "syn" else alignment.warp_brain
        affine = np.array(inputs.head_affine)
        if inputs.refit_affine:
            affine = alignment.align_brain(brain, affine)
        transform = warp_brain(brain, affine)
        return {"affine": transform.template_to_native.tolist(), "warp": transform.field}


class _RegisteredInputSpec(ThreadedInputSpec):
    reference, corrected, brain, warp = (RequiredFile() for _ in range(4))
    intensities, affine = RequiredDict(), RequiredList()


class _TissueSegmentationInputSpec(_RegisteredInputSpec):
    method = traits.Enum("partial-volume", "atropos", usedefault=True)


class _TissueSegmentationOutputSpec(TraitedSpec):
    tissues = File(desc="the fractions of GM, WM and CSF, on the grid of `brain`")
    structures = File(desc="the fraction of each subcortical structure")
    lesions = File(desc="the fraction of white-matter hypointensity")
    regional_mm3 = traits.List(desc="3 x 98: the volumes of GM, WM and CSF in each region")
    standard_mm3 = traits.Dict(desc="the volumes of measures.tsv")


class TissueSegmentation(ImagingInterface):
    """Segment tissues, subcortical structures and hypointensities, and sum their volumes."""

    input_spec, output_spec = _TissueSegmentationInputSpec, _TissueSegmentationOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        reference, corrected, brain, transform = _load_registered(inputs)
        resampler = transform.create_resampler(brain.grid)
        gm_level = corrected.normalized_gm_intensity
        segmentation = segment_brain(brain, gm_level, resampler, reference, inputs.method)
        return vars(segmentation) | {"regional_mm3": segmentation.regional_mm3.tolist()}


def segment_brain(
    brain: Volume,
    gm_level: float,
    resampler: TemplateResampler,
    reference: nib.Nifti1Image,
    method: str,
) -> Segmentation:
    lesions = find_lesions(brain, gm_level, resampler)
    filled = fill_lesions(brain, lesions)
    voxel_mm = float(np.mean(reference.header.get_zooms()[:3]))
    structures = segment_structures(filled, gm_level, resampler, voxel_mm)
    segment = segment_atropos if method == "atropos" else estimate_tissue_fractions
    tissues = segment(filled, estimate_gm_level(filled, resampler), resampler)
    return combine_segmentations(tissues, structures, lesions, resampler)


class _SegmentedInputSpec(_RegisteredInputSpec):
    tissues, structures, lesions = (RequiredFile() for _ in range(3))
    regional_mm3, standard_mm3 = RequiredList(), RequiredDict()


class _QualityControlInputSpec(_SegmentedInputSpec):
    conformed, head_metrics = RequiredFile(), RequiredDict()
    tiv_mm3 = traits.Float(mandatory=True)


class _QualityControlOutputSpec(TraitedSpec):
    status = traits.Enum("ok", "review")
    reason = traits.Str(desc="why the scan needs review")
    qc_metrics = traits.Dict(desc="the metrics of scans.tsv")
    qc_severity = traits.Float(desc="of the worst metric: 0 if typical, 1 at its threshold")
    residual_score = File(
        desc="above 1 in a lesion or a signal void, in the template's affine space"
    )


class QualityControl(ImagingInterface):
    """Compute the QC metrics, and compare them with their thresholds."""

    input_spec, output_spec = _QualityControlInputSpec, _QualityControlOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        _, corrected, brain, transform = _load_registered(inputs)
        scan, segmentation = load_volume(inputs.conformed), _load_segmentation(inputs)
        images = TemplateSpaceImages.from_native(
            scan, corrected, brain, segmentation, transform, bool(inputs.head_metrics["stripped"])
        )
        residuals = compute_residuals(images)
        result = metrics.compute_qc_metrics(
            scan,
            inputs.head_metrics,
            corrected,
            images,
            residuals,
            transform,
            segmentation,
            inputs.tiv_mm3,
        )
        return vars(result) | {"residual_score": residuals.score}


class _MorphometryInputSpec(_SegmentedInputSpec):
    residual_score, cortex_boundaries, cortex_labels = (RequiredFile() for _ in range(3))
    write_corrected, write_modulated, write_transforms = (
        traits.Bool(False, usedefault=True) for _ in range(3)
    )


class _MorphometryOutputSpec(TraitedSpec):
    features = File(desc="a one-row TSV file of the 294 regional volumes in mm^3")
    measures = traits.Dict(desc="the values of measures.tsv, but for tiv")
    brain_mask = File(desc="on the scan's own grid, like the images below")
    tissue_probabilities = traits.List(File, desc="GM, WM and CSF, without the cerebellum")
    tissue_labels = File(desc="1 for GM, 2 for WM and 3 for CSF, without the cerebellum")
    cerebellum_labels = File(desc="the same for the cerebellum")
    atlas_labels = File(desc="regions 1 to 98")
    derivatives = traits.List(File, desc="every image and overlay, named by its BIDS suffix")


class Morphometry(ImagingInterface):
    """Measure the brainstem, and write the volumes, the native-space images and the overlay."""

    input_spec, output_spec = _MorphometryInputSpec, _MorphometryOutputSpec

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        reference, corrected, brain, transform = _load_registered(inputs)
        segmentation, directory = _load_segmentation(inputs), Path.cwd()
        planimetry = measure_planimetry(brain, segmentation.tissues, transform)
        maps = export.resample_to_native(segmentation, transform, reference)
        score, boundaries = map(load_volume, (inputs.residual_score, inputs.cortex_boundaries))
        draw_anatomy(
            corrected.image,
            maps,
            planimetry,
            score,
            boundaries,
            transform.template_to_native,
            directory,
        )
        images = [export.iter_native_images(maps, reference)]
        if inputs.write_corrected:
            images.append(export.iter_corrected_images(corrected.image, maps, reference))
        if inputs.write_modulated:
            images.append(export.iter_modulated_images(segmentation.tissues, transform))
        paths = {
            name: write_gzip(image, directory / f"{name}.nii.gz") for name, image in chain(*images)
        }
        derivatives = [str(directory / OVERLAY), str(directory / UNDERLAY), *paths.values()]
        derivatives.append(inputs.cortex_labels)
        if inputs.write_transforms:
            suffixes = ("affine_xfm.mat", "warp_xfm.nii.gz")
            transform_paths = [
                directory / f"{TRANSFORM_PREFIX}_desc-{suffix}" for suffix in suffixes
            ]
            write_transforms(transform, *transform_paths)
            derivatives += map(str, transform_paths)
        volumes = zip(get_feature_names(), chain(*inputs.regional_mm3), strict=True)
        return {
            "features": write_row(dict(volumes), "features.tsv"),
            "measures": collect_measures(segmentation, planimetry),
            "brain_mask": paths["desc-brain_mask"],
            "tissue_probabilities": [paths[f"label-{name.upper()}_probseg"] for name in TISSUES],
            "tissue_labels": paths["dseg"],
            "cerebellum_labels": paths["desc-cerebellum_dseg"],
            "atlas_labels": paths[f"atlas-{ATLAS_NAME}_dseg"],
            "derivatives": derivatives,
        }


def collect_measures(segmentation: Segmentation, planimetry: Planimetry) -> dict[str, float]:
    measures = segmentation.standard_mm3 | planimetry.compute_measures()
    return {name: measures[name] for name in STRUCTURE_MEASURES}


def _load_registered(
    inputs: Any,
) -> tuple[nib.Nifti1Image, BiasCorrectionResult, Volume, CompositeTransform]:
    return (
        nib.Nifti1Image.from_filename(inputs.reference),
        BiasCorrectionResult(load_volume(inputs.corrected), **inputs.intensities),
        load_volume(inputs.brain),
        CompositeTransform(np.array(inputs.affine), load_volume(inputs.warp)),
    )


def _load_segmentation(inputs: Any) -> Segmentation:
    tissues, structures, lesions = map(
        load_volume, (inputs.tissues, inputs.structures, inputs.lesions)
    )
    return Segmentation(
        tissues, structures, lesions, np.array(inputs.regional_mm3), inputs.standard_mm3
    )
