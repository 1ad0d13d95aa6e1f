"""The version is read from the tree, and its toolchain, pins and submodules follow from it."""

import json
import zipfile
from dataclasses import replace

import pytest
import wheelkit
from plankit import PLAIN, WITH_DOCKER, gcc
from plankit import plan as plan
from standin import commit, generate, git, trees, write

from torchkiln.builders import pythons
from torchkiln.catalog.rows import load
from torchkiln.support import process
from torchkiln.workspace.location import workspace

CPU = ["--cuda", "cpu"]
OLD = replace(PLAIN, compilers=(gcc("7.3.0"),))


@pytest.fixture(scope="module")
def of_2018(tmp_path_factory):
    return trees.of_2018(tmp_path_factory.mktemp("2018"))


def test_a_tree_of_0_3(plan, tmp_path):
    source = ["--source", trees.of_0_3(tmp_path / "upstream").url]
    target = plan(*source, *CPU, commit=None, on=OLD).ok.target
    assert target["version"].startswith("0.3.1b0+cpu.g")
    assert (target["python"], target["env"]["NO_CUDA"]) == ("3.6", "1")
    assert "BLAS" not in target["env"]
    with_cuda = plan(*source, "--image", "any", commit=None, on=WITH_DOCKER).ok.target
    assert (with_cuda["cuda"], "NO_CUDA" in with_cuda["env"]) == ("9.0", False)
    static = plan(*source, "--image", "any", "--cuda-libs", "static", commit=None, on=WITH_DOCKER)
    static.refused("static-limited")


def test_a_tree_of_november_2018(plan, of_2018):
    def run(*flags):
        return plan("--source", of_2018.url, "--image", "any", *flags, commit=None, on=WITH_DOCKER)

    target = run("--env", "NO_CUDNN=1", "--env", "USE_QNNPACK=0", "--env", "BUILD_TEST=1").ok.target
    assert target["name"] == "3.7-cu90"
    assert {"pyyaml==3.13", "numpy<1.16", "cmake<3.18"} < set(target["build_requires"])
    wanted = {"USE_CUDNN": "0", "NO_QNNPACK": "1", "NO_FBGEMM": "1", "NO_SYSTEM_NCCL": "1"}
    assert wanted.items() < target["env"].items()
    assert "NO_TEST" not in target["env"]
    assert "7.5" not in run("--cuda", "10.0").ok.target["arch"]
    assert run("--gpu", "RTX 2080", "--cuda", "10.0").ok.target["arch"] == ["7.0"]
    assert "USE_STATIC_NCCL" not in run("--env", "USE_STATIC_NCCL=0").ok.target["env"]
    run("--cuda", "11.7").refused("cuda-unsupported")


def test_the_tree_of_2018_builds_with_tools_of_its_time(kiln, of_2018, shared_home, tmp_path):
    short = git(of_2018.path, "rev-parse", "--short=7", "HEAD")
    run = kiln("build", "--source", of_2018.url, "--commit", short, *CPU, "--builder", "conda")
    assert run.wheel.name.startswith(f"torch-1.0.0a0+cpu.g{short}.")
    assert "-cp37-cp37m-" in run.wheel.name
    assert run.checks["import"] == run.checks["self-contained"] == "passed"
    assert json.loads(wheelkit.text(run.wheel, "torchkiln.json"))["toolchain"]["gcc"][0] == "7"
    # setuptools compiles this file, not CMake.
    assert any("stub.c" in log.read_text() for log in shared_home.glob("trees/*/ccache-stats.log"))
    assert "nervanagpu is skipped" in run.said("submodule-lost")
    assert "third_party/fbgemm: USE_FBGEMM is off" in run.said("submodule-unread")
    zipfile.ZipFile(run.wheel).extractall(tmp_path / "site")
    python = pythons.interpreter("3.7", workspace())
    abi = process.run(
        [python, "-c", "import torch; print(torch._C.cxx11_abi())"], cwd=tmp_path / "site"
    )
    assert abi.text == "False"
    solve = "from ctypes import *; f = CDLL('torch/lib/libtorch_cpu.so').solve; f.restype = c_float"
    solved = process.run(
        [python, "-c", f"{solve}; print(f(c_float(2), c_float(3)))"], cwd=tmp_path / "site"
    )
    assert solved.text == "1.5"


@pytest.mark.parametrize(
    ("commit", "version", "python"),
    [
        ("2b47480", "0.3.1", "3.6"),
        ("3749c58", "0.4.0", "3.6"),
        ("a24163a", "0.4.1", "3.6"),
        ("ff608a9", "1.0.0rc1", "3.7"),
    ],
)
def test_the_releases_of_2018_need_no_clone(plan, commit, version, python):
    target = plan(*CPU, "--builder", "conda", commit=commit).ok.target
    assert (target["version"].partition("+")[0], target["python"]) == (version, python)
    assert "pyyaml==3.13" in target["build_requires"]
    assert (target["env"]["NO_CUDA"], target["env"]["NO_TEST"]) == ("1", "1")


def test_a_tree_of_2_14(plan, tmp_path):
    url = trees.of_2_14(tmp_path / "upstream").url

    def run(*flags):
        return plan("--source", url, *flags, commit=None, on=WITH_DOCKER)

    first = run("--env", "USE_TELEPORT=1", "--arch", "10.0f").ok
    assert (first.target["name"], first.ids("warning")) == ("3.12-cu130", ["version-pins"])
    assert {"build", "scikit-build-core>=1.1.1"} < set(first.target["build_requires"])
    assert {"python>=3.10", "cmake>=3.27", "c++>=20"} < set(
        first.target["reasons"]["limits"].split()
    )
    assert "its cmake/public/cuda.cmake" in run("--cuda", "12.4").refused("cuda-unsupported")
    assert "its pyproject.toml" in run("--python", "3.9").refused("python-unsupported")
    assert "USE_TELEPORT" in run("--env", "USE_TELPORT=1").refused("env-misspelt")


def test_a_tree_newer_than_the_catalog_overrides_it(plan, tmp_path):
    later = trees.of_2_14(tmp_path / "up", "3.2.0a0", "3.15", "13.2", "4.1", ["setuptools>=90"])
    run = plan("--source", later.url, "--image", "any", commit=None, on=WITH_DOCKER).ok
    assert run.target["name"] == "3.15-cu132"
    assert set(run.ids("warning")) == {"release-unknown", "version-pins"}
    assert {"cmake", "setuptools>=90"} < set(run.target["build_requires"])


def test_a_trees_own_requirement_overrides_a_pin_that_it_contradicts(plan, tmp_path):
    standin = trees.of_2_14(tmp_path / "up", cmake="4.0", requires=["setuptools>=83"])
    target = plan("--source", standin.url, *CPU, commit=None).ok.target
    assert {"cmake>=4.0", "setuptools>=83"} < set(target["build_requires"])


def test_what_each_era_is_spared(plan):
    def target(commit, *flags):
        return plan(*CPU, *flags, commit=commit, on=WITH_DOCKER).ok.target

    assert {"cmake<4", "numpy<2"} < set(target("v2.2.2")["build_requires"])
    assert "numpy" in target("v2.4.1", "--python", "3.8")["build_requires"]
    env = target("v2.6.0", "--env", "LDFLAGS=-s")["env"]
    assert env["LDFLAGS"] == "-Wl,-z,noexecstack -s"
    assert "-Wno-error=maybe-uninitialized" in env["CXXFLAGS"]
    assert "CXXFLAGS" not in target("v2.7.1", "--env", "USE_FBGEMM=0")["env"]
    assert (env["USE_MPI"], env["USE_NUMA"], env["BLAS"]) == ("0", "0", "MKL")
    script = target("v1.0.0")["env"]["EXTRA_CAFFE2_CMAKE_FLAGS"]
    assert script == "-DUSE_MPI=0 -DUSE_NUMA=0 -DBLAS=MKL"


def test_a_commit_of_march_2024_predates_numpy_2(plan, tmp_path):
    standin = generate(tmp_path / "upstream", "2.3.0")
    source = ["--source", standin.url, *CPU]
    assert "numpy<2" in plan(*source, commit="main").ok.target["build_requires"]
    assert "numpy>=2" in plan(*source, commit="v2.3.0").ok.target["build_requires"]


def test_static_flags_follow_the_version(plan):
    def static(commit, *flags):
        env = plan(*flags, "--image", "any", commit=commit, on=WITH_DOCKER).ok.target["env"]
        return {name for name in env if "STATIC" in name or name == "USE_CUPTI_SO"}

    always = {"USE_CUDA_STATIC_LINK", "ATEN_STATIC_CUDA", "USE_STATIC_NCCL"}
    assert static("v1.6.0", "--cuda-libs", "static") == always | {"USE_STATIC_CUDNN"}
    assert static("v2.0.0", "--cuda-libs", "static") == always | {"USE_CUPTI_SO"}
    assert static("v2.6.0", "--cuda-libs", "static") == always
    assert static("v1.6.0") == set()


def library(folder):
    folder.mkdir()
    git(folder, "init", "-q")
    return [commit(folder, {"CMakeLists.txt": text}) for text in ("first", "second", "third")]


def catalog_row(key, words):
    return next(row for row in load("submodules")["lost"] if words in row.get(key, ""))


@pytest.mark.parametrize("has_pin", [True, False])
def test_a_submodule_that_moved(kiln, tmp_path, monkeypatch, has_pin):
    first, second, _ = library(tmp_path / "mirror")
    monkeypatch.setitem(catalog_row("url", "eigen"), "moved", (tmp_path / "mirror").as_uri())
    monkeypatch.setitem(catalog_row("url", "eigen"), "instead", second[:7])
    standin = generate(tmp_path / "upstream", "0.4.0")
    url = (tmp_path / "RLovelett" / "eigen.git").as_uri()
    trees.declare_submodule(standin.path, "third_party/eigen", url, first if has_pin else "2" * 40)
    run = kiln("sync-submodules", "--source", standin.url)
    text = (run.checkout / "third_party/eigen/CMakeLists.txt").read_text()
    assert (text, run.ids("warning")) == (
        ("first", []) if has_pin else ("second", ["submodule-lost"])
    )


def test_a_submodule_whose_history_was_rewritten(kiln, tmp_path, monkeypatch):
    second = library(tmp_path / "fbgemm")[1]
    standin = generate(tmp_path / "upstream", "1.4.0")
    pin = "6aaaa4754fe2".ljust(40, "0")
    trees.declare_submodule(standin.path, "third_party/fbgemm", (tmp_path / "fbgemm").as_uri(), pin)
    assert pin in kiln("sync-submodules", "--source", standin.url).refused("submodule-unavailable")

    monkeypatch.setitem(catalog_row("commit", "6aaaa"), "instead", second[:7])
    run = kiln("sync-submodules", "--source", standin.url)
    assert (run.checkout / "third_party/fbgemm/CMakeLists.txt").read_text() == "second"
    assert f"{second[:12]} instead of 6aaaa4754fe2" in run.said("submodule-lost")


def test_the_config_overrides_the_catalog_on_a_dead_submodule(kiln, of_2018, tmp_path):
    write(
        tmp_path,
        {
            "own/kernel.cu": "",
            "a.toml": '[source.replace-submodules]\n"third_party/nervanagpu" = "own"\n',
        },
    )
    run = kiln("sync-submodules", "--config", "a.toml", "--source", of_2018.url)
    assert (run.checkout / "third_party/nervanagpu/kernel.cu").exists()
