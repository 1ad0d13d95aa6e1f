"""What is refused or warned of before any compile, and after configure."""

import re
import shlex
import shutil
import struct
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from plankit import GIB, PLAIN, WITH_CUDA, WITH_DOCKER, gcc, held_to, toolkit, touching
from plankit import plan as plan
from standin import write

from torchkiln.catalog import conda
from torchkiln.model.arch import Arch
from torchkiln.model.results import Finding
from torchkiln.model.workspace import BuildTree
from torchkiln.routes.compile.watch import Watch
from torchkiln.support import events
from torchkiln.support.errors import Failure

CPU = ["--cuda", "cpu"]


def fix_of(run, id):
    return next(each["fix"] for each in run.body["findings"] if each["id"] == id)


def test_all_problems_come_at_once(plan, tmp_path):
    flags = ["--cuda", "11.7", "--arch", "9.0", "--python", "3.7", "--env", "USE_CUDDN=0"]
    flags += held_to(tmp_path, glibc="2.17", driver="440")
    run = plan(*flags, on=replace(PLAIN, toolkits=(toolkit("11.7"),)))
    assert run.code == 2
    assert set(run.ids()) == {
        "arch-not-in-toolkit",
        "compiler-too-new",
        "glibc-too-new",
        "driver-too-old",
        "python-unsupported",
        "env-misspelt",
    }
    assert fix_of(run, "driver-too-old") == "Use --cuda 11.8 with driver 450.80."


@pytest.mark.parametrize(
    ("commit", "flags", "id", "offer"),
    [
        ("v1.7.1", "--cuda 11.0 --arch 3.0", "arch-not-in-toolkit", "--cuda 10.2"),
        ("v1.1.0", "--cuda 9.2 --arch 7.5", "arch-not-in-toolkit", "--cuda 10.0"),
        ("v2.0.0", "--cuda 11.7 --gpu H100", "arch-not-in-toolkit", "--cuda 11.8"),
        ("v2.0.0", "--gpu 'GTX 680'", "arch-not-in-toolkit", "--commit v1.12.1 --cuda 10.2"),
        ("v2.9.0", "--gpu 'GT 710'", "arch-not-in-toolkit", "--commit v2.7.1 --cuda 11.8"),
        ("v2.4.0", "--cuda 12.8 --arch 12.0", "arch-not-in-tree", "--commit v2.7.1 --cuda 12.8"),
        ("v2.1.0", "--cuda 12.1 --arch 9.0a", "arch-not-in-tree", "--commit v2.4.1 --cuda 12.1"),
        ("v2.0.0", "--cuda 10.2", "cuda-unsupported", "--cuda 11.7"),
        ("v1.3.1", "--cuda 11.0", "cuda-unsupported", "--cuda 10.1"),
        ("v2.6.0", "--cuda 13.0", "cuda-unsupported", "--cuda 12.6"),
        ("v2.14.1", "--cuda 12.4", "cuda-unsupported", "--cuda 12.6"),
        ("v2.0.0", "--python 3.7", "python-unsupported", "--python 3.8"),
        ("v2.2.2", "--python 3.13", "python-unsupported", "--python 3.12"),
    ],
)
def test_a_refusal_offers_a_request_that_works(plan, commit, flags, id, offer):
    def run(words):
        asked = dict(zip(words[::2], words[1::2], strict=True))
        flat = [word for pair in asked.items() for word in pair]
        return plan(*flat, "--image", "any", commit=None, on=WITH_DOCKER)

    words = ["--commit", commit, *shlex.split(flags)]
    refused = run(words)
    refused.refused(id)
    offered = re.match(r"Use (.*?)(, or |\.$)", fix_of(refused, id))[1]
    assert offered == offer
    assert not run([*words, *offered.split()]).ok.ids("warning")


def test_cards_that_no_toolkit_has_together(plan):
    run = plan("--gpu", "GT 730", on=WITH_DOCKER)
    run.refused("arch-not-in-toolkit")
    assert run.target["arch"] == ["2.1", "3.5"]
    assert '--cuda 11.7 --arch "3.5"' in fix_of(run, "arch-not-in-toolkit")
    assert "No toolkit" in plan("--arch", "7.1").refused("arch-not-in-toolkit")


@pytest.mark.parametrize(
    ("commit", "flags", "id"),
    [
        ("v1.13.1", "--cuda 12.1", "cuda-untried"),
        ("v1.6.0", "--python 3.9", "python-untried"),
        ("v2.6.0", "--cuda 12.7", "cuda-unknown"),
        ("v2.14.1", "--cuda 13.4 --arch 13.0", "arch-not-in-toolkit"),
        ("v2.6.0", "--arch 'Maxwell Pascal Volta Turing Ampere Hopper'", "arch-list-long"),
        ("v2.6.0", "--env TORCH_NVCC_FLAGS=-O3", "arch-list-long"),
        ("v0.4.1", "--cuda-libs static", "static-limited"),
        ("v2.0.0", "--env USE_TELEPATHY=1", "env-unknown"),
        ("v2.0.0", "--env DESIRED_CUDA=11.7", "env-unknown"),
    ],
)
def test_what_is_not_certain_only_warns(plan, commit, flags, id):
    run = plan(*shlex.split(flags), "--image", "any", commit=commit, on=WITH_DOCKER)
    assert run.ok.ids("warning") == [id]


def test_a_patch_may_lift_a_limit(plan, tmp_path):
    flags = ["--cuda", "13.0", "--image", "any"]
    run = plan(*flags, *touching(tmp_path, "cmake/public/cuda.cmake"), on=WITH_DOCKER)
    assert run.ok.ids("warning") == ["cuda-untried"]
    plan(*flags, *touching(tmp_path, "c10/a.cpp"), on=WITH_DOCKER).refused("cuda-unsupported")


def test_the_compiler_against_the_tree_and_the_toolkit(plan):
    def having(version):
        return replace(WITH_CUDA, compilers=(gcc(version),))

    said = plan(*CPU, commit="v2.6.0", on=having("9.2.0")).refused("compiler-unsupported")
    assert "gcc>=9.3" in said
    assert not plan(*CPU, commit="v2.6.0", on=having("9.4.0")).ok.ids("warning")
    assert "g++-9" in plan(*CPU, commit="v1.6.0").ok.said("compiler-unsupported")
    assert "needs gcc 6" in plan(on=having("5.5.0")).refused("compiler-unsupported")
    assert "up to 11" in plan(on=having("12.2.0")).refused("compiler-too-new")


def test_an_image_is_held_to_the_trees_limits(plan):
    def run(*flags):
        return plan("--cuda", "12.1", *flags, commit="v2.12.0", on=WITH_DOCKER).ok

    # The first image has gcc 9, which is certain to fail. Both have cuDNN 8, which may.
    said = run().said("cudnn-unsupported")
    assert "cuDNN>=9" in said and "ubuntu22.04" in said
    assert "cudnn-unsupported" not in run("--env", "USE_CUDNN=0").ids("warning")


def test_a_compiler_newer_than_the_systems_runtime(plan):
    centos_8 = replace(PLAIN, glibc="2.28")
    assert plan(*CPU, on=centos_8).ok.ids("warning") == ["libstdcxx-too-new"]
    toolset = replace(gcc("12.2.0"), cxx="/opt/rh/gcc-toolset-12/root/usr/bin/g++")
    assert not plan(*CPU, on=replace(centos_8, compilers=(toolset,))).ok.ids("warning")


def test_cudnn_against_the_cards_and_the_tree(plan):
    def run(cudnn, *flags, commit="v2.8.0", cuda="12.6"):
        on = replace(WITH_CUDA, toolkits=(toolkit(cuda, cudnn),))
        return plan("--cuda", cuda, *flags, commit=commit, on=on)

    assert "<9.11" in run("9.12.0", "--gpu", "GTX 1080").refused("library-drops-gpu")
    assert not run("9.10.2", "--gpu", "GTX 1080").ok.ids("warning")
    assert not run("9.12.0", "--gpu", "GTX 1080", "--env", "USE_CUDNN=0").ok.ids("warning")
    assert run("9.12.0").ok.ids("warning") == ["library-drops-gpu"]
    assert "cuDNN<9" in run("9.1.0", commit="v2.0.0", cuda="11.7").refused("cudnn-unsupported")
    # The wheel will require the cuDNN that it linked, not the official one that drops this card.
    from_pip = ["--cuda-libs", "pip", "--gpu", "V100"]
    assert run("9.10.2", *from_pip, commit="v2.11.0", cuda="12.8").ok
    run("9.12.0", *from_pip, commit="v2.11.0", cuda="12.8").refused("library-drops-gpu")


def test_a_toolkits_cudnn_is_read_and_so_is_the_cpu_of_its_libraries(kiln, tmp_path):
    numbers = {"MAJOR": 9, "MINOR": 12, "PATCHLEVEL": 0}
    for_powerpc = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HH", 3, 21)
    write(
        tmp_path,
        {
            "cuda/bin/nvcc": "#!/bin/sh\necho V12.6.85\n",
            "cudnn/cudnn.h": "",
            "cudnn/cudnn_version.h": "".join(
                f"#define CUDNN_{k} {v}\n" for k, v in numbers.items()
            ),
            "cudnn/libcudnn.so": for_powerpc,
        },
    )
    (tmp_path / "cuda/bin/nvcc").chmod(0o755)
    flags = [f"--env=CUDNN_{name}_DIR={tmp_path}/cudnn" for name in ("INCLUDE", "LIB")]
    run = kiln("plan", "--commit", "v2.8.0", "--cuda-home", "cuda", "--gpu", "P100", *flags)
    assert "cuDNN 9.12.0" in run.said("library-drops-gpu")
    assert "libcudnn.so is for ppc64" in run.said("library-wrong-cpu")


def test_this_machines_card_against_the_default_list(plan):
    def having(card, **more):
        return replace(WITH_DOCKER, gpus=(card,), **more)

    k40 = plan(commit="v1.13.1", on=having(Arch(3, 5))).ok
    assert fix_of(k40, "gpu-not-covered") == "Add --gpu local."
    newer = plan("--arch", "7.0+PTX", on=having(Arch(9, 0))).ok
    assert "wait minutes" in newer.said("gpu-ptx-only")
    assert "--cuda 11.8" in fix_of(newer, "gpu-ptx-only")
    assert not plan(on=having(Arch(8, 9), driver="535.54.03")).ok.ids("warning")
    old_driver = plan(commit="v2.4.1", on=having(Arch(7, 0), driver="470.57.02")).ok
    assert fix_of(old_driver, "driver-too-old") == "Use --cuda 11.8."


def test_a_jetson_needs_its_own_cpu_and_libraries(plan):
    plan("--gpu", "Jetson AGX Orin").refused("jetson-mismatch")
    server = replace(WITH_CUDA, platform="linux-aarch64")
    assert "JetPack" in plan("--gpu", "Orin", on=server).ok.said("jetson-mismatch")
    plan(*CPU, "--env", "BLAS=MKL", on=server).refused("library-wrong-cpu")


def test_a_jetson_is_not_given_the_libraries_of_arm_servers(plan):
    server = replace(PLAIN, platform="linux-aarch64")
    board = replace(server, l4t="36.4", gpus=(Arch(8, 7),), toolkits=(toolkit("12.6"),))

    def run(flags, on):
        return plan("--cuda", "12.6", *flags.split(), commit="v2.6.0", on=on)

    for flags, cuda_libs, on in [
        ("--builder conda --gpu Orin", "bundle", server),
        ("--builder conda", "bundle", board),
        ("--builder host", "pip", board),
    ]:
        said = run(f"{flags} --cuda-libs {cuda_libs}", on).refused("jetson-mismatch")
        assert "--cuda-libs system" in said
        assert not run(f"{flags} --cuda-libs system", on).ok.ids("warning")
    assert not run("--cuda-libs bundle", board).ok.ids("warning")


def test_memory(plan):
    laptop = replace(WITH_CUDA, memory=16 * GIB)
    assert not plan(on=laptop).ok.ids("warning")
    assert fix_of(plan("--jobs", "16", on=laptop).ok, "memory-low") == "Use --jobs 3."
    assert "swap" in plan(on=replace(laptop, memory=2 * GIB)).ok.said("memory-low")


def test_disk(plan, monkeypatch, tmp_path):
    def having(gigabytes, *flags):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=gigabytes * 1e9))
        return plan(*flags)

    assert having(5).ok.ids("warning") == ["disk-too-small"]
    having(5, "--cuda", "11.7", *CPU).refused("disk-too-small")
    full = having(1)
    assert "1.0 GB free" in full.refused("disk-too-small")
    (tmp_path / full.target["env"]["HOME"]).mkdir(parents=True)
    assert not having(1).ok.ids("warning")


@pytest.mark.parametrize(
    ("variable", "meant"),
    [
        ("USE_CUDDN=0", "USE_CUDNN"),
        ("USE_DISTRIBUTE=0", "USE_DISTRIBUTED"),
        ("BUILD_TESTS=0", "BUILD_TEST"),
        ("USE_TEST=0", "BUILD_TEST"),
        ("use_mkldnn=0", "USE_MKLDNN"),
        ("NO_MKLDNN=1", "USE_MKLDNN=0"),
        ("WITH_DISTRIBUTED=1", "USE_DISTRIBUTED=1"),
        ("USE_CUDA=ture", "USE_CUDA=1"),
        ("USE_CUDNN=enabled", "USE_CUDNN=1"),
    ],
)
def test_a_misspelt_switch(plan, variable, meant):
    assert meant in plan("--env", variable).refused("env-misspelt")


def test_switches_that_a_release_does_not_compile_with(plan, tmp_path):
    names = "BUILD_CAFFE2 USE_NNPACK USE_QNNPACK USE_PYTORCH_QNNPACK USE_XNNPACK"
    off = [f"--env={name}=0" for name in names.split()]
    assert "thread pool" in plan(*CPU, *off, commit="v1.7.1").refused("env-contradiction")
    assert plan(*CPU, *off[:-1], commit="v1.7.1").ok
    assert plan(*CPU, *off, commit="v1.8.0").ok
    no_lookup = plan(*CPU, "--env=BUILD_CAFFE2=0", "--env=USE_FBGEMM=0", commit="v1.7.0")
    assert "EmbeddingLookupIdx" in no_lookup.refused("env-contradiction")
    write(tmp_path, {"a.patch": "--- /dev/null\n+++ b/caffe2/utils/a.h\n@@ -0,0 +1 @@\n+//\n"})
    assert plan(*CPU, *off, "--patch=a.patch", commit="v1.7.1").ok


def test_variables_that_are_right(plan, tmp_path):
    write(
        tmp_path, {"a.patch": "--- /dev/null\n+++ b/a.cmake\n@@ -0,0 +1 @@\n+option(USE_NCCLX)\n"}
    )
    names = ["USE_NCCLX", "USE_RCCL", "NO_PROXY", "WITH_BLAS", "CFLAGS"]
    assert not plan("--patch", "a.patch", *(f"--env={name}=0" for name in names)).ok.ids("warning")
    plan(*CPU, "--env", "USE_ROCM=1").refused("not-supported")
    plan("--env", "CMAKE_INSTALL_PREFIX=/x").refused("env-contradiction")
    run = plan("--env", "NO_CUDA=1", "--cuda", "9.0", commit="v1.0.0", on=WITH_DOCKER)
    run.refused("env-contradiction")


class Configure:
    """Feeds a configure's last lines to the watch."""

    def __init__(self, tmp_path, *features, cache=""):
        tree = BuildTree(tmp_path)
        write(tree.build, {"CMakeCache.txt": cache})
        recipe = SimpleNamespace(tree=tree, seen=tree, features={name: name for name in features})
        self.end = f"-- Build files have been written to: {tree.build}"
        self.watch, self.ids = Watch(recipe, lambda: None, lambda: None), []

    def listen(self, event):
        if isinstance(event, Finding):
            self.ids.append(event.id)

    def __call__(self, *lines):
        with events.listening(self.listen):
            try:
                for line in [*lines, self.end]:
                    self.watch(line)
            except Failure as problem:
                events.report(*problem.findings)
        return self.ids


def test_the_check_after_configure(tmp_path):
    assert Configure(tmp_path, "USE_CUDA")("--   USE_CUDA : ON", "--   USE_MPI : OFF") == []
    assert Configure(tmp_path, "USE_CUDA")("--   USE_CUDA : OFF") == ["feature-off"]
    assert Configure(tmp_path, "USE_CUDNN")("-- Not using cuDNN") == ["feature-off"]
    assert Configure(tmp_path)("--     USE_MPI : ON") == ["feature-on"]
    assert Configure(tmp_path, "USE_MPI")("--     USE_MPI : ON") == []
    once = "CMAKE_SHARED_LINKER_FLAGS:STRING=-T/src/cmake/linker_script.ld"
    assert Configure(tmp_path, cache=once)() == []
    twice = f"{once} -T/src/cmake/linker_script.ld"
    assert Configure(tmp_path, cache=twice)() == ["linker-script-twice"]


def test_a_refusal_names_the_card_that_was_typed(plan):
    run = plan("--cuda", "11.7", "--gpu", "H100", "--gpu", "RTX 3090", commit="v2.0.0")
    said = run.said("arch-not-in-toolkit")
    assert "--gpu H100 is compute 9.0" in said
    assert "3090" not in said


def test_conda_adds_cusparselt_on_request(plan):
    flags = ["--cuda", "12.4", "--builder", "conda"]
    plan = partial(plan, commit="v2.6.0")
    assert "USE_CUSPARSELT=1" in str(plan(*flags).body["findings"])
    assert "cuSPARSELt" not in str(plan(*flags, "--env", "USE_CUSPARSELT=1").body["findings"])
    for settings, is_added in (({}, False), ({"USE_CUSPARSELT": "1"}, True)):
        specs = conda.packages("2.6.0", "12.4", "conda-forge", False, settings).specs
        assert ("cusparselt" in specs) == is_added
