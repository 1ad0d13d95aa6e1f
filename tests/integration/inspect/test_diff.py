import json
import os

import cudakit
import pytest
from fatbinkit import fatbins, gpu_library
from index_server import serving
from wheelkit import TAG, library, torch_wheel

from torchkiln.catalog import releases
from torchkiln.cli import program

pytestmark = pytest.mark.needs("gcc")

CMAKE = "torch/share/cmake/Torch/TorchConfig.cmake"
CUDA_CONFIG = "torch/include/ATen/cuda/CUDAConfig.h"
NVIDIA = [f"nvidia-{name}-cu11" for name in ("cublas", "cudnn", "cusolver", "cuda-nvrtc")]


@pytest.fixture
def diff(kiln, tmp_path):
    """Each side is a wheel, or the options of one."""

    def made(name, side):
        is_options = isinstance(side, dict)
        return torch_wheel(tmp_path / name, **{"files": {}, **side}) if is_options else side

    return lambda ours, theirs: kiln(
        "diff", "--wheel", made("ours", ours), "--against", made("theirs", theirs)
    )


def found(run, effect, group=None):
    return [
        each["what"]
        for each in run.body["differences"]
        if each["effect"] == effect and group in (None, each["group"])
    ]


def paths(run, effect):
    rows = [each for each in run.body["differences"] if each["group"] == "files"]
    return {path for each in rows if each["effect"] == effect for path in each["paths"]}


def patches(*files):
    return {"{dist-info}/torchkiln.json": json.dumps({"patches": [{"files": files}]})}


def test_a_raw_wheel_lacks_what_the_official_one_has_and_its_repack_does_not(diff, kiln, tmp_path):
    toolkit = cudakit.toolkit(tmp_path / "toolkit")
    gomp = library(toolkit / "lib64" / "libgomp.so.1")
    # With dlopen it needs the same glibc as the toolkit's libraries do.
    code = cudakit.OPENER % ("cpu", "nothing", "nothing")
    cpu = {"torch/lib/libtorch_cpu.so": library(tmp_path / "libtorch_cpu.so", code, [gomp])}
    raw = cudakit.raw_wheel(toolkit, tmp_path / "raw", cpu)
    bundled = cpu | {"torch/lib/libgomp-a34b3233.so.1": gomp}
    official = cudakit.raw_wheel(toolkit, tmp_path / "official", bundled, requires=NVIDIA)
    run = diff(raw, official)
    assert (run.code, run.ids()) == (1, ["breaking-difference"])
    assert "libgomp.so.1: missing here, bundled there" in run.said("breaking-difference")
    assert "libcudnn.so.8: missing here, from pip there" in found(run, "breaks", "libraries")
    assert len(found(run, "breaks")) == 5

    repack = ["repack", "--wheel", raw, "--libs", toolkit, "--label", "acme.1"]
    run = diff(kiln(*repack).wheel, official).ok
    linking = found(run, "differs", "linking")
    assert "cuBLAS, cuDNN, cuSOLVER, NVRTC: bundled here, from pip there" in linking
    assert f"searches {toolkit}/lib64: only there" in linking
    assert "torch/lib/libtorch_cuda.so" in paths(run, "expected")
    assert not paths(run, "differs")
    run = diff(kiln(*repack, "--cuda-libs", "system").wheel, official)
    assert "libcudnn.so.8: left to the system here, from pip there" in found(run, "breaks")
    # What both lack is no difference.
    assert diff(raw, raw).ok.body["differences"] == []


def test_what_the_patches_and_the_label_account_for_is_set_apart(diff, tmp_path):
    def files(answer):
        names = ["torch/nn/a.py", "torch/b.py", "torch/include/ATen/c.h", "torch/setup.py"]
        binary = library(tmp_path / str(answer) / "libc10.so", f"int answer = {answer};")
        return dict.fromkeys(names, str(answer)) | {"torch/lib/libc10.so": binary}

    record = patches("torch/nn/a.py", "aten/src/ATen/c.h", "torch/gone.py", "setup.py")
    ours = {"files": files(1) | record, "version": "1.13.1+cpu.acme.1"}
    run = diff(ours, {"files": files(2) | {"torch/gone.py": ""}}).ok
    assert paths(run, "differs") == {"torch/b.py", "torch/setup.py"}
    assert {"torch/gone.py", "torch/lib/libc10.so", "torch/version.py"} < paths(run, "expected")
    assert found(run, "expected", "identity") == ["version: 1.13.1+cpu.acme.1 here, 1.13.1 there"]
    # A patch that both have explains nothing.
    run = diff(ours, {"files": files(2) | record}).ok
    assert paths(run, "differs") == set(files(1))


def test_what_breaks_a_user(diff, tmp_path):
    def libc10(name, header, call):
        code = f"#include <{header}>\nint f() {{ return {call}(0, 0); }}"
        return {"files": {"torch/lib/libc10.so": library(tmp_path / name, code)}}

    def abi(number):
        return {"files": {CMAKE: f'set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI={number}")'}}

    def cudnn(number):
        return {"cuda": "11.7", "files": {CUDA_CONFIG: f"#define AT_CUDNN_ENABLED() {number}"}}

    old, new = libc10("old", "time.h", "clock_gettime"), libc10("new", "unistd.h", "getentropy")
    # The last says whether the other way round breaks too.
    for ours, theirs, what, is_mutual in [
        (abi(1), abi(0), "C++ ABI: C++11 here, pre-C++11 there", True),
        ({"tag": "cp36-cp36m-linux_x86_64"}, {}, "python: 3.6 here", True),
        ({"version": "1.13.1.post1"}, {}, "version: 1.13.1.post1 here", True),
        (new, old, "oldest glibc: 2.2", False),
        (cudnn(0), cudnn(1), "cuDNN: off here, on there", False),
        ({}, {"cuda": "11.7"}, "CUDA: cpu here", False),
        ({"cuda": "12.1"}, {"cuda": "11.7"}, "CUDA: 12.1 here", False),
        ({}, {"requires": ["Triton==2.0.0"]}, "triton==2.0.0: only there", False),
        ({}, {"files": {"functorch/a.py": ""}}, "only there, Python: functorch/a.py", False),
    ]:
        run = diff(ours, theirs)
        assert (run.code, len(found(run, "breaks"))) == (1, 1), run.stderr
        assert what in run.said("breaking-difference")
        assert diff(theirs, ours).code == is_mutual, what


def test_what_only_differs(diff):
    config = "torch/include/ATen/Config.h"
    ours = {
        "files": {config: "#define AT_MKL_ENABLED() 0"},
        "cuda": "11.8",
        "requires": ["sympy>1", 'opt-einsum; extra == "fast"'],
    }
    files = {config: "#define AT_MKL_ENABLED() 1", "torch/test/a_test": ""}
    run = diff(ours, {"files": files, "cuda": "11.7", "requires": ["sympy"]}).ok
    assert found(run, "differs") == [
        "CUDA: 11.8 here, 11.7 there",
        "MKL: off here, on there",
        "sympy: >1 here, any version there",
        f"changed, headers: {config}",
        "only there, programs and tests: torch/test/a_test",
    ]


def test_architectures(diff, tmp_path):
    def holding(codes):
        kernels = gpu_library(tmp_path / codes.replace(" ", "") / "k.so", fatbins(codes))
        return {"cuda": "11.7", "files": {"torch/lib/libtorch_cuda.so": kernels}}

    theirs = holding("sm_37 sm_70 sm_75 sm_80 compute_80")
    run = diff(holding("sm_35 sm_70 compute_70"), theirs).ok
    assert found(run, "differs", "architectures") == [
        "sm_37: only there",
        "sm_75: only there",
        "cards for sm_80: jit here, native there",
        "sm_35: only here",
        "PTX: compute_70 here, compute_80 there",
    ]
    assert found(diff(holding("sm_70 sm_75 sm_80"), theirs), "breaks") == [
        "cards for sm_37: none here, native there",
        "PTX: none here, compute_80 there",
    ]


def test_against_the_official_wheel(kiln, tmp_path, monkeypatch):
    ours = torch_wheel(tmp_path, {"torch/a.py": "1"}, "11.7", "2.0.0+cu117.acme.1")
    with serving(tmp_path / "index") as server:
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setattr(releases, "index", lambda variant: f"{server.url}/{variant}/")
        assert "--against FILE" in kiln("diff", "--wheel", ours).refused("download-failed")
        tag = TAG.replace("linux", "manylinux1")
        torch_wheel(tmp_path / "index" / "simple", {"torch/a.py": "2"}, "11.7", "2.0.0", tag=tag)
        for _ in range(2):
            run = kiln("diff", "--wheel", ours, "--against", "official").ok
            assert paths(run, "differs") == {"torch/a.py"}
        assert len(server.downloads) == 1
        unofficial = torch_wheel(tmp_path, {}, "9.2", "2.0.0")
        assert "cu92" in kiln("diff", "--wheel", unofficial).refused("official-unknown")


def test_bad_input(diff, kiln, tmp_path):
    (cut := tmp_path / "cut.whl").write_bytes(torch_wheel(tmp_path, {}).read_bytes()[:200])
    assert "cut.whl" in diff({}, cut).refused("wheel-unreadable")
    diff(tmp_path / "absent.whl", {}).refused("wheel-missing")
    kiln("diff", "--against", cut).refused("usage")


def test_summary(tmp_path, capsys):
    ours = torch_wheel(tmp_path, {"torch/new.py": ""}, version="1.13.1+cpu.a.1")
    theirs = torch_wheel(tmp_path, {}, requires=["sympy"])
    assert program.run(["diff", "--wheel", str(ours), "--against", str(theirs)]) == 1
    text = capsys.readouterr().out
    order = ["BREAKS", "sympy", "DIFFERS", "torch/new.py", "EXPECTED", "torch/version.py"]
    assert sorted(order, key=text.index) == order


def test_shows_the_changed_lines_on_request(kiln, tmp_path, capsys):
    theirs = torch_wheel(tmp_path / "a", {"torch/a.py": "x = 1\ny = 2\n", "torch/b.txt": "1"})
    files = {"torch/a.py": "x = 1\ny = '\x1b[2J'\n", "torch/new.py": "z\n", "torch/b.txt": "2"}
    flags = ["--wheel", str(torch_wheel(tmp_path / "b", files)), "--against", str(theirs)]
    assert kiln("diff", *flags).body["lines"] == []
    lines = kiln("diff", *flags, "--lines").body["lines"]
    changed = [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]
    assert changed == ["-y = 2", "+y = '\x1b[2J'", "+z"]
    program.run(["diff", *flags, "--lines"])
    assert "+y = '?[2J'" in capsys.readouterr().out
