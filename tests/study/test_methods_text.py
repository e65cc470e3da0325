"""The statements of a methods section, against simulated cohorts whose facts are known."""

import html
import re

import numpy as np
import pytest

import neurodx
from neurodx.learn import averaged
from neurodx.study.model.fit_summary import summarize_fit
from neurodx.study.reporting import evaluation_report
from neurodx.study.reporting.summary import describe_features
from neurodx.study.settings import StudySettings
from tests.study.sample_tables import build_study, save_table, simulate_table


def test_exclusions_missing_values_screening_and_folds_are_counted(tmp_path, monkeypatch):
    figures = dict.fromkeys(evaluation_report.FIGURE_NAMES, "<svg/>")
    monkeypatch.setitem(neurodx.evaluate.__globals__, "draw_evaluation_figures", lambda *_: figures)
    table = simulate_table(16).assign(f=1.0, site=list("AABB") * 4)[:14]
    table.loc[[0, 1], "diagnosis"] = None
    table.loc[2, ["b", "c"]] = table.loc[3, "b"] = np.nan
    neurodx.evaluate(table, tmp_path, method="logistic", adjust="site", folds=2, jobs=1)
    page = html.unescape((tmp_path / "report.html").read_text())
    assert "12 people (control, n = 6; PD, n = 6) from 6 features." in page
    assert re.search(r"Of 14 rows, we excluded 2 \([^;]*, n = 2\)", page)
    assert "Of 72 feature values, 3 (in 2 rows) were missing." in page
    assert "features left 5 of 6." in page
    assert "inner cross-validation (3 folds)" in page
    assert "stratified 2-fold" in page


@pytest.mark.parametrize(
    ("method", "kernel_sizes", "expected"),
    [
        ("jfss+rlda", (100, 200), False),
        ("jfss+rlda", (10, 20), True),
        ("kernel-ridge", None, False),
    ],
)
def test_the_gaussian_kernel_is_read_from_the_fit(
    tmp_path, monkeypatch, method, kernel_sizes, expected
):
    monkeypatch.setattr(averaged, "KERNEL_SAMPLE_SIZES", kernel_sizes)
    config = StudySettings(inner_folds=2, parameters={"kernel-ridge": {"kernel": "linear"}})
    model = neurodx.train(simulate_table(30), tmp_path / "m", method=method, config=config, jobs=1)
    fit = summarize_fit(model.uncalibrated, model.calibration, model.feature_importance, 2)
    assert fit.uses_gaussian_kernel == expected
    assert fit.uses_yeo_johnson


def test_a_table_is_named_only_if_there_are_several(tmp_path):
    path = save_table(simulate_table(columns=["Pons_wm", "Insula_L_gm"]), tmp_path / "features.tsv")
    assert describe_features(build_study(path).cohort) == "2 tissue volumes"
    cohort = build_study([path, simulate_table(columns="abc", seed=1)]).cohort
    assert describe_features(cohort) == (
        "2 tissue volumes in the table 'features' and 3 features in the table 'table'"
    )
