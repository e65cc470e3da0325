"""Both papers' comparisons on real tables, and the synthetic experiment as its noise grows.

python -m benchmarks.papers [adeli] [zhu] [synthetic]

Each preset runs whole, as `neurodx evaluate --config` runs it. Its report is kept in
benchmark-output, or in NEURODX_BENCHMARK_WORK.
"""

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

import neurodx
from benchmarks.pipelines import WORK
from benchmarks.study_tables import DEMENTIA, PAIRS, get_real_table_path, print_table, run_parts
from neurodx.learn.composed import Composed
from neurodx.learn.jfss import JFSS
from neurodx.learn.linear import LinearSVM
from neurodx.learn.rlda import RLDA
from neurodx.learn.simulation import two_subspaces


def evaluate_preset(preset, *tables):
    paths = [get_real_table_path(name) for name in tables]
    return neurodx.evaluate(paths, WORK / preset, classes=DEMENTIA, config=preset)


def measure_adeli():
    evaluation = evaluate_preset("adeli2016", "fdg_dementia_ace3")
    accuracy = (100 * evaluation.grid["accuracy"]).map("{:.1f}".format)
    grid = evaluation.grid.assign(cell=accuracy + evaluation.grid["mark"])
    cells = grid.pivot(index="selector", columns="classifier", values="cell")
    print_table("Accuracy; * 5x2cv, \N{DAGGER} corrected t, p < 0.01", cells.fillna(""))
    curves = evaluation.curves.pivot(
        index=["setting", "value"], columns="method", values="accuracy"
    )
    print_table("Curves of accuracy", curves)
    print(evaluation.methods["jfss+rlda"].scores, evaluation.methods["jfss+rlda"].permutation)


def measure_zhu():
    evaluation = evaluate_preset("zhu2017", *PAIRS[0])
    table = evaluation.grid.set_index("method")[["roc_auc", "balanced_accuracy", "mark"]]
    table["rows"] = [result.scores.row_count for result in evaluation.methods.values()]
    table["reference"] = {item.method: item.reference for item in evaluation.comparisons}
    table["its AUC gain"] = {item.method: item.difference.value for item in evaluation.comparisons}
    print_table(" with ".join(PAIRS[0]), table)


def measure_synthetic():
    models = {
        "svm": LinearSVM(),
        "rlda": RLDA(),
        "jfss": JFSS(),
        "jfss+svm": Composed(JFSS(), LinearSVM()),
        "jfss+rlda": Composed(JFSS(), RLDA()),
    }
    folds, records = StratifiedKFold(5, shuffle=True, random_state=0), {}
    for printed, noise in ((True, 0), (False, 0), (False, 50), (False, 100), (False, 200)):
        samples = [two_subspaces(seed, noise=noise, printed=printed) for seed in range(3)]
        record = {
            name: np.mean(
                [cross_val_score(model, sample.x, sample.is_case, cv=folds) for sample in samples]
            )
            for name, model in models.items()
        }
        record["ceiling"] = 0.5 if printed else (1000 + noise / 2) / (1000 + noise)
        records["as printed" if printed else "uniform", noise] = record
    print_table("Accuracy by the number of noise features and samples", pd.DataFrame(records).T)


if __name__ == "__main__":
    run_parts(__doc__, measure_adeli, measure_zhu, measure_synthetic)
