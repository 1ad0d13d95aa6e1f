"""The graft route, on small wheels and an index of our own."""

import json
import os
import random
import shutil
from dataclasses import replace

import cudakit
import index_server
import pytest
import wheelkit
from project import PROJECT
from standin import write
from wheelkit import PYTHON, names, text, torch_wheel

from torchkiln.catalog import releases
from torchkiln.cli import program
from torchkiln.routes import parsing
from torchkiln.support import bounds

pytestmark = pytest.mark.needs("gcc", "unzip")

MODULE = "def first():\n    return 1\n\n\ndef second():\n    return 2\n"
PATCH = """\
A café's worth of text before the diff.

--- a/torch/nn/module.py
+++ b/torch/nn/module.py
@@ -1,3 +1,3 @@
 def first():
-    return 1
+    return "patched"
\x20
"""
FILES = {"torch/nn/__init__.py": "", "torch/nn/module.py": MODULE, "torch/nn/old.py": "old\n"}
FLAGS = ["--commit", "v2.0.0", "--python", PYTHON, "--no-smoke"]
MANYLINUX = wheelkit.TAG.replace("linux", "manylinux1")


def new(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x = 1\n"


def changed(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"


def renamed(old, path):
    return (
        f"diff --git a/{old} b/{path}\nsimilarity index 100%\nrename from {old}\nrename to {path}\n"
    )


@pytest.fixture
def graft(kiln, tmp_path):
    base = torch_wheel(tmp_path / "base", FILES, version="2.0.0")

    def run(content, *flags, name="a.patch"):
        write(tmp_path, {name: content})
        return kiln("build", *FLAGS, "--patch", name, "--base-wheel", base, *flags)

    return run


@pytest.fixture
def index(tmp_path, monkeypatch):
    write(tmp_path, {"a.patch": PATCH})
    with index_server.serving(tmp_path / "index") as server:
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setattr(releases, "index", lambda variant: f"{server.url}/{variant}/")
        yield server


def serve_official(tmp_path, cuda="11.7"):
    files = FILES | {"torch/weights": random.Random(0).randbytes(3 << 20)}
    return torch_wheel(tmp_path / "index" / "simple", files, cuda, "2.0.0", tag=MANYLINUX)


def test_grafts_without_a_clone(graft, tmp_path):
    run = graft(PATCH)
    site = wheelkit.unpack(run.wheel, tmp_path / "site")
    code = "import torch.nn.module as m, torch; print(m.first(), torch.__version__)"
    assert wheelkit.python(code, site) == f"patched {run.body['artifacts'][0]['version']}"
    provenance = json.loads(text(run.wheel, "torchkiln.json"))
    assert provenance["route"] == "graft"
    assert provenance["patches"] == [
        {"sha256": run.body["patches"][0]["sha256"], "files": ["torch/nn/module.py"]}
    ]
    assert not (tmp_path / "home" / "mirrors").exists()


def test_a_patch_gives_the_same_wheel_however_it_was_saved(graft, tmp_path):
    clean = graft(PATCH).wheel
    wanted = clean.name, clean.read_bytes()
    windows = PATCH.replace("\n", "\r\n")
    for content in (
        windows,
        PATCH.encode("utf-8-sig"),
        windows.encode("utf-16"),
        PATCH[:-1],
        windows[:-2],
    ):
        shutil.rmtree(tmp_path / "home")
        wheel = graft(content, name="my fix (1).txt").wheel
        assert (wheel.name, wheel.read_bytes()) == wanted


def test_replacing_a_wheel_with_other_contents_is_said(graft, kiln, tmp_path):
    first = graft(PATCH, "--label", "acme.1").ok
    shutil.rmtree(tmp_path / "home")
    assert "output-replaced" not in graft(PATCH, "--label", "acme.1").ok.ids("warning")
    second = graft(PATCH.replace("patched", "other"), "--label", "acme.1")
    assert second.wheel == first.wheel
    for run in (first, second):
        assert run.body["artifacts"][0]["sha256"] in second.said("output-replaced")

    repack = ["repack", "--label", "acme.2", "--wheel"]
    for _ in range(2):
        assert "output-replaced" not in kiln(*repack, second.wheel).ok.ids("warning")
    assert "acme.2" in kiln(*repack, graft(PATCH).wheel).said("output-replaced")


def test_inspect_lists_the_patches(graft, kiln, tmp_path, capsys):
    headers = f"From {'1' * 40} Mon Sep 17 00:00:00 2001\nFrom: A <a@invalid>\n"
    mail = f"{headers}Subject: [PATCH] Add a café\n\n---\n{new('torch/nn/new.py')}"
    write(tmp_path, {"0001-add.patch": mail})
    wheel = graft(PATCH[PATCH.index("--- a/") :], "--patch", "0001-add.patch").wheel

    def listed():
        patches = kiln("inspect", "--wheel", wheel).body["patches"]
        return [(each["name"], each["subject"]) for each in patches]

    assert listed() == [("a.patch", None), ("0001-add.patch", "Add a café")]
    program.run(["inspect", "--wheel", str(wheel)])
    summary = capsys.readouterr().out
    assert "a.patch: torch/nn/module.py" in summary and "0001-add.patch: Add a café" in summary
    shutil.rmtree(tmp_path / "home")
    assert listed() == [(None, None), (None, "Add a café")]


def test_an_undefined_name_is_a_warning(graft, kiln, tmp_path):
    built = graft(PATCH.replace('"patched"', "os.getpid()")).ok
    base = next(tmp_path.glob("base/*.whl"))
    for run in (built, kiln("plan", *FLAGS, "--patch", "a.patch", "--base-wheel", base).ok):
        assert "torch/nn/module.py:2: os" in run.said("patch-undefined-name")
        assert run.ids("warning").count("patch-undefined-name") == 1


def test_files_come_and_go_as_in_a_compile(graft):
    patch = new("torch/nn/new.py") + new("torch/pkg/__init__.py") + new("torch/pkg/a.py")
    patch += renamed("torch/nn/old.py", "torch/nn/renamed.py") + renamed(
        "torch/nn/module.py", "test/module.py"
    )
    run = graft(patch)
    assert {name for name in names(run.wheel) if "dist-info" not in name} == {
        *("torch/__init__.py", "torch/version.py", "torch/pkg/__init__.py", "torch/pkg/a.py"),
        *("torch/nn/__init__.py", "torch/nn/new.py", "torch/nn/renamed.py"),
    }
    assert "graft-not-shipped" not in run.ids("warning")


def test_nothing_is_dropped_in_silence(graft):
    left_out = (
        changed("test/test_nn.py") + new("docs/source/new.rst") + renamed("test/a.py", "test/b.py")
    )
    run = graft(
        PATCH + changed("torch/ao/experimental/a.py") + new("torch/no_package/a.py") + left_out
    )
    assert "patched" in text(run.wheel, "module.py")
    assert not [name for name in names(run.wheel) if name.endswith(("/a.py", ".rst"))]
    assert all(
        name in run.said("graft-left-out") for name in ("test/test_nn.py", "docs/source/new.rst")
    )
    assert "torch/ao/experimental/a.py, torch/no_package/a.py" in run.said("graft-not-shipped")


def test_patches_that_reach_nothing_get_a_warning(graft):
    assert "graft-changes-nothing" in graft(changed("test/test_nn.py")).ok.ids("warning")


def test_a_patch_that_leaves_the_wheel_as_it_is_is_refused(graft, tmp_path):
    module = "torch/nn/module.py"
    write(tmp_path, {"good.patch": PATCH})
    for content, reason in [
        (changed("torch/absent.py") + changed("test/a.py"), "torch/absent.py is not in the wheel"),
        (f"diff --git a/{module} b/{module}\nold mode 100644\nnew mode 100755\n", "mode"),
        (new("torch/no_package/a.py"), "is in no package"),
    ]:
        said = graft(content, "--patch=good.patch").refused("graft-changes-nothing")
        assert reason in said
        assert "good.patch" not in said


@pytest.mark.parametrize(
    "names",
    [
        ("torch/nn/old.py", "torch/nn/old_fixed.py"),
        ("torch/nn/before.py", "torch/nn/old.py"),
        ("torch/nn/old.py", "torch/nn/fixed.py.new"),
        ("torch/nn/old.py", "/tmp/fixed.py"),
    ],
)
def test_of_two_names_in_a_plain_diff_the_one_that_exists_is_patched(graft, names):
    run = graft("--- {}\t2024\n+++ {}\t2024\n@@ -1 +1 @@\n-old\n+new\n".format(*names))
    assert text(run.wheel, "torch/nn/old.py") == "new\n"
    assert "graft-not-shipped" not in run.ids("warning")


def test_docstrings_that_the_stubs_copy_get_a_note(kiln, tmp_path):
    stub = "torch/_C/_VariableFunctions.pyi"
    files = {"torch/_torch_docs.py": "old\n", stub: 'def abs():\n    r"""old"""\n'}
    base = torch_wheel(tmp_path, files, version="2.0.0")
    write(tmp_path, {"a.patch": changed("torch/_torch_docs.py")})
    run = kiln("build", *FLAGS, "--patch=a.patch", f"--base-wheel={base}")
    assert stub in run.ok.said("graft-stale-stubs")


def test_a_base_wheel_is_held_to_the_gpus_that_were_asked_for(kiln, tmp_path):
    write(tmp_path, {"a.patch": PATCH})
    flags = [*FLAGS, "--patch", "a.patch", "--base-wheel"]
    base = torch_wheel(tmp_path, FILES, "11.7", "2.0.0")
    assert kiln("plan", *flags, base, "--gpu", "L4").target["arch"] == ["8.6"]
    assert "built by torchkiln" in kiln("plan", *flags, kiln("build", *flags, base).wheel).refused(
        "base-wheel-mismatch"
    )


def test_refusals_are_those_of_the_compile_route(graft, tmp_path):
    said = graft(PATCH.replace("return 1", "return 3")).refused("patch-does-not-fit")
    assert "torch/nn/module.py: hunk 1" in said
    graft(PATCH, "--patch", "a.patch").refused("patch-already-applied")
    graft(renamed("test/a.py", "torch/a.py")).refused("graft-impossible")
    assert not (tmp_path / "dist").exists()


def test_a_file_must_parse_under_the_targets_python(kiln, tmp_path, shared_home):
    write(
        tmp_path,
        {
            "a.patch": PATCH.replace('return "patched"', "match 1:\n+        case _: pass").replace(
                "+1,3", "+1,4"
            )
        },
    )
    for python, tag in (("3.9", "cp39-cp39-linux_x86_64"), (PYTHON, wheelkit.TAG)):
        base = torch_wheel(tmp_path, FILES, version="2.0.0", tag=tag)
        run = kiln(
            "build", "--commit", "v2.0.0", "--patch", "a.patch", "--base-wheel", base, "--no-smoke"
        )
        if python == "3.9":
            assert "torch/nn/module.py: line 2" in run.refused("patch-breaks-syntax")
        else:
            assert run.wheel.exists()


def test_a_base_wheel_must_be_the_right_one(kiln, tmp_path):
    write(tmp_path, {"a.patch": PATCH})
    flags = [*FLAGS, "--patch", "a.patch", "--base-wheel"]
    other = torch_wheel(tmp_path, FILES, version="2.0.1")
    assert "is torch 2.0.1" in kiln("build", *flags, other).refused("base-wheel-mismatch")
    right = torch_wheel(tmp_path, FILES, version="2.0.0")
    kiln("build", *flags, right, "--cuda", "11.7").refused("base-wheel-mismatch")
    right.write_bytes(right.read_bytes()[:-100])
    assert "cut off" in kiln("build", *flags, right).refused("wheel-unreadable")


def test_downloads_once_and_bundles_nvidias_wheels(kiln, index, tmp_path):
    toolkit, served = cudakit.toolkit(tmp_path / "cuda"), tmp_path / "index" / "simple"
    cudakit.nvidia_wheels(toolkit, served)
    requires = [f"nvidia-{name}-cu11 (==1.0)" for name in ("cudnn", "cuda-nvrtc", "cusolver")]
    requires += ['nvidia-absent; platform_system == "Windows"', "sympy"]
    cudakit.raw_wheel(toolkit, served, FILES, requires=requires, tag=MANYLINUX)
    shutil.rmtree(toolkit)

    run = kiln("build", *FLAGS, "--patch", "a.patch")
    assert run.stderr.index("This downloads about") < run.stderr.index("download: torch")
    site = wheelkit.unpack(run.wheel, tmp_path / "site")
    assert wheelkit.python("import torch; print(torch.lib.answers())", site) == "4242"
    assert "nvidia" not in text(run.wheel, "METADATA")
    assert len(index.downloads) == 5
    assert kiln("build", *FLAGS, "--patch", "a.patch", "--label", "again").ok
    assert len(index.downloads) == 5


def test_a_variant_comes_from_pytorchs_own_index(kiln, index, tmp_path):
    serve_official(tmp_path)
    torch_wheel(tmp_path / "index" / "cu118", FILES, "11.8", "2.0.0+cu118")
    index.has_hashes = False
    assert "+cu118.k" in kiln("build", *FLAGS, "--patch", "a.patch", "--cuda", "11.8").wheel.name
    assert "--base-wheel" in kiln("build", *FLAGS, "--patch", "a.patch", "--cuda", "cpu").refused(
        "download-failed"
    )


def test_a_dropped_connection_is_survived(kiln, index, tmp_path):
    serve_official(tmp_path)
    index.drops = 2
    assert kiln("build", *FLAGS, "--patch", "a.patch").ok
    assert len(index.downloads) == 3


def test_a_download_cut_short_is_named_and_not_kept(kiln, index, tmp_path):
    served = serve_official(tmp_path)
    index.drops = 1000
    kiln("build", *FLAGS, "--patch", "a.patch").refused("download-damaged")
    whole, index.drops, index.has_hashes = served.read_bytes(), 0, False
    for damaged in (whole[: 1 << 20], whole[: 1 << 20] + b"damage" + whole[(1 << 20) + 6 :]):
        served.write_bytes(damaged)
        kiln("build", *FLAGS, "--patch", "a.patch").refused("download-damaged")
    served.write_bytes(whole)
    assert kiln("build", *FLAGS, "--patch", "a.patch").ok

    stored = next((tmp_path / "home" / "downloads").glob("*/*.whl"))
    stored.write_bytes(whole[:1000])
    assert kiln("build", *FLAGS, "--patch", "a.patch", "--label", "again").ok


def test_an_index_that_serves_another_variant_is_caught(kiln, index, tmp_path):
    serve_official(tmp_path, cuda=None)
    kiln("build", *FLAGS, "--patch", "a.patch").refused("base-wheel-mismatch")


@pytest.mark.official
def test_grafts_the_example_onto_the_official_2_0_0(kiln, shared_home, monkeypatch, tmp_path):
    monkeypatch.chdir(PROJECT)
    monkeypatch.setattr(releases, "index", lambda variant: (tmp_path / "no-index").as_uri())
    wheel = kiln("build", "--cuda-libs", "pip", "--no-smoke", "--out", tmp_path).wheel
    assert wheel.name.startswith("torch-2.0.0+cu117.k")
    assert wheel.name.endswith("-cp39-cp39-manylinux2014_x86_64.manylinux_2_17_x86_64.whl")
    assert 'compiled for."""\n    if not _is_compiled():' in text(wheel, "torch/cuda/__init__.py")
    assert "nvidia-cudnn-cu11 (==8.5.0.96)" in text(wheel, ".dist-info/METADATA")
    site = wheelkit.unpack(wheel, tmp_path / "site")
    assert "/usr/local" not in str(
        wheelkit.search_paths(site / "torch" / "bin" / "torch_shm_manager")
    )
    shutil.rmtree(site)


def test_a_second_graft_trusts_the_first_ones_survey_until_the_base_changes(kiln, tmp_path):
    # It has a search path to lose, and is long enough for its edit to be spliced in.
    code = "const char filler[20 << 20] = {1};"
    library = wheelkit.library(tmp_path / "libc10.so", code, flags=["-Wl,-rpath,/build"])
    base = torch_wheel(tmp_path, FILES | {"torch/lib/libc10.so": library}, version="2.0.0")
    write(tmp_path, {"a.patch": PATCH})
    flags = [*FLAGS, "--patch=a.patch", f"--base-wheel={base}", "--cuda-libs=pip"]
    first = kiln("build", *flags).wheel.read_bytes()
    shutil.rmtree(tmp_path / "home" / "stages" / "wheels")
    assert len(list(tmp_path.glob("home/stages/surveys/*"))) == 1
    assert kiln("build", *flags).wheel.read_bytes() == first

    damaged = bytearray(base.read_bytes())
    damaged[damaged.index(b"libc10.so") + 2000] ^= 0xFF
    base.write_bytes(damaged)
    kiln("build", *flags, "--label=again").refused("wheel-unreadable")


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_a_gpu_that_is_required_and_absent_is_named_before_the_work(kiln, tmp_path):
    write(tmp_path, {"a.patch": PATCH.replace('"patched"', "(")})
    base = torch_wheel(tmp_path, FILES, version="2.0.0")
    run = kiln("build", *FLAGS[:-1], "--patch=a.patch", f"--base-wheel={base}", "--require-gpu")
    assert (run.ids(), run.ids("warning")) == (["patch-breaks-syntax"], ["gpu-absent"])


def test_status_tells_wheels_of_one_name_apart(kiln, tmp_path):
    base = torch_wheel(tmp_path, FILES, version="2.0.0")
    for name in ("one", "two"):
        write(tmp_path, {f"{name}.patch": PATCH.replace('"patched"', f'"{name}"')})
        assert kiln(
            "build", *FLAGS, f"--patch={name}.patch", f"--base-wheel={base}", "--label=a"
        ).ok
    wheels = kiln("status").body["wheels"]
    assert sorted(each["patches"] for each in wheels) == [["one.patch"], ["two.patch"]]
    assert all(each["made"].startswith("20") for each in wheels)


def test_a_refused_route_shows_no_plan_of_a_compile(capsys):
    assert program.run(["plan", "--commit=v2.6.0", "--route=graft"]) == 2
    assert capsys.readouterr().out == ""


def test_a_huge_python_file_is_not_parsed(kiln, tmp_path, monkeypatch):
    monkeypatch.setattr(bounds, "PARSED_PYTHON", replace(bounds.PARSED_PYTHON, most=10))
    write(tmp_path, {"a.patch": PATCH.replace('"patched"', "(")})
    base = torch_wheel(tmp_path, FILES, version="2.0.0")
    run = kiln("build", *FLAGS, "--patch=a.patch", f"--base-wheel={base}").ok
    assert "its syntax is not checked" in run.stderr


def test_a_parser_that_dies_is_no_syntax_error(kiln, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "_PARSE", "raise MemoryError")
    write(tmp_path, {"a.patch": PATCH})
    base = torch_wheel(tmp_path, FILES, version="2.0.0")
    run = kiln("build", *FLAGS, "--patch=a.patch", f"--base-wheel={base}")
    assert "Traceback" not in run.refused("python-unavailable")
