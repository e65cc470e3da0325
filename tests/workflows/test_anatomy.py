"""The workflow of one scan, on the bundled head and on simulated changes to it."""

import re
import shutil
from itertools import count, permutations, product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to, resample_to_output
from PIL import Image
from scipy import ndimage

from neurodx import atlas
from neurodx.derivatives import OVERLAY
from neurodx.errors import InputError
from neurodx.features import STRUCTURE_AREAS, STRUCTURE_MEASURES
from neurodx.imaging.preprocessing.conform import conform_image
from neurodx.imaging.settings import ImagingSettings
from neurodx.reports.colours import RESIDUAL_COLOUR
from neurodx.scans.opening import open_scan
from neurodx.workflows.anatomical import process_anatomy
from tests.support import artifacts, perturbations, registration
from tests.support.scores import (
    DEEP_NAMES,
    DEEP_REGIONS,
    GUARD_STRUCTURES,
    PipelineResult,
    compute_loss_percent,
    compute_median_change_percent,
    score_rescans,
    score_scan,
)

MASK, TISSUES, REGIONS = (f"{n}.nii.gz" for n in ("desc-brain_mask", "dseg", "atlas-AALPD_dseg"))
ORIGIN_MM = np.array([0, 30, 0])
STRUCTURES = "desc-structures_dseg.nii.gz"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("anatomy"), count()

    def run(image, threads=1, atlases=(), **settings):
        scratch = root / str(next(numbers))
        scratch.mkdir()
        nib.save(image, scratch / "t1.nii")
        try:
            imaging_settings = ImagingSettings(**settings)
            return process_anatomy(
                scratch / "t1.nii", scratch, imaging_settings, threads=threads, atlases=atlases
            )
        finally:
            for intermediate in scratch.rglob("*.nii"):
                intermediate.unlink()

    yield run
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def colin():
    """The bundled head, with its origin away from MNI space's, as a scanner's is."""
    image = open_scan(atlas.get_atlas_path("colin27_T1w")).image
    return nib.Nifti1Image(image.dataobj, from_matvec(np.eye(3), ORIGIN_MM) @ image.affine)


@pytest.fixture(scope="module")
def plain(run, colin, tmp_path_factory):
    """The bundled head, with every optional output, and AAL+8 at 1 and 2 mm as a user's atlases."""
    path = tmp_path_factory.mktemp("atlas") / "coarse.nii.gz"
    atlas.load_image("regions").slicer[::2, ::2, ::2].to_filename(path)
    return run(
        colin,
        atlases=[atlas.get_atlas_path("regions"), path],
        write_transforms=True,
        write_corrected=True,
        write_modulated=True,
    )


@pytest.fixture(scope="module")
def head(colin, plain):
    return artifacts.SegmentedScan(colin, as_result(plain))


def mark_slow_after(count, values):
    """Leave all but the first `count` parameter values to `make test-slow`."""
    return [pytest.param(v, marks=[pytest.mark.slow] * (n >= count)) for n, v in enumerate(values)]


def get_volumes(anatomy):
    return np.reshape(list(anatomy.volumes_mm3.values()), (3, 98))


def load_voxels(anatomy, name):
    return np.asarray(nib.load(anatomy.files[name]).dataobj)


def as_result(anatomy):
    *images, structures = (anatomy.files[name] for name in (MASK, TISSUES, REGIONS, STRUCTURES))
    row = anatomy.measures | {"tiv": anatomy.tiv_mm3} | vars(anatomy.quality)
    return PipelineResult(*images, get_volumes(anatomy), structures, row)


def map_voxels(image, function):
    return nib.Nifti1Image(function(image.get_fdata(dtype=np.float32).copy()), image.affine)


def test_the_images_agree_with_each_other_and_with_the_table(plain, colin):
    assert plain.quality.status == "ok"
    assert list(plain.volumes_mm3) == list(atlas.get_feature_names())
    np.testing.assert_allclose(nib.load(plain.files[MASK]).affine, colin.affine)
    fractions = np.stack(
        [load_voxels(plain, f"label-{n}_probseg.nii.gz") for n in ("GM", "WM", "CSF")]
    )
    tissues, cerebellum = (
        load_voxels(plain, TISSUES),
        load_voxels(plain, "desc-cerebellum_dseg.nii.gz"),
    )
    np.testing.assert_allclose(fractions.sum(axis=0), tissues > 0, atol=0.01)
    np.testing.assert_array_equal(load_voxels(plain, MASK), (tissues > 0) ^ (cerebellum > 0))
    assert 120e3 < np.isin(cerebellum, (1, 2)).sum() < 220e3
    summed = ndimage.sum_labels(fractions[0], load_voxels(plain, REGIONS), range(1, 91))
    is_deep = np.isin(range(1, 91), DEEP_REGIONS)
    np.testing.assert_allclose(get_volumes(plain)[0, :90][~is_deep], summed[~is_deep], rtol=0.04)
    # A voxel on a deep structure's border also holds GM that is not the structure's.
    np.testing.assert_allclose(get_volumes(plain)[0, :90][is_deep], summed[is_deep], rtol=0.1)
    assert get_volumes(plain).sum() < load_voxels(plain, MASK).sum() < plain.tiv_mm3


def test_the_measures_agree_with_the_image_of_structures_and_with_the_features(plain):
    assert list(plain.measures) == list(STRUCTURE_MEASURES)
    counts = np.bincount(load_voxels(plain, STRUCTURES).ravel())
    # FreeSurfer's numbers.
    for name, labels in {
        "Hippocampus_L": [17], "Amygdala_R": [54], "Caudate_L": [11], "Putamen_R": [51],
        "Pallidum_L": [13], "Thalamus_R": [49], "Accumbens_L": [26], "Lateral_Ventricle_R": [43],
        "Cerebellum_L": [7, 8], "Cerebellum_R": [46, 47], "Brainstem": [16],
        "Third_Ventricle": [14], "Fourth_Ventricle": [15],
    }.items():  # fmt: skip
        assert counts[labels].sum() == pytest.approx(plain.measures[name], rel=0.1), name
        assert plain.volumes_mm3.get(f"{name}_gm") in (None, plain.measures[name])
    totals = [plain.measures[f"total_{tissue}"] for tissue in atlas.TISSUES]
    assert sum(totals) == pytest.approx(load_voxels(plain, MASK).sum(), rel=0.001)
    assert 0.7 < plain.measures["cortex_gm"] / totals[0] < 0.8
    assert plain.measures["wm_hypointensities"] < 1500


def test_the_brainstem_areas_are_those_of_the_regions_in_the_middle_slice(plain, colin):
    middle = round(apply_affine(np.linalg.inv(colin.affine), (0, 0, 0))[0])
    regions = (load_voxels(plain, REGIONS) * (load_voxels(plain, TISSUES) < 3))[middle]
    assert plain.measures["pons_area_mm2"] == pytest.approx(np.sum(regions == 92), rel=0.05)
    # The region also holds the tectum, which the area leaves out.
    assert 0.6 < plain.measures["midbrain_area_mm2"] / np.sum(regions == 91) < 0.9


def test_the_brainstem_parts_sum_to_the_whole_and_the_indices_follow_their_definitions(plain):
    measures = plain.measures
    parts = ("Midbrain", "Pons", "Medulla", "Superior_Cerebellar_Peduncle")
    assert sum(map(measures.get, parts)) == pytest.approx(measures["Brainstem"])
    area_ratio = measures["midbrain_area_mm2"] / measures["pons_area_mm2"]
    width_ratio = measures["mcp_width_mm"] / measures["scp_width_mm"]
    assert measures["midbrain_pons_ratio"] == pytest.approx(area_ratio)
    assert measures["mrpi"] == pytest.approx(width_ratio / area_ratio)
    assert 8 < measures["mcp_width_mm"] < 14
    assert 2.5 < measures["scp_width_mm"] < 5.5


def test_blur_adds_no_grey_matter_to_the_brainstem(run, colin, plain):
    blurred = run(perturbations.blur_image(colin, 2))
    np.testing.assert_allclose(
        get_volumes(blurred)[0, 90:93], get_volumes(plain)[0, 90:93], rtol=0.05
    )


def test_simulated_large_ventricles_are_measured(run, real_data):
    image = nib.load(real_data / "scans/coarse/ixi175.nii.gz")
    labels = nib.load(real_data / "scans/reference/ixi175_dlmuse.nii.gz").get_fdata()
    brain = ndimage.binary_closing(labels > 0, iterations=4)
    ventricles = np.isin(labels, (49, 50, 51, 52))
    enlarged, expected_ml = perturbations.enlarge_ventricles(image, brain, ventricles, 220)
    measures = run(enlarged).measures
    measured_ml = (measures["Lateral_Ventricle_L"] + measures["Lateral_Ventricle_R"]) / 1000
    assert measured_ml == pytest.approx(expected_ml, rel=0.1)


def test_every_label_of_the_structures_has_a_name(plain):
    labels = set(np.unique(load_voxels(plain, STRUCTURES))) - {0}
    assert labels | {atlas.HYPOINTENSITY} == atlas.STRUCTURE_LABELS.keys()


def test_modulated_maps_hold_the_native_volumes_where_the_template_has_the_tissue(plain):
    for tissue in "gm", "wm":
        name = f"space-{atlas.SPACE}_label-{tissue.upper()}_desc-modulated_volume.nii.gz"
        image = nib.load(plain.files[name])
        total_mm3 = image.get_fdata().sum() * np.linalg.det(image.affine)
        assert total_mm3 == pytest.approx(plain.measures[f"total_{tissue}"], rel=1e-4)
        prior = resample_from_to(atlas.load_image(f"prior_{tissue}"), image, order=1).get_fdata()
        fit, mirrored = (
            np.corrcoef(data.ravel(), prior.ravel())[0, 1]
            for data in (image.get_fdata(), image.get_fdata()[::-1])
        )
        assert fit > max(0.85, mirrored)


def test_the_corrected_brain_is_the_scan_times_a_smooth_field(plain, colin):
    corrected = load_voxels(plain, "desc-preproc_T1w.nii.gz")
    wm = load_voxels(plain, TISSUES) == 2
    assert np.median(corrected[wm]) == pytest.approx(1, abs=0.04)
    assert np.std(np.log(corrected[wm] / colin.get_fdata()[wm])) < 0.06
    assert not corrected[load_voxels(plain, MASK) == 0].any()


def test_a_users_atlas_gives_the_built_in_volumes_on_any_grid(plain):
    fine, coarse = np.reshape(plain.atlas_values, (2, 4, 98))
    deep = [n - 1 for item in atlas.DEEP_STRUCTURES.values() for n in item.regions if n]
    expected, actual = (np.delete(v[:3], deep, axis=1) for v in (get_volumes(plain), fine))
    np.testing.assert_allclose(actual[1:], expected[1:], atol=0.01)
    assert compute_median_change_percent(expected, actual) < 0.01
    assert np.median(np.abs(coarse[0] / fine[0] - 1)) < 0.02
    assert np.nanmedian(np.abs(coarse[3] - fine[3])) < 0.02
    has_thickness = np.flatnonzero(~np.isnan(fine[3]))
    # AAL's olfactory regions border on the basal forebrain, which is not in the cortical atlas.
    olfactory = [atlas.region_names().index(f"Olfactory_{side}") for side in "LR"]
    assert {*has_thickness, *olfactory} == set(range(90)) - set(deep)
    mean_mm = plain.thickness_mm["lh_MeanThickness_thickness"]
    assert np.nanmedian(fine[3]) == pytest.approx(mean_mm, abs=0.2)


def test_the_cortical_labels_lie_in_grey_matter_on_their_own_side(plain):
    image = nib.load(plain.files["atlas-DK_dseg.nii.gz"])
    labels = np.asarray(image.dataobj)
    assert set(np.unique(labels)) == {0, *atlas.CORTEX_NUMBERS}
    assert np.mean(load_voxels(plain, TISSUES)[labels > 0] == 1) > 0.9
    x_mm, y_mm, _ = (nib.affines.apply_affine(image.affine, np.argwhere(labels)) - ORIGIN_MM).T
    is_left = labels[labels > 0] < 2000
    # A known error: left occipital labels extend into this head's sagittal sinus, to x = 7 mm.
    margin_mm = np.where(y_mm < -90, 8, 6)
    assert is_left[x_mm < -margin_mm].all()
    assert not is_left[x_mm > margin_mm].any()
    assert plain.thickness_note == ""
    assert all(1.4 < value < 4.5 for value in plain.thickness_mm.values())


def test_optional_images_leave_the_preset_as_it_is():
    assert ImagingSettings(write_corrected=True, write_modulated=True).preset == "fast"


def test_every_axis_order_conforms_to_the_same_voxels_with_left_on_the_left():
    marked = np.ones((24, 28, 32), np.float32)
    marked[:, :, :4] = 0
    marked[2, 10, 12] = 2
    image = nib.Nifti1Image(marked, from_matvec(np.eye(3), (-12, -14, -16)))
    for axes, flips in product(permutations(range(3)), product((1, -1), repeat=3)):
        actual = conform_image(image.as_reoriented(np.c_[axes, flips]))
        np.testing.assert_array_equal(actual.data, marked)
        np.testing.assert_array_equal(actual.affine, image.affine)


def test_a_hole_in_the_left_putamen_is_found_on_the_left(run, colin, plain):
    order = [(2, -1), (0, -1), (1, 1)]
    centre = apply_affine(np.linalg.inv(colin.affine), np.add(ORIGIN_MM, (-25, 3, 2)))
    hole = np.linalg.norm(np.moveaxis(np.indices(colin.shape), 0, -1) - centre, axis=-1) < 4
    marked = map_voxels(colin, lambda data: np.where(hole, 0.3 * data, data)).as_reoriented(order)
    actual = run(marked)
    assert actual.volumes_mm3["Putamen_L_csf"] > plain.volumes_mm3["Putamen_L_csf"] + 100
    assert actual.volumes_mm3["Putamen_R_csf"] < 10
    in_hole = (load_voxels(actual, TISSUES) == 3) & (load_voxels(actual, REGIONS) == 73)
    assert np.median(apply_affine(marked.affine, np.argwhere(in_hole))[:, 0]) == pytest.approx(
        -25, abs=2
    )
    for left, right in (12, 51), (17, 53), (4, 43), (8, 47):
        for label, side in (left, -1), (right, 1):
            points = apply_affine(
                marked.affine, np.argwhere(load_voxels(actual, STRUCTURES) == label)
            )
            assert side * points[:, 0].mean() > 8
    assert actual.measures["Putamen_L"] < plain.measures["Putamen_L"] - 100
    assert actual.measures["Putamen_R"] == pytest.approx(plain.measures["Putamen_R"], rel=0.01)


def test_threads_change_no_volume_and_no_byte(run, colin, plain):
    threaded = run(colin, threads=3)
    assert (threaded.volumes_mm3, threaded.tiv_mm3) == (plain.volumes_mm3, plain.tiv_mm3)
    assert threaded.thickness_mm == plain.thickness_mm
    for name, path in threaded.files.items():
        assert path.read_bytes() == plain.files[name].read_bytes()


def test_a_tilted_head_far_from_the_origin_with_a_long_neck_has_the_same_volumes(run, colin, plain):
    longer = map_voxels(colin, lambda data: np.pad(data, ((0, 0), (0, 0), (80, 0)), "edge"))
    tilted = perturbations.rotate_header(longer, (15, -10, 30))
    actual = run(
        nib.Nifti1Image(tilted.dataobj, from_matvec(np.eye(3), (300, 0, -900)) @ tilted.affine)
    )
    assert compute_median_change_percent(get_volumes(plain), get_volumes(actual)) < 0.7
    assert actual.tiv_mm3 == pytest.approx(plain.tiv_mm3, rel=0.01)
    for area in STRUCTURE_AREAS:
        assert actual.measures[area] == pytest.approx(plain.measures[area], rel=0.03)


def test_bias_and_noise_hardly_move_volumes(run, colin, plain):
    rng = np.random.default_rng(1)
    biased = perturbations.add_bias_field(colin, load_voxels(plain, MASK) > 0, 0.3, rng)
    wm = np.median(colin.get_fdata()[load_voxels(plain, TISSUES) == 2])
    actual = run(perturbations.add_rician_noise(biased, 0.03 * wm, rng))
    assert compute_median_change_percent(get_volumes(plain), get_volumes(actual)) < 1.5


@pytest.mark.parametrize(
    "spacing_mm", [pytest.param((0.5, 0.5, 1), marks=pytest.mark.slow), (2, 1, 1.5)]
)
def test_other_voxel_sizes_give_like_volumes_on_their_own_grid(run, colin, plain, spacing_mm):
    image = resample_to_output(colin, spacing_mm, order=1)
    actual = run(image)
    assert compute_median_change_percent(get_volumes(plain), get_volumes(actual)) < 4
    is_coarse = max(spacing_mm) > 1
    assert ("too coarse" in actual.thickness_note) == is_coarse
    assert (np.isnan(list(actual.thickness_mm.values())) == is_coarse).all()
    mask = load_voxels(actual, MASK)
    assert mask.shape == image.shape
    assert mask.sum() * np.prod(spacing_mm) == pytest.approx(
        load_voxels(plain, MASK).sum(), rel=0.02
    )


@pytest.mark.parametrize("structure", mark_slow_after(1, GUARD_STRUCTURES))
def test_a_shrunk_structure_is_measured_and_its_other_side_is_not(run, colin, plain, structure):
    labels, tissues, other = GUARD_STRUCTURES[structure]
    image = perturbations.shrink_structure(
        colin, np.isin(load_voxels(plain, REGIONS), labels), 0.15
    )
    before, after = get_volumes(plain), get_volumes(run(image))
    assert 12 < compute_loss_percent(before, after, labels, tissues) < 17
    assert other is None or abs(compute_loss_percent(before, after, (other,))) < 2


def assert_atrophy_reads_as_atrophy(run, head):
    actual = artifacts.compare_results(
        head.result, as_result(run(artifacts.PERTURBATIONS["atrophy"](head))), ""
    )
    assert -13.5 < actual["total_gm"] < -6.5
    assert -13.5 < actual["total_wm"] < -6.5
    assert abs(actual["tiv"]) < 3.5


@pytest.mark.slow
def test_tiv_follows_the_head_and_the_tissues_follow_the_brain(run, colin, plain, head):
    assert_atrophy_reads_as_atrophy(run, head)
    smaller = run(nib.Nifti1Image(colin.dataobj, np.diag([0.9, 0.9, 0.9, 1]) @ colin.affine))
    assert smaller.tiv_mm3 / plain.tiv_mm3 == pytest.approx(0.9**3, rel=0.025)
    for area in STRUCTURE_AREAS:
        assert smaller.measures[area] / plain.measures[area] == pytest.approx(0.9**2, rel=0.04)


@pytest.mark.slow
def test_wide_csf_is_not_taken_for_cortex_in_a_real_old_head(run, real_data):
    image = open_scan(real_data / "scans/coarse/ixi538.nii.gz").image
    assert_atrophy_reads_as_atrophy(run, artifacts.SegmentedScan(image, as_result(run(image))))


@pytest.mark.parametrize(
    "change", mark_slow_after(2, ["stripped", "lesions", "zscored", "mp2rage"])
)
def test_a_change_that_spares_the_grey_matter_is_measured_right(run, plain, head, change):
    anatomy = run(artifacts.PERTURBATIONS[change](head))
    actual = artifacts.compare_results(head.result, as_result(anatomy), change)
    assert actual["status"] == "ok"
    assert actual["median"] < 2
    assert abs(actual["worst"]) < (12 if change == "stripped" else 15)
    assert anatomy.quality.qc_metrics["stripped"] == (change == "stripped")
    assert np.isnan(actual["tiv"]) if change == "stripped" else abs(actual["tiv"]) < 3
    added_ml = (anatomy.measures["wm_hypointensities"] - plain.measures["wm_hypointensities"]) / 1e3
    assert 12 < added_ml < 22 if change == "lesions" else abs(added_ml) < 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        pytest.param("slices5", "blurred", marks=pytest.mark.slow),
        ("defaced", "cut off .* Frontal"),
        pytest.param("topped", "cut off", marks=pytest.mark.slow),
        pytest.param("nod5", "motion", marks=pytest.mark.slow),
        pytest.param("tumour", "central_L looks like a tumour", marks=pytest.mark.slow),
        ("infarct", "central_L looks like a tumour or an infarct"),
        ("zeroslice", "a slice is blank"),
        pytest.param("eroded", "mask was too tight", marks=pytest.mark.slow),
        ("frontalvoid", "signal drops out at (Rectus|Frontal|Olfactory)"),
    ],
)
def test_a_change_that_distorts_volumes_is_marked_with_its_cause(run, head, change, reason):
    assert re.search(reason, run(artifacts.PERTURBATIONS[change](head)).quality.reason)


@pytest.mark.slow
def test_a_stripped_brain_is_not_cut_by_its_own_box_but_is_by_a_smaller_one(run, head):
    parenchyma = head.mask & (head.tissues != 3)
    stripped = nib.Nifti1Image(
        head.voxels * ndimage.binary_fill_holes(parenchyma), head.image.affine
    )
    boxed = stripped.slicer[ndimage.find_objects(parenchyma.astype(int))[0]]
    assert run(boxed).quality.qc_metrics["cut_cm2"] < 4
    assert "cut off" in run(boxed.slicer[:, :, :-6]).quality.reason


@pytest.mark.parametrize("padding", mark_slow_after(1, [0, 20]))
def test_ghosts_are_measured_without_air(run, colin, plain, padding):
    padded = map_voxels(colin, lambda data: np.pad(data, ((0, 0), (0, padding), (0, 0))))
    quality = run(perturbations.add_ghost(padded, 0.15)).quality
    assert "ghosts" in quality.reason
    assert quality.qc_metrics["ghost_percent"] == pytest.approx(15, abs=5)
    assert plain.quality.qc_metrics["ghost_percent"] < 2


def test_a_scan_in_template_space_is_marked(run):
    assert (
        "MNI template" in run(open_scan(atlas.get_atlas_path("colin27_T1w")).image).quality.reason
    )


@pytest.mark.parametrize("name", mark_slow_after(1, ["strokeM2021", "strokeM2103"]))
def test_a_real_stroke_is_named_and_outlined(run, real_data, name):
    anatomy = run(open_scan(real_data / f"scans/patients/{name}.nii.gz").image)
    is_lesion = nib.load(real_data / f"scans/lesion_masks/{name}.nii.gz").get_fdata() > 0.5
    region = re.search(r"a lesion at (\w+)", anatomy.quality.reason)[1]
    assert atlas.region_names().index(region) + 1 in load_voxels(anatomy, REGIONS)[is_lesion]
    assert "in view" not in anatomy.quality.reason
    # The axial tile of the last row, whose left half shows the left hemisphere.
    tile = np.asarray(Image.open(anatomy.files[OVERLAY]), int)[768:, :256]
    columns = np.nonzero(np.abs(tile - RESIDUAL_COLOUR).max(axis=-1) < 60)[1]
    assert len(columns) > 30
    assert columns.mean() < 128


@pytest.mark.slow
def test_a_lesion_beside_a_real_caudate_does_not_join_it(run, real_data):
    image = nib.as_closest_canonical(open_scan(real_data / "scans/heads/aomic2.mgz").image)
    head = artifacts.SegmentedScan(image, as_result(run(image)))
    actual = run(head.add_wm_lesions()).measures
    assert actual["Caudate_L"] == pytest.approx(head.result.row["Caudate_L"], rel=0.08)


@pytest.mark.slow
def test_a_real_scan_with_contrast_agent_is_marked(run, real_data):
    image = open_scan(real_data / "scans/heads/vsseg001_gad_frame.nii.gz").image
    assert "sinuses are bright" in run(image).quality.reason


@pytest.mark.parametrize(
    ("perturb", "reason"),
    [
        (lambda image: image.slicer[:, :, 25:], "in view"),
        (lambda image: map_voxels(image, lambda x: x * (np.arange(181) < 135)), "in view"),
        (lambda image: image.slicer[:, :, ::3], "3.0 mm"),
        (
            lambda image: perturbations.simulate_random_motion(
                image, 1.5, np.random.default_rng(0)
            ),
            "motion",
        ),
    ],
    ids=["medulla cut", "top zeroed", "thick slices", "motion"],
)
def test_a_degraded_scan_is_marked_for_review_with_the_cause(run, colin, plain, perturb, reason):
    quality = run(perturb(colin)).quality
    assert quality.status == "review"
    assert reason in quality.reason
    assert quality.qc_severity > 1 > plain.quality.qc_severity


@pytest.mark.parametrize(
    ("perturb", "cause"),
    [
        (lambda x: np.where(x > 20, 255 - x, 0), "T2"),
        (lambda x: np.where(x > 20, 40, -1000).astype(np.float32), "CT"),
        (lambda x: np.random.default_rng(0).random(x.shape, np.float32), "not a brain"),
        (lambda x: np.ones_like(x), "blank"),
        (lambda x: -x, "T2"),
    ],
    ids=["inverted", "CT", "noise", "constant", "negative"],
)
def test_what_is_no_t1_of_a_brain_is_refused_with_the_cause(run, colin, perturb, cause):
    with pytest.raises(InputError, match=cause):
        run(map_voxels(colin, perturb))


@pytest.mark.parametrize(
    ("scale", "cause"),
    [(0.001, "header is probably wrong"), (10, "mm across"), (1000, "header is probably wrong")],
)
def test_voxel_sizes_in_the_wrong_unit_are_refused(run, colin, scale, cause):
    with pytest.raises(InputError, match=cause):
        run(nib.Nifti1Image(colin.dataobj, np.diag([scale, scale, scale, 1]) @ colin.affine))


def test_a_real_head_agrees_with_freesurfer(run, real_data):
    actual = run(open_scan(real_data / "scans/heads/aomic1.mgz").image)
    scores = score_scan(as_result(actual), real_data / "scans/reference/aomic1_freesurfer.mgz")
    assert scores["gm_dice"] > 0.88
    assert scores["wm_dice"] > 0.92
    assert scores["deep_dice"] > 0.84
    assert scores["cortex_covered_%"] > 97
    assert scores["brainstem_covered_%"] > 88
    assert scores["outside_mask_%"] < 0.3
    assert scores["stray_ml"] < 2
    table = pd.read_csv(real_data / "scans/thickness/freesurfer_thickness.csv")
    table = table.query("person == 'aomic1'").set_index(["hemi", "region"])["thickness_mm"]
    expected = [table[*name.split("_")] for name in atlas.CORTEX_NAMES]
    thickness_mm = [actual.thickness_mm[f"{name}_thickness"] for name in atlas.CORTEX_NAMES]
    assert np.mean(thickness_mm) == pytest.approx(np.mean(expected), abs=0.15)
    assert np.corrcoef(thickness_mm, expected)[0, 1] > 0.88


def test_a_real_rescan_repeats_and_agrees_with_manual_labels(run, real_data):
    scans = real_data / "scans"
    first, second = (run(open_scan(scans / f"stripped/{n}.nii.gz").image) for n in (1018, 1038))
    scores = score_scan(as_result(first), scans / "reference/1018_manual.nii.gz")
    assert scores["gm_dice"] > 0.88
    assert scores["wm_dice"] > 0.93
    assert scores["deep_dice"] > 0.80
    assert min(scores[name] for name in DEEP_NAMES) > 0.6
    rescan = score_rescans([(get_volumes(first), get_volumes(second))])
    assert rescan["gm_median_%"] < 2.5
    assert rescan["gm_90th_%"] < 6
    assert rescan["brainstem_median_%"] < 2
    assert rescan["brainstem_worst_%"] < 5


@pytest.mark.slow
def test_a_strong_real_coil_bias_hardly_moves_volumes(run, real_data):
    paths = sorted(real_data.glob("scans/coarse/xa30_*"))
    biased, flatter = (run(open_scan(path).image) for path in paths)
    assert compute_median_change_percent(get_volumes(biased), get_volumes(flatter)) < 2
    assert "coil" in biased.quality.reason
    assert "coil" not in flatter.quality.reason


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ct_hounsfield", "CT"), ("flair", "FLAIR"), ("t2w", "T2"), ("fruit_t1", "not a brain")],
)
def test_real_scans_of_the_wrong_kind_are_refused(run, real_data, name, cause):
    with pytest.raises(InputError, match=cause):
        run(open_scan(real_data / f"scans/wrong/{name}.nii.gz").image)


def test_the_warp_carries_manual_labels_between_real_brains_without_folding(real_data):
    scores = registration.score_registration(
        *registration.load_aligned_pair(real_data / "scans", "1000", "1001")
    )
    assert scores["dice"] > 0.63
    assert scores["folded_voxels"] == 0
