"""The checks of a series, differential bias, and the whole workflow on real and bundled scans."""

import os
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from nibabel.processing import resample_to_output
from scipy import ndimage

from neurodx import atlas, measure_scan
from neurodx.errors import InputError
from neurodx.imaging.longitudinal import intensity, registration
from neurodx.imaging.longitudinal.consistency import Acquisition, check_visits
from neurodx.imaging.registration.transforms import CompositeTransform
from neurodx.imaging.settings import ImagingSettings
from neurodx.imaging.volume import Volume
from neurodx.workflows.longitudinal import process_visits
from tests.support import perturbations
from tests.support.scores import compute_difference_percent

VISIT = Acquisition("ok", {"scanner": "Prisma"}, (1, 1, 1.2), False, 0.3, 2.0)


def run_checks(visits, participants=None):
    participants = participants or [0] * len(visits)
    similarities = np.where(np.equal.outer(participants, participants), 0.95, 0.3)
    np.fill_diagonal(similarities, 1)
    return check_visits(visits, similarities)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"protocol": {"scanner": "Trio"}}, "scanner (Trio)"),
        ({"spacing_mm": (1.2, 1.05, 1.05)}, "voxel size (1.05 x 1.05 x 1.2 mm)"),
        ({"is_stripped": True}, "skull stripping (stripped)"),
        ({"contrast": 0.24}, "GM-WM contrast (0.24)"),
        ({"blur_mm": 2.4}, "blur (2.4 mm)"),
    ],
)
def test_a_change_of_protocol_marks_the_minority_or_with_a_tie_every_visit(change, reason):
    other = replace(VISIT, **change)
    for visits in permutations([VISIT, VISIT, other]):
        for visit, check in zip(visits, run_checks(visits), strict=True):
            assert (check.status, check.in_template) == (("ok", True), ("review", False))[
                visit is other
            ]
            assert check.reason.endswith(reason) == (visit is other)
    for visits in ([VISIT, other], [VISIT, other, other, VISIT]):
        assert {(c.status, c.in_template) for c in run_checks(visits)} == {("review", True)}


def test_unknown_values_and_another_axis_order_are_no_change():
    visits = [VISIT, replace(VISIT, protocol={}, spacing_mm=(1.2, 0.999, 1), blur_mm=2.1)]
    assert [check.status for check in run_checks(visits)] == ["ok", "ok"]
    visits.append(replace(VISIT, protocol={"scanner": "Trio"}))
    assert [check.status for check in run_checks(visits)] == ["review", "ok", "review"]


@pytest.mark.parametrize(
    ("statuses", "participants", "measured", "in_template"),
    [
        ("ok ok ok", [0, 1, 0], [1, 0, 1], [1, 0, 1]),
        ("ok ok ok ok", [0, 1, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]),
        ("ok review review", [1, 0, 0], [0, 1, 1], [0, 1, 1]),
        ("ok review", [0, 1], [1, 0], [1, 0]),
        ("ok review failed", [0, 0, 0], [1, 1, 1], [1, 0, 0]),
        ("review failed failed", [0, 1, 1], [1, 0, 0], [1, 0, 0]),
    ],
)
def test_the_template_takes_the_best_visits_of_one_person(
    statuses, participants, measured, in_template
):
    checks = run_checks(
        [replace(VISIT, status=status) for status in statuses.split()], participants
    )
    assert [check.status != "failed" for check in checks] == measured
    assert [check.in_template for check in checks] == in_template


def test_copies_of_one_image_are_marked():
    assert {check.status for check in check_visits([VISIT] * 2, np.ones((2, 2)))} == {"review"}
    checks = check_visits([VISIT, replace(VISIT, status="review")], np.ones((2, 2)))
    assert [check.status for check in checks] == ["ok", "review"]


def test_a_smooth_gain_and_an_offset_are_recovered_despite_a_focal_change():
    rng = np.random.default_rng(0)
    tissues = np.digitize(ndimage.gaussian_filter(rng.normal(size=(40,) * 3), 2), (-0.03, 0.02))
    average = Volume(np.float32([0.2, 0.6, 1])[tissues], np.diag([2.0, 2, 2, 1]))
    gain = 1 + 0.05 * np.sin(np.indices(tissues.shape).sum(axis=0) / 15)
    image = np.float32(gain * average.data + 0.03 + rng.normal(0, 0.005, tissues.shape))
    image[18:21, 18:21, 18:21] -= 0.4
    weights = intensity.compute_homogeneity_weights(average, tissues >= 0)
    bias = intensity.estimate_differential_bias(image, average, weights)
    assert bias.offset == pytest.approx(0.03, abs=0.003)
    assert np.abs(bias.gain.data - gain)[6:-6, 6:-6, 6:-6].max() < 0.015


@pytest.mark.parametrize("seed", range(3))
def test_composition_and_inversion_match_their_definitions(seed):
    rng, shape, affine = np.random.default_rng(seed), (20, 22, 24), np.diag([2.0, 2, 2, 1])
    first, second = (
        Volume(
            np.float32(ndimage.gaussian_filter(rng.normal(0, 15, (3, *shape)), (0, 4, 4, 4))),
            affine,
        )
        for _ in range(2)
    )
    to_native = from_matvec(1.1 * euler2mat(*rng.normal(0, 0.2, 3)), rng.normal(0, 5, 3))
    transform, points = CompositeTransform(to_native, first), np.indices(shape) + first.data / 2
    sampled = [
        ndimage.map_coordinates(axis, points, order=1, mode="nearest") for axis in second.data
    ]
    np.testing.assert_allclose(
        transform.compose_field(second).field.data, first.data + sampled, atol=1e-4
    )
    # An image of each point's template coordinate is warped to that coordinate itself.
    image = Volume(np.float32(points[0]), to_native @ affine)
    warped = transform.warp_to_template(image, first.grid).data
    assert np.abs(warped - np.indices(shape)[0])[2:-2, 2:-2, 2:-2].max() < 0.01


def test_frames_are_aligned_rigidly():
    rng = np.random.default_rng(0)
    affines = [
        from_matvec(s * euler2mat(*rng.normal(0, 0.2, 3)), rng.normal(0, 9, 3)) for s in (0.9, 0.94)
    ]
    first, second = registration.equalize_stretch(affines)
    relative = (second @ np.linalg.inv(first))[:3, :3]
    np.testing.assert_allclose(relative @ relative.T, np.eye(3), atol=1e-12)
    assert np.abs(apply_affine(first - affines[0], (0, -18, 8))).max() < 0.5


def measure_visits(directory, images, statuses=()):
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{index}.nii" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        nib.save(image, path)
    outputs = process_visits(paths, statuses, [], directory, ImagingSettings(), threads=1)
    for path in directory.rglob("*.nii"):
        path.unlink()
    return outputs


def get_regional_gm(outputs):
    return np.array([list(volumes.values())[:90] for volumes in outputs["volumes_mm3"]])


def load_real_scan(name):
    if "NEURODX_TEST_DATA" not in os.environ:
        pytest.skip("NEURODX_TEST_DATA is not set")
    return nib.load(Path(os.environ["NEURODX_TEST_DATA"], f"scans/{name}.nii.gz"))


def test_a_real_rescan_repeats_and_its_simulated_atrophy_is_recovered(tmp_path):
    first, second = (load_real_scan(f"stripped/{name}") for name in (1018, 1038))
    left = load_real_scan("reference/1038_manual").get_fdata() == 48
    outputs = measure_visits(tmp_path, [first, perturbations.shrink_structure(second, left, 0.05)])
    assert [check["status"] for check in outputs["checks"]] == ["ok", "ok"]
    assert np.median(compute_difference_percent(*get_regional_gm(outputs))) < 0.7
    before, after = outputs["measures"]
    losses = [1 - after[f"Hippocampus_{side}"] / before[f"Hippocampus_{side}"] for side in "LR"]
    assert losses == pytest.approx([0.05, 0], abs=0.01)


@pytest.fixture(scope="module")
def colin():
    return resample_to_output(nib.load(atlas.get_atlas_path("colin27_T1w")), 2, order=1)


def test_a_visit_to_review_changes_no_other(tmp_path, colin):
    blurred = perturbations.blur_image(
        perturbations.simulate_rescan(colin, np.random.default_rng(0)), 4
    )
    outputs, alone = (
        measure_visits(tmp_path, [blurred, colin], ["review", "ok"]),
        measure_scan(colin),
    )
    assert [check["in_template"] for check in outputs["checks"]] == [False, True]
    assert outputs["tiv_mm3"] == alone.tiv_mm3
    expected = list(alone.volumes_mm3.values())[:90]
    assert compute_difference_percent(get_regional_gm(outputs)[1], np.array(expected)).max() < 0.2


@pytest.mark.slow
def test_the_order_of_visits_changes_no_result(tmp_path, colin):
    images = [perturbations.simulate_rescan(colin, np.random.default_rng(seed)) for seed in (0, 1)]
    forward, backward = (measure_visits(tmp_path / str(n), images[::n]) for n in (1, -1))
    np.testing.assert_array_equal(get_regional_gm(forward), get_regional_gm(backward)[::-1])


@pytest.mark.slow
def test_two_people_are_refused(tmp_path):
    with pytest.raises(InputError, match="may be of different people"):
        measure_visits(tmp_path, [load_real_scan(f"stripped/{name}") for name in (1018, 1019)])
