"""Archive the tables before a different preset, atlas, algorithm or PET reference replaces them."""

import shutil
from itertools import count
from pathlib import Path

from neurodx import derivatives
from neurodx.files import PARTIAL_PREFIX
from neurodx.workflows.store.directory import DerivativesDirectory
from neurodx.workflows.store.manifest import PipelineSpecification

# With these files, the archive is a valid input of `train`, `evaluate` and `predict`.
ARCHIVED_PATTERNS = ("*.tsv", "*.json", derivatives.METHODS)


def archive_tables(
    output_directory: DerivativesDirectory, specification: PipelineSpecification
) -> Path:
    """Copy the tables to a new subdirectory named for `specification`. Requires the lock."""
    provenance = specification.provenance
    name = f"{provenance['preset']}_algorithm-{provenance['algorithm']}_{provenance['atlas']}"
    archive_directory = output_directory.path / derivatives.ARCHIVE
    targets = (
        archive_directory / (f"{name}_{number}" if number > 1 else name) for number in count(1)
    )
    partial = archive_directory / f"{PARTIAL_PREFIX}{name}"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for pattern in ARCHIVED_PATTERNS:
        for path in output_directory.path.glob(pattern):
            shutil.copyfile(path, partial / path.name)
    if (longitudinal := output_directory.path / derivatives.LONGITUDINAL_DIRECTORY).is_dir():
        shutil.copytree(longitudinal, partial / longitudinal.name)
    return partial.rename(next(target for target in targets if not target.exists()))
