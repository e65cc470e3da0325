"""The manual's first study, word for word, on a LONI download simulated from the bundled head."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel.affines import from_matvec
from nibabel.processing import resample_to_output

from neurodx import atlas

ROOT = Path(__file__).parents[1]
CLASSES = ("Healthy Control", "Parkinson's Disease")


def write_loni_download(directory, participants, new_participants):
    head = resample_to_output(nib.load(atlas.get_atlas_path("colin27_T1w")), 2, order=1)
    rng = np.random.default_rng(0)
    for participant in (*participants, *new_participants):
        top = "download" if participant in participants else "new-scans"
        series = (
            directory / top / f"PPMI/{participant}/MPRAGE/2011-03-02_10_15_00.0/I1{participant}"
        )
        series.mkdir(parents=True)
        voxels = head.get_fdata() + rng.normal(0, 1, head.shape)
        affine = from_matvec(np.diag(rng.uniform(0.9, 1, 3)), (0, 30, 0)) @ head.affine
        nib.save(
            nib.Nifti1Image(voxels.astype(np.float32), affine), series / f"PPMI_{participant}.nii"
        )
    phenotypes = pd.DataFrame({"PATNO": [*participants, *new_participants]})
    phenotypes["COHORT_DEFINITION"] = [
        CLASSES[n % 2] if n in participants else "" for n in phenotypes["PATNO"]
    ]
    phenotypes["ENROLL_AGE"] = rng.integers(50, 80, len(phenotypes))
    phenotypes.to_csv(directory / "Participant_Status.csv", index=False)


def add_simulated_controls(directory, count):
    """Append noisy copies of measured rows, since 30 real measurements would take minutes."""
    rng, path = np.random.default_rng(0), directory / "volumes/measures.tsv"
    rows = pd.read_csv(path, sep="\t").sample(count, replace=True, random_state=0)
    numbers = np.arange(5001, 5001 + count)
    rows["participant_id"] = rows["scan_id"] = [f"sub-{number}" for number in numbers]
    rows.iloc[:, 4:] *= rng.normal(1, 0.05, rows.iloc[:, 4:].shape)
    rows.to_csv(path, sep="\t", mode="a", header=False, index=False, na_rep="n/a")
    sheet = pd.DataFrame({"id": numbers, "class": CLASSES[0], "age": np.linspace(45, 85, count)})
    sheet.to_csv(directory / "Participant_Status.csv", mode="a", header=False, index=False)


def test_the_commands_lead_from_a_download_to_a_prediction(tmp_path):
    write_loni_download(tmp_path, range(3001, 3009), [4001])
    page = (ROOT / "docs/first-study.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).splitlines():
        if line.startswith("neurodx normative fit"):
            add_simulated_controls(tmp_path, 40)
        command = [sys.executable, "-m", *shlex.split(line)]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
    assert len(pd.read_csv(tmp_path / "study/predictions.tsv", sep="\t")) == 8
    structures = pd.read_csv(tmp_path / "structures/columns.tsv", sep="\t", index_col="column")
    assert structures.loc["Hippocampus_L", ["kind", "adjusted_for"]].tolist() == [
        "volume",
        "age,voxel_mm,tiv",
    ]
    (prediction,) = pd.read_csv(tmp_path / "predictions.tsv", sep="\t").itertuples()
    assert prediction.participant_id == "sub-4001"
    assert prediction.prediction in CLASSES
    for name in (
        "volumes/report.html",
        "regions/report.html",
        "study/report.html",
        "predictions.html",
        "deviations/participants/sub-4001.html",
    ):
        assert (tmp_path / name).stat().st_size > 1000


def test_every_link_of_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in slugs, (page.name, file, anchor)
