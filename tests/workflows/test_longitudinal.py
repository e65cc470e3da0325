"""`--longitudinal` with stubs: its tables, its checks, QC decisions and reruns.

A stub's longitudinal volume is twice its scan's value, and a series is logged as minus their sum.
"""

import json

import numpy as np
import pytest
from scipy import stats

import neurodx
from neurodx.study.tables.feature_tables import get_qc_status, open_inputs
from neurodx.workflows.status import status
from neurodx.workflows.store.change import compute_percent_per_year
from neurodx.workflows.store.series import MAX_VISITS
from tests.workflows.harness import hash_files, read_rows, wait_until
from tests.workflows.stand_ins import StubBehavior
from tests.workflows.test_atlases import write_atlas

FEATURES, VISITS, CHANGE = (f"longitudinal/{name}.tsv" for name in ("features", "visits", "change"))


def add_visit(cohort, participant, session, value, *behavior, sidecar=None, **options):
    stem = f"sub-{participant}/ses-{session}/anat/sub-{participant}_ses-{session}_T1w"
    cohort.add_scan(f"{stem}.nii", value, *behavior, **options)
    if sidecar:
        (cohort.input / f"{stem}.json").write_text(json.dumps(sidecar))


def read_rates(cohort, *columns):
    rows = read_rows(cohort.out / CHANGE)
    return {row["participant_id"]: [row[name] for name in columns] for row in rows}


def test_rates_match_a_regression_and_are_negated_by_reversing_time():
    rng = np.random.default_rng(0)
    for count in range(2, 8):
        years, values = rng.uniform(0, 5, count), rng.uniform(1, 2, (count, 4))
        values[0, 1], values[1:, 2], values[:, 3] = np.nan, np.nan, 0
        rates = compute_percent_per_year(years, values)
        for column in range(min(count - 1, 2)):
            known = values[column:, column]
            expected = stats.linregress(years[column:], known).slope / known.mean()
            assert rates[column] == pytest.approx(100 * expected)
        assert np.isnan(rates[2:]).all()
        np.testing.assert_allclose(compute_percent_per_year(5 - years, values), -rates)


def test_the_option_adds_tables_and_a_new_visit_redoes_only_its_participant(cohort, tmp_path):
    for visit in (
        ("a", "bl", 21),
        ("a", "m24", 19),
        ("b", "m0", 30),
        ("b", "m6", 32),
        ("c", "m0", 8),
    ):
        add_visit(cohort, *visit)
    cohort.run(atlas={"mine": write_atlas(tmp_path)})
    before = hash_files(cohort.out)
    cohort.collect_calls()
    assert str(cohort.run(longitudinal=True, shard="1/2")) == "3 scans: 3 ok; 1 series: 1 ok"
    assert str(status(cohort.out)) == "5 scans: 5 ok; 2 series: 1 ok, 1 pending"
    cohort.run(longitudinal=True, shard="2/2")
    assert cohort.collect_processed_values() == [-62, -40]
    after = hash_files(cohort.out)
    changed = {name for name in before if before[name] != after[name] and name[0] != "."}
    assert changed == {"report.html", "imaging-methods.md"}
    for name in ("features", "measures", "thickness", "atlas-mine"):
        alone, together = (read_rows(cohort.out / f"{d}{name}.tsv") for d in ("", "longitudinal/"))
        assert list(alone[0]) == list(together[0])
        assert alone[0] != together[0]
        assert alone[-1] == together[-1]
    assert list(cohort.read_column("tiv", FEATURES).values()) == ["20.0"] * 2 + ["31.0"] * 2 + [
        "8.0"
    ]
    assert read_rates(cohort, "follow_up_years", "Pons_gm", "mrpi", "lh_insula_thickness") == {
        "sub-a": ["2.0", "-5.0", "-5.0", "-5.0"],
        "sub-b": ["0.5", "12.9032", "12.9032", "12.9032"],
    }

    add_visit(cohort, "c", "m12", 12)
    cohort.run()
    assert cohort.collect_processed_values() == [-20, 12]
    assert read_rates(cohort, "Pons_gm")["sub-c"] == ["40.0"]


def test_times_come_from_a_sheet_and_are_kept_for_later_runs(cohort, tmp_path):
    for participant in "abc":
        add_visit(cohort, participant, "V04", 19)
        add_visit(cohort, participant, "BL", 21)
    add_visit(cohort, "c", "V06", 18)
    cohort.run(longitudinal=True)
    assert read_rates(cohort, "Pons_gm")["sub-a"] == ["n/a"]
    assert "Give --labels" in read_rates(cohort, "note")["sub-a"][0]
    (sheet := tmp_path / "visits.csv").write_text(
        "PATNO,EVENT_ID,date,days_from_baseline\n"
        "a,BL,2020-01-01,\na,V04,2024-01-01,\nb,BL,,0\nb,V04,,730.5\n"
        "c,BL,,0\nc,V04,,400\n"
    )
    scans_table = (cohort.out / "scans.tsv").read_bytes()
    cohort.collect_calls()
    for labels in (sheet, ()):
        cohort.run(labels=labels)
        assert read_rates(cohort, "Pons_gm") == {
            "sub-a": ["-2.5"],
            "sub-b": ["-5.0"],
            "sub-c": ["n/a"],
        }
    assert cohort.collect_calls() == []
    assert (cohort.out / "scans.tsv").read_bytes() == scans_table


@pytest.fixture
def flawed(cohort):
    """Series with another person, a new scanner, a visit to review, and two different people."""
    for participant in "abc":
        add_visit(cohort, participant, "m00", 21, sidecar={"Manufacturer": "Siemens"})
        add_visit(cohort, participant, "m12", 19, sidecar={"Manufacturer": "SIEMENS"})
    add_visit(cohort, "a", "m24", 500)
    add_visit(cohort, "b", "m24", 5, sidecar={"Manufacturer": "GE"})
    add_visit(cohort, "c", "m24", 5, StubBehavior.RETURN_REVIEW)
    add_visit(cohort, "d", "m00", 10)
    add_visit(cohort, "d", "m12", 500)
    cohort.process = cohort.run_command("--longitudinal", "--jobs", "1")
    return cohort


def list_studied_scans(cohort):

    (table,), _ = open_inputs([cohort.out / "longitudinal"], [], None, ())
    return [name for name in table.ids["scan_id"][get_qc_status(table) == ""] if "m24" in name]


def test_bad_visits_are_reported_and_obey_decisions(flawed, browser_page):
    cohort, page = flawed, browser_page
    assert cohort.process.returncode == 1
    assert "failed: the visits of sub-d: may be of different people" in cohort.process.stderr
    assert "ses-m24 differs from other visits in scanner (GE)" in cohort.process.stderr
    qc = cohort.read_column("qc", FEATURES)
    assert {name: value for name, value in qc.items() if "m24" in name or "sub-d" in name} == {
        "sub-b_ses-m24": "review",
        "sub-c_ses-m24": "review",
    }
    assert set(cohort.read_column("tiv", FEATURES).values()) == {"20.0"}
    assert (
        list(read_rates(cohort, "qc", "visit_count", "Pons_gm").values())
        == [["ok", "2", "-10.0"]] * 3
    )
    assert list_studied_scans(cohort) == []

    page.goto((cohort.out / "report.html").as_uri() + "#sub-b_series")
    page.wait_for_function("document.getElementById('caption').textContent.includes('ses-m24')")
    page.keyboard.press("v")
    caption, image = page.inner_text("#caption"), page.get_attribute("#image", "src")
    assert image.removesuffix(".jpg").rpartition("_")[2] in caption
    page.keyboard.press("v")
    assert page.inner_text("#caption") != caption
    page.wait_for_function("document.getElementById('image').naturalWidth")

    # Passing a scan does not pass the checks of its series.
    decisions = cohort.out / "decisions.tsv"
    lines = "scan_id\tdecision\nsub-b_ses-m24\tpass\nsub-c_ses-m24\tpass\nsub-d_ses-m12\tfail\n"
    decisions.write_text(lines)
    assert list_studied_scans(cohort) == ["sub-c_ses-m24"]
    decisions.write_text(lines + "sub-b_series\tpass\nsub-c_series\tfail\n")
    assert list_studied_scans(cohort) == ["sub-b_ses-m24"]
    assert (
        "QC decisions changed after sub-c_series, sub-d_series"
        in cohort.run_command("group").stderr
    )
    assert read_rates(cohort, "visit_count")["sub-b"] == ["3"]
    assert "sub-c_ses-m00" in cohort.read_column("qc", FEATURES)
    cohort.collect_calls()
    assert cohort.run().failed == []
    assert cohort.collect_processed_values() == [-510, -45]
    assert cohort.read_column("tiv", FEATURES)["sub-c_ses-m00"] == "15.0"
    assert cohort.read_column("tiv", FEATURES)["sub-d_ses-m00"] == "10.0"

    # A new visit makes the pass of its series stale.
    add_visit(cohort, "b", "m36", 18)
    assert cohort.run().stale_ids == ["sub-b_series"]
    assert list_studied_scans(cohort) == []


def test_a_killed_run_resumes_at_the_unfinished_series(cohort):
    for participant, value in (("a", 10), ("b", 20)):
        add_visit(cohort, participant, "m00", value)
        add_visit(
            cohort,
            participant,
            "m12",
            value + 1,
            series_behavior=StubBehavior.BLOCK * (value == 20),
        )
    cohort.block_workers()
    with cohort.start_command("--longitudinal", "--jobs", "1") as run:
        wait_until(cohort.list_blocked_pids)
        run.kill()
    assert str(status(cohort.out)) == "4 scans: 4 ok; 2 series: 1 ok, 1 pending"
    cohort.release_workers()
    cohort.collect_calls()
    cohort.run()
    assert cohort.collect_processed_values() == [-41]
    assert list(read_rates(cohort, "qc")) == ["sub-a", "sub-b"]


def test_too_many_visits_are_refused_before_any_is_measured_with_the_others(cohort):
    for index in range(MAX_VISITS + 1):
        add_visit(cohort, "a", f"m{index}", index + 1)
    (series,) = cohort.run(longitudinal=True, dry_run=True).failed
    assert f"the limit is {MAX_VISITS}" in series.reason


def test_studies_read_the_tables_with_the_dates_of_the_scans(cohort, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        for year, loss in ((2020, 0), (2022, 2 + 10 * (index % 2) + rng.integers(3))):
            sidecar = {"AcquisitionDateTime": f"{year}-03-02"}
            add_visit(cohort, index, f"v{year % 10}", 60 + index - loss, sidecar=sidecar)
    rows = (f"sub-{index},{('control', 'PD')[index % 2]},2020-03-02\n" for index in range(12))
    (sheet := tmp_path / "groups.csv").write_text("participant_id,diagnosis,date\n" + "".join(rows))
    cohort.run(longitudinal=True, labels=sheet)
    options = {
        "labels": sheet,
        "features": "Pons_*",
        "adjust": "none",
        "output": tmp_path / "rates",
    }
    rates = neurodx.compare(cohort.out / "longitudinal", visits="all", **options).rates
    assert rates.groupby("group")["rate"].mean().to_dict() == pytest.approx(
        {"PD": -13, "control": -3}, abs=1
    )
    del options["features"]
    result = neurodx.compare(cohort.out / CHANGE, **options)
    assert len(result) == len(read_rows(cohort.out / CHANGE)[0]) - 5
