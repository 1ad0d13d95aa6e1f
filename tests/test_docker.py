"""The docker builder, on a real engine that the tests start."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import docker
import engine as engines
import pytest
import standin as standins
import wheelkit

from torchkiln.catalog import images

pytestmark = pytest.mark.needs("dockerd", "mmdebstrap")

BASE = "localhost/debian:12"
# Nothing listens there, so a pull fails at once and goes nowhere.
ABSENT = "127.0.0.1:9/absent:1"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can start an engine")
    with engines.running() as address:
        engines.import_debian(address, BASE, tmp_path_factory.mktemp("image") / "base.tar")
        yield address


@pytest.fixture
def api(address, shared_home, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", address)
    monkeypatch.setattr(images, "bases", lambda torch, cuda: (ABSENT,))
    with docker.APIClient(address) as api:
        yield api
        assert api.containers(all=True) == []


@pytest.fixture
def flags(tmp_path):
    authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    settings = (
        f'[docker]\nnetwork = "host"\nca-bundle = "{authorities}"\npackages = ["libyaml-dev"]\n'
    )
    standins.write(tmp_path, {"docker.toml": settings})
    return ["--config", "docker.toml", "--python", "3.9", "--image", BASE]


def test_builds_in_a_container_and_bundles_the_images_libraries(kiln, api, flags, standin):
    flags += [*standin.flags, "--cuda", "cpu", "--env", "LDFLAGS=-Wl,--no-as-needed -lyaml"]
    target = kiln("plan", *flags).ok.target
    assert (target["builder"], target["env"]["HOME"]) == ("docker", "/kiln/tree/home")
    run = kiln("build", *flags)
    assert run.ok.checks["self-contained"] == run.checks["matmul"] == "passed"
    assert {"torch/lib/libgomp.so.1", "torch/lib/libyaml-0.so.2"} < set(wheelkit.names(run.wheel))
    assert "licence-missing" not in run.ids("warning")
    image = json.loads(wheelkit.text(run.wheel, "torchkiln.json"))["toolchain"]["image"]
    assert api.inspect_image(image)["RepoTags"][0].startswith("torchkiln-builder:")
    log = Path(re.search(r"the log is (.*)", run.stderr)[1]).read_text()
    assert f"docker run --rm -it --user={os.getuid()}:" in log
    assert not re.search("^(image|compile|repack):", kiln("build", *flags).ok.stderr, re.MULTILINE)


def test_auto_takes_the_first_base_that_can_be_had(kiln, api, flags, standin, monkeypatch):
    flags = [*flags[:-2], *standin.flags, "--cuda", "cpu"]
    assert kiln("plan", *flags).target["builder"] == "docker"
    assert kiln("plan", *flags, "--env", "CXX=c++").target["builder"] == "host"
    assert ABSENT in kiln("build", *flags).refused("image-unavailable")
    monkeypatch.setattr(images, "bases", lambda torch, cuda: (ABSENT, BASE))
    assert BASE in kiln("image", *flags).ok.said("image-replaced")


def test_an_image_without_nvcc_is_refused(kiln, api, flags, standin):
    assert "no nvcc" in kiln("build", *flags, *standin.flags, "--cuda", "11.7").refused(
        "cuda-toolkit-missing"
    )


def test_no_engine_is_refused(kiln, standin):
    run = kiln("build", *standin.flags, "--cuda", "cpu", "--builder", "docker", "--image", ABSENT)
    assert "--builder host" in run.refused("engine-unavailable")


@pytest.mark.parametrize("how", ["ctrl-c", "kill", "memory"])
def test_no_container_outlives_a_stopped_build(
    kiln, api, flags, own_standin, shared_home, tmp_path, how
):
    wait = f"""import time  # {how}
(build / "{how}").touch()
while not (build / "gate").exists():
    time.sleep(0.1)
hog = b"x" * (300 << 20)
for marker in"""
    standins.commit(own_standin.path, {"setup.py": ("for marker in", wait)})
    flags += ["--source", own_standin.url, "--cuda", "cpu"]
    argv = [Path(sys.executable).with_name("torchkiln"), "compile", *flags]
    child = subprocess.Popen(argv, stderr=subprocess.PIPE, text=True)
    while not (started := list(shared_home.glob(f"trees/*/pytorch/build/{how}"))):
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.1)
    gate = started[0].with_name("gate")
    if how == "memory":
        api.update_container(api.containers()[0], mem_limit="100m", memswap_limit="100m")
        gate.touch()
        assert "ran out of memory" in child.communicate()[1]
        return
    child.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
    child.communicate()
    assert len(api.containers()) == (how == "kill")
    assert kiln("image", *flags).ok
