"""The metadata files that make the output directory a BIDS derivative dataset."""

import json
from typing import Any

from neurodx import derivatives
from neurodx.atlas import (
    ATLAS_NAME,
    CORTEX_ATLAS_NAME,
    CORTEX_NAMES,
    CORTEX_NUMBERS,
    STRUCTURE_LABELS,
)
from neurodx.workflows.store.directory import DerivativesDirectory, write_if_changed
from neurodx.workflows.store.manifest import PipelineSpecification, get_version
from neurodx.workflows.store.tables import format_labels_table

BIDSIGNORE_PATTERNS = (
    derivatives.FEATURES,
    derivatives.FEATURES.replace(".tsv", ".json"),
    derivatives.MEASURES,
    derivatives.MEASURES.replace(".tsv", ".json"),
    derivatives.THICKNESS,
    derivatives.THICKNESS.replace(".tsv", ".json"),
    derivatives.PET_TABLES,
    derivatives.PET_TABLES.replace(".tsv", ".json"),
    f"/{derivatives.SCANS}",
    derivatives.SKIPPED,
    derivatives.DECISIONS.replace(".", "*."),
    derivatives.REPORT,
    derivatives.METHODS,
    derivatives.ARCHIVE,
    derivatives.LONGITUDINAL_DIRECTORY,
    derivatives.LOGS,
    "figures",
    "*_xfm.*",
    "*_desc-modulated_volume.nii.gz",
)


def write_dataset_metadata(
    output_directory: DerivativesDirectory, specification: PipelineSpecification
) -> None:
    """Write the dataset and atlas descriptions and .bidsignore. Requires the directory lock."""
    dataset = {
        "Name": "neurodx regional tissue volumes",
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "neurodx", "Version": get_version()}],
    }
    atlas = {
        "Name": specification.provenance["atlas"],
        "Description": "The 90 cerebral regions of AAL, and 8 regions of the brainstem.",
        "License": "Those of its sources: see atlases/TERMS.md in neurodx.",
    }
    ignore = output_directory.path / ".bidsignore"
    existing_lines = ignore.read_text(encoding="utf-8").splitlines() if ignore.exists() else []
    atlas_files = [
        f"atlas-{name}{suffix}" for name in specification.atlases for suffix in (".tsv", ".json")
    ]
    texts = {
        derivatives.DESCRIPTION: format_json(dataset),
        f"atlas-{ATLAS_NAME}_description.json": format_json(atlas),
        f"atlas-{ATLAS_NAME}_dseg.tsv": format_labels_table(
            dict(enumerate(specification.regions, 1))
        ),
        f"atlas-{CORTEX_ATLAS_NAME}_description.json": format_json(
            atlas | {"Name": "Desikan-Killiany", "Description": "The 68 cortical regions."}
        ),
        f"atlas-{CORTEX_ATLAS_NAME}_dseg.tsv": format_labels_table(
            dict(zip(CORTEX_NUMBERS, CORTEX_NAMES, strict=True))
        ),
        "desc-structures_dseg.tsv": format_labels_table(STRUCTURE_LABELS),
        ignore.name: "".join(
            f"{line}\n"
            for line in dict.fromkeys([*existing_lines, *BIDSIGNORE_PATTERNS, *atlas_files])
        ),
    }
    if specification.imaging.get("write_corrected"):
        texts["desc-preproc_T1w.json"] = format_json({"SkullStripped": True})
    for name, text in texts.items():
        write_if_changed(output_directory.path / name, text)


def format_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"
