"""invoke, nox and torchkiln, as processes."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from project import PROJECT
from standin import write

from torchkiln.cli.specs import TASKS

BIN = Path(sys.executable).parent
EXAMPLE = PROJECT / "patches" / "v2.0.0"


def command(*argv, cwd=PROJECT, **env):
    argv = [BIN / argv[0], *argv[1:]]
    return subprocess.run(
        argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, check=False
    )


def test_a_chain_of_stages_suggests_its_last():
    for program in ("invoke", "torchkiln"):
        done = command(program, "clone", "patch", "tag", "--commit", "v2.0.0", "--json")
        assert done.returncode == 2
        assert "Run tag alone" in json.loads(done.stdout)["findings"][0]["fix"]


def test_the_project_plans_the_example_from_any_of_its_folders():
    done = command("invoke", "build", "--dry", "--json", cwd=PROJECT / "docs")
    body = json.loads(done.stdout)
    assert [(t["name"], t["route"]) for t in body["targets"]] == [("3.9-cu117", "graft")]
    assert [Path(patch["path"]).parent for patch in body["patches"]] == [EXAMPLE]


def test_invoke_and_torchkiln_offer_the_same_tasks():
    def tasks(done):
        return set(re.findall(r"^  ([a-z-]+)  ", done.stdout, re.MULTILINE))

    assert tasks(command("invoke", "--list")) == tasks(command("torchkiln", "--help"))
    assert "sync-submodules" in tasks(command("invoke", "--list"))


def test_nox_offers_the_catalogs_pairs_and_the_configs(tmp_path):
    write(tmp_path, {"a.toml": '[matrix]\npython = "3.7"\ncuda = "12.9"\n'})
    done = command("nox", "-l", "--json", "-t", "wheel", TORCHKILN_CONFIG=str(tmp_path / "a.toml"))
    assert {"wheel-3.9-cu117", "wheel-3.11-cpu", "wheel-3.7-cu129"} < {
        session["session"] for session in json.loads(done.stdout)
    }
    assert json.loads(command("nox", "-l", "--json").stdout) == []


def test_nox_keywords_do_not_start_every_build(tmp_path):
    done = command("nox", "-k", "wheel-3.9-cu117", "-x")
    assert done.returncode == 1
    assert "Use -s" in done.stderr
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("task", TASKS)
def test_each_tasks_help_has_an_example(task):
    for program in ("invoke", "torchkiln"):
        assert re.search(rf"Example: \w+ {task}\b", command(program, task, "--help").stdout)


def test_a_project_gets_the_tasks_of_a_later_release(kiln, tmp_path):
    assert "tasks.py" in kiln("init").ok.body["created"]
    upgrade = """
        from dataclasses import replace
        from invoke.main import program
        from torchkiln.cli.specs import TASKS
        TASKS["glaze"] = replace(TASKS["doctor"], name="glaze")
        program.run(["invoke", "--list"])
    """
    assert "  glaze  " in command("python", "-c", textwrap.dedent(upgrade), cwd=tmp_path).stdout


def test_it_runs_as_a_module():
    assert command("python", "-m", "torchkiln", "plan", "--no-such-flag").returncode == 2


def test_nox_lists_only_the_configs_targets(tmp_path):
    def listed(config):
        write(tmp_path, {"a.toml": config})
        said = command("nox", "-l", TORCHKILN_CONFIG=str(tmp_path / "a.toml")).stdout
        return set(re.findall(r"^- (wheel-\S+)", said, re.MULTILINE))

    assert listed('[matrix]\npython = "3.9"\ncuda = "11.7"\n') == {"wheel-3.9-cu117"}
    of_a_release = listed('[source]\ncommit = "v2.1.0"\n[matrix]\npython = "3.9"\n')
    assert of_a_release == {"wheel-3.9-cpu", "wheel-3.9-cu118", "wheel-3.9-cu121"}


def test_nox_does_not_speak_of_uv(tmp_path):
    write(tmp_path, {"without/uv.py": "raise ImportError"})
    hidden = {"PYTHONPATH": f"{tmp_path}/without:{PROJECT}/src", "PATH": str(tmp_path)}
    done = command("nox", "-s", "validate", "--", f"--wheels={tmp_path}", **hidden)
    assert "wheel-missing" in done.stderr
    assert "uv binary" not in done.stderr
