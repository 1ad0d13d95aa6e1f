"""Decisions and preflight. A release in the catalog needs neither a clone nor a network."""

from dataclasses import replace
from pathlib import Path

import pytest
from standin import write

from torchkiln.builders import machine
from torchkiln.catalog import cuda, gpus, releases
from torchkiln.model.arch import Arch, parse_list, spell
from torchkiln.model.facts import Compiler, Machine, Toolkit
from torchkiln.support.process import Outcome

GIB = 1 << 30
GCC = {
    major: Compiler(f"/x/gcc-{major}", f"/x/g++-{major}", f"{major}.2.0", True)
    for major in (11, 12)
}
CUDA_11_7 = Toolkit(Path("/x/cuda"), "11.7.99", (), 11, True)
PLAIN = Machine("linux-x86_64", "2.31", 16, 64 * GIB, compilers=(GCC[12],))
WITH_CUDA = replace(PLAIN, compilers=(GCC[12], GCC[11]), toolkits=(CUDA_11_7,))


@pytest.fixture
def plan(kiln, monkeypatch):
    def run(*flags, on=WITH_CUDA, commit="v2.0.0"):
        monkeypatch.setattr(machine, "survey", lambda *_: on)
        return kiln("plan", "--commit", commit, *flags)

    return run


def touching(tmp_path, path):
    write(tmp_path, {"a.patch": f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"})
    return ["--patch", "a.patch"]


def test_defaults_come_from_the_era(plan):
    target = plan().ok.target
    assert (target["name"], target["route"], target["builder"]) == ("3.9-cu117", "compile", "host")
    assert target["arch"] == ["3.7", "5.0", "6.0", "7.0", "7.5", "8.0", "8.6"]
    assert {"numpy<2", "cmake<4", "setuptools<70", "mkl-static==2022.2.1"} < set(
        target["build_requires"]
    )
    wanted = {"CXX": "/x/g++-11", "_GLIBCXX_USE_CXX11_ABI": "0", "PYTORCH_BUILD_VERSION": "2.0.0"}
    assert wanted.items() < target["env"].items()
    newest = plan("--cuda", "cpu", commit="v2.14.1").ok.target
    assert {"build", "numpy>=2", "scikit-build-core>=1.0"} < set(newest["build_requires"])
    assert plan(commit="c263bd4").target["version"] == target["version"]


def test_jobs_follow_cores_and_memory(plan):
    for cores, memory, jobs in [(16, 256, "16"), (16, 16, "3"), (2, 2, "1")]:
        assert (
            plan(on=replace(WITH_CUDA, cores=cores, memory=memory * GIB)).target["env"]["MAX_JOBS"]
            == jobs
        )


def test_the_default_label_follows_the_contents_alone(plan, tmp_path):
    def version(*flags):
        return plan(*flags).ok.target["version"]

    assert version() == version("--jobs", "1", "--python", "3.10", "--out", "elsewhere")
    others = [
        ["--arch", "7.0"],
        ["--env", "A=1"],
        ["--cuda-libs", "pip"],
        touching(tmp_path, "x.cpp"),
        [],
    ]
    assert len({version(*flags) for flags in others}) == len(others)


def test_cuda_that_was_asked_for_never_becomes_cpu(plan):
    unasked = plan(on=PLAIN)
    assert (unasked.ok.target["cuda"], unasked.ids("warning")) == ("cpu", ["cuda-unavailable"])
    for run in (
        plan("--cuda", "CU117", on=PLAIN),
        plan("--gpu", "V100", on=PLAIN),
        plan(on=replace(PLAIN, gpus=(Arch(7, 0),))),
    ):
        run.refused("cuda-toolkit-missing")
        assert run.target["cuda"] == "11.7"


def test_gpus_and_architectures_add_up_and_move_the_toolkit(plan):
    run = plan("--gpu", "NVIDIA GeForce RTX 3090 Ti", "--gpu", "GT710", "--arch", "sm_70, 8.0+PTX")
    assert run.ok.target["arch"] == ["3.5", "7.0", "8.0+PTX", "8.6"]
    assert plan("--gpu", "H100").target["cuda"] == "11.8"
    assert "RTX 3090" in plan("--gpu", "RTX 3091").refused("gpu-unknown")


def test_all_problems_come_at_once(plan, tmp_path):
    write(tmp_path, {"a.toml": '[wheel]\nglibc = "2.17"\ndriver = "440"\n'})
    run = plan(
        "--config",
        "a.toml",
        "--cuda",
        "11.7",
        "--arch",
        "9.0",
        on=replace(PLAIN, toolkits=(CUDA_11_7,)),
    )
    assert run.code == 2
    assert set(run.ids()) == {
        "arch-not-in-toolkit",
        "compiler-too-new",
        "glibc-too-new",
        "driver-too-old",
    }
    assert "CUDA 11.8 to" in run.said("arch-not-in-toolkit")
    assert "--cuda 10.2" in run.said("driver-too-old")


def test_a_foreign_platform_is_not_compiled_for(plan):
    plan("--cuda", "cpu", "--platform", "linux-aarch64").refused("platform-foreign")


def test_secrets_are_masked(plan):
    run = plan("--env", "MY_TOKEN=hunter2", "--env", "MIRROR=https://me:hunter2@example.invalid/x")
    assert "hunter2" not in str(run.ok.body)
    assert "hunter2" not in str(plan("--env", "CXXFLAGS=-O2 -DAPI_TOKEN=hunter2").ok.body)


@pytest.mark.parametrize(
    "path",
    ["torch/nn/modules/conv.py", "functorch/_src/vmap.py", "test/test_nn.py", "docs/source/nn.rst"],
)
def test_python_that_only_ships_is_grafted(plan, tmp_path, path):
    target = plan(
        *touching(tmp_path, path), "--gpu", "RTX 3090", "--gpu", "L4", "--cuda", "11.7", on=PLAIN
    ).ok.target
    assert (target["route"], target["builder"], target["name"]) == ("graft", None, "3.9-cu117")


@pytest.mark.parametrize(
    "path",
    [
        "torch/csrc/Module.cpp",
        "aten/src/ATen/native/cuda/Blas.cu",
        "aten/src/ATen/native/native_functions.yaml",
        "torch/CMakeLists.txt",
        "torch/_C/__init__.pyi.in",
        "torchgen/gen.py",
        "tools/autograd/gen_variable_type.py",
        "torch/csrc/jit/tensorexpr/codegen_external.py",
        "torch/_utils_internal.py",
        "torch/jit/_shape_functions.py",
        "torch/_native/ops.py",
        "torch/version.py",
        "third_party/gloo/tools/x.py",
        "setup.py",
        "something/new",
    ],
)
def test_what_feeds_the_build_is_never_grafted(plan, tmp_path, path):
    target = plan(*touching(tmp_path, path)).ok.target
    assert target["route"] == "compile"
    assert path in target["reasons"]["route"]
    assert path in plan("--patch", "a.patch", "--route", "graft").refused("graft-impossible")


def test_a_rename_is_judged_by_both_its_names(plan, tmp_path):
    rename = "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n"
    write(tmp_path, {"a.patch": rename.format("torchgen/gen.py", "torch/gen.py")})
    assert plan("--patch", "a.patch").target["route"] == "compile"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--env", "USE_OPENCV=1"], "USE_OPENCV"),
        (["--env", "_GLIBCXX_USE_CXX11_ABI=1"], "ABI"),
        (["--gpu", "GT 710"], "3.5"),
        (["--arch", "8.6+PTX"], "8.6+PTX"),
        (["--cuda-libs", "static"], "statically"),
        (["--python", "3.7"], "no official"),
        (["--cuda", "11.6"], "no official"),
    ],
)
def test_what_the_official_binaries_lack_is_compiled(plan, tmp_path, flags, words):
    assert words in plan(*touching(tmp_path, "torch/a.py"), *flags).target["reasons"]["route"]


def test_a_tag_of_another_source_is_not_the_release(kiln, standin, tmp_path):
    patch = standin.patch(tmp_path / "a.patch", {"torch/new.py": "\n"})
    run = kiln("plan", *standin.flags, "--patch", patch, "--route", "graft")
    assert "not the one that PyTorch released" in run.refused("graft-impossible")


def test_the_catalog_agrees_with_itself():
    toolkits = cuda.toolkits()
    for series in releases.all_series():
        assert series.default_python in series.pythons
        for version in series.cudas:
            assert all(map(toolkits[version].covers, cuda.official_arch(series.minor, version)))
    commits = releases.commits()
    assert len(set(commits.values())) == len(commits)
    assert all(version.startswith(releases.series_of(version).minor + ".") for version in commits)


@pytest.mark.parametrize(
    ("name", "chips"),
    [
        ("Tesla V100-SXM2-16GB", "7.0"),
        ("a10g", "8.6"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("GT 730", "2.1 3.5"),
    ],
)
def test_gpu_names(name, chips):
    assert spell(gpus.chips(name)) == chips


def test_architecture_spellings():
    assert spell(parse_list("86;sm_90a compute_120, 8.6+ptx")) == "8.6+PTX 9.0a 12.0+PTX"


def test_a_driver_that_gives_no_capability_is_asked_for_the_name(monkeypatch):
    def nvidia_smi(argv, **_):
        knows = "--query-gpu=name" in argv
        return Outcome(0, ("GeForce GT 710",)) if knows else Outcome(2, ("not a valid field",))

    monkeypatch.setattr(machine.process, "run", nvidia_smi)
    assert machine.local_gpus() == (Arch(3, 5),)
