"""`doctor`: what this machine can build."""

import pytest

from torchkiln.builders import conda_forge


@pytest.fixture(autouse=True)
def all_builders(isolated, monkeypatch):
    monkeypatch.delenv("TORCHKILN_BUILDERS")


def obstacles(run):
    return {each["cuda"]: each["obstacles"] for each in run.ok.body["abilities"]}


@pytest.mark.needs("g++")
def test_names_each_builders_obstacle(kiln, shared_home):
    run = kiln("doctor")
    assert obstacles(run)["cpu"] == {"docker": "no engine answers", "conda": None, "host": None}
    assert obstacles(run)["11.7"]["conda"] is None
    assert "cu90" in run.said("target-unserved")
    assert "no-engine.sock" in run.said("engine-unavailable")


def test_without_conda_forge_it_claims_no_conda_builder(kiln, monkeypatch):
    def refuse(workspace):
        raise conda_forge.Unavailable("no route")

    monkeypatch.setattr(conda_forge, "require_reachable", refuse)
    run = kiln("doctor")
    assert all(each["conda"] for each in obstacles(run).values())
    assert "no route" in run.said("python-unavailable")


def test_without_git_it_fails(kiln, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    run = kiln("doctor")
    assert (run.code, run.ids()) == (1, ["git-missing"])
