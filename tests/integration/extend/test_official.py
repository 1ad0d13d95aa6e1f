"""Packages that need no compile, from an index of made-up wheels; and the set's release."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import fatbinkit
import pytest
import wheelkit
from packaging.version import Version
from standin import write
from uv import find_uv_bin

from torchkiln.inspect.wheel import inspect_wheel
from torchkiln.packages.torch.interface import headers_of
from torchkiln.packages.wheel import PackageWheel
from torchkiln.release.publish.candidates import Candidate
from torchkiln.release.publish.install import install_lines
from torchkiln.release.validate import auditwheel, fit, trials
from torchkiln.smoke import packages
from torchkiln.smoke.installed import Installed
from torchkiln.smoke.results import CheckResult
from torchkiln.smoke.run import SmokeResult
from torchkiln.support import files

pytestmark = pytest.mark.needs("gcc")

CARDS = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
RECORD = "{dist-info}/torchkiln.json"


def patch_of(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-who = 'stock'\n+who = 'ours'\n"


def stock(name, version, requires, codes=CARDS, variant="cu124", folder="stock"):
    needs = [wheelkit.library(Path("libs", each)) for each in ("libc10.so", "libcudart.so.12")]
    binary = fatbinkit.gpu_library(Path("libs/_C.so"), fatbinkit.fatbins(codes), needs=needs)
    contents = {
        f"{name}/__init__.py": "who = 'stock'\n",
        f"{name}/version.py": f"__version__ = '{version}+{variant}'\ngit_version = 'abc'\n",
        f"{name}/_C.so": binary,
    }
    return wheelkit.wheel(Path(folder, name), contents, name, version, [requires])


@pytest.fixture
def torch(isolated, monkeypatch):
    """Stands for the official 2.6.0. pip sees only the folder `stock`."""
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    folders = [str(Path("stock", name).absolute()) for name in ("torchvision", "torchaudio")]
    monkeypatch.setenv("PIP_FIND_LINKS", " ".join(folders))
    kernels = fatbinkit.gpu_library(Path("libs/libtorch_cuda.so"), fatbinkit.fatbins(CARDS))
    contents = {"torch/who.py": "who = 'stock'\n", "torch/lib/libtorch_cuda.so": kernels}
    for name in ("libc10.so", "libcudart.so.12"):
        contents[f"torch/lib/{name}"] = wheelkit.library(Path("libs", name))
    write(Path(), {"torch.patch": patch_of("torch/who.py")})
    return wheelkit.torch_wheel(Path("stock/torch"), contents, "12.4", "2.6.0")


@pytest.fixture
def build(kiln, torch):
    graft = ["--commit=v2.6.0", "--patch=torch.patch", "--base-wheel", torch, "--no-smoke"]
    return lambda *flags: kiln("build", *graft, *flags)


def requirements(artifact):
    return re.findall("Requires-Dist: (.*)", wheelkit.text(artifact["path"], "METADATA"))


def test_official_packages_are_patched_and_keep_a_pin_that_fits(build):
    stock("torchvision", "0.21.0", "torch (==2.6.0)")
    stock("torchaudio", "2.6.0", "torch==2.6.0+cu124")
    config = '[[packages]]\nname = "torchaudio"\npatches = ["audio.patch"]\n'
    write(Path(), {"a.toml": config, "audio.patch": patch_of("src/torchaudio/__init__.py")})
    run = build("--config=a.toml", "--package=torchvision", "--package=torchaudio", "--label=a.1")

    _, vision, audio = run.ok.body["artifacts"]
    assert [(each["package"], each["version"]) for each in run.body["artifacts"]] == [
        ("torch", "2.6.0+cu124.a.1"),
        ("torchvision", "0.21.0+cu124.a.1"),
        ("torchaudio", "2.6.0+cu124.a.1"),
    ]
    assert "compile:" not in run.stderr
    assert requirements(vision) == ["torch (==2.6.0)"]
    assert requirements(audio) == ["torch==2.6.0+cu124.a.1"]
    assert wheelkit.text(audio["path"], "torchaudio/__init__.py") == "who = 'ours'\n"
    assert "'0.21.0+cu124.a.1'" in wheelkit.text(vision["path"], "version.py")
    assert [name for name in wheelkit.names(vision["path"]) if ".so" in name] == [
        "torchvision/_C.so"
    ]
    assert set(run.checks.values()) == {"skipped"}


@pytest.mark.parametrize(
    ("wheel", "id", "said"),
    [
        ({"codes": "sm_80"}, "package-incompatible", "has no code for 7.0"),
        ({"variant": "cu118"}, "package-incompatible", "is for CUDA 11.8"),
        ({}, "patch-does-not-fit", "torchvision: "),
    ],
)
def test_an_official_wheel_that_will_not_do_stops_the_build_first(build, wheel, id, said):
    stock("torchvision", "0.21.0", "torch==2.6.0", **wheel)
    patch = patch_of("torchvision/__init__.py").replace("stock", "stock" if wheel else "other")
    write(
        Path(), {"a.toml": '[[packages]]\nname="torchvision"\npatches="v.patch"', "v.patch": patch}
    )
    assert said in build("--config=a.toml", "--gpu=V100").refused(id)
    assert not Path("dist").exists()


def test_validate_holds_the_set_together(kiln, build, monkeypatch):
    # These wheels cannot be run, and it is their files that are judged here.
    monkeypatch.setattr(trials.Trials, "_run", lambda *_: SmokeResult((), ()))
    stock("torchvision", "0.21.0", "torch==2.6.0+cu124")
    write(Path(), {"a.toml": '[[packages]]\nname = "torchvision"\n'})
    torch, vision = (Path(a["path"]) for a in build("--config=a.toml").ok.body["artifacts"])
    monkeypatch.setattr(auditwheel, "check", lambda *_: CheckResult("skipped", "it is slow"))

    def verdicts():
        checks = kiln("validate", "--config=a.toml").body["checks"]
        return {c["id"]: (c["status"], c["reason"]) for c in checks if c["id"] in wanted}

    wanted = ("fits-torch", "packages")
    assert verdicts() == {
        "packages": ("passed", "the folder has torchvision for it"),
        "fits-torch": ("passed", f"it fits {torch.name}"),
    }
    vision.unlink()
    for options, reason in [
        (("torch==2.5.1",), "it requires torch==2.5.1"),
        (("torch==2.6.0", CARDS, "cu118"), "it is for cu118, and torch for cu124"),
        (("torch==2.6.0", "sm_35"), "it has code for none of torch's cards, only sm_35"),
    ]:
        shutil.copy(stock("torchvision", "0.21.0", *options, folder="other"), "dist")
        assert verdicts() == {
            "packages": ("failed", "the folder has no torchvision that fits it"),
            "fits-torch": ("failed", f"{torch.name}: {reason}"),
        }


def test_a_package_does_not_fit_a_torch_of_its_version_with_other_headers():
    def read(path):
        return fit.Read(PackageWheel(path), inspect_wheel(PackageWheel(path)))

    def torch(header, patched):
        record = {"commit": "a" * 40, "patches": [{"sha256": "ab", "files": [patched]}]}
        contents = {"torch/include/a.h": header, RECORD: json.dumps(record)}
        return read(wheelkit.torch_wheel(Path(header), contents, None, "2.6.0+cpu.acme.1"))

    first, second = torch("first", "c10/a.cpp"), torch("second", "c10/a.h")
    built_for = {"version": "2.6.0+cpu.acme.1", "commit": "a" * 40, "cxx11_abi": None}
    built_for["headers"] = headers_of(first.wheel)
    for record, reason in [({}, "other headers"), ({"binaries_commit": "b"}, "changes c10/a.h")]:
        contents = {"ops/_C.so": wheelkit.library(Path("libs/_C.so"))}
        contents[RECORD] = json.dumps(record | {"torch": built_for})
        package = read(wheelkit.wheel(Path("ops"), contents, "ops", "1.0", ["torch==2.6.0"]))
        assert fit.check_fit(package, [first]).status == "passed"
        assert reason in fit.check_fit(package, [second]).reason


def test_the_line_for_a_set_names_the_index_of_each_variant(tmp_path):
    torch = Version("2.6.0+cu124.acme.1")
    wheels = [
        Candidate(Path("t"), "", "torch", torch, False, "cu124", b""),
        Candidate(Path("o"), "", "ops", Version("1.0+cpu.acme.1"), False, "cpu", b"", torch),
    ]
    write(tmp_path, {"cu124/index.html": "", "cpu/index.html": ""})
    for published in (wheels, wheels[1:]):
        [line] = install_lines(published, tmp_path)
        assert re.findall(r"/(\w+)/ ", line.pip) == ["cu124", "cpu"]
        assert line.pip.endswith(f"torch=={torch} ops==1.0+cpu.acme.1")


def test_a_package_that_pip_refuses_keeps_no_other_one_out(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    wheels = [
        PackageWheel(wheelkit.wheel(tmp_path, {f"{name}/__init__.py": ""}, name, "1.0", requires))
        for name, requires in [("needy", ["absent"]), ("good", [])]
    ]
    venv.create("env", with_pip=True)
    python = tmp_path / "env/bin/python"
    [(path, results)] = packages._install(python, wheels, []).items()
    assert path == wheels[0].path and "absent" in results["import"].reason
    subprocess.run([python, "-Ic", "import good"], check=True)


def test_pip_and_uv_take_our_pair_beside_the_usual_index(kiln, build, tmp_path):
    stock("torchvision", "0.21.0", "torch==2.6.0")
    for each in build("--package=torchvision", "--label=acme.1").ok.body["artifacts"]:
        verdict = {"schema": 1, "wheel": Path(each["path"]).name, "sha256": each["sha256"]}
        path = Path("dist/report/verdicts", f"{each['sha256']}.json")
        files.write_whole(path, json.dumps(verdict | {"ok": True}))
    [lines] = kiln("publish", "--out=index").ok.body["install"]
    assert Path("index/cu124/torchvision/index.html").exists()
    wheelkit.wheel(Path("stock/triton"), {"triton.py": ""}, "triton", "3.2.0")
    venv.create("env")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "VIRTUAL_ENV": str(tmp_path / "env")}
    env |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_NO_CONFIG": "1",
    }
    env |= dict.fromkeys(["PIP_INDEX_URL", "UV_DEFAULT_INDEX"], (tmp_path / "stock").as_uri())
    programs = {"pip": [sys.executable, "-m", "pip", "--python", "env"], "uv": [find_uv_bin()]}

    def installed_by(line):
        for folder in Path("stock").iterdir():
            links = [f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl")]
            (folder / "index.html").write_text("\n".join(["<!DOCTYPE html>", *links]))
        [site] = Path("env").glob("lib/*/site-packages")
        shutil.rmtree(site)
        site.mkdir()
        tool, *words = shlex.split(line)
        subprocess.run([*programs[tool], *words], env=env, check=True)
        return sorted(path.stem for path in site.glob("torch*.dist-info"))

    ours = ["torch-2.6.0+cu124.acme.1", "torchvision-0.21.0+cu124.acme.1"]
    unpinned = f"install torch torchvision --extra-index-url {(tmp_path / 'index/cu124').as_uri()}"
    assert installed_by(f"pip {unpinned}") == ours
    # Once the usual index has a later release, pip needs the printed pins. uv does not.
    wheelkit.torch_wheel(Path("stock/torch"), {}, "12.6", "2.7.0")
    stock("torchvision", "0.22.0", "torch==2.7.0")
    for line in (f"uv pip {unpinned}", lines["uv"], lines["pip"]):
        assert installed_by(line) == ours, line


def test_what_torch_brings_along_is_never_bundled_or_missed(kiln, build, tmp_path):
    plain = stock("torchvision", "0.21.0", "torch==2.6.0")
    ours = build("--package=torchvision").ok.body["artifacts"][1]["path"]
    again = kiln("repack", "--wheel", ours, "--libs=libs", "--label=acme.2").wheel
    site = wheelkit.unpack(again, tmp_path / "site")
    assert list(site.rglob("*.so*")) == [site / "torchvision/_C.so"]
    assert wheelkit.search_paths(site / "torchvision/_C.so")[0][1] == "$ORIGIN/../torch/lib"
    assert Installed(PackageWheel(again), site).missing() == []
    # Of a wheel that others built, only torch's own libraries are known to come with torch.
    assert Installed(PackageWheel(plain), site).missing() == ["libcudart.so.12 (for _C.so)"]
