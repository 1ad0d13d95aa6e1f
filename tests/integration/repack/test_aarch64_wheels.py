"""A cross-built aarch64 wheel, repacked here and run under qemu."""

import os
import re
import shutil
import subprocess

import pytest
from wheelkit import readelf, torch_wheel, unpack

from torchkiln.builders import conda_forge
from torchkiln.model.workspace import Workspace

GCC = "aarch64-linux-gnu-gcc"
SYSROOT = "/usr/aarch64-linux-gnu"
TAG = "cp39-cp39-linux_aarch64"
MODULE = """
#include <Python.h>
int outer(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", outer());
    return module;
}
"""

pytestmark = pytest.mark.needs(GCC, "qemu-aarch64", "unzip", "readelf")


def cross(path, code, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    argv = [GCC, "-shared", "-fPIC", "-o", path, f"-Wl,-soname,{path.name}", "-xc", "-", "-xnone"]
    subprocess.run([*argv, *flags], input=code, text=True, check=True)
    return path


def loads(path):
    """Each segment's offset, address and alignment."""
    rows = re.findall(r"LOAD +(\w+) (\w+) .* (\w+)\n", readelf(path, "-l"))
    return [tuple(int(number, 16) for number in row) for row in rows]


def test_it_imports_with_its_library_folder_gone_and_keeps_its_page_size(kiln, tmp_path):
    prefix, libs = tmp_path / "python", tmp_path / "libs"
    workspace = Workspace(tmp_path / "home")
    conda_forge.install(["python 3.9.*"], prefix, workspace, subdir="linux-aarch64", glibc="2.28")
    inner = cross(libs / "libinner.so.1", "int inner(void) { return 40; }")
    # It has no search path, so the repack has to add a segment to it.
    outer = cross(libs / "libouter.so.1", "int inner(); int outer() { return inner() + 2; }", inner)
    flags = [outer, f"-I{prefix}/include/python3.9", f"-Wl,--disable-new-dtags,-rpath,{libs}"]
    module = cross(tmp_path / "_C.so", MODULE, *flags)
    raw = torch_wheel(tmp_path, {"torch/_C.so": module}, tag=TAG)
    made = kiln("repack", "--wheel", raw).wheel
    segments_before = len(loads(outer))
    shutil.rmtree(libs)

    def imported(wheel, folder):
        argv = ["qemu-aarch64", "-L", SYSROOT, prefix / "bin" / "python3.9", "-S", "-c"]
        argv.append("import torch._C; print(torch._C.answer)")
        env = os.environ | {"PYTHONPATH": str(unpack(wheel, tmp_path / folder))}
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=False)

    assert "libouter.so.1: cannot open" in imported(raw, "before").stderr
    assert imported(made, "after").stdout == "42\n"
    assert "manylinux2014_aarch64" in made.name
    assert len(loads(tmp_path / "after/torch/lib" / outer.name)) == segments_before + 1
    for path in (tmp_path / "after").rglob("*.so*"):
        for offset, address, alignment in loads(path):
            assert (alignment, (address - offset) % alignment) == (1 << 16, 0)
    assert kiln("inspect", "--wheel", made).ok.ids("warning") == []


def test_a_library_for_small_pages_is_pointed_out(kiln, tmp_path):
    small = cross(tmp_path / "libc10.so", "int nothing;", "-Wl,-z,max-page-size=4096")
    raw = torch_wheel(tmp_path, {"torch/lib/libc10.so": small}, tag=TAG)
    assert "libc10.so" in kiln("inspect", "--wheel", raw).said("pages-too-small")


def test_smoke_runs_it_only_with_an_emulator(kiln, tmp_path, monkeypatch):
    code = "import platform; raise SystemExit('imported on ' + platform.machine())"
    wheel = torch_wheel(tmp_path, {"torch/__init__.py": code}, tag=TAG)
    assert "TORCHKILN_EMULATOR" in kiln("smoke", "--wheel", wheel).refused("platform-foreign")
    monkeypatch.setenv("TORCHKILN_EMULATOR", f"qemu-aarch64 -L {SYSROOT}")
    run = kiln("smoke", "--wheel", wheel)
    assert run.checks["import"] == "failed" and "imported on aarch64" in run.stderr
