"""The official torchvision beside a real grafted CPU wheel. On PyPI, such a pair is for aarch64."""

import subprocess
import sys
from pathlib import Path

import pytest
import wheelkit
from standin import write

from torchkiln.builders import conda_forge
from torchkiln.model.target import Target
from torchkiln.model.workspace import Workspace
from torchkiln.smoke import probing
from torchkiln.smoke.runners import HostRunner

PATCH = "--- /dev/null\n+++ b/{}/acme.py\n@@ -0,0 +1 @@\n+patched = True\n"
CONFIG = '[[packages]]\nname = "torchvision"\npatches = ["vision.patch"]\n'
CHECKS = {"import": "passed", "nms": "passed", "roi-align": "passed", "jpeg": "skipped"}


@pytest.mark.official
@pytest.mark.needs("qemu-aarch64", "aarch64-linux-gnu-g++")
def test_the_official_torchvision_runs_beside_a_grafted_torch(kiln, tmp_path, shared_home):
    patches = {"torch.patch": PATCH.format("torch"), "vision.patch": PATCH.format("torchvision")}
    write(tmp_path, {"a.toml": CONFIG, **patches})
    flags = ["--commit=v1.10.2", "--patch=torch.patch", "--platform=linux-aarch64", "--python=3.9"]
    run = kiln("build", *flags, "--config=a.toml", "--label=acme.1", "--no-smoke").ok
    torch, vision = (Path(each["path"]) for each in run.body["artifacts"])
    assert vision.name.startswith("torchvision-0.11.3+cpu.acme.1-cp39")
    # The official requirement admits any torch, and its binaries fit just one.
    assert "Requires-Dist: torch==1.10.2+cpu.acme.1" in wheelkit.text(vision, "METADATA")
    assert kiln("inspect", "--wheel", vision).ok

    # Under an emulator pip would take minutes, so this machine's installs them.
    prefix, site = tmp_path / "python", tmp_path / "python/lib/python3.9/site-packages"
    workspace = Workspace(shared_home)
    conda_forge.install(["python 3.9.*"], prefix, workspace, subdir="linux-aarch64", glibc="2.28")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
    pip += ["--python-version=3.9", "--platform=manylinux2014_aarch64", "--target", site]
    # This torch imports pkg_resources, which a virtual environment of its time has.
    subprocess.run([*pip, "--upgrade", torch, vision, "numpy<2", "setuptools<70"], check=True)

    spec = {"modules": ["torch.acme", "torchvision.acme"], "release": [0, 11, 3]}
    binaries = list(map(str, site.glob("torchvision/*.so")))
    spec |= {"binaries": binaries, "is_official": True, "switched_off": []}
    probing.write_probe(tmp_path / "probe", spec)
    python = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", str(prefix / "bin/python3.9")]
    runner = HostRunner(Target("3.9", "cpu", "linux-aarch64"), ())
    results = probing.Probe(runner, python, tmp_path / "probe").run(list(CHECKS))
    assert {name: each.status for name, each in results.items()} == CHECKS, results
