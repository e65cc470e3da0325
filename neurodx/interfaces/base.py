"""The base class of the interfaces, their file format, and running a workflow of them."""

import logging
import math
import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nipype import MapNode, Workflow
from nipype.interfaces.base import BaseInterfaceInputSpec, File, SimpleInterface, traits
from nipype.pipeline.engine.utils import topological_sort
from numpy.typing import NDArray

from neurodx.imaging.kernels import use_threads
from neurodx.imaging.volume import Volume

# Nipype reduces a node's exception to text, so the node also pickles it to this file.
EXCEPTION_FILE = "exception.pickle"
REVERSED_AXES = [2, 1, 0, 3]
RequiredFile = partial(File, exists=True, mandatory=True)


class ThreadedInputSpec(BaseInterfaceInputSpec):
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="changes no result")


class ImagingInterface(SimpleInterface):
    """An interface whose `compute_outputs` writes to the working directory."""

    def compute_outputs(self, inputs: Any) -> dict[str, Any]:
        """Return the outputs by name. A `Volume` is saved under its name."""
        raise NotImplementedError

    def _run_interface(self, runtime: Any) -> Any:
        try:
            with use_threads(self.inputs.num_threads):
                outputs = self.compute_outputs(self.inputs)
            for name, value in outputs.items():
                is_volume = isinstance(value, Volume)
                self._results[name] = save_volume(value, f"{name}.nii") if is_volume else value
        except Exception as error:
            Path(EXCEPTION_FILE).write_bytes(pickle.dumps(error))
            raise
        return runtime


def save_volume(volume: Volume, file_name: str) -> str:
    """Write an uncompressed NIfTI-2 file, whose affine has double precision, and return its path.

    The axes are stored in reverse order, so that neither writing nor reading transposes the array.
    """
    header = nib.Nifti2Image(volume.data.T, volume.affine[:, REVERSED_AXES]).header
    with Path(file_name).open("wb") as file:
        _write_nifti(header, volume.data, file)
    return str(Path(file_name).absolute())


def _write_nifti(header: nib.Nifti1Header, transposed: NDArray, file: Any) -> None:
    """Write voxels of the header's data type. nibabel's writer would copy each plane twice."""
    if header.get_slope_inter()[0] is None:
        header.set_slope_inter(1, 0)
    header.write_to(file)
    file.write(np.ascontiguousarray(transposed).data.cast("B"))


def save_grid(image: nib.Nifti1Image, file_name: str) -> str:
    """Write a sparse file of zeros with the header of `image`, and return its path."""
    header = image.header.copy()
    header.set_data_dtype(np.uint8)
    with Path(file_name).open("wb") as file:
        header.write_to(file)
        file.truncate(file.tell() + math.prod(image.shape))
    return str(Path(file_name).absolute())


def load_volume(path: str) -> Volume:
    image: Any = nib.load(path)
    data = np.ascontiguousarray(np.asarray(image.dataobj, np.float32).T)
    return Volume(data, np.ascontiguousarray(image.affine[:, REVERSED_AXES]))


def write_gzip(image: nib.Nifti1Image, path: Path) -> str:
    # ISA-L is several times faster than zlib. Without a timestamp, reruns are identical.
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as compressed:
        _write_nifti(image.header.copy(), np.asarray(image.dataobj).T, compressed)
    return str(path)


def write_row(values: Mapping[str, float], file_name: str) -> str:
    """Write a one-row TSV file, and return its path."""
    cells = ("n/a" if np.isnan(value) else repr(value) for value in values.values())
    Path(file_name).write_text("\t".join(values) + "\n" + "\t".join(cells) + "\n")
    return str(Path(file_name).absolute())


def run_workflow(workflow: Workflow, scratch: Path, thread_count: int) -> dict[str, Any]:
    """Run `workflow` in this process, and return the outputs of its nodes by name.

    A later node's output replaces one of the same name. A node's exception is
    raised again with its own type.
    """
    workflow.base_dir = str(scratch)
    workflow.config["execution"] = {
        "crashdump_dir": str(scratch),
        "crashfile_format": "txt",
        "create_report": False,
        "remove_unnecessary_outputs": False,
        "stop_on_first_crash": True,
    }
    for node in map(workflow.get_node, workflow.list_node_names()):
        if isinstance(node.interface, ImagingInterface):
            node.inputs.num_threads = thread_count
    logger = logging.getLogger("nipype.workflow")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        nodes, _ = topological_sort(workflow.run("Linear"))
    except RuntimeError as error:
        for path in scratch.glob(f"{workflow.name}/**/{EXCEPTION_FILE}"):
            raise pickle.loads(path.read_bytes()) from error
        raise
    finally:
        logger.setLevel(level)
    outputs = dict[str, Any]()
    for node in nodes:
        results = node.result.outputs
        outputs |= results.dictcopy() if isinstance(node, MapNode) else results.get()
    return outputs
