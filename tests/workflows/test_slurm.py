import os
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from neurodx.errors import NeurodxError, UsageError
from neurodx.workflows.settings import PreprocessSettings
from neurodx.workflows.status import status
from tests.workflows.harness import is_alive, wait_until
from tests.workflows.slurm_node import ARRAY_LIMIT, PROGRAMS, start_slurm_node
from tests.workflows.stand_ins import SEARCH_PATH, StubBehavior

SETUP = [f"export PYTHONPATH='{SEARCH_PATH}'"]


@pytest.fixture(scope="module")
def cluster():
    if os.geteuid() != 0 or not all(map(shutil.which, PROGRAMS)):
        pytest.skip("needs root, and SLURM as .ci/system-packages installs it")
    with start_slurm_node() as config, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(config))
        yield


def wait_for_empty_queue(cohort):
    wait_until(lambda: not status(cohort.out).jobs, timeout_seconds=300)


def test_an_array_with_a_cancelled_job_is_finished_by_submitting_again(cluster, cohort):
    cohort.out = cohort.out.with_name("""it's "out" $(touch hacked); #1""")
    for value in range(1, 7):
        cohort.add_scan(
            f"p{value}.nii", value, StubBehavior.BLOCK if value == 4 else StubBehavior.SUCCEED
        )
    slurm = {"setup": SETUP, "scans_per_job": 1, "partition": "brains", "minutes": 7}
    options = {"slurm": True, "config": PreprocessSettings(slurm=slurm | {"memory_gb": 1.5})}
    cohort.block_workers()
    jobs = cohort.run(**options).jobs
    assert len(jobs) == ARRAY_LIMIT + 1
    (child,) = wait_until(cohort.list_blocked_pids)
    resources = subprocess.check_output(
        ["squeue", "-h", "-j", jobs[0], "-o", "%P %l %m %C"], text=True
    )
    assert resources == "brains 7:00 1.50G 1\n"
    assert set(cohort.run(**options).jobs) <= set(jobs)
    with pytest.raises(UsageError, match="Another run is using"):
        cohort.run(config=PreprocessSettings(imaging={"bias_stiffness": 2}))
    assert "in the queue" in subprocess.check_output(
        [sys.executable, "-m", "neurodx", "status", cohort.out], text=True
    )

    subprocess.run(["scancel", jobs[0]], check=True)
    wait_for_empty_queue(cohort)
    assert cohort.read_tivs() == {f"sub-p{value}": value for value in (1, 2, 3, 5, 6)}
    assert cohort.read_column("status")["sub-p4"] == "pending"
    assert not is_alive(child)
    assert cohort.list_temporary_files() == []

    cohort.release_workers()
    cohort.collect_calls()
    assert len(cohort.run(**options).jobs) == 2
    wait_for_empty_queue(cohort)
    assert cohort.collect_processed_values() == [4]
    assert cohort.read_tivs() == {f"sub-p{value}": value for value in range(1, 7)}
    assert cohort.run(**options).jobs == []
    assert not Path("hacked").exists()


def test_a_job_measures_the_series_of_finished_scans(cluster, cohort):
    for value, session in ((10, "m00"), (11, "m12")):
        cohort.add_scan(f"sub-a/ses-{session}/anat/sub-a_ses-{session}_T1w.nii", value)
    cohort.run()
    cohort.collect_calls()
    assert cohort.run(
        slurm=True, longitudinal=True, config=PreprocessSettings(slurm={"setup": SETUP})
    ).jobs
    wait_for_empty_queue(cohort)
    assert cohort.collect_processed_values() == [-21]
    assert list(cohort.read_column("tiv", "longitudinal/features.tsv").values()) == ["10.5"] * 2


def test_the_command_submits_through_a_launcher(cluster, cohort):
    cohort.add_scan("sub-1/anat/sub-1_T1w.nii", 1)
    cohort.add_scan("sub-1/pet/sub-1_trc-FDG_pet.nii", 2)
    launcher = cohort.control / "launch"
    launcher.write_text(f'touch "$0.used"; PATH="{Path(sys.executable).parent}:$PATH" exec "$@"')
    config = cohort.control / "cluster.toml"
    config.write_text(
        f"[slurm]\nsetup = {SETUP}\nlauncher = 'sh {launcher}'\naccount = 'lab'\nqos = 'normal'\n"
        "options = { comment = 'two words' }\n"
    )
    run = cohort.run_command("--slurm", "--config", config)
    assert run.returncode == 0
    assert "Submitted 2 scans in 1 job" in run.stderr
    wait_for_empty_queue(cohort)
    assert cohort.read_column("Pons_fdg_suvr", "pet-fdg.tsv") == {"sub-1": "2.001"}
    assert launcher.with_suffix(".used").exists()
    script = next((cohort.out / "logs/slurm").glob("*.sh")).read_text()
    for flag in ("--account=lab", "--qos=normal", "--comment='two words'"):
        assert f"#SBATCH {flag}\n" in script


@pytest.mark.parametrize("memory", [{"memory_gb": False}, {"options": {"mem-per-cpu": "2G"}}])
def test_jobs_respect_cluster_limits_and_pickle_only_builtin_arguments(cluster, cohort, memory):
    for value in range(1, 5):
        cohort.add_scan(f"p{value}.nii", value)
    slurm = {"scans_per_job": 1, "max_jobs": 3} | memory
    assert len(cohort.run(slurm=True, config=PreprocessSettings(slurm=slurm)).jobs) == 3
    wait_for_empty_queue(cohort)
    assert len(cohort.read_tivs()) == 4
    logs = cohort.out / "logs/slurm"
    assert {"--mem=" in script.read_text() for script in logs.glob("*.sh")} == {False}
    pickles = [path.read_bytes() for path in logs.glob("*_submitted.pkl")]
    # Each pickle references two globals: submitit's wrapper and the job's function.
    counts = [
        [code.name for code, *_ in pickletools.genops(payload)].count("STACK_GLOBAL")
        for payload in pickles
    ]
    assert counts == [2, 2, 2]


def test_an_sbatch_error_is_propagated(cluster, cohort):
    cohort.add_scan("a.nii", 1)
    with pytest.raises(NeurodxError, match="invalid partition"):
        cohort.run(slurm=True, config=PreprocessSettings(slurm={"partition": "absent"}))


def test_without_sbatch_nothing_is_written(cohort, monkeypatch):
    cohort.add_scan("a.nii", 1)
    monkeypatch.setenv("PATH", str(cohort.control))
    with pytest.raises(UsageError, match="needs sbatch"):
        cohort.run(slurm=True)
    assert not cohort.out.exists()
