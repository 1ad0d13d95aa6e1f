"""The docker builder, on a real engine that the tests start."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker
import engine as engines
import faults
import pytest
import standin as standins
import wheelkit

from torchkiln.builders import engine as engine_module
from torchkiln.builders import machine
from torchkiln.builders.engine import ContainerOptions, Engine
from torchkiln.catalog import images
from torchkiln.catalog import smoke as smoke_catalog
from torchkiln.model.arch import Arch
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.smoke.run import SmokeOptions, smoke

pytestmark = pytest.mark.needs("dockerd", "mmdebstrap")

BASE = "localhost/debian:12"
# A port that we hold and do not listen on, so a pull fails at once and goes nowhere.
CLOSED = socket.socket()
CLOSED.bind(("127.0.0.1", 0))
ABSENT = f"127.0.0.1:{CLOSED.getsockname()[1]}/absent:1"
# The Python that the builder installs anyway.
TAG = "cp39-cp39-linux_x86_64"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("only root can start an engine")
    with engines.running() as daemon:
        engines.import_debian(daemon.address, BASE, tmp_path_factory.mktemp("image") / "base.tar")
        yield daemon


@pytest.fixture
def api(daemon, shared_home, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", daemon.address)
    monkeypatch.setattr(images, "bases", lambda torch, cuda: (ABSENT,))
    monkeypatch.setattr(smoke_catalog, "bare_images", lambda glibc: (ABSENT, BASE))
    with docker.APIClient(daemon.address) as api:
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
    assert f"docker run --rm --user={os.getuid()}:" in log
    assert not re.search("^(image|compile|repack):", kiln("build", *flags).ok.stderr, re.MULTILINE)
    assert run.checks["extension"] == "passed"
    assert reason(run, "clean-room").endswith(f"a bare container of {BASE}, except extension")

    with Path("docker.toml").open("a") as config:
        config.write('[wheel]\nexclude = "libyaml*"\n')
    assert "the image that it was compiled in" in reason(kiln("build", *flags).ok, "clean-room")


def reason(run, id):
    return next(check["reason"] for check in run.body["checks"] if check["id"] == id)


def test_a_bare_container_shows_what_this_machine_hides(kiln, api, tmp_path, monkeypatch):
    # This machine has it, and so does the folder of conda-forge's Python.
    init = "import ctypes\n__version__ = '1.13.1'\nctypes.CDLL('libgomp.so.1')\n"
    wheel = wheelkit.torch_wheel(tmp_path, {"torch/__init__.py": init}, tag=TAG)
    run = kiln("smoke", "--wheel", wheel)
    assert (run.checks["import"], run.checks["clean-room"]) == ("failed", "failed")
    assert "libgomp.so.1" in reason(run, "import")

    monkeypatch.setattr(smoke_catalog, "bare_images", lambda glibc: (ABSENT,))
    run = kiln("smoke", "--wheel", wheel).ok
    assert run.checks["clean-room"] == "skipped"
    assert ABSENT in run.said("clean-room-unavailable")
    assert "libgomp.so.1" in run.said("library-borrowed")


def test_a_crash_or_an_engine_without_gpus_leaves_the_other_checks(api, shared_home, tmp_path):
    init = "import os\n__version__ = '1.13.1'\nmm = lambda *_: os.abort()\ntensor = list\n"
    # Gloo needs the container's name to resolve, with no network.
    init += "import socket\nsocket.gethostbyname(socket.gethostname())\n"
    wheel = wheelkit.torch_wheel(tmp_path, {"torch/__init__.py": init}, cuda="11.7", tag=TAG)
    options = SmokeOptions(gpus=(Arch(9, 0),))
    result = smoke(TorchWheel(wheel), options, Workspace(shared_home))
    checks, findings = result.checks, result.findings
    reasons = {check.id: check.reason for check in checks}
    assert "SIGABRT" in reasons["matmul"]
    assert reasons["clean-room"].startswith("the checks ran in a bare container")
    assert "except cuda-tensor" in reasons["clean-room"]
    assert "clean-room-without-gpu" in {finding.id for finding in findings}


def test_a_command_that_hangs_is_ended(api):
    assert (
        Engine().run(ContainerOptions(BASE), ["sleep", "600"], timeout=1).code
        == 128 + signal.SIGKILL
    )


def test_auto_takes_the_first_base_that_can_be_had(kiln, api, flags, standin, monkeypatch):
    # With a variable of its own, so that no other test has begun this build.
    flags = [*flags[:-2], *standin.flags, "--cuda", "cpu", "--env", "USE_OPENCV=0"]
    assert kiln("plan", *flags).target["builder"] == "docker"
    assert kiln("plan", *flags, "--env", "CXX=c++").target["builder"] == "host"
    assert ABSENT in kiln("build", *flags, "--builder", "docker").refused("image-unavailable")
    run = kiln("image", *flags).ok
    assert ABSENT in run.said("builder-replaced")
    monkeypatch.setattr(images, "bases", lambda torch, cuda: (ABSENT, BASE))
    assert BASE in kiln("image", *flags).ok.said("image-replaced")


@pytest.mark.needs("nvcc", "docker")
def test_a_cuda_build_and_a_shell_in_its_container(kiln, api, flags, standin, tmp_path):
    kiln("image", *flags, *standin.flags, "--cuda", "cpu")
    toolkit = machine.survey(None, {}).toolkits[0]
    with tarfile.open(tmp_path / "cuda.tar", "w") as tar:
        tar.add(toolkit.home, "cuda")
    holder = api.create_container(api.images("torchkiln-builder")[0]["Id"], "true")
    with (tmp_path / "cuda.tar").open("rb") as archive:
        api.put_archive(holder, "/usr/local", archive)
    api.commit(holder, "localhost/cuda", "devel")
    api.remove_container(holder)

    standins.write(tmp_path, {"docker.toml": ('packages = ["libyaml-dev"]', "")})
    new = standins.generate(tmp_path / "upstream", "2.11.0")
    flags = [*flags[:2], *new.flags, "--image=localhost/cuda:devel", "--python=3.11"]
    flags += [f"--cuda={toolkit.version}", "--arch=8.0", "--env=USE_CUDNN=0"]
    run = kiln("build", *flags).ok
    assert {run.checks[name] for name in ("arch-list", "self-contained", "clean-room")} == {
        "passed"
    }
    assert any(name.startswith("torch/lib/libcudart.so.") for name in wheelkit.names(run.wheel))

    argv = [Path(sys.executable).with_name("torchkiln"), "shell", *flags]
    said = subprocess.check_output(argv, input="pwd; echo $TORCH_CUDA_ARCH_LIST", text=True)
    assert said.split() == ["/kiln/tree/pytorch", "8.0"]


def test_an_image_without_nvcc_is_refused(kiln, api, flags, standin):
    assert "no nvcc" in kiln("build", *flags, *standin.flags, "--cuda", "11.7").refused(
        "cuda-toolkit-missing"
    )


def test_no_engine_is_refused(kiln, standin):
    run = kiln("build", *standin.flags, "--cuda", "cpu", "--builder", "docker", "--image", ABSENT)
    assert "--builder conda" in run.refused("engine-unavailable")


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
    faults.until(lambda: not api.containers(all=True))


def test_an_engine_that_dies_costs_nothing_that_was_compiled(
    kiln, api, daemon, flags, own_standin, shared_home, monkeypatch
):
    monkeypatch.setattr(images, "bases", lambda torch, cuda: (BASE,))
    wait = """import time  # for the engine
(build / "compiled").touch()
while not (build / "gate").exists():
    time.sleep(0.1)
version = os"""
    standins.commit(own_standin.path, {"setup.py": ("version = os", wait)})
    flags = [*flags[:-2], "--source", own_standin.url, "--cuda", "cpu", "--no-smoke"]
    with ThreadPoolExecutor() as pool, monkeypatch.context() as patched:
        # Here all runs are one process. A user's first would have ended before the next.
        owner = engine_module._owner
        patched.setattr(engine_module, "_owner", lambda pid: owner(pid) + "0")

        def kill_the_engine():
            (mark,) = faults.until(lambda: list(shared_home.glob("trees/*/*/build/compiled")), 300)
            daemon.kill()
            return mark

        killing = pool.submit(kill_the_engine)
        run = kiln("build", *flags)
    try:
        assert (run.code, run.ids()) == (1, ["engine-failed"])
        # Not a second compile, with another builder.
        assert "Start Docker" in kiln("build", *flags).refused("engine-unavailable")
        assert not Path("dist").exists()
    finally:
        daemon.start()
    killing.result().with_name("gate").touch()
    run = kiln("build", *flags).ok
    assert run.body["compiles"][0]["cpp"] == {"hits": 0, "remote": 0, "misses": 0}
    assert list(Path("dist").iterdir()) == [Path("dist", run.wheel.name)]
