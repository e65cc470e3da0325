import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import neurodx
from neurodx import atlas
from neurodx.features import Measure, get_native_measure
from neurodx.reports import brain_map, comparison_figures, montages
from neurodx.study.reporting.evaluation_prose import format_conclusion
from neurodx.study.validation.results import PermutationTest
from neurodx.study.validation.scores import Estimate
from tests.study.sample_tables import build_study, save_table, simulate_table, write_lines

MARKUP = "<img src=x onerror=alert(1)>$_$"
COLUMNS = [
    "Putamen_L_gm",
    "Putamen_R_gm",
    "Pons_wm",
    "Insula_L_gm",
    "</td><b>病",
    *"abcdefghijklmno",
]


def extract_svg_text(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def open_page(page, path):
    page.goto(path.as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("b, img[src=x]").count() == 0
    assert not re.search(r"\bnan\b|\{\{", page.inner_text("body"))


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """A table with markup in its names, and one row of noise."""
    directory = tmp_path_factory.mktemp("study")
    participants = simulate_table(columns=COLUMNS).assign(
        age=60 + np.arange(60) % 5, site=list("AAB") * 20
    )
    participants.loc[4, COLUMNS] += [40, -40] * 10
    save_table(participants.replace({"PD": MARKUP, "sub-004": "<b>odd"}), directory / "mri.tsv")
    return directory


@pytest.fixture(scope="module")
def evaluation(study_directory):
    config = write_lines(study_directory / "curves.toml", "[curves.jfss]", "fraction = [0.05, 0.3]")
    options = {"method": ["jfss+rlda", "lda"], "folds": 3, "permutations": 2, "config": config}
    return neurodx.evaluate(study_directory / "mri.tsv", study_directory / "out", jobs=1, **options)


def test_the_study_report_in_a_browser(browser_page, study_directory, evaluation):
    page = browser_page
    open_page(page, study_directory / "out/report.html")
    auc = evaluation.methods["jfss+rlda"].scores.metrics["roc_auc"].value
    assert page.inner_text("h1") == f"{MARKUP} against control"
    assert f"ROC AUC {auc:.2f}" in page.inner_text("#conclusion")
    assert "better than chance and than the covariates alone" in page.inner_text("#conclusion")
    assert page.locator("#sites td").all_inner_texts() == ["20", "20", "10", "10"]
    assert page.locator("#demographics td").all_inner_texts()[:3] == ["30", "30", "62.0 (1.4)"]
    assert page.locator("#scores tbody tr").count() == 4
    assert page.locator("#comparisons tbody th").all_inner_texts() == ["jfss+rlda minus lda"]
    assert "<b>odd" in page.locator("#dropped tbody th").all_inner_texts()
    assert re.search("3-fold cross-validation.*scikit-learn \\d", page.inner_text("#methods"))
    assert "Adeli" in page.inner_text("#citations")
    assert (
        page.locator("figure").count() == len(list(study_directory.glob("out/figures/*.svg"))) == 7
    )
    # Permuted labels select some feature in every fold, so the frequency is uninformative.
    assert not (study_directory / "out/figures/brain-selection.svg").exists()
    assert page.locator("#by-site tbody th").all_inner_texts() == ["A", "B"]
    assert "five further random splits into halves" in page.inner_text("#methods")
    assert "</td><b>病" in extract_svg_text(
        (study_directory / "out/figures/selection.svg").read_bytes()
    )


def test_the_methods_state_what_was_fitted_and_cite_it(browser_page, study_directory, evaluation):
    open_page(browser_page, study_directory / "out/report.html")
    methods = browser_page.inner_text("#methods")
    references = browser_page.locator("#citations li").all_inner_texts()
    authors = {"Yeo-Johnson transformed": "Yeo", "Platt scaling": "Platt", "AAL atlas": "Tzourio"}
    authors |= {"Wilson intervals": "Wilson", "decision curve analysis": "Vickers"}
    for method, author in authors.items():
        assert references[int(re.search(rf"{method} \[(\d+)", methods)[1]) - 1].startswith(author)
    assert "from 20 features (4 tissue volumes, 16 plain numbers)." in methods
    assert (
        f"Sample selection dropped {browser_page.locator('#dropped tbody tr').count()} row"
        in methods
    )
    assert "No Gaussian kernel" in methods and "ComBat" not in methods
    assert "inner cross-validation (5 folds)" in methods
    thresholds = evaluation.methods["jfss+rlda"].predictions["threshold"]
    assert thresholds.eq(0.5).all()
    assert "in training (0.5). predictions.tsv has" in browser_page.inner_text("#threshold")
    metrics = json.loads((study_directory / "out/metrics.json").read_bytes())
    slope = metrics["calibration"][MARKUP]["slope"]
    assert "{value:.2f} ({low:.2f} to {high:.2f})".format(**slope) in browser_page.inner_text(
        "#calibration"
    )
    assert metrics["decision_curves"][MARKUP]["treat_all"][49] == pytest.approx(0)


@pytest.mark.usefixtures("evaluation")
def test_every_cell_of_the_study_report_is_printed(browser_page, print_page, study_directory):
    open_page(browser_page, study_directory / "out/report.html")
    for paper in ("A4", "Letter"):
        text = "".join(print_page(paper).split())
        for row in browser_page.locator("tr").all_text_contents():
            assert "".join(row.split()) in text


def test_the_report_of_two_tables_shows_what_each_adds(browser_page, study_directory):
    pet = simulate_table(36, ["Pons_fdg_suvr", "Insula_L_fdg_suvr"], seed=5).drop(
        columns="diagnosis"
    )
    tables = [study_directory / "mri.tsv", save_table(pet[6:], study_directory / "pet.tsv")]
    neurodx.evaluate(tables, study_directory / "both", folds=2, jobs=1)
    open_page(browser_page, study_directory / "both/report.html")
    patterns = browser_page.locator("#patterns tbody tr").all_inner_texts()
    assert sorted(line.split()[:2] for line in patterns) == [["mri", "30"], ["mri+pet", "30"]]
    methods = browser_page.inner_text("#methods")
    assert "and 2 uptake values in the table 'pet'" in methods
    assert "The table 'pet' was missing in 30 of 60 rows." in methods
    simpler = browser_page.locator("#simpler tbody th").all_inner_texts()
    assert {"Trained and tested on pet alone", "Complete cases only"} <= set(simpler)
    assert "FDG SUVR" in extract_svg_text(
        (study_directory / "both/figures/brain-weights.svg").read_bytes()
    )


def test_the_prediction_report_in_a_browser(browser_page, study_directory):
    model = neurodx.train(study_directory / "mri.tsv", study_directory / "model", jobs=1)
    table = neurodx.predict(
        model, study_directory / "mri.tsv", report=study_directory / "predictions.html"
    )
    open_page(browser_page, study_directory / "predictions.html")
    rows = browser_page.locator("#rows tbody tr")
    assert rows.locator("th").all_inner_texts() == table["participant_id"].tolist()
    assert "Outside the training data" in rows.nth(4).inner_text()
    assert "Outside" not in rows.nth(5).inner_text()
    for row in (table["contribution_1"].idxmax(), table["contribution_1"].idxmin()):
        rows.nth(row).locator("summary").click()
        bar, track = (
            rows.nth(row).locator(kind).first.bounding_box() for kind in (".bar", ".track")
        )
        offset = (bar["x"] + bar["width"] / 2) - (track["x"] + track["width"] / 2)
        assert np.sign(offset) == np.sign(table["contribution_1"][row])


def test_the_conclusion_says_when_a_result_is_no_better(study_directory, evaluation):
    cohort = build_study(study_directory / "mri.tsv").cohort
    result = evaluation.methods["jfss+rlda"]
    metrics = result.scores.metrics | {"roc_auc": Estimate(0.58, 0.49, 0.67)}
    wide = replace(result, scores=replace(result.scores, metrics=metrics))
    nonsignificant = replace(result, permutation=PermutationTest(0.9, (0.5,) * 99, 0.2, False))
    for inconclusive in (wide, nonsignificant):
        sentence = format_conclusion(cohort, replace(evaluation, methods={"svm": inconclusive}))
        assert "no better than chance" in sentence
    explained = replace(evaluation, gain_over_covariates=Estimate(0.02, -0.03, 0.07))
    assert "but no better than the covariates alone (age, site" in format_conclusion(
        cohort, explained
    )


def test_the_grid_shows_each_method_with_its_mark():
    methods = pd.DataFrame(
        [("jfss", "rlda", 0.819, 0.80, ""), ("none", "svm", 0.7, 0.612, "*†")],
        columns=["selector", "classifier", "accuracy", "balanced_accuracy", "mark"],
    )
    text = set(extract_svg_text(comparison_figures.plot_method_grid(methods)))
    assert {"80.0", "(81.9)", "61.2*†", "(70.0)", "jfss", "svm"} <= text


def test_only_our_columns_are_drawn_on_the_brain_and_left_is_left():
    assert brain_map.plot_brain_map([(Measure(), 1.0), (Measure("volume"), 1.0)], "") is None
    values = {"Frontal_Sup_Orb_L_gm": 0.2, "Putamen_L_gm": 1, "Pons_fdg_suvr": 0.5}
    maps = brain_map.build_region_maps(
        (get_native_measure(name), value) for name, value in values.items()
    )
    assert list(maps) == ["Grey matter", "FDG SUVR"]
    assert maps["FDG SUVR"][92] == 0.5
    assert maps["Grey matter"][atlas.region_names().index("Frontal_Sup_Orb_L") + 1] == 0.2
    _, labels = montages.extract_template_slice("z", 4)
    columns = np.nonzero(maps["Grey matter"][labels] == 1)[1]
    assert len(columns) > 100
    assert columns.max() < labels.shape[1] / 2


def test_each_view_of_the_cortex_shows_its_own_hemisphere():
    montage, regions = montages.build_cortex_montage(), montages.list_regions()
    for caption, x in montage.captions[:4]:
        labels = montage.labels[:, round(x) - 60 : round(x) + 60]
        sides = [regions[label - 1][0] for label in labels[labels > 0]]
        assert sides.count(caption[0]) > 0.99 * len(sides)
    visible = {regions[label - 1] for label in set(montage.labels.ravel()) - {0}}
    assert visible == set(atlas.CORTEX_NAMES)
