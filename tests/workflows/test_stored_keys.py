"""The names and hashes that output directories store, pinned as literals.

If a rename fails one of these tests, declare the stored key (see neurodx/stored_keys.py) and leave
the literal unchanged. A different key breaks existing directories, or reprocesses their scans.
"""

import json
from dataclasses import replace

import pytest

from neurodx.scans.identity import compute_content_hash
from neurodx.scans.models import Scan
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.store.manifest import PipelineSpecification, ScanRecord
from neurodx.workflows.store.products import UPTAKE, VOLUMES, Dependency
from tests.workflows.harness import read_rows


def join_keys(mapping):
    return " ".join(mapping)


def test_keys_of_the_manifest_the_records_and_the_scans_table(cohort):
    for name in ("anat/sub-1_T1w.nii", "anat/sub-1_T2w.nii", "pet/sub-1_trc-FDG_pet.nii"):
        cohort.add_scan(f"sub-1/{name}", 1)
    cohort.run()
    manifest = json.loads((cohort.out / ".neurodx/inventory.json").read_text())
    assert join_keys(manifest) == "format_version recipe scans skipped"
    assert (
        join_keys(manifest["recipe"])
        == "provenance imaging pet features measures regions thickness atlases longitudinal"
    )
    assert join_keys(manifest["recipe"]["provenance"]) == "atlas preset algorithm"
    assert join_keys(manifest["recipe"]["pet"]) == "reference max_days pet_algorithm"
    assert join_keys(manifest["recipe"]["imaging"]) == (
        "warp tissues bias_stiffness write_transforms write_corrected write_modulated"
    )
    assert join_keys(manifest["skipped"][str(cohort.input)][0]) == "source reason"
    assert set(map(join_keys, manifest["scans"])) == {
        "scan_id participant_id session_id source root path signature modality series facts "
        "orientation tracer frame_durations_s problem"
    }
    for scan_id in ("sub-1", "sub-1_trc-FDG_pet"):
        record = json.loads((cohort.out / f".neurodx/results/sub-1/{scan_id}.json").read_text())
        assert join_keys(record) == (
            "format_version key signature digest stated_orientation version status reason retry "
            "orientation figures concern values files software supplements visits rated_statuses"
        )
    # warp_fit and seconds are the QC metrics of the imaging stubs.
    t1_row, pet_row = read_rows(cohort.out / "scans.tsv")
    assert join_keys(t1_row) == (
        "participant_id session_id scan_id modality source status reason date site scanner "
        "field_strength age sex orientation tracer t1_scan_id warp_fit seconds checksum "
        "passed_checksum thickness_note"
    )
    # These cells are looked up by the names of Scan's fields, and would be n/a after a rename.
    columns = ("participant_id", "modality", "source", "tracer", "t1_scan_id")
    assert [pet_row[name] for name in columns] == [
        "sub-1",
        "PET",
        "sub-1/pet/sub-1_trc-FDG_pet.nii",
        "fdg",
        "sub-1",
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "fast bfc57bafbe472d99 56b712a9ff4f1a73"),
        (
            {"pet": {"reference": "cerebellum", "max_days": 30}},
            "fast bfc57bafbe472d99 b6493f45bcf627e9",
        ),
        (
            {"imaging": {"warp": "syn", "tissues": "atropos"}},
            "ants 6b6e4480d99e6c42 2f14c8a7de738a27",
        ),
        (
            {"imaging": {"bias_stiffness": 2.0}},
            "custom-d87bce8f d6d0082950fc7476 1dabe86665204ffa",
        ),
        (
            {"imaging": {"warp": "syn", "write_corrected": True}},
            "custom-b52348ac d3840e8e660382ff 8226fc4d7b98dfe7",
        ),
    ],
)
def test_preset_names_and_cache_keys(settings, expected):
    specification = PipelineSpecification.from_settings(PreprocessSettings(**settings))
    # A new atlas or algorithm version is meant to change the keys, so both are fixed here.
    provenance = specification.provenance | {"atlas": "AALPD-test", "algorithm": "1"}
    # Formats 1 and 2 store no PET version, and their keys must still match.
    pet_settings = {key: specification.pet[key] for key in ("reference", "max_days")}
    specification = replace(specification, provenance=provenance, pet=pet_settings)
    t1 = Scan("sub-01", "sub-01", "", "", "", "", "")
    pet = replace(t1, scan_id="sub-01_pet", modality="PET", frame_durations_s=[300.0, 600.0])
    t1_key = VOLUMES.compute_cache_key(specification, t1)
    record = ScanRecord(cache_key=t1_key, content_hash="abc", orientation="sform")
    pet_key = UPTAKE.compute_cache_key(specification, pet, [Dependency(t1, record)])
    assert f"{provenance['preset']} {t1_key} {pet_key}" == expected


def test_a_new_pet_version_invalidates_uptake_and_no_volumes():
    current = PipelineSpecification.from_settings(PreprocessSettings())
    changed = replace(current, pet=current.pet | {"pet_algorithm": "next"})
    scan = Scan("sub-01", "sub-01", "", "", "", "", "")
    assert VOLUMES.compute_cache_key(current, scan) == VOLUMES.compute_cache_key(changed, scan)
    assert UPTAKE.compute_cache_key(current, scan) != UPTAKE.compute_cache_key(changed, scan)


def test_content_hash(tmp_path):
    (tmp_path / "scan.nii").write_bytes(b"voxels")
    assert compute_content_hash([tmp_path / "scan.nii"]) == "acc6ceb425f8fc3728b58b328167d71c"
