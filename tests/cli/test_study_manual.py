"""The manual's pages on tables, studies and Python, run as they are written."""

import inspect
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import neurodx
from neurodx import atlas
from neurodx.cli import main
from neurodx.study.data.columns import COVARIATES, FAMILY, ROLES, normalize_column_name
from neurodx.study.settings import CohortSettings
from tests.study.sample_tables import save_table, simulate_table

DOCS = Path(__file__).parents[2] / "docs"


def read_page(name):
    return (DOCS / name).read_text(encoding="utf-8")


def extract_code_blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    regions = ("Midbrain", "Pons", "Putamen_L")
    participants = simulate_table(
        columns=[f"{region}_{tissue}" for region in regions for tissue in ("gm", "wm")]
    )
    rng = np.random.default_rng(0)
    demographics = {"age": rng.integers(45, 80, 60), "sex": rng.choice(["M", "F"], 60)}
    phenotypes = participants[["participant_id", "diagnosis"]].assign(
        **demographics, site=list("ABC") * 20
    )
    phenotypes["stage"] = np.where(
        phenotypes["diagnosis"].eq("PD"), ["early", "early", "late", "late"] * 15, "control"
    )
    volumes = participants.drop(columns="diagnosis")
    new_site = simulate_table(columns=list(volumes)[1:], seed=2).assign(
        **demographics, site="D", volunteer=["yes", "no"] * 30
    )
    new_site.assign(participant_id=new_site["participant_id"] + "d").to_csv(
        "site-d.csv", index=False
    )
    later = volumes.assign(visit="m12", Pons_gm=volumes["Pons_gm"] + rng.normal(size=60))
    pd.concat([volumes.assign(visit="bl"), later]).to_csv("visits.csv", index=False)
    save_table(phenotypes, tmp_path / "participants.tsv")
    volumes.to_csv("volumes.csv", index=False)
    volumes.assign(**demographics)[:5].to_csv("new.csv", index=False)
    simulate_table(40, ["Putamen_L_fdg_suvr", "Pons_fdg_suvr"], seed=1).to_csv(
        "pet.csv", index=False
    )
    save_table(volumes.rename(columns={"participant_id": "Measure:volume"}), tmp_path / "aseg.tsv")
    codes = {
        "FILE_ID": phenotypes["participant_id"],
        "DX_GROUP": 2 - phenotypes["diagnosis"].eq("PD"),
    }
    phenotypes[[]].assign(**codes).to_csv("phenotypes.csv")


@pytest.mark.parametrize("name", ["tables.md", "study.md", "compare.md", "normative.md"])
def test_the_commands_run(users_files, name):
    commands = [
        shlex.split(line)
        for block in extract_code_blocks(name, "bash")
        for line in block.splitlines()
    ]
    assert len(commands) >= 3
    for _, *arguments in commands:
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        assert Path(arguments[arguments.index("-o") + 1]).exists()


def test_the_python_runs(users_files, capsys):
    Path("scans").mkdir()
    shutil.copy(atlas.get_atlas_path("colin27_T1w"), "scans")
    names = {}
    exec("".join(extract_code_blocks("python.md", "python")), names)
    assert names["auc"].value > 0.8
    np.testing.assert_allclose(names["result"].probability, names["predictions"]["probability"])
    pd.testing.assert_frame_equal(names["statistics"], names["regions"])
    assert [item.name for item in names["multimodal"].modalities] == ["mri", "pet"]
    assert "pet.csv lacks 6 of the 6 features" in capsys.readouterr().out


def test_the_settings_are_listed_with_their_defaults():
    documented = tomllib.loads(extract_code_blocks("study.md", "toml")[0])["cohort"]
    assert documented.keys() == CohortSettings.model_fields.keys()
    assert (
        CohortSettings(**documented | dict.fromkeys(["target", "groups", "affected_side"]))
        == CohortSettings()
    )


def test_the_recognised_column_names_are_listed():
    documented = {
        normalize_column_name(name) for name in re.findall(r"`([^`\n]+)`", read_page("tables.md"))
    }
    for role in ("participant_id", "session_id", "date", FAMILY, *COVARIATES):
        assert {re.sub(r"instance\d$", "", key) for key in ROLES[role]} <= documented


@pytest.mark.parametrize(
    "name", ["compare", "train", "evaluate", "predict", "fit_normative", "score_normative"]
)
def test_a_command_and_its_function_have_the_same_documented_options(name):
    command = main
    for word in reversed(name.split("_")):
        command = command.get_command(None, word)
    parameters = [parameter for parameter in command.params if parameter.expose_value]
    assert {parameter.name for parameter in parameters} == set(
        inspect.signature(getattr(neurodx, name)).parameters
    )
    for option in parameters:
        if isinstance(option, click.Option):
            assert any(flag in read_page("study.md") for flag in option.opts)
