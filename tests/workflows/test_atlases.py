"""`--atlas`, and the supplements of a scan's record: thickness and the atlases' tables."""

import json

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec

from neurodx import atlas
from neurodx.errors import InputError, UsageError
from neurodx.features import THICKNESS_MEASURES
from neurodx.workflows.label_atlases import load_atlases
from tests.workflows.harness import hash_files, read_rows
from tests.workflows.stand_ins import StubBehavior

NAMES = "index\tname\n0\tbackground\n1001\tleft putamen\n70000\t=right\n5\tunused\n"


def write_atlas(directory, edit=None, name="mine_dseg.nii.gz", names=NAMES, table="mine_dseg.tsv"):
    """Write the template's putamina at 2 mm, as `edit` changes their voxels and affine."""
    image = atlas.load_image("regions").slicer[::2, ::2, ::2]
    regions = np.asarray(image.dataobj)
    parts = np.select([regions == 73, regions == 74], [1001.0, 70000.0]), image.affine
    voxels, affine = edit(*parts) if edit else parts
    nib.Nifti1Image(voxels.astype(np.float32), affine).to_filename(directory / name)
    (directory / table).write_text(names)
    return directory / name


def test_an_added_atlas_changes_no_other_result_and_is_kept_for_later_scans(cohort, tmp_path):
    cohort.add_scan("a.nii", 8)
    cohort.run()
    (row,) = read_rows(cohort.out / "thickness.tsv")
    assert list(row) == ["participant_id", "session_id", "scan_id", "qc", *THICKNESS_MEASURES]
    assert row["lh_bankssts_thickness"] == "2.0"
    before, path = hash_files(cohort.out), write_atlas(tmp_path)
    times = {file: file.stat().st_mtime_ns for file in cohort.out.glob("sub-a/*/*")}
    assert cohort.run_command("--atlas", f"mine={path}").returncode == 0
    after = hash_files(cohort.out)
    changed = {name for name in before if before[name] != after[name]}
    assert {name for name in changed if not name.startswith(".")} == {"report.html"}
    assert times == {file: file.stat().st_mtime_ns for file in times}

    path.unlink()
    cohort.add_scan("b.nii", 9)
    cohort.collect_calls()
    cohort.run()
    assert cohort.collect_processed_values() == [9]
    rows = read_rows(cohort.out / "atlas-mine.tsv")
    assert list(rows[0])[4:7] == ["tiv", "left_putamen_gm", "'=right_gm"]
    assert [row["left_putamen_thickness"] for row in rows] == ["8.0", "9.0"]
    measures = json.loads((cohort.out / "atlas-mine.json").read_text())["measures"]
    assert measures["left_putamen_thickness"]["kind"] == "thickness"


def test_a_new_thickness_version_keeps_the_volumes_and_archives_its_table(cohort):
    cohort.add_scan("a.nii", 8)
    cohort.run()
    for path in (cohort.out / ".neurodx/inventory.json", *cohort.out.rglob("sub-a.json")):
        text = path.read_text().replace(f"1-{atlas.atlas_version(('cortex',))}", "0-earlier")
        path.write_text(text.replace('"tiv": 8.0', '"tiv": 7.0').replace(": 2.0", ": 3.0"))
    cohort.run()
    assert cohort.read_tivs() == {"sub-a": 7}
    (archived,) = cohort.out.glob("earlier/*/thickness.tsv")
    values = [
        read_rows(t)[0]["lh_insula_thickness"] for t in (archived, cohort.out / "thickness.tsv")
    ]
    assert values == ["3.0", "2.0"]


def test_a_failure_to_add_an_atlas_loses_nothing(cohort, tmp_path):
    cohort.add_scan("a.nii", 8, StubBehavior.BLOCK)
    cohort.run()
    cohort.block_workers()
    (tmp_path / "timeout.toml").write_text("[run]\nscan_minutes = 0.02\n")
    options = ("--atlas", f"mine={write_atlas(tmp_path)}", "--config", tmp_path / "timeout.toml")
    process = cohort.run_command(*options)
    assert process.returncode == 1
    assert "atlas-mine.tsv lacks sub-a" in process.stderr
    assert cohort.read_tivs() == {"sub-a": 8}
    assert read_rows(cohort.out / "atlas-mine.tsv") == []
    cohort.release_workers()
    cohort.run()
    assert len(read_rows(cohort.out / "atlas-mine.tsv")) == 1


def test_an_atlas_has_the_same_regions_in_any_axis_order_and_on_an_oblique_grid(tmp_path):
    expected = load_atlases({"a": write_atlas(tmp_path)})["a"]
    image = nib.load(tmp_path / "mine_dseg.nii.gz")
    image.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]])).to_filename(tmp_path / "mine.nii")
    assert load_atlases(f"a={tmp_path / 'mine.nii'}")["a"].checksum == expected.checksum
    rotation = from_matvec(nib.eulerangles.euler2mat(0.05, 0, 0))
    oblique = load_atlases({"a": write_atlas(tmp_path, lambda x, a: (x, rotation @ a))})["a"]
    counts = [np.bincount(np.ravel(item.image.dataobj))[1:] for item in (oblique, expected)]
    np.testing.assert_allclose(counts[0], 8 * counts[1], rtol=0.05)


def test_the_table_of_names_is_inherited_and_may_be_saved_by_a_spreadsheet(tmp_path):
    names = "\ufeffIndex;Name\r\n1001;A\r\n\r\n70000;B\r\n"
    stem = f"tpl-{atlas.SPACE}"
    path = write_atlas(
        tmp_path, None, f"{stem}_res-02_atlas-X_dseg.nii", names, f"{stem}_atlas-X_dseg.tsv"
    )
    assert load_atlases({"a": path})["a"].regions == ["A", "B"]


@pytest.mark.parametrize("thin_label", [1, 2])
def test_a_region_that_resampling_would_lose_is_refused(tmp_path, thin_label):
    voxels = np.zeros((20, 20, 40))
    voxels[2:12, 2:12, 2:30], voxels[14:18, 2:12, 21] = 3 - thin_label, thin_label
    names = f"index\tname\n{thin_label}\tthin\n{3 - thin_label}\tthick\n"
    path = write_atlas(tmp_path, lambda *_: (voxels, np.diag([1, 1, 0.5, 1])), names=names)
    with pytest.raises(InputError, match=r"vanish on the template's 1 mm grid: thin\."):
        load_atlases({"a": path})
    path = write_atlas(tmp_path, lambda *_: (voxels, np.diag([0.5, 0.5, 0.5, 1])), names=names)
    assert np.unique(load_atlases({"a": path})["a"].image.dataobj).tolist() == [0, 1, 2]


def shrink_brain(_voxels, affine):
    brain = np.asarray(atlas.load_image("brain_mask").dataobj)[::2, ::2, ::2]
    return 1001.0 * brain, np.diag([0.85, 0.85, 0.85, 1]) @ affine


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"edit": lambda x, a: (x / 70000, a)}, "probability map"),
        ({"edit": lambda x, a: (np.stack([x, x], -1), a)}, "probability map"),
        (
            {"edit": lambda x, a: (x, from_matvec(np.eye(3), (90, 0, 0)) @ a)},
            "outside the template",
        ),
        ({"edit": lambda x, a: (atlas.load_image("prior_gm").get_fdata(), a)}, "probability map"),
        ({"edit": shrink_brain}, "mm short of the template's brain"),
        ({"name": "space-MNI152NLin6Asym_dseg.nii"}, "gives the space MNI152NLin6Asym"),
        ({"edit": lambda x, a: (x[3:94, 3:112, 3:94], a @ from_matvec(np.eye(3), [3] * 3))}, "FSL"),
        ({"table": "other.tsv"}, "no table of names. Write mine_dseg.tsv"),
        ({"names": "number\tlabel\n1\ta\n"}, "needs the columns index and name"),
        ({"names": "index\tname\n1001\ta\n"}, "no name for the labels 70000"),
        ({"names": "index\tname\n1001\ta\n70000\tA\n"}, "several labels the name a"),
    ],
)
def test_an_invalid_atlas_is_refused_before_anything_is_written(cohort, tmp_path, options, cause):
    cohort.add_scan("a.nii", 8)
    with pytest.raises(InputError, match=cause):
        cohort.run(atlas={"mine": write_atlas(tmp_path, **options)})
    assert not cohort.out.exists()


@pytest.mark.parametrize("option", ["mine", "../x=a.nii", "DK=a.nii"])
def test_an_invalid_name_is_refused(option):
    with pytest.raises(UsageError, match="--atlas"):
        load_atlases(option)
