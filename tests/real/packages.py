"""Compiles Debian's sources of torchvision and torchaudio against official torch wheels.

    python tests/real/packages.py [--quick] [--image NAME] [--work DIR] [STEP...]

It needs Debian 12, an engine with a bare image, and 20 GB. Smoke must pass in that container, and
so must the CPU part of torchvision's own test_ops.py. Finished work is kept.
"""

import argparse
import hashlib
import json
import shlex
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import debian

from torchkiln import api
from torchkiln.builders import pythons
from torchkiln.builders.engine import ContainerOptions, Engine
from torchkiln.model.target import Target
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.smoke.runners import ContainerRunner
from torchkiln.smoke.with_torch import link_torch
from torchkiln.support import files
from torchkiln.workspace import location

PYTHON = "3.9"
# The CUDA version of each on PyPI.
TORCHES = {"1.13.1": "11.7", "2.6.0": "12.4"}
SOURCES = {
    "pytorch-vision_0.14.1": "ced67e1cf1f97e168cdf271851a4d0b6d382ab7936e7bcbb39aaa87239c324b6",
    "pytorch-vision_0.21.0": "0a4a967bbb7f9810f792cd0289a07fb98c8fb5d1303fae8b63e3a6b05d720058",
    "pytorch-audio_2.6.0": "3335d8fcf58c26acf3c628d751103b59226e01c91847ce56efb2a4e7ae8351ef",
}
# The toolchain stays that of the CUDA build, which then takes the C++ objects from the cache.
NO_KERNELS = {"FORCE_CUDA": "0", "TORCHVISION_USE_NVJPEG": "1"}
QUICK = {"CFLAGS": "-O0 -g0 -w", "CXXFLAGS": "-O0 -g0 -w"}
QUICK_AUDIO = {"BUILD_RNNT": "0", "BUILD_RIR": "0", "BUILD_ALIGN": "0"}


@dataclass(frozen=True)
class Build:
    source: str
    torch: str
    flags: dict
    env: dict = field(default_factory=dict)


BUILDS = {
    "vision-0.14": Build("pytorch-vision_0.14.1", "1.13.1", {"cuda": ["cpu"]}),
    "vision-0.21": Build("pytorch-vision_0.21.0", "2.6.0", {"arch": "7.5"}, NO_KERNELS),
    "audio-2.6": Build("pytorch-audio_2.6.0", "2.6.0", {"arch": "7.5"}, NO_KERNELS),
    "vision-0.21-cuda": Build("pytorch-vision_0.21.0", "2.6.0", {"arch": "7.5"}),
}
STEPS = [*BUILDS, *(f"test-{name}" for name in BUILDS if name.startswith("vision"))]


def archive(name: str, work: Path) -> Path:
    path = work / f"{name}.orig.tar.gz"
    if not path.exists():
        suite = "bookworm" if name.endswith("0.14.1") else "trixie"
        with tempfile.TemporaryDirectory() as private:
            apt = debian.private_apt(Path(private), [f"deb-src {debian.mirror()} {suite} main"])
            wanted = ["source", "--download-only", "--tar-only", name.partition("_")[0]]
            # A mirror may lack Debian's own additions, which are not used.
            subprocess.run([*apt, *wanted], cwd=work, check=False)
    if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != SOURCES[name]:
        sys.exit(f"Not the expected file; delete it and try again: {path}")
    return path


def torch_of(build: Build) -> Path:
    target = Target(PYTHON, TORCHES[build.torch], "linux-x86_64")
    return Downloads(location.workspace().downloads).official(build.torch, target)


def extend(name: str, options: argparse.Namespace) -> Path:
    build, config = BUILDS[name], options.work / f"{name}.toml"
    env = dict(build.env)
    if options.quick:
        env |= QUICK | (QUICK_AUDIO if name.startswith("audio") else {})
    lines = ["[test]", f"image = {json.dumps(options.image)}", "[[packages]]"]
    lines += [f"url = {json.dumps(str(archive(build.source, options.work)))}", "[packages.env]"]
    config.write_text("\n".join([*lines, *(f'{key} = "{text}"' for key, text in env.items())]))
    result = api.extend(
        wheel=torch_of(build),
        config=config,
        builder="conda",
        label="real.1",
        out=options.work / name,
        progress=lambda event: isinstance(event, api.Progress) or print(event, flush=True),
        **build.flags,
    )
    for check in result.checks:
        print(f"{check.status:8}{check.id}: {check.reason}")
    may_skip = ("cuda-",) if name.endswith("cuda") else ("cuda-", "arch-list")
    if skipped := [
        c.id for c in result.checks if c.status != "passed" and not c.id.startswith(may_skip)
    ]:
        sys.exit(f"{name}: these did not run: {', '.join(skipped)}")
    return result.artifacts[0].path


def test_ops(name: str, options: argparse.Namespace) -> None:
    wheel, torch = extend(name, options), TorchWheel(torch_of(BUILDS[name]))
    workspace, log = location.workspace(), options.work / f"test-{name}.log"
    prefix = pythons.for_container(PYTHON, workspace)
    create = partial(pythons.create_environment, prefix / "bin/python", PYTHON, workspace=workspace)
    with files.scratch(workspace.scratch) as scratch:
        python = create(scratch / "env")
        link_torch(torch, create, pythons.packages_of(scratch / "env", PYTHON), workspace)
        installed = pythons.pip_install(python, [wheel, torch.numpy, "pytest<8", "expecttest"])
        assert installed.ok, installed.text
        with tarfile.open(archive(BUILDS[name].source, options.work)) as tar:
            tar.extractall(scratch, [each for each in tar if each.name.split("/")[1:2] == ["test"]])
        setting = ContainerOptions(
            options.image, {scratch: scratch, prefix: prefix}, network="none"
        )
        runner = ContainerRunner(Engine(), setting, {}, ())
        command = f"python -m pytest -q test_ops.py -k {shlex.quote(options.only)}"
        files.remove(log)
        outcome = runner.test(command, next(scratch.glob("*/test")), python.parent, log)
    print(f"{name}: {outcome.tail[-1]}")
    if not outcome.ok:
        sys.exit(f"See {log}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: {' '.join(STEPS)}")
    parser.add_argument("--quick", action="store_true", help="unoptimised, and less of torchaudio")
    parser.add_argument("--image", default="debian:12-slim")
    parser.add_argument("--only", default="not cuda and not mps", help="for pytest's -k")
    parser.add_argument("--work", type=Path, default=debian.FOLDER.parent / "packages")
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {min(unknown)}")
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    for step in options.steps or STEPS:
        (extend if step in BUILDS else test_ops)(step.removeprefix("test-"), options)
