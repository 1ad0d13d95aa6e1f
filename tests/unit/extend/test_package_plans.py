"""Which source and which route each package gets, and what is refused before torch is compiled."""

import re
from pathlib import Path

import pytest
import standin as standins
import wheelkit
from plankit import WITH_DOCKER, touching
from plankit import plan as plan
from standin import commit, git, write

from torchkiln.catalog import packages, releases
from torchkiln.model.target import numbers
from torchkiln.packages.table import COMPANIONS

VISION = ("--package", "torchvision")
SETUP = "from setuptools import setup\nsetup(name='My_Ops', install_requires=[{!r}])\n"


def config(text):
    write(Path(), {"a.toml": text})
    return "--config=a.toml"


def package_of(run):
    [package] = run.ok.target["packages"]
    return package


@pytest.mark.parametrize("name", COMPANIONS)
def test_each_release_of_torch_has_its_own_and_they_are_in_order(name):
    pairs = packages.pairs(name)
    assert list(pairs) == sorted(pairs, key=numbers)
    assert list(pairs.values()) == sorted(pairs.values(), key=numbers)
    since = [
        each for each in releases.commits() if numbers(each) >= numbers(min(pairs, key=numbers))
    ]
    assert [each for each in since if not packages.release_for(name, each)] == []


def test_a_release_is_planned_without_a_clone(plan):
    run = plan(*VISION, "--package=TorchAudio", "--label=acme.1", "--cuda=11.7", "--cuda=cpu").ok
    assert [
        (p["name"], p["version"], p["route"]) for t in run.body["targets"] for p in t["packages"]
    ] == [
        ("torchvision", "0.15.1+cu117.acme.1", "official"),
        ("torchaudio", "2.0.1+cu117.acme.1", "official"),
        ("torchvision", "0.15.1+cpu.acme.1", "official"),
        ("torchaudio", "2.0.1+cpu.acme.1", "official"),
    ]
    assert plan().ok.target["packages"] == []


@pytest.mark.parametrize(
    ("changed", "flags", "route"),
    [
        ("torch/nn/init.py", [], "official"),
        ("aten/src/ATen/native/Copy.cpp", ["--gpu=RTX 3090"], "official"),
        ("c10/core/TensorImpl.h", [], "compile"),
        ("aten/src/ATen/native/native_functions.yaml", [], "compile"),
        ("torch/nn/init.py", ["--gpu=GT 710"], "compile"),
        ("torch/nn/init.py", ["--route=compile"], "compile"),
        ("torch/nn/init.py", ["--env=USE_DISTRIBUTED=0"], "compile"),
    ],
)
def test_the_official_package_is_taken_only_where_it_fits(plan, tmp_path, changed, flags, route):
    assert package_of(plan(*touching(tmp_path, changed), *flags, *VISION))["route"] == route


def test_a_compile_has_the_tools_of_torch_and_its_own_variables(plan):
    text = '[build]\ncxx11-abi = true\n[[packages]]\nname = "torchvision"\n'
    text += 'env = { A_TOKEN = "hunter2hunter2", DEBUG = 1 }'
    run = plan(config(text), "--arch=3.5")
    package, torch = package_of(run), run.target
    assert (package["route"], package["builder"], package["arch"]) == ("compile", "host", ["3.5"])
    for name in ("CXX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "_GLIBCXX_USE_CXX11_ABI"):
        assert package["env"][name] == torch["env"][name]
    assert (package["env"]["FORCE_CUDA"], package["env"]["DEBUG"]) == ("1", "1")
    assert "DEBUG" not in torch["env"]
    assert "hunter2" not in str(run.body)


def test_in_a_container_it_sees_only_the_containers_paths(plan, tmp_path):
    package = package_of(plan(*VISION, "--gpu=GT 710", on=WITH_DOCKER))
    assert package["builder"] == "docker"
    assert package["env"]["TORCHVISION_INCLUDE"].startswith("/kiln/tools/")
    assert str(tmp_path) not in str(package["env"])


def test_leaving_out_the_gpu_code_is_said(plan):
    run = plan(config('[[packages]]\nname = "torchaudio"\nenv.FORCE_CUDA = "0"'))
    assert (package_of(run)["arch"], package_of(run)["env"]["USE_CUDA"]) == ([], "0")
    assert "FORCE_CUDA is off" in run.said("package-without-gpu-code")


@pytest.mark.parametrize(
    ("text", "id", "said"),
    [
        ('name = "torchvison"', "package-unknown", "Did you mean torchvision"),
        ('name = "torchvision"\ncommit = "v0.14.1"', "package-incompatible", "whose own is 0.15.1"),
        ('name = "torchvision"\npatch = "a"', "config-unknown-key", "Did you mean patches"),
        ('name = "torchvision"\npatches = "absent"', "patch-missing", "torchvision: "),
        ('name = "torchvision"\nenv.TORCH_CUDA_ARCH_LIST = "x"', "config-invalid", "no GPU arch"),
        ('name = "torchvision"\nenv.TORCH_CUDA_ARCH_LIST = "9.0"', "arch-not-in-toolkit", "9.0"),
        ('name = "torchaudio"\n[[packages]]\nname = "torchaudio"', "config-invalid", "twice"),
        ('commit = "main"', "config-invalid", "needs a `name` or a `url`"),
        ('url = "absent.tar.gz"', "source-missing", "absent.tar.gz"),
        ('url = "empty"', "package-unbuildable", "no setup.py"),
        ('url = "newer"', "package-incompatible", "my-ops requires torch>=2.1"),
        ('url = "newer"\nname = "torchvision"', "package-unbuildable", "that of my-ops"),
        ('url = "newer"\nname = "ops"', "package-unbuildable", "that of my-ops"),
        ('url = "named"', "package-incompatible", "requires torch<2"),
        ('url = "tables"', "package-unbuildable", "cannot be read"),
        ('url = "marked"', "package-unbuildable", "cannot be read"),
    ],
)
def test_bad_packages_are_refused(plan, text, id, said):
    write(Path(), {"empty/README.md": "", "newer/setup.py": SETUP.format("torch>=2.1")})
    write(Path("named"), {"setup.py": "needs = ['torch<2']\nsetup(install_requires=needs)"})
    write(Path("tables"), {"pyproject.toml": "[project]\ndependencies = [{ name = 'torch' }]"})
    write(Path("marked"), {"setup.py": SETUP.format("torch; os_name ~= 'x'")})
    assert said in plan(config(f"[[packages]]\n{text}")).refused(id)


def test_a_requirement_for_another_platform_does_not_count(plan):
    write(Path("ops"), {"setup.py": SETUP.format("torch<2; sys_platform == 'darwin'")})
    assert package_of(plan("--package=ops"))["name"] == "my-ops"


@pytest.mark.parametrize(
    ("flags", "abi"),
    [
        (["--cuda=12.4"], "0"),
        (["--cuda=12.6"], "1"),
        (["--cuda=cpu", "--platform=linux-aarch64"], "1"),
    ],
)
def test_the_official_abi_of_2_6_depends_on_the_target(plan, tmp_path, flags, abi):
    flags = [*flags, *touching(tmp_path, "c10/core/Device.cpp"), "--builder", "conda", *VISION]
    run = plan(*flags, commit="v2.6.0").ok
    assert run.target["env"]["_GLIBCXX_USE_CXX11_ABI"] == abi
    assert package_of(run)["route"] == "official"
    other = config(f"[build]\ncxx11-abi = {'false' if abi == '1' else 'true'}")
    assert package_of(plan(*flags, other, commit="v2.6.0"))["route"] == "compile"


def test_a_torch_that_has_no_such_package_is_refused(plan):
    run = plan("--package=torchaudio", "--cuda=cpu", "--builder", "conda", commit="v1.1.0")
    assert "no torchaudio for torch 1.1.0" in run.refused("package-incompatible")


def test_a_source_says_what_it_is(plan):
    write(Path(), {"ops/setup.py": SETUP.format("torch>=2"), "ops/tests/try.cu": ""})
    vision = {"setup.py": "", "torchvision/__init__.py": "", "version.txt": "0.15.1a0\n"}
    write(Path("copy"), vision)
    run = plan("--package=ops", "--package=./copy", "--label=a.1").ok
    assert [(each["name"], each["version"], each["route"]) for each in run.target["packages"]] == [
        ("my-ops", None, "compile"),
        ("torchvision", "0.15.1+cu117.a.1", "compile"),
    ]
    assert run.said("package-without-gpu-code").startswith("my-ops will have no GPU code")


def test_a_commit_between_releases_gets_the_package_of_its_date(plan, tmp_path, monkeypatch):
    def dated(folder, day, changes):
        monkeypatch.setitem(standins.GIT_ENV, "GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        return commit(folder, changes)

    vision, torch = tmp_path / "vision.git", standins.generate(tmp_path / "upstream")
    write(vision, {"setup.py": "", "torchvision/__init__.py": ""})
    git(vision, "init", "-q")
    in_july = dated(vision, "2022-07-01", {"version.txt": "0.14.0a0"})
    dated(vision, "2022-12-01", {"version.txt": "0.14.1a0"})
    git(vision, "tag", "v0.14.1")
    dated(vision, "2024-01-01", {"version.txt": "0.18.0a0"})
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{vision}.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", COMPANIONS["torchvision"].upstream)

    def version_on(day):
        dated(torch.path, day, {"docs/day.rst": day})
        run = plan("--source", torch.url, "--cuda=cpu", *VISION, commit=None)
        assert package_of(run)["route"] == "compile"
        return re.sub(r"\.k\w+$", "", package_of(run)["version"])

    assert version_on("2022-08-01") == f"0.14.0a0+cpu.g{in_july[:7]}"
    # A late commit on an old torch does not get the package of its own day.
    assert version_on("2025-01-01") == "0.14.1+cpu"


@pytest.mark.parametrize(
    ("flags", "id"),
    [
        ([], "usage"),
        ([*VISION, "--dry"], "usage"),
        ([*VISION, "--route=graft"], "usage"),
        ([*VISION, "--cuda=12.4"], "package-incompatible"),
        ([*VISION, "--gpu=nonsense"], "gpu-unknown"),
        ([*VISION, "--cuda=cpu", "--arch=7.0"], "arch-without-cuda"),
        (["--package=./audio", "--cuda=cpu"], "package-incompatible"),
    ],
)
def test_extend_refuses_what_cannot_work(plan, tmp_path, flags, id):
    write(Path("audio"), {"setup.py": "", "torchaudio/__init__.py": ""})
    torch = wheelkit.torch_wheel(tmp_path, {}, "11.7", "2.0.0")
    plan("--wheel", torch, *flags, task="extend", commit=None).refused(id)
