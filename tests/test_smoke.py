"""Each check can fail, and says why."""

import shutil

import cudakit
import pytest
from wheelkit import library, torch_wheel

pytestmark = pytest.mark.needs("gcc")

# Every check of arithmetic meets a wrong answer, and cuDNN's takes the process with it.
WRONG = """
import os, sys, types
__version__ = "0.0"

class Wrong:
    def __getattr__(self, name):
        return os.abort if name == "version" else self
    def __call__(self, *args, **options):
        return self
    __mul__ = __getitem__ = __call__
    def tolist(self):
        return [0.0]

tensor = mm = autograd = nn = svd = from_numpy = backends = compile = Wrong()
distributed = types.SimpleNamespace(is_available=bool)
version = types.SimpleNamespace(git_version="Unknown")
compiled_with_cxx11_abi = bool
"""


def reasons(run):
    return {check["id"]: check["reason"] for check in run.body["checks"]}


def test_wrong_results_fail_and_a_crash_fails_only_its_own_check(kiln, tmp_path):
    files = {
        "torch/__init__.py": WRONG,
        "torch/lib/libc10.so": library(tmp_path / "libc10.so", "int _ZN3c104nameB5cxx11Ev;"),
        "{dist-info}/torchkiln.json": '{"flags": {"USE_DISTRIBUTED": "1"}}',
    }
    run = kiln("smoke", "--wheel", torch_wheel(tmp_path, files, cuda="11.7"))
    failed = {name for name, status in run.checks.items() if status == "failed"}
    assert failed == {
        *("version", "commit", "arch-list", "cxx-abi", "features", "matmul", "backward"),
        *("convolution", "svd", "numpy", "cudnn", "compile"),
    }
    assert "the C++11 ABI in libc10.so" in reasons(run)["cxx-abi"]
    assert "asked for distributed" in reasons(run)["features"]
    assert "no container engine" in reasons(run)["clean-room"]
    assert "SIGABRT" in reasons(run)["cudnn"]
    assert (run.code, run.checks["import"], run.checks["self-contained"]) == (1, "passed", "passed")


def test_a_raw_wheel_that_imports_here_is_still_not_self_contained(kiln, tmp_path):
    raw = cudakit.raw_wheel(cudakit.toolkit(tmp_path / "cuda"), tmp_path / "raw", version="1.13.1")
    run = kiln("smoke", "--wheel", raw)
    assert (run.checks["import"], run.checks["self-contained"]) == ("passed", "failed")
    assert "libcusolver.so.11 (for libtorch_cuda_linalg.so)" in reasons(run)["self-contained"]
    assert f"searches {tmp_path}/cuda/lib64" in reasons(run)["search-paths"]
    assert "executable stack" in reasons(run)["search-paths"]

    repacked = kiln("repack", "--wheel", raw).wheel
    shutil.rmtree(tmp_path / "cuda")
    checks = kiln("smoke", "--wheel", repacked).checks
    for name in ("import", "self-contained", "search-paths", "lazy-libraries", "library-names"):
        assert checks[name] == "passed", name
    broken = kiln("smoke", "--wheel", raw)
    assert "libcudnn.so.8" in reasons(broken)["import"]
    assert broken.checks["matmul"] == "skipped"


def test_renamed_and_forgotten_libraries_fail(kiln, tmp_path, monkeypatch):
    names = ["libcudnn-0123abcd.so.8", "libgomp-0123abcd.so.1", "libhelper.so"]
    renamed = [library(tmp_path / name) for name in names]
    top = library(
        tmp_path / "libtorch_cuda.so",
        needs=renamed,
        flags=["-Wl,--enable-new-dtags,-rpath,$ORIGIN"],
    )
    linalg = library(
        tmp_path / "libtorch_cuda_linalg.so", needs=[library(tmp_path / "libcusolver.so.11")]
    )
    files = {f"torch/lib/{path.name}": path for path in [*renamed, top, linalg]}
    run = kiln(
        "smoke", "--wheel", torch_wheel(tmp_path / "a", files | {"torch/__init__.py": cudakit.INIT})
    )
    assert "libcudnn_ops_infer.so.8" in reasons(run)["self-contained"]
    assert "loaded twice" in reasons(run)["openmp"]
    assert run.checks["library-names"] == run.checks["lazy-libraries"] == "failed"

    files = {"torch/lib/libhelper.so": renamed[2], "torch/__init__.py": cudakit.INIT}
    files["torch/lib/libtorch_cuda.so"] = library(
        top, needs=renamed[2:], flags=["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    run = kiln("smoke", "--wheel", torch_wheel(tmp_path / "b", files), "--require-gpu")
    assert f"it loaded {tmp_path}/libhelper.so" in reasons(run)["self-contained"]
    assert run.checks["cuda-tensor"] == ("skipped" if shutil.which("nvidia-smi") else "failed")
