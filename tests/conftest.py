import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import standin as standin_module

from torchkiln.cli import program

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass
class Run:
    code: int
    body: dict
    stderr: str

    def ids(self, severity="error"):
        return [each["id"] for each in self.body["findings"] if each["severity"] == severity]

    def said(self, id):
        """All the text of the findings with this id."""
        found = [each for each in self.body["findings"] if each["id"] == id]
        assert found, self.stderr
        return "\n".join(
            t for each in found for t in [each["message"], *each["evidence"], each["fix"]]
        )

    def refused(self, id):
        assert (self.code, set(self.ids())) == (2, {id}), self.stderr
        return self.said(id)

    @property
    def ok(self):
        assert self.code == 0, self.stderr
        return self

    @property
    def wheel(self):
        return Path(self.ok.body["artifacts"][0]["path"])

    @property
    def checkout(self):
        return Path(self.ok.body["outputs"]["checkout"])

    @property
    def target(self):
        return self.body["targets"][0]

    @property
    def checks(self):
        return {check["id"]: check["status"] for check in self.body["checks"]}


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHKILN_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TORCHKILN_CONFIG", raising=False)
    # No test may reach upstream, or the machine's own container engine.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")
    monkeypatch.setenv("TORCHKILN_NVIDIA_MIRROR", f"file://{tmp_path}/no-mirror")
    # A toolchain is a large download, so only the tests of the conda builder ask for one.
    monkeypatch.setenv("TORCHKILN_BUILDERS", "docker host")
    # Or a plan's warnings would depend on what this machine has free.
    usage = shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=1 << 40))
    # Emulation would add a second to every smoke test, so only those that need qemu get it.
    if "qemu-x86_64" not in (
        tool for mark in request.node.iter_markers("needs") for tool in mark.args
    ):
        monkeypatch.setattr("torchkiln.smoke.without_avx.find_qemu", lambda: None)


@pytest.fixture
def shared_home(isolated, tmp_path_factory, monkeypatch):
    """For tests that build: Pythons and environments are installed once for all of them."""
    home = tmp_path_factory.getbasetemp() / "shared-home"
    monkeypatch.setenv("TORCHKILN_HOME", str(home))
    return home


@pytest.fixture
def kiln(capsys):
    def run(*args):
        capsys.readouterr()
        code = program.run([*map(str, args), "--json"])
        out, stderr = capsys.readouterr()
        body = json.loads(out)
        assert (body["schema"], body["ok"]) == (1, code == 0)
        assert all(each["fix"] for each in body["findings"] if each["severity"] == "error")
        assert "internal-error" not in stderr, stderr
        return Run(code, body, stderr)

    return run


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """Shared, so read-only."""
    return standin_module.generate(tmp_path_factory.mktemp("standin"))


@pytest.fixture
def own_standin(tmp_path):
    return standin_module.generate(tmp_path / "upstream")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for tool in marker.args:
            if not shutil.which(tool):
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed")
