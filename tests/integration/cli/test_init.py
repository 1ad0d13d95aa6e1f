"""An installed torchkiln makes a working project, far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from project import PROJECT
from standin import commit, git, write

SHIPPED = (
    "src",
    "configs",
    "patches",
    "examples",
    "pyproject.toml",
    "README.md",
    "LICENSE",
    "tasks.py",
    "noxfile.py",
)
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("way", ["wheel", "git URL"])
def test_an_installed_copy_makes_a_project(way, tmp_path):
    copy, site, project = tmp_path / "copy", tmp_path / "site", tmp_path / "my project"
    copy.mkdir()
    project.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (PROJECT / name).is_dir() else shutil.copy)(PROJECT / name, copy / name)
    write(copy, {".gitignore": "__pycache__/\n"})
    git(copy, "init", "-q")
    head = commit(copy, {})
    package = f"git+{copy.as_uri()}"
    if way == "wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", copy], check=True)
        [package] = tmp_path.glob("torchkiln-*.whl")
    install = ["install", "--no-deps", "--no-compile", "--target", site, package]
    subprocess.run([*PIP, *install], check=True)
    shutil.rmtree(copy)

    def run(*argv):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *argv], cwd=project, env=env, text=True)

    assert run("-c", "import torchkiln; print(torchkiln.__file__)").startswith(str(site))
    run(site / "bin" / "torchkiln", "init")
    origin = package.as_uri() if way == "wheel" else f"{package}@{head}"
    assert (project / "requirements.txt").read_text() == f"torchkiln @ {origin}\n"
    workflow = (project / ".github" / "workflows" / "wheels.yml").read_text()
    assert workflow == (PROJECT / "examples" / "github-actions.yml").read_text()
    plan = json.loads(run("-m", "invoke", "plan", "--python", "3.9", "--cuda", "11.7", "--json"))
    assert plan["targets"][0]["route"] == "graft"
    assert Path(plan["patches"][0]["path"]).name == "arch-list-without-gpu.patch"
    sessions = [line.split()[1] for line in run("-m", "nox", "-l").splitlines() if " -> " in line]
    assert "wheel-3.9-cu117" in sessions
    assert [name for name in sessions if not name.startswith("wheel-")] == ["validate"]


def test_init_overwrites_nothing(kiln, tmp_path):
    write(tmp_path, {"tasks.py": "mine\n"})
    assert "noxfile.py" in kiln("init").ok.body["created"]
    assert (tmp_path / "tasks.py").read_text() == "mine\n"
    assert kiln("init").ok.body["created"] == []


def test_git_takes_the_project_and_leaves_its_wheels(kiln, tmp_path):
    run = kiln("init").ok
    assert "torchkiln @ file://" in run.said("init-local-install")
    write(tmp_path, {"dist/torch.whl": "", ".nox/log": ""})
    git(tmp_path, "init", "-q")
    untracked = git(tmp_path, "ls-files", "--others", "--exclude-standard").splitlines()
    assert untracked == sorted(run.body["created"])


def test_a_project_for_another_commit_has_no_example(kiln, tmp_path):
    for _ in range(2):
        assert "init-config-kept" not in kiln("init", "--commit", "v2.6.0").ok.ids("warning")
    assert kiln("init").ok.body["created"] == []
    assert "v2.7.0" in kiln("init", "--commit", "v2.7.0").ok.said("init-config-kept")
    plan = kiln("plan", "--cuda", "cpu")
    assert plan.target["version"].startswith("2.6.0+") and plan.body["patches"] == []
    assert not (tmp_path / "patches").exists()


def test_the_targets_go_into_the_config(kiln):
    kiln("init", "--python", "three").refused("config-invalid")
    assert kiln("init", "--python", "3.9", "--python", "3.10", "--cuda", "cu117").ok
    names = [target["name"] for target in kiln("plan").body["targets"]]
    assert names == ["3.9-cu117", "3.10-cu117"]
    assert "[matrix]" in kiln("init", "--cuda", "cpu").ok.said("init-config-kept")


def test_a_commit_stays_text_in_the_config(kiln, tmp_path):
    kiln("init", "--commit", "v2\n[build]").refused("config-invalid")
    kiln("init", "--dry").refused("usage")
    assert list(tmp_path.iterdir()) == []
    assert kiln("init", "--commit", 'team/"é"#1').ok
    config = tomllib.loads((tmp_path / "configs" / "default.toml").read_text())
    assert config == {"source": {"commit": 'team/"é"#1'}}
