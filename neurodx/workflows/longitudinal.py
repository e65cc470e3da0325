"""The Nipype workflow that measures a participant's visits together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nipype import IdentityInterface, MapNode, Node, Workflow

from neurodx import interfaces
from neurodx.imaging.settings import ImagingSettings
from neurodx.interfaces.base import run_workflow
from neurodx.interfaces.longitudinal import VisitExtraction

INPUTS = ("t1w", "statuses", "protocols")
EXTRACTED = (
    *("reference", "corrected", "brain", "filled_brain"),
    *("head_affine", "intensities", "head_metrics", "tiv_mm3"),
)
PER_VISIT = ("brain", "affine", "visit_warp", "reference", "head_metrics")
SERIES_OUTPUTS = ("checks", "subject_template", "tiv_mm3")
VISIT_OUTPUTS = ("volumes_mm3", "measures", "thickness_mm", "thickness_note")


def init_longitudinal_wf(
    *, settings: ImagingSettings | None = None, name: str = "longitudinal_wf"
) -> Workflow:
    """Build the workflow that `preprocess --longitudinal` runs on a participant's T1 scans.

    Parameters
    ----------
    settings : ImagingSettings, optional
    name : str

    Returns
    -------
    Workflow
        Its `inputnode` takes `t1w`, a list of two or more files, and optionally a list of their QC
        `statuses` and one of their `protocols`, which are dicts such as {"scanner": "Prisma"}. Its
        `outputnode` has `subject_template`, `tiv_mm3`, and `checks`: for each visit, a dict with
        its `status` and `reason`. The lists `volumes_mm3`, `measures`, `thickness_mm` and
        `thickness_note` have an item for each visit whose status is not "failed".
    """
    settings = settings or ImagingSettings()
    inputnode = Node(IdentityInterface(list(INPUTS), mandatory_inputs=False), "inputnode")
    extraction = MapNode(
        VisitExtraction(bias_stiffness=settings.bias_stiffness), "t1w", "brain_extraction"
    )
    template = Node(interfaces.WithinSubjectTemplate(), "within_subject_template")
    registration = Node(
        interfaces.AtlasRegistration(
            method=settings.warp, head_affine=np.eye(4).tolist(), refit_affine=False
        ),
        "atlas_registration",
    )
    morphometry = MapNode(
        interfaces.VisitMorphometry(method=settings.tissues), list(PER_VISIT), "visit_morphometry"
    )
    outputnode = Node(IdentityInterface([*SERIES_OUTPUTS, *VISIT_OUTPUTS]), "outputnode")
    workflow = Workflow(name)
    workflow.connect(template, "subject_template", registration, "filled_brain")
    for source, target, fields in (
        (inputnode, extraction, INPUTS[:1]),
        (inputnode, template, INPUTS[1:]),
        (extraction, template, EXTRACTED),
        (template, morphometry, (*PER_VISIT, "gm_level")),
        (registration, morphometry, ("warp",)),
        (template, outputnode, SERIES_OUTPUTS),
        (morphometry, outputnode, VISIT_OUTPUTS),
    ):
        workflow.connect([(source, target, [(field, field) for field in fields])])
    return workflow


def process_visits(
    t1_paths: Sequence[Path],
    statuses: Sequence[str],
    protocols: Sequence[dict[str, str]],
    scratch: Path,
    settings: ImagingSettings,
    *,
    threads: int,
    atlases: Sequence[Path] = (),
) -> dict[str, Any]:
    """Run the workflow in `scratch` on NIfTI files, and return the outputs of its nodes."""
    workflow = init_longitudinal_wf(settings=settings)
    workflow.get_node("inputnode").inputs.trait_set(
        t1w=[str(path.absolute()) for path in t1_paths],
        statuses=list(statuses),
        protocols=list(protocols),
    )
    workflow.get_node("visit_morphometry").inputs.atlases = list(map(str, atlases))
    return run_workflow(workflow, scratch.absolute(), threads)
