"""The release gate, and its reports.

Wheels that are tagged for another platform are never installed, which keeps most tests quick.
"""

import hashlib
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fatbinkit import fatbins, gpu_library
from project import PROJECT
from standin import write
from wheelkit import PYTHON, TAG, library, torch_wheel

from torchkiln.cli import program
from torchkiln.smoke import run as smoke

OTHER_CPU = "x86_64" if platform.machine() == "aarch64" else "aarch64"
MARKUP = "<img src=x onerror=alert(1)>&]]>"
CONFIG = f"""
[matrix]
python = "{PYTHON}"
[test]
requires = "iniconfig"
commands = ["python check.py", "python -c 'import torch; print(torch.__file__)'"]
"""
CHECK = f"""
import iniconfig, sys, torch
sys.exit(0 if torch.patched else "\\x1b[31m\\x07{MARKUP}")
"""


def foreign(folder, python="39", version="1.13.1+cpu.acme.1", files=(), **options):
    tag = f"cp{python}-cp{python}-linux_{OTHER_CPU}"
    return torch_wheel(Path(folder), dict(files), version=version, tag=tag, **options)


def native(version, patched, files=(), **options):
    init = f"from torch.version import __version__\npatched = {patched}\n"
    files = {"torch/__init__.py": init, **dict(files)}
    return torch_wheel(Path("dist"), files, version=version, **options)


def checks_of(run, wheel):
    rows = [check for check in run.body["checks"] if Path(check["wheel"]).name == wheel.name]
    return {check["id"]: (check["status"], check["reason"]) for check in rows}


def failed(run, wheel):
    return {id: why for id, (status, why) in checks_of(run, wheel).items() if status == "failed"}


def verdict_file(wheel):
    return (
        wheel.parent / "report/verdicts" / f"{hashlib.sha256(wheel.read_bytes()).hexdigest()}.json"
    )


def in_chromium(page, folder):
    argv = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={folder}", "--dump-dom"]
    argv += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    return subprocess.check_output([*argv, page.resolve().as_uri()], text=True, timeout=120)


@pytest.mark.needs("gcc", "chromium")
def test_users_tests_decide_and_each_report_says_so(kiln, tmp_path):
    write(tmp_path, {"ours/a.toml": CONFIG, "ours/check.py": CHECK})
    kernels = {
        "torch/lib/libtorch_cuda.so": gpu_library(tmp_path / "k.so", fatbins("sm_80 compute_80"))
    }
    good = native("1.13.1+cu117.acme.1", True, kernels, cuda="11.7")
    bad = native("1.13.1+cpu.acme.1", False)

    run = kiln("validate", "--config", "ours/a.toml")
    assert (run.code, failed(run, good), set(failed(run, bad))) == (1, {}, {"test-1"})
    assert MARKUP in failed(run, bad)["test-1"]
    assert checks_of(run, good)["matrix"][0] == checks_of(run, good)["test-1"][0] == "passed"
    report = tmp_path / "dist/report"
    assert "site-packages" in (report / f"logs/{good.stem}.test-2.log").read_text()
    for wheel, ok in ((good, True), (bad, False)):
        verdict = json.loads(verdict_file(wheel).read_text())
        assert (verdict["schema"], verdict["wheel"], verdict["ok"]) == (1, wheel.name, ok)
        assert verdict["sha256"] == verdict_file(wheel).stem
    assert bad.name in kiln("publish", "--out", "index").refused("wheel-not-validated")
    assert json.loads((report / "report.json").read_text()) == run.body

    suites = ElementTree.parse(report / "junit.xml").getroot()
    assert (suites.get("failures"), int(suites.get("tests"))) == ("1", len(run.body["checks"]))
    assert MARKUP in suites.find(f"*[@name='{bad.name}']/*[@name='test-1']/failure").get("message")

    page = in_chromium(report / "report.html", tmp_path / "chromium")
    assert "1 of 2 wheels passed" in page
    assert ("not tried on a GPU" in page) == (checks_of(run, good)["cuda-tensor"][0] != "passed")
    assert "&lt;img src=x" in page
    assert not re.search(r'<(img|script|link)|href="[^#]|url\(', page)
    grid = dict(re.findall(r"<th>(\w+) <small>[\d.]+</small></th>\s*<td[^>]*>(\w+)<", page))
    assert (grid["V100"], grid["A100"], grid["H100"]) == ("none", "native", "jit")

    bad.unlink()
    assert kiln("publish", "--out", "index").ok


def test_a_gap_in_the_matrix_fails_only_its_own_release(kiln, tmp_path):
    write(tmp_path, {"a.toml": '[matrix]\npython = ["3.9", "3.10"]\ncuda = "cpu"'})
    whole = [foreign("dist", python) for python in ("39", "310")]
    lone = foreign("dist", version="1.13.1+cpu.acme.2")
    run = kiln("validate", "--config", "a.toml")
    assert failed(run, whole[0]) == failed(run, whole[1]) == {}
    assert checks_of(run, whole[0])["siblings"][0] == "passed"
    assert "acme.2 has no wheel for 3.10-cpu" in failed(run, lone)["matrix"]
    assert json.loads(verdict_file(lone).read_text())["ok"] is False
    assert 'class="missing"' in Path("dist/report/report.html").read_text()
    assert checks_of(kiln("validate"), lone)["matrix"][0] == "skipped"

    write(tmp_path, {"a.toml": ('cuda = "cpu"', 'cuda = "cpu"\nexclude = "3.10-*"')})
    assert failed(kiln("validate", "--config", "a.toml"), lone) == {}


def test_siblings_must_agree(kiln):
    patched = {"{dist-info}/torchkiln.json": '{"patches": [{"sha256": "0", "files": []}]}'}
    first = foreign("dist", "39", requires=["sympy", "filelock"])
    second = foreign("dist", "310", requires=["filelock"], files=patched)
    run = kiln("validate")
    assert re.search("not require sympy.*other patches", failed(run, first)["siblings"])
    assert "also requires sympy" in failed(run, second)["siblings"]


@pytest.mark.needs("gcc")
def test_each_fault_of_the_contents_fails_its_check(kiln, tmp_path, monkeypatch):
    monkeypatch.setattr("torchkiln.builders.machine.this_platform", lambda: "macos-arm64")
    write(tmp_path, {"a.toml": '[build]\ngpus = "V100"\n[wheel]\ndriver = "418"'})
    needy = library(tmp_path / "libc10.so", needs=[library(tmp_path / "libabsent.so.1")])
    renamed = native("1.4", True)
    wheels = {
        "record": native("1.1", True, wrong=["torch/__init__.py"]),
        "metadata": native("1.2", True, {"torch/version.py": "__version__ = '9'"}),
        "libraries": native("1.3", True, {"torch/lib/libc10.so": needy}),
        "tags": renamed.rename(str(renamed).replace(TAG, "cp27-cp27mu-linux_x86_64")),
        "promises": native("1.5", True, cuda="11.7"),
    }
    run = kiln("validate", "--config", "a.toml")
    assert {name: set(failed(run, wheel)) for name, wheel in wheels.items()} == {
        name: {name} for name in wheels
    }
    assert re.search("cannot use V100.*allows 418", failed(run, wheels["promises"])["promises"])


def test_a_foreign_wheel_passes_only_by_a_verdict_from_its_platform(kiln):
    wheel = foreign("dist")
    run = kiln("validate")
    assert (run.code, run.ids(), verdict_file(wheel).exists()) == (1, ["platform-foreign"], False)
    assert ElementTree.parse("dist/report/junit.xml").getroot().get("errors") == "1"

    # As an earlier torchkiln left it, which had no cpu-math.
    checks = [c | {"status": "passed"} for c in run.body["checks"] if c["id"] != "cpu-math"]
    theirs = {"schema": 1, **run.body["wheels"][0], "ok": True, "require_gpu": False}
    theirs = json.dumps(theirs | {"checks": checks})
    write(Path(), {str(verdict_file(wheel)): theirs})
    accepted = checks_of(kiln("validate").ok, wheel)
    assert "recorded earlier" in accepted["import"][1]
    assert accepted["cpu-math"][0] == "skipped"
    assert kiln("validate", "--require-gpu").ids() == ["platform-foreign"]
    assert verdict_file(wheel).read_text() == theirs


def test_a_wheel_that_is_replaced_meanwhile_gets_no_verdict(kiln, monkeypatch):
    wheel = native("1.13.1", True)
    monkeypatch.setattr(
        smoke, "smoke", lambda *_: native("1.13.1", False) and smoke.SmokeResult((), ())
    )
    assert kiln("validate").ids() == ["wheel-changed"]
    assert not (wheel.parent / "report/verdicts").exists()


def test_bad_input_is_refused_before_anything_is_installed(kiln, tmp_path):
    assert "is no folder" in kiln("validate").refused("wheel-missing")
    Path("dist").mkdir()
    assert "holds no wheel" in kiln("validate").refused("wheel-missing")
    wheel = foreign("dist")
    assert "--report" in kiln("validate", "--report", wheel / "x").refused("out-unusable")
    for table, id, said in [
        ('[test]\ncommands = "true"\nfolder = "absent"', "config-invalid", "no folder"),
        ('[test]\ncommands = "true"\nfolder = "source"', "config-invalid", "not the wheel"),
        ('[test]\nrequires = "--index-url x"', "config-invalid", "no requirement"),
    ]:
        write(tmp_path, {"a.toml": table, "source/torch/__init__.py": ""})
        assert said in kiln("validate", "--config", "a.toml").refused(id)

    assert kiln("validate").code == 1
    for name in ("a", "b"):
        Path(f"dist/{name}.whl").write_bytes(wheel.read_bytes()[:200])
    assert re.search("a.whl(.|\n)*b.whl", kiln("validate").refused("wheel-unreadable"))
    assert not Path("dist/report/report.html").exists()


def test_the_nox_session_works_where_the_user_stands(tmp_path):
    foreign("mine")
    argv = [Path(sys.executable).with_name("nox"), "-f", PROJECT / "noxfile.py"]
    argv += ["-s", "validate", "--", "--wheels", "mine"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert (done.returncode, "validate ended with exit code 1" in done.stderr) == (1, True)
    assert re.search(r"not run +torch-(.|\n)* mine/report/report.html", done.stdout)
    assert (tmp_path / "mine/report/report.html").exists()


@pytest.mark.needs("gcc")
def test_auditwheel_gives_a_second_opinion(kiln, tmp_path, monkeypatch):
    monkeypatch.setattr("torchkiln.builders.machine.this_platform", lambda: "macos-arm64")
    write(tmp_path, {"a.toml": '[wheel]\nexclude = "libmpi*"'})
    outside = [library(tmp_path / name) for name in ("libcuda.so.1", "libmpi.so.40")]
    # The policies ban this private symbol of zlib's, which our own tagging does not look for.
    zlib = library(tmp_path / "libz.so.1", "int _dist_code;")
    uses_private = "extern int _dist_code; int f(void) { return _dist_code; }"
    made = {}
    for label, code in (("good.1", "int nothing;"), ("private.1", uses_private)):
        c10 = library(tmp_path / "libc10.so", code, [*outside, zlib])
        raw = torch_wheel(tmp_path / label, {"torch/lib/libc10.so": c10})
        made[label] = kiln("repack", "--wheel", raw, "--label", label, "--config", "a.toml").wheel
    too_new = "#define _GNU_SOURCE\n#include <unistd.h>\nint f(void) { return gettid(); }"
    contents = {"torch/lib/libc10.so": library(tmp_path / "libc10.so", too_new)}
    tag = TAG.replace("linux", "manylinux_2_17")
    mistagged = native("1.13.1", True, contents, tag=tag)

    run = kiln("validate")
    assert checks_of(run, made["good.1"])["auditwheel"][0] == "passed"
    assert list(failed(run, made["private.1"])) == ["auditwheel"]
    assert "_dist_code of libz.so.1" in run.said("check-failed")
    assert "need manylinux_2_31" in failed(run, mistagged)["auditwheel"]


def test_the_users_tests_can_run_alone(kiln, tmp_path, capsys):
    native("1.13.1+cpu.acme.1", False)
    assert "no tests" in kiln("validate", "--tests-only").refused("config-invalid")
    write(tmp_path, {"a.toml": '[test]\ncommands = ["python -c \'import torch\'", "exit 3"]'})
    assert program.run(["validate", "--tests-only", "--config=a.toml"]) == 1
    said = capsys.readouterr()
    assert re.search(r"test-1 +passed: python -c 'import torch'\ntest-2 +failed: exit 3", said.out)
    assert [each.name for each in Path("dist/report").iterdir()] == ["logs"]
