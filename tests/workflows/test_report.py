"""The review page in a real browser, and the decisions that it saves."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from neurodx import atlas
from neurodx.decisions import load_valid_qc_decisions, read_decisions
from neurodx.errors import InputError
from neurodx.scans.models import Scan
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.store.manifest import PipelineSpecification, ScanRecord
from neurodx.workflows.store.outliers import OUTLIER_Z_THRESHOLD, find_volume_outliers
from neurodx.workflows.store.review import render_review_page
from neurodx.workflows.store.scan_status import RunSummary, ScanStatus
from tests.workflows.stand_ins import StubBehavior

HTML_INJECTION = "<img src=x onerror=alert(1)>"
SPECIFICATION = PipelineSpecification.from_settings(PreprocessSettings())


@pytest.fixture
def reviewed(cohort):
    cohort.add_scan("fine.nii", 1)
    cohort.add_scan("less.nii", 9)
    cohort.add_scan("blurred.nii", 2, StubBehavior.RETURN_REVIEW)
    cohort.run()
    return cohort


def get_listed_scans(page):
    return [" ".join(row.split()) for row in page.locator("#list div").all_inner_texts()]


def send_keys(page, keys):
    for key in keys:
        page.keyboard.press(key)


def save_decisions(page, out):
    with page.expect_download() as download:
        send_keys(page, "s")
    download.value.save_as(out / download.value.suggested_filename)


def test_keyboard_decisions_advance_persist_and_export(reviewed, browser_page):
    page = browser_page
    page.goto((reviewed.out / "report.html").as_uri())
    assert get_listed_scans(page) == ["sub-blurred review", "sub-less", "sub-fine"]
    assert page.inner_text("#reason") == "Is blurred."
    page.wait_for_function("document.getElementById('image').naturalWidth")
    assert "Review if under 0." in page.get_attribute("#metrics .exceeded", "title")
    send_keys(page, "pfpu")
    assert "1 left (0 to review)" in page.inner_text("#progress")
    page.reload()
    assert get_listed_scans(page) == ["sub-blurred review pass", "sub-less fail", "sub-fine"]
    assert page.inner_text("#name") == "sub-fine"
    save_decisions(page, reviewed.out)
    assert load_valid_qc_decisions(reviewed.out) == {"sub-blurred": "pass", "sub-less": "fail"}
    status = subprocess.check_output(
        [sys.executable, "-m", "neurodx", "status", reviewed.out], text=True
    )
    assert "says pass for 1 scan: sub-blurred.\ndecisions.tsv says fail for 1 scan" in status
    assert "is blurred" not in status

    page.fill("#search", "FINE")
    send_keys(page, "f")
    assert (get_listed_scans(page), page.input_value("#search")) == ([], "FINEf")


def test_the_page_shows_manual_decisions_and_never_modifies_their_file(reviewed, browser_page):
    lines = ["Scan ID;Decision;note", "SUB-less;Fail;=ringing", "sub-gone;fail;"]
    (reviewed.out / "decisions.tsv").write_text("\r\n".join(lines), encoding="utf-16")
    reviewed.run()
    browser_page.goto((reviewed.out / "report.html").as_uri())
    assert get_listed_scans(browser_page) == ["sub-blurred review", "sub-less fail", "sub-fine"]
    send_keys(browser_page, "p")
    save_decisions(browser_page, reviewed.out)
    expected = {"sub-blurred": "pass", "sub-gone": "fail", "sub-less": "fail"}
    assert load_valid_qc_decisions(reviewed.out) == expected
    assert "=ringing" in (reviewed.out / "decisions.tsv").read_text("utf-16")

    # A later change to the file overrides the browser's local storage.
    (reviewed.out / "decisions.tsv").write_text("scan_id decision\nsub-blurred fail\n")
    reviewed.run()
    browser_page.reload()
    assert get_listed_scans(browser_page) == ["sub-blurred review fail", "sub-less", "sub-fine"]


def open_report(context, out):
    page = context.new_page()
    page.goto((out / "report.html").as_uri())
    return page


def test_no_save_from_another_browser_or_tab_loses_a_decision(reviewed, browser, caplog):
    out = reviewed.out
    with browser.new_context() as first, browser.new_context() as second:
        tabs, other = [open_report(first, out) for _ in range(2)], open_report(second, out)
        send_keys(tabs[0], "p")
        tabs[1].wait_for_selector("#list .pass")
        send_keys(tabs[1], "jf")
        save_decisions(tabs[1], out)
        send_keys(other, "fujjp")
        save_decisions(other, out)
        expected = {"sub-blurred": "pass", "sub-less": "fail", "sub-fine": "pass"}
        assert load_valid_qc_decisions(out) == expected
        assert not caplog.records
        # An unsaved choice survives another reviewer's export, then overrides it with a warning.
        send_keys(other, "kp")
        reviewed.run()
        other.reload()
        save_decisions(other, out)
    assert load_valid_qc_decisions(out) == expected | {"sub-less": "pass"}
    assert "sub-less has two decisions: pass" in caplog.text


def test_undo_reverts_the_last_action_even_after_a_save(reviewed, browser_page):
    (reviewed.out / "decisions.tsv").write_text("scan_id decision\nsub-less pass\n")
    reviewed.run()
    page = browser_page
    page.goto((reviewed.out / "report.html").as_uri())
    send_keys(page, "fu")
    assert get_listed_scans(page) == ["sub-blurred review", "sub-less pass", "sub-fine"]
    assert page.inner_text("#name") == "sub-blurred"
    send_keys(page, "fx")
    save_decisions(page, reviewed.out)
    assert load_valid_qc_decisions(reviewed.out) == {"sub-blurred": "fail"}
    send_keys(page, "uu")
    save_decisions(page, reviewed.out)
    assert load_valid_qc_decisions(reviewed.out) == {"sub-less": "pass"}


def test_a_browsers_numbered_download_counts_and_a_backup_does_not(tmp_path):
    for name, scan_id in {"": "a", " (1)": "b", "(2)": "c", "-3": "d", "_old": "e"}.items():
        (tmp_path / f"decisions{name}.tsv").write_text(f"scan_id,decision\n{scan_id},fail\n")
    assert sorted(read_decisions(tmp_path)) == list("abcd")
    (tmp_path / "decisions (1).tsv").write_text("scan_id,decision\na,pass\n")
    with pytest.raises(InputError, match=r"both passed and failed.*decisions \(1\)"):
        read_decisions(tmp_path)


def test_the_image_has_a_legend_zoom_and_outline_toggle(reviewed, browser_page):
    page = browser_page
    page.goto((reviewed.out / "report.html").as_uri())
    page.wait_for_function("document.getElementById('image').naturalWidth")
    swatch = page.locator("#legend span", has_text="Hippocampus").locator("i")
    assert swatch.evaluate("e => getComputedStyle(e).backgroundColor") == "rgb(255, 220, 0)"
    width = page.locator("#image").bounding_box()["width"]
    page.click("#viewer")
    assert page.locator("#image").bounding_box()["width"] == 3 * width
    send_keys(page, "oj")
    assert page.get_attribute("#image", "src").endswith("sub-less_underlay.jpg")
    send_keys(page, "o")
    assert page.get_attribute("#image", "src").endswith("sub-less_overlay.jpg")


@pytest.mark.parametrize("typed", [True, False])
def test_a_pass_becomes_stale_when_its_scan_is_replaced(reviewed, browser_page, caplog, typed):
    out, page = reviewed.out, browser_page
    page.goto((out / "report.html").as_uri())
    send_keys(page, "p")
    save_decisions(page, out)
    if typed:
        next(out.glob("decisions-*")).unlink()
        (out / "decisions.tsv").write_text("scan_id\tdecision\nsub-blurred\tpass\n")
    (reviewed.input / "blurred.nii").touch()
    reviewed.run()
    assert load_valid_qc_decisions(out) == {"sub-blurred": "pass"}
    reviewed.add_scan("blurred.nii", 3, StubBehavior.RETURN_REVIEW)
    for _ in range(2):
        assert [outcome.is_stale for outcome in reviewed.run().outcomes] == [True, False, False]
        assert load_valid_qc_decisions(out) == {}
    assert "no longer passed: sub-blurred" in caplog.text
    page.reload()
    page.click("#list >> text=sub-blurred")
    assert page.inner_text("#decision") == "replaced since you passed it"
    send_keys(page, "p")
    save_decisions(page, out)
    assert load_valid_qc_decisions(out) == {"sub-blurred": "pass"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scan_id,decision\nsub-a,maybe", "line 2: the decision is 'maybe'"),
        ("scan_id,decision\nsub-a,pass\n\nsub-A,fail", "line 4: sub-A is both passed and failed"),
        ("sub-a\tpass", "needs the columns scan_id and decision"),
    ],
)
def test_invalid_decision_files_raise(tmp_path, text, cause):
    (tmp_path / "decisions.tsv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_decisions(tmp_path)


def test_user_text_is_html_escaped(cohort, browser_page):
    cohort.add_scan(f"<!--<script>{HTML_INJECTION}.nii", 1)
    cohort.add_scan(f"{HTML_INJECTION}.nii", 3, StubBehavior.REJECT)
    cohort.run()
    browser_page.goto((cohort.out / "report.html").as_uri())
    assert f"{HTML_INJECTION}.nii: has no brain in it." in browser_page.inner_text("main")
    assert browser_page.inner_text("#about") == f"<!--<script>{HTML_INJECTION}.nii"


def simulate_outcomes(participant_count, changes):
    """Simulate volumes from head size and age. `changes` scale the first participant's."""
    rng, outcomes = np.random.default_rng(0), []
    for index in range(participant_count):
        size, age = (1.3, 85) if index == 1 else (rng.normal(1, 0.08), rng.uniform(20, 70))
        volumes = 5000 * size * np.exp(rng.normal(-0.01 * age, 0.07, 294))
        values = dict(zip(atlas.get_feature_names(), volumes, strict=True)) | {"tiv": 1.5e6 * size}
        values |= {name: values[name] * factor for name, factor in changes.items() if not index}
        name = f"sub-{index}"
        scan = Scan(name, name, "", name, "", "", "", metadata={"age": f"{age:.0f}"})
        result = ScanRecord(
            values=values,
            qc_severity=rng.random() * 0.9,
            files=[f"{name}/figures/{name}_overlay.jpg"],
        )
        outcomes.append(ScanStatus(scan, "ok", result=result))
    return outcomes


@pytest.mark.parametrize("participant_count", [20, 200])
def test_volume_outliers_are_adjusted_for_age_and_head_size(participant_count):
    outliers = find_volume_outliers(
        simulate_outcomes(participant_count, {"Insula_R_gm": 0.55}), SPECIFICATION
    )
    assert [key for key, outlier in outliers.items() if abs(outlier.z) > OUTLIER_Z_THRESHOLD] == [
        "sub-0"
    ]
    assert (outliers["sub-0"].name, outliers["sub-0"].percent) == (
        "Insula_R_gm",
        pytest.approx(-45, abs=8),
    )


def test_a_cohort_wide_voxel_size_does_not_affect_the_order(tmp_path, browser_page):
    outcomes = simulate_outcomes(5, {})
    for outcome, noise in zip(outcomes, (0.1, 0.25, 0.08, 0.2, 0.15), strict=True):
        outcome.result.qc_metrics.update(voxel_mm=2, noise=noise)
        outcome.result.files.clear()
    (tmp_path / "report.html").write_text(
        render_review_page(RunSummary(outcomes), SPECIFICATION, [], None, {})
    )
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert get_listed_scans(browser_page)[:2] == ["sub-1", "sub-3"]


def test_an_outlier_description_notes_a_missing_age():
    outcomes = simulate_outcomes(20, {})
    outcomes[1] = replace(outcomes[1], scan=replace(outcomes[1].scan, metadata={}))
    assert (
        render_review_page(RunSummary(outcomes), SPECIFICATION, [], None, {}).count(
            "age is unknown"
        )
        == 1
    )


def test_a_thousand_scans_list_outliers_first_and_load_images_lazily(tmp_path, browser_page):
    summary = RunSummary(simulate_outcomes(1000, {"Insula_R_gm": 2}))
    for outcome in summary.outcomes:
        (tmp_path / outcome.files[0]).parent.mkdir(parents=True)
        Image.new("RGB", (6, 2)).save(tmp_path / outcome.files[0])
    (tmp_path / "report.html").write_text(render_review_page(summary, SPECIFICATION, [], None, {}))
    requests = []
    browser_page.on("request", lambda request: requests.append(request))
    browser_page.goto((tmp_path / "report.html").as_uri())
    assert browser_page.inner_text("#name") == "sub-0"
    assert browser_page.inner_text("#unusual").startswith("Unusual for this cohort: Insula_R_gm is")
    assert len(requests) < 10
