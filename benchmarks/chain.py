"""From simulated scans to a model: is a small, known change found on unseen heads?

    python -m benchmarks.chain [--copies 2]

Each real head is copied with a random smooth deformation, bias and noise. In half of the copies the
midbrain and both putamina are about 10% smaller. A source head stays on one side of the split.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import pipelines
from benchmarks.pipelines import PipelineResult, find_test_data, get_scan_name
from neurodx.study.model_file import load_model
from tests.support import perturbations

SECOND_SCANS = ("chris_b", "xa30_biased", "1023", "1024", "1025", "1038", "1039")
STRUCTURES = ((73,), (74,), (91, 95, 96, 97, 98))


def simulate_copies(
    head: Path, result: PipelineResult, copies: int, directory: Path, seed: int
) -> None:
    image = nib.load(head)
    mask, tissues, regions = result.load_label_arrays()
    wm_level = np.median(image.get_fdata(dtype=np.float32)[tissues == 2])
    for copy in range(copies):
        path, rng = (
            directory / f"{get_scan_name(head)}x{copy}.nii.gz",
            np.random.default_rng([seed, copy]),
        )
        if path.exists():
            continue
        changed = image
        for labels in STRUCTURES if copy % 2 else ():
            changed = perturbations.shrink_structure(
                changed, np.isin(regions, labels), rng.normal(0.1, 0.01)
            )
        changed = perturbations.add_bias_field(
            perturbations.deform_image(changed, 0.7, rng), mask > 0, 0.2, rng
        )
        changed = perturbations.add_rician_noise(changed, 0.02 * wm_level, rng)
        nib.save(nib.Nifti1Image(changed.dataobj, changed.affine, dtype=np.uint8), path)


def main() -> None:
    parser = pipelines.create_parser(__doc__)
    parser.add_argument("--copies", type=int, default=2, help="of each head; an even number")
    options = parser.parse_args()
    work_directory = options.work / "chain"
    heads = find_test_data("heads/*") + find_test_data("coarse/*") + find_test_data("stripped/*")
    heads = [scan for scan in heads if get_scan_name(scan) not in SECOND_SCANS]
    sources = pipelines.run_pipeline("fast", heads, work_directory, "")
    (work_directory / "simulated").mkdir(exist_ok=True)
    for seed, head in enumerate(heads):
        simulate_copies(
            head, sources[get_scan_name(head)], options.copies, work_directory / "simulated", seed
        )
    pipelines.run_neurodx("preprocess", work_directory / "simulated", work_directory / "out")

    table = pd.read_csv(work_directory / "out/features.tsv", sep="\t").drop(columns="qc").copy()
    parts = table["participant_id"].str.rpartition("x")
    is_case = parts[2].astype(int) % 2 == 1
    # The copies of a head are visits of one participant, so they share the inner folds too.
    table["participant_id"], table["session_id"] = parts[0], parts[2]
    table["diagnosis"] = np.where(is_case, "smaller", "control")
    fold, probability = pd.factorize(parts[0])[0] % 4, np.empty(len(table))
    for held_out in range(4):
        table[fold != held_out].to_csv(work_directory / "train.tsv", sep="\t", index=False)
        table[fold == held_out].to_csv(work_directory / "test.tsv", sep="\t", index=False)
        pipelines.run_neurodx(
            "train", work_directory / "train.tsv", "--visits", "all", "-o", work_directory / "model"
        )
        pipelines.run_neurodx(
            "predict",
            work_directory / "model",
            work_directory / "test.tsv",
            "-o",
            work_directory / "found.tsv",
        )
        probability[fold == held_out] = pd.read_csv(work_directory / "found.tsv", sep="\t")[
            "probability"
        ]
        print(load_model(work_directory / "model").importance.abs().nlargest(6).round(3).to_dict())
    means = pd.Series(probability).groupby([parts[0], is_case]).mean().unstack()
    print(f"The smaller copy scores higher in {(means[True] > means[False]).sum()} of {len(means)}")
    print(f"AUC on held-out heads: {roc_auc_score(is_case, probability):.3f} ({len(table)} scans)")


if __name__ == "__main__":
    main()
