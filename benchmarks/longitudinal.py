"""Repeatability, sensitivity and speed of `preprocess --longitudinal`.

python -m benchmarks.longitudinal [rescans] [atrophy] [identity] [speed] [--jobs N]

`atrophy` changes the second visit in a simulation. Run `speed` on an idle machine.
"""

import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import neurodx
from benchmarks import pipelines
from benchmarks.accuracy import HELD_OUT, RESCANS
from benchmarks.pipelines import find_test_data, run_neurodx
from benchmarks.speed import sample_worker_memory_mb
from neurodx.atlas import get_feature_names
from neurodx.imaging.longitudinal import registration
from neurodx.imaging.settings import ImagingSettings
from neurodx.interfaces import BrainExtraction
from neurodx.interfaces.longitudinal import load_visit
from neurodx.workflows.longitudinal import process_visits
from tests.support import perturbations
from tests.support.artifacts import SegmentedScan

HEADS = ("aomic1", "niivue_a")
REGIONAL_GM = list(get_feature_names()[:90])
# The regions whose cortex is thinned: the left frontal lobe's, by their AAL labels.
THINNED_LABELS, THINNING_MM = np.arange(1, 19, 2), 0.15
SUMS = {
    "hippocampi": ["Hippocampus_L", "Hippocampus_R"],
    "brain": ["total_gm", "total_wm"],
    "thinned": [REGIONAL_GM[label - 1] for label in THINNED_LABELS],
    "thickness": ["lh_MeanThickness_thickness", "rh_MeanThickness_thickness"],
}


def compute_change_percent(first: dict, second: dict) -> pd.Series:
    """Return the change of every measure and of SUMS, as a percentage of the first visit."""
    visits = pd.DataFrame([first, second])
    visits = visits.assign(**{name: visits[columns].sum(axis=1) for name, columns in SUMS.items()})
    return 100 * (visits.iloc[1] / visits.iloc[0] - 1)


def link_visits(series: dict[str, list[Path]], directory: Path) -> Path:
    for participant, paths in series.items():
        for index, path in enumerate(paths):
            name = f"sub-{participant}_ses-m{12 * index}_T1w{''.join(path.suffixes)}"
            link = directory / f"sub-{participant}/ses-m{12 * index}/anat" / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(path.resolve())
    return directory


def read_visits(directory: Path) -> pd.DataFrame:
    tables = [
        pd.read_csv(directory / f"{name}.tsv", sep="\t", index_col=[0, 1]).iloc[:, 2:]
        for name in ("features", "measures", "thickness")
    ]
    visits = pd.concat(tables, axis=1)
    return visits.loc[:, ~visits.columns.duplicated()]


def report_rescans(work: Path, jobs: int) -> None:
    pairs = {pair[0]: [find_test_data(f"stripped/{n}.*")[0] for n in pair] for pair in RESCANS}
    reversed_pairs = {f"r{name}": paths[::-1] for name, paths in pairs.items()}
    scans, out = link_visits(pairs | reversed_pairs, work / "rescans"), work / "rescans-out"
    print(neurodx.preprocess(scans, out, longitudinal=True, jobs=jobs))
    tables = {"alone": read_visits(out), "together": read_visits(out / "longitudinal")}
    for method, table in tables.items():
        changes = pd.DataFrame(
            {n: compute_change_percent(*table.loc[f"sub-{n}"].to_dict("records")) for n in pairs}
        )
        is_held_out = changes.columns.isin(HELD_OUT)
        for subset, selected in (
            ("all", slice(None)),
            ("tuning", ~is_held_out),
            ("held out", is_held_out),
        ):
            values = changes.loc[:, selected]
            errors = values.abs().mean(axis=1)
            rms = np.sqrt((values.loc[["hippocampi", "brain", "thickness"]] ** 2).mean(axis=1))
            print(
                f"{method}, {subset}: regional GM {errors[REGIONAL_GM].median():.2f}% (90th "
                f"{errors[REGIONAL_GM].quantile(0.9):.2f}%); regional thickness "
                f"{errors.filter(like='h_').filter(like='_thickness').median():.2f}%; RMS "
                f"{rms.round(2).to_dict()}"
            )
    rates = pd.read_csv(out / "longitudinal/change.tsv", sep="\t", index_col=0).iloc[:, 4:]
    sums = [(rates.loc[f"sub-{n}"] + rates.loc[f"sub-r{n}"]).abs().max() for n in pairs]
    print(f"largest sum of a rate and its reverse: {max(sums)}")
    offsets = 100 * (tables["together"] / tables["alone"] - 1).mean()
    names = ["cortex_gm", "total_wm", *SUMS["hippocampi"], *SUMS["thickness"]]
    print(f"mean offset from the scans alone, %: {offsets[names].round(2).to_dict()}")


def measure_visits(*images: nib.Nifti1Image) -> pd.Series:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.nii") for index in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            nib.save(image, path)
        outputs = process_visits(paths, [], [], Path(directory), ImagingSettings(), threads=1)
    if flagged := [check["reason"] for check in outputs["checks"] if check["reason"]]:
        print("flagged:", flagged[0])
    visits = zip(outputs["volumes_mm3"], outputs["measures"], outputs["thickness_mm"], strict=True)
    return compute_change_percent(*(a | b | c for a, b, c in visits))


def measure_alone(*images: nib.Nifti1Image) -> pd.Series:
    anatomies = map(neurodx.measure_scan, images)
    return compute_change_percent(*(a.volumes_mm3 | a.measures | a.thickness_mm for a in anatomies))


def measure_recovery(first: nib.Nifti1Image, second: SegmentedScan) -> dict[str, float]:
    """Return the proportion of each simulated change that is added to the measured difference."""
    image, levels = second.image, second.levels
    baseline, proportions = measure_visits(first, image), {}

    def measure_loss(altered: nib.Nifti1Image) -> pd.Series:
        return 100 * (1 - (100 + measure_visits(first, altered)) / (100 + baseline))

    for percent in (1, 2, 5, 10):
        loss = measure_loss(
            perturbations.simulate_atrophy(image, second.mask, levels["csf"], percent / 100)
        )
        proportions[f"brain {percent}%: brain"] = loss["brain"] / percent
        proportions[f"brain {percent}%: regional GM"] = loss[REGIONAL_GM].median() / percent
        proportions[f"brain {percent}%: hippocampi"] = loss["hippocampi"] / percent
        loss = measure_loss(
            perturbations.shrink_structure(image, second.regions == 37, percent / 100)
        )
        proportions[f"hippocampus {percent}%: left"] = loss["Hippocampus_L"] / percent
        proportions[f"hippocampus {percent}%: right"] = loss["Hippocampus_R"] / percent
    # The true loss of volume is unknown, so thinning is compared with its effect on a scan alone.
    region = np.isin(second.regions, THINNED_LABELS)
    for name, altered in (
        ("inner", perturbations.thin_cortex(image, region, levels["gm"], THINNING_MM)),
        (
            "outer",
            perturbations.erode_cortex(image, region, (levels["csf"], levels["gm"]), THINNING_MM),
        ),
    ):
        expected = -measure_alone(image, altered)["thinned"]
        proportions[f"thinning: {name} boundary"] = measure_loss(altered)["thinned"] / expected
    return proportions


def report_atrophy(work: Path, jobs: int) -> None:
    paths = {name: find_test_data(f"stripped/{name}.*")[0] for pair in RESCANS for name in pair}
    paths |= {name: find_test_data(f"heads/{name}.*")[0] for name in HEADS}
    seconds = dict(RESCANS) | {name: name for name in HEADS}
    results = pipelines.run_pipeline("fast", [paths[name] for name in seconds.values()], work, "")

    def measure_pair(name: str) -> dict[str, float]:
        first = nib.load(paths[name])
        if name in HEADS:
            first = perturbations.simulate_rescan(first, np.random.default_rng(0))
        second = seconds[name]
        return measure_recovery(first, SegmentedScan(nib.load(paths[second]), results[second]))

    columns = Parallel(jobs)(map(delayed(measure_pair), seconds))
    print(pd.DataFrame(dict(zip(seconds, columns, strict=True))).round(2).to_string())


def compute_similarities(images: list[nib.Nifti1Image]) -> np.ndarray:
    visits = []
    for image in images:
        with tempfile.TemporaryDirectory() as directory:
            nib.save(image, path := Path(directory, "scan.nii"))
            outputs = BrainExtraction(t1w=path).run(cwd=directory).outputs.get()
            visits.append(load_visit(SimpleNamespace(**{k: [v] for k, v in outputs.items()}), 0))
    affines = [visit.template_to_native for visit in visits]
    return registration.compute_similarities([visit.contrast for visit in visits], affines)


def report_identity(_work: Path, _jobs: int) -> None:
    participants = compute_similarities(list(map(nib.load, find_test_data("cohort/*")[:30])))
    pairs = participants[np.triu_indices_from(participants, 1)]
    print(f"{len(pairs)} pairs of people: {pairs.min():.2f} to {pairs.max():.2f}")
    for pattern in ("heads/chris_*", "patients/ms_visit*"):
        similarities = compute_similarities(list(map(nib.load, find_test_data(pattern))))
        print(f"{pattern}: {similarities[0, 1]:.2f}")
    first, second = (nib.load(find_test_data(f"heads/chris_{name}.*")[0]) for name in "ab")
    degraded = {
        "2 mm": perturbations.downsample_kspace(second, (2, 2, 2)),
        "3 mm slices": perturbations.downsample_kspace(second, (1, 1, 3)),
        "nodding by 5 mm": perturbations.simulate_nodding(second, 5),
        "deformed by 1 mm": perturbations.deform_image(second, 1, np.random.default_rng(0)),
    }
    similarities = compute_similarities([first, *degraded.values()])[0, 1:]
    print("chris, simulated:", dict(zip(degraded, similarities.round(2).tolist(), strict=True)))


def time_function(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def report_speed(work: Path, _jobs: int) -> None:
    head, rng = nib.load(find_test_data("heads/aomic2.*")[0]), np.random.default_rng(0)
    paths = [work / f"visit{index}.nii.gz" for index in range(10)]
    for path in paths:
        if not path.exists():
            nib.save(perturbations.simulate_rescan(head, rng), path)
    for count in (2, 10):
        scans, out = (
            link_visits({"a": paths[:count]}, work / f"speed{count}"),
            work / "speed-out/alone",
        )
        shutil.rmtree(out.parent, ignore_errors=True)
        alone = run_neurodx("preprocess", scans, out, "--jobs", 1)
        copies = [shutil.copytree(out, out.with_name(f"copy{n}")) for n in range(3)]
        together = run_neurodx("preprocess", scans, copies[0], "--jobs", 1, "--longitudinal")
        python_s = time_function(
            partial(neurodx.preprocess, scans, copies[1], jobs=1, longitudinal=True)
        )
        memory_mb = max(sample_worker_memory_mb(scans, copies[2], "--longitudinal"))
        print(
            f"{count} visits, seconds for each (wall, CPU): "
            f"alone {np.divide(alone, count).round(1)}, "
            f"then together {np.divide(together, count).round(1)}; in Python "
            f"{python_s / count:.1f}; peak memory {memory_mb:.0f} MB"
        )


def main() -> None:
    reports = {
        "rescans": report_rescans,
        "atrophy": report_atrophy,
        "identity": report_identity,
        "speed": report_speed,
    }
    parser = pipelines.create_parser(__doc__)
    parser.add_argument("sections", nargs="*", choices=reports)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    (work := options.work / "longitudinal").mkdir(parents=True, exist_ok=True)
    for section in options.sections or reports:
        reports[section](work, options.jobs)


if __name__ == "__main__":
    main()
