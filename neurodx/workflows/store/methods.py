"""Generate the imaging paragraph of a methods section, with versions and references."""

from collections import defaultdict
from collections.abc import Sequence

from neurodx.derivatives import FAILED, PET, REVIEW, T1, THICKNESS
from neurodx.formatting import format_count
from neurodx.imaging.settings import ALGORITHM_VERSION, ImagingSettings
from neurodx.reports.citations import IMAGING_REFERENCES
from neurodx.workflows.store.manifest import PipelineSpecification
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus

WARPS = {
    "greedy": "greedy diffeomorphic registration on local correlation",
    "syn": "ANTs SyN (Avants et al., 2008)",
}
TISSUES = {
    "partial-volume": "a partial-volume model of the intensities, guided by the atlas",
    "atropos": "ANTs Atropos (Avants et al., 2011)",
}
PET_REFERENCES = {
    "pons": "the pons",
    "cerebellum": "cerebellar grey matter",
    "brain": "all grey and white matter",
}


def describe_imaging_methods(
    summary: RunSummary, specification: PipelineSpecification
) -> tuple[str, list[str]] | None:
    """Return the text and its references, or None without results of the current algorithm."""
    outcomes = summary.outcomes
    measured = [outcome for outcome in outcomes if outcome.is_measured]
    if not measured or not specification.has_current_algorithm:
        return None
    releases = sorted({outcome.result.version for outcome in measured if outcome.result})
    sentences = [
        f"Images were processed with neurodx {' and '.join(releases)} (preset "
        f"{specification.provenance['preset']}, algorithm {ALGORITHM_VERSION}, atlas "
        f"{specification.provenance['atlas']}), as Nipype workflows (Gorgolewski et al., 2011)."
    ]
    if any(outcome.result and outcome.result.orientation == "DICOM" for outcome in measured):
        sentences.append("DICOM series were converted with dcm2niix (Li et al., 2016).")
    sentences.append(_describe_t1_methods(ImagingSettings(**specification.imaging)))
    if any(
        outcome.get_supplement(THICKNESS) and not outcome.thickness_note for outcome in measured
    ):
        sentences.append(
            "Cortical thickness was measured by a variant of projection-based thickness (Dahnke et "
            "al., 2013), between sub-voxel boundaries and with closed sulci reconstructed, and "
            "averaged over the central surface of each Desikan-Killiany region (Desikan et al., "
            f"2006; thickness version {specification.thickness})."
        )
    if any(series.is_measured for series in summary.series):
        sentences.append(
            "For the longitudinal tables, each participant's visits were registered, affinely and "
            "then nonlinearly, to their unbiased average (Reuter et al., 2012), to which the atlas "
            "was warped once. After differential bias correction (Lewis and Fox, 2004), each visit "
            "was segmented on its own grid. Intracranial volume was averaged over the visits, and "
            "a rate of change is the least-squares slope as a percentage of the participant's mean "
            f"(longitudinal version {specification.longitudinal})."
        )
    if any(outcome.scan.modality == PET for outcome in measured):
        sentences.append(
            "The frames of each PET were realigned and averaged, and the average was rigidly "
            "aligned with the person's T1 of the same session or within "
            f"{specification.pet['max_days']} days. Mean uptake in each region's grey and white "
            "matter was divided by that of "
            f"{PET_REFERENCES[specification.pet['reference']]}, without partial-volume correction."
        )
    text = " ".join([*sentences, _describe_quality(outcomes), _describe_software(measured)])
    return text, sorted(
        reference for cited, reference in IMAGING_REFERENCES.items() if cited in text
    )


def format_methods_file(text: str, references: list[str]) -> str:
    return f"# Imaging methods\n\n{text}\n\n## References\n\n" + "".join(
        f"- {reference}\n" for reference in references
    )


def _describe_t1_methods(settings: ImagingSettings) -> str:
    return (
        "Each T1-weighted image was aligned with the ICBM 2009c nonlinear asymmetric template "
        "(Fonov et al., 2011), corrected for mild blur and a smooth bias field, and "
        "skull-stripped. White-matter hypointensities were filled, and the template was warped to "
        f"the brain by {WARPS[settings.warp]}. Grey matter, white matter and CSF were separated by "
        f"{TISSUES[settings.tissues]}, and summed in native space over the 90 cerebral regions of "
        "AAL (Tzourio-Mazoyer et al., 2002) and 8 regions of the brainstem, with nuclei from "
        "CIT168 (Pauli et al., 2018). The hippocampus, amygdala, thalamus and basal ganglia were "
        "segmented by Bayes' rule from each image's intensities and a consensus of the aseg "
        "(Fischl et al., 2002), Harvard-Oxford (Frazier et al., 2005) and CIT168 atlases. "
        "Within the brainstem, the proportions of grey and white matter were the template's. "
        "Intracranial volume was estimated from the inner face of the skull, in images that had "
        "not been skull-stripped beforehand."
    )


def _describe_quality(outcomes: Sequence[ScanStatus]) -> str:
    t1s = [outcome for outcome in outcomes if outcome.scan.modality == T1]
    failed, review = (
        sum(outcome.status == status for outcome in t1s) for status in (FAILED, REVIEW)
    )
    text = (
        f"Of {format_count(len(t1s), 'T1 scan')}, {failed} could not be measured, and automatic "
        f"checks marked {review} for review."
    )
    if ratings := [outcome.decision for outcome in t1s if outcome.decision]:
        text += (
            f" On inspection, {ratings.count('pass')} passed and {ratings.count('fail')} failed."
        )
    return text


def _describe_software(measured: Sequence[ScanStatus]) -> str:
    versions = defaultdict(set)
    for outcome in measured:
        for name, version in (outcome.result.software if outcome.result else {}).items():
            versions[name].add(version)
    descriptions = (f"{name} {' and '.join(sorted(numbers))}" for name, numbers in versions.items())
    return f"The software was {', '.join(descriptions)}."
