"""Stubs of the imaging workflows, and small synthetic scans that select their behaviour."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
from PIL import Image

from neurodx import atlas
from neurodx.derivatives import OVERLAY, UNDERLAY
from neurodx.errors import InputError
from neurodx.features import STRUCTURE_MEASURES, THICKNESS_MEASURES
lazy from neurodx.imaging.longitudinal.consistency import Acquisition, check_visits

# The PYTHONPATH under which workers use them.
SEARCH_PATH = f"{Path(__file__).with_name('stand_in_site')}{os.pathsep}{Path(__file__).parents[2]}"
SUFFIXES = (
    "desc-brain_mask.nii.gz",
    "dseg.nii.gz",
    "label-GM_probseg.nii.gz",
    "label-WM_probseg.nii.gz",
    "label-CSF_probseg.nii.gz",
    "atlas-AALPD_dseg.nii.gz",
    "desc-cerebellum_dseg.nii.gz",
    "atlas-DK_dseg.nii.gz",
)
# Names a directory in which the stubs log their calls and look for the file "hold".
CONTROL_VARIABLE = "STAND_IN_CONTROL"


class StubBehavior(IntEnum):
    SUCCEED = 0
    RETURN_REVIEW = 1
    REJECT = 2
    RAISE = 3
    SEGFAULT = 4
    KILL = 5
    KILL_ONCE = 6
    BLOCK = 7
    FILL_SCRATCH = 8


def write_scan(path, value, behavior=StubBehavior.SUCCEED, frames=None, series_behavior=0):
    """Write a scan for which the stub returns a tiv of `value`."""
    voxels = np.full((8, 8, 8) if frames is None else (8, 8, 8, frames), value, np.float32)
    voxels[0, 0, 0], voxels[7, 0, 0] = behavior, series_behavior
    voxels[7, 7, 7] = -1
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(voxels, np.diag([10.0, 10, 10, 1])).to_filename(path)
    return path


def _record_call(image, threads):
    voxels = np.asarray(image.dataobj).reshape(*image.shape[:3], -1)
    value, behavior = float(voxels[4, 4, 4, 0]), int(voxels[0, 0, 0, 0])
    _log_call(value, threads)
    return value, behavior


def _log_call(value, threads):
    with (Path(os.environ[CONTROL_VARIABLE]) / "calls").open("a") as calls:
        calls.write(f"{value:g} {os.getpid()} {threads}\n")


def _inject_failure(behavior):
    control = Path(os.environ[CONTROL_VARIABLE])
    if behavior == StubBehavior.REJECT:
        raise InputError("has no brain in it.")
    if behavior == StubBehavior.RAISE:
        raise ZeroDivisionError("a bug")
    if behavior == StubBehavior.SEGFAULT:
        ctypes.string_at(0)
    if behavior == StubBehavior.KILL or (
        behavior == StubBehavior.KILL_ONCE and not (control / "died").exists()
    ):
        (control / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if behavior == StubBehavior.FILL_SCRATCH and (control / "hold").exists():
        Path("/dev/full").write_text("x")
    if behavior == StubBehavior.BLOCK and (control / "hold").exists():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        (control / f"child-{child.pid}").touch()
        while (control / "hold").exists() and child.poll() is None:
            time.sleep(0.05)
        child.kill()


def process_anatomy(t1_path, scratch, settings, *, threads, atlases):
    t1 = nib.load(t1_path)
    value, behavior = _record_call(t1, threads)
    os.close(tempfile.mkstemp()[0])
    _inject_failure(behavior)
    labels = nib.Nifti1Image(np.ones(t1.shape, np.uint8), t1.affine, t1.header, dtype=np.uint8)
    for name in SUFFIXES:
        labels.to_filename(scratch / name)
    for name in (OVERLAY, UNDERLAY):
        Image.new("RGB", (60, 20)).save(scratch / name)
    return SimpleNamespace(
        volumes_mm3={
            name: value + index for index, name in enumerate(atlas.get_feature_names(), 1)
        },
        thickness_mm=dict.fromkeys(THICKNESS_MEASURES, value / 4),
        thickness_note="",
        atlas_values=[[value] * 4 * int(nib.load(path).get_fdata().max()) for path in atlases],
        tiv_mm3=value,
        measures=dict.fromkeys(STRUCTURE_MEASURES, value / 2),
        quality=SimpleNamespace(
            status="review" if behavior == StubBehavior.RETURN_REVIEW else "ok",
            reason="is blurred." if behavior == StubBehavior.RETURN_REVIEW else "",
            qc_metrics={"warp_fit": 1 / (1 + abs(value))},
            qc_severity=value,
        ),
        files={name: scratch / name for name in (*SUFFIXES, OVERLAY, UNDERLAY)},
    )


def process_visits(paths, statuses, protocols, scratch, settings, *, threads, atlases):
    """Scans are of one person if their values have the same hundreds. Each volume is twice it.

    The call is logged under minus the sum of the values.
    """
    voxels = [nib.load(path).get_fdata() for path in paths]
    values = np.array([item[4, 4, 4] for item in voxels])
    _log_call(-values.sum(), threads)
    _inject_failure(max(item[7, 0, 0] for item in voxels))
    visits = [
        Acquisition(status, protocol, (1, 1, 1), False, 0.3, 2)
        for status, protocol in zip(statuses, protocols, strict=True)
    ]
    checks = check_visits(visits, np.where(np.equal.outer(values // 100, values // 100), 0.9, 0.3))
    measured = [
        v for v, check in zip(values.tolist(), checks, strict=True) if check.status != "failed"
    ]
    if not measured:
        raise InputError("may be of different people.")
    frames = [scratch / f"{index}.jpg" for index in range(len(paths))]
    for frame in frames:
        Image.new("RGB", (60, 20)).save(frame)
    label_counts = [int(nib.load(path).get_fdata().max()) for path in atlases]
    return {
        "checks": list(map(vars, checks)),
        "frames": frames,
        "tiv_mm3": values[[check.in_template for check in checks]].mean(),
        "volumes_mm3": [dict.fromkeys(atlas.get_feature_names(), 2 * v) for v in measured],
        "measures": [dict.fromkeys(STRUCTURE_MEASURES, 2 * v) for v in measured],
        "thickness_mm": [dict.fromkeys(THICKNESS_MEASURES, v / 2) for v in measured],
        "thickness_note": [""] * len(measured),
        "atlas_measures": [[[[2 * v] * count] * 4 for count in label_counts] for v in measured],
    }


def process_pet(paths, frame_durations_s, scratch, settings):
    """Every region's SUVR is the PET's value, plus its T1's in thousandths."""
    pet, t1, *_ = map(nib.load, paths)
    value, behavior = _record_call(pet, 1)
    _inject_failure(behavior)
    for name in (OVERLAY, UNDERLAY):
        Image.new("RGB", (60, 20)).save(scratch / name)
    return {
        "suvr": (value + t1.dataobj[4, 4, 4] / 1000,) * len(atlas.region_names()),
        "status": "review" if behavior == StubBehavior.RETURN_REVIEW else "ok",
        "reason": "The PET moved." if behavior == StubBehavior.RETURN_REVIEW else "",
        "qc_metrics": {"seconds": sum(frame_durations_s or [0])},
        "derivatives": [scratch / name for name in (OVERLAY, UNDERLAY)],
    }
