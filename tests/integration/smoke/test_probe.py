"""The probe's logic, in real processes, against a double of torch. Nothing here runs on a GPU."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from project import PROJECT
from wheelkit import PYTHON, library

from torchkiln.inspect.gpu import GpuCode
from torchkiln.model.target import Target
from torchkiln.smoke import cpu_math, probing
from torchkiln.smoke import run as smoke
from torchkiln.smoke.runners import HostRunner
from torchkiln.support import events, progress

GPU_CHECKS = [name for name in smoke.CHECKS if name.startswith("cuda-")]
NUMPY = """
import types
__version__ = "0"
array = lambda rows, dtype: types.SimpleNamespace(tolist=lambda: rows)
"""
SPEC = {
    "version": "2.0.0",
    "cuda": "11.7",
    "has_cuda": True,
    "has_gpu": True,
    "gpu_obstacle": None,
    "gpu_is_missed": True,
    "require_gpu": False,
    "compiler_obstacle": None,
    "features": ["MKL"],
    "lapack": True,
    "numpy": True,
    "cxx_standard": "-std=c++11",
}


@pytest.fixture(autouse=True)
def all_cards_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def double(fault="", cards=((8, 0),), codes="sm_35 sm_70 sm_80", spec=(), **settings):
    folder = Path("probe").resolve()
    served = smoke._served(GpuCode(tuple(codes.split()), {}, {}))
    probing.write_probe(folder, SPEC | {"served": served} | dict(spec))
    shutil.copytree(PROJECT / "tests/helpers/torch_double", folder / "torch")
    (folder / "numpy.py").write_text(NUMPY)
    defaults = {"cudnn": 8500, "is_reporting": True, "capabilities": ["avx2", "default"]}
    settings = defaults | settings | {"fault": fault, "cards": cards}
    (folder / "double.json").write_text(json.dumps(settings))
    runner = HostRunner(Target(PYTHON, "11.7", "linux-x86_64"), [])
    return probing.Probe(runner, [sys.executable, "-S"], folder)


def one(name, probe):
    result = probe.run([name])[name]
    return f"{result.status}: {result.reason}"


def statuses(results):
    return {name: result.status for name, result in results.items()}


FAULTS = [
    ("import", "", "torch was imported from"),
    ("version", "version", "torch says 0.0"),
    ("version", "cuda-version", "its binaries are for CUDA 11.8"),
    ("commit", "commit", "'Unknown'"),
    ("features", "no-mkl", "asked for MKL"),
    ("matmul", "mm", "instead of 50.0"),
    ("matmul", "mm nan", "got nan"),
    ("backward", "grad", "instead of 8.0"),
    ("convolution", "conv2d", "instead of 77.0"),
    ("svd", "svd", "instead of 0.36"),
    ("cpu-math", "exp float", "float32 exp of"),
    ("cpu-math", "log double single", "float64 log of"),
    ("cpu-math", "sin nan", "gave nan"),
    ("cpu-math", "tanh", "tanh of"),
    ("cpu-math", "sum", "float32 sum gave"),
    ("cpu-math", "mean-dim0 double", "float64 mean over dim 0"),
    ("cpu-math", "max-dim1", "max over dim 1"),
    ("numpy", "numpy", "came back as"),
    ("distributed", "broadcast", "instead of 4.0"),
    ("cuda-tensor", "mm cuda", "instead of 100.0"),
    ("cuda-blas", "bmm cuda half", "in half"),
    ("cuda-blas", "linear cuda double", "in double"),
    ("cuda-blas", "grad cuda", "in float"),
    ("cuda-convolution", "conv2d cuda plain", "in float"),
    ("cuda-convolution", "conv2d autocast", "in autocast"),
    ("cuda-convolution", "no-autocast", "autocast gave float"),
    ("cuda-rnn", "lstm cuda", "instead of"),
    ("cuda-svd", "svd cuda double", "instead of 0.36"),
    ("cuda-fft", "rfft cuda", "instead of 0.0"),
    ("cuda-nvrtc", "jiterator cuda", "instead of 64.0"),
    ("cuda-nccl", "nccl cuda", "instead of 4.0"),
    ("cuda-errors", "absent-card", "GPU 1, which is absent, worked"),
    ("cuda-errors", "assertion-crashes", "SIGABRT"),
    ("cudnn", "old-cudnn", "incompatibility"),
    ("compile", "aot_eager", "instead of"),
    pytest.param("compile", "inductor", "in float", marks=pytest.mark.needs("c++")),
    pytest.param("cuda-compile", "inductor cuda half", "in half", marks=pytest.mark.needs("c++")),
]


@pytest.mark.parametrize(("name", "fault", "reason"), FAULTS)
def test_a_fault_fails_its_check(name, fault, reason):
    result = one(name, double(fault))
    assert result.startswith("failed") and reason in result


@pytest.mark.needs("c++")
def test_without_a_fault_those_checks_pass():
    names = [getattr(row, "values", row)[0] for row in FAULTS[1:]]
    names = [name for name in smoke.CHECKS if name in names]
    assert statuses(double().run(names)) == dict.fromkeys(names, "passed")


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [
        ("cuda-svd", "no-magma", "needs MAGMA"),
        ("cuda-errors", "no-assertions", "without assertions"),
        pytest.param("cuda-compile", "no-triton", "no code could", marks=pytest.mark.needs("c++")),
    ],
)
def test_what_cannot_be_tried_is_skipped(name, fault, reason):
    result = one(name, double(fault))
    assert result.startswith("skipped") and reason in result


@pytest.mark.parametrize(("version", "status"), [("1.0.0a0+cpu", "skipped"), ("1.0.0", "passed")])
def test_only_the_first_gloo_needs_the_host_name_to_be_this_machine(version, status):
    probe = double(spec={"version": version})
    # An address for documentation, which no machine can listen on.
    with Path("probe/torch/__init__.py").open("a") as module:
        module.write("import socket\nsocket.gethostname = lambda: '192.0.2.1'\n")
    assert one("distributed", probe).startswith(status)


@pytest.mark.parametrize(("require_gpu", "status"), [(False, "skipped"), (True, "failed")])
def test_without_a_gpu_no_gpu_check_passes(require_gpu, status):
    results = double(cards=[], spec={"has_gpu": False, "require_gpu": require_gpu}).run(GPU_CHECKS)
    assert statuses(results) == dict.fromkeys(GPU_CHECKS, status)


def test_a_crash_fails_only_its_own_check():
    results = double("bmm cuda abort").run(["cuda-tensor", "cuda-blas", "cuda-fft"])
    assert list(statuses(results).values()) == ["passed", "failed", "passed"]


def test_a_card_without_half_is_not_asked_for_it():
    assert one("cuda-blas", double(cards=[(3, 5)])).endswith("backward in float, double")


@pytest.mark.parametrize(
    ("fault", "archs", "is_cxx11"),
    [("", ["sm_70", "sm_80"], True), ("arch-list", ["sm_70"], True), ("old-abi", None, False)],
)
def test_what_torch_says_of_its_binaries_is_passed_on(fault, archs, is_cxx11):
    results = double(fault).run(["arch-list", "cxx-abi"])
    assert results["arch-list"].details["reported"] == (archs or ["sm_70", "sm_80"])
    assert results["cxx-abi"].details["is_cxx11"] is is_cxx11


@pytest.mark.parametrize("visible", [None, "2,0,1"])
def test_cudnn_is_not_shown_an_old_card_beside_the_one_under_test(visible, monkeypatch):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    probe = double(cards=[(6, 1), (8, 6), (5, 2)], codes="sm_80", cudnn=91100)
    assert one("cudnn", probe) == "passed: cuDNN 9.11.0"
    names = ["cuda-tensor", "cuda-convolution", "cuda-rnn", "cudnn", "cuda-errors"]
    results = probe.run(names)
    assert statuses(results) == dict.fromkeys(names, "passed")
    assert "a double of 8.6" in results["cuda-tensor"].reason


def test_cudnn_is_shown_no_card_if_the_wheel_is_for_none():
    results = double(cards=[(6, 1)], codes="sm_80", cudnn=91100).run(["cudnn", "cuda-errors"])
    assert statuses(results) == {"cudnn": "passed", "cuda-errors": "skipped"}
    assert results["cuda-errors"].reason == "it has no code for this machine's GPU (6.1)"


def test_cudnn_fails_if_it_has_dropped_the_card_under_test():
    result = one("cudnn", double(cards=[(7, 0), (3, 0)], cudnn=91100))
    assert result.startswith("failed") and "SM < 7.5" in result


def loads(probe, *libraries):
    with (probe.folder / "torch/__init__.py").open("a") as init:
        init.write(f"import ctypes\nlist(map(ctypes.CDLL, {list(map(str, libraries))}))\n")
    return probe


@pytest.mark.needs("gcc")
@pytest.mark.parametrize(("status", "reason"), [(0, "passed"), (3, "failed: cuDNN's part Adv")])
def test_the_parts_of_cudnn_are_asked(tmp_path, status, reason):
    parts = {"Graph": 0, "Ops": 0, "Adv": status}
    code = "".join(f"int cudnn{p}VersionCheck() {{ return {n}; }}" for p, n in parts.items())
    probe = loads(double(cudnn=90100), library(tmp_path / "libcudnn.so.9", code))
    assert one("cudnn", probe).startswith(reason)


@pytest.mark.needs("gcc")
@pytest.mark.parametrize(("status", "reason"), [(0, "passed"), (7, "failed: NVRTC gave error 7")])
def test_nvrtc_has_to_compile(tmp_path, status, reason):
    code = "void nvrtcCreateProgram() {} void nvrtcGetProgramLog() {}"
    code += f"int nvrtcCompileProgram() {{ return {status}; }}"
    nvrtc = library(tmp_path / "libnvrtc.so.11.2", code)
    assert one("nvrtc", double(spec={"nvrtc": str(nvrtc)})).startswith(reason)


@pytest.mark.needs("gcc")
def test_lazy_libraries_have_to_load(tmp_path):
    lazy = library(tmp_path / "liblazy.so", needs=[library(tmp_path / "libgone.so")])
    result = one("lazy-libraries", double(spec={"lazy": [str(lazy)]}))
    assert result.startswith("failed: libgone.so")


@pytest.mark.needs("gcc")
@pytest.mark.parametrize(
    ("name", "key", "stem"),
    [("library-names", "nvidia", "libcudart"), ("openmp", "openmp", "libomp")],
)
def test_a_renamed_library_is_loaded_twice(tmp_path, monkeypatch, name, key, stem):
    renamed = library(tmp_path / f"{stem}-0123abcd.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library(tmp_path / "system" / f"{stem}.so.1").parent))
    probe = loads(double(spec={key: [renamed.name]}), renamed)
    assert one(name, probe).startswith("failed: loaded twice")


@pytest.mark.needs("gcc", "c++")
@pytest.mark.parametrize(
    ("body", "reason"),
    [("return 3;", "passed"), ("return 4;", "failed: it gave a wrong"), ("?", "error: expected")],
)
def test_an_extension_has_to_build_and_run(body, reason):
    probe = double()
    header = probe.folder / "torch/include/c10/core/DeviceType.h"
    header.parent.mkdir(parents=True)
    header.write_text(
        f"namespace c10 {{ enum DeviceType {{ CPU }}; struct Name {{ int size() {{ {body} }} }};\n"
        "Name DeviceTypeName(DeviceType) { return Name(); } }"
    )
    library(probe.folder / "torch/lib/libc10.so")
    assert reason in one("extension", probe)


def cpu_math_everywhere(probe, release):
    return cpu_math.at_each_capability(probe, probe.run(["cpu-math"])["cpu-math"], release)


@pytest.mark.parametrize(
    ("fault", "start"),
    [
        ("exp AVX512", "at AVX512, float32 exp of"),
        ("sum AVX2", "at AVX2, float32 sum gave"),
        ("tanh DEFAULT abort", "at DEFAULT, the process ended with SIGABRT"),
    ],
)
def test_cpu_math_finds_a_fault_at_one_capability_alone(fault, start):
    result = cpu_math_everywhere(double(fault), "2.0.0")
    assert result.status == "failed"
    assert result.reason.startswith(start) and ";" not in result.reason


def test_cpu_math_claims_only_the_capabilities_that_torch_used():
    result = cpu_math_everywhere(double(capabilities=["default"]), "2.0.0")
    assert result.status == "passed"
    assert result.reason.endswith("at AVX512, DEFAULT")


def test_cpu_math_goes_by_the_cpu_where_torch_does_not_say():
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX2")
    probe = double("log AVX", is_reporting=False, capabilities=["avx", "default"])
    assert cpu_math_everywhere(probe, "1.0.0a0").reason.startswith("at AVX, float32 log")


def test_a_long_check_is_named_while_it_runs(monkeypatch):
    probe, steps = double(), []
    # The check cannot end before it has been reported.
    with (probe.folder / "torch/__init__.py").open("a") as init:
        init.write(
            "import time\n_svd = svd\ndef svd(x):\n    for _ in range(3000):\n"
            "        if os.path.exists('go'): return _svd(x)\n        time.sleep(0.01)\n"
        )

    def listener(step):
        steps.append(step.text)
        if "svd" in step.text:
            (probe.folder / "go").touch()

    monkeypatch.setattr(progress, "FIRST_PAUSE_SECONDS", 0.02)
    with events.listening(listener):
        results = probe.run(["matmul", "svd", "numpy"])
    assert results["svd"].status == "passed"
    assert any(text.startswith("still running the check svd, with 1 to follow") for text in steps)
