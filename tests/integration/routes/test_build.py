"""The whole job on the stand-in, with real compilers and a real target Python."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import standin as standins
import wheelkit
from project import PROJECT

from torchkiln.routes.compile import mkl

pytestmark = [pytest.mark.needs("c++", "unzip"), pytest.mark.usefixtures("shared_home")]

BIN = Path(sys.executable).parent
CPU = ["--python", "3.9", "--cuda", "cpu"]
ANSWER_43 = {"aten/Answer.cpp": ("GLOO_ANSWER", "GLOO_ANSWER + 1")}


@pytest.fixture
def flags(standin, request):
    """A build tree of the test's own."""
    return [*standin.flags, *CPU, "--env", f"BUILD_FOR={request.node.name}"]


def tree_of(kiln, flags):
    return Path(kiln("plan", *flags).target["env"]["HOME"]).parent


def compiled(tree):
    """The files that the last run compiled."""
    last_run = (tree / "compile.log").read_text().rpartition(" UTC: ")[2]
    return sorted(re.findall(r"Building \w+ object .*/(\w+)\.\w+\.o", last_run))


def answer(wheel, home, folder, python="3.9"):
    site = wheelkit.unpack(wheel, folder)
    interpreter = home / "pythons" / python / "bin" / "python"
    return int(wheelkit.python("import torch; print(torch._C.answer())", site, interpreter))


def test_builds_a_tested_wheel_and_never_twice(
    kiln, flags, standin, tmp_path, monkeypatch, shared_home
):
    monkeypatch.setenv("USE_LEAK", "1")
    monkeypatch.setenv("CXXFLAGS", "--no-such-flag")
    flags += ["--label", "acme.1", "--env", "API_TOKEN=hunter2hunter2"]
    # The stand-in links no MKL.
    monkeypatch.setattr(mkl, "licence_files", lambda recipe: {"mkl-static/LICENSE.txt": b"Terms"})
    run = kiln("build", *flags)

    assert wheelkit.text(run.wheel, ".dist-info/licenses/mkl-static/LICENSE.txt") == "Terms"
    assert list((tmp_path / "dist").iterdir()) == [run.wheel]
    assert re.fullmatch(
        r"torch-1.13.1\+cpu.acme.1-cp39-cp39-manylinux.*_x86_64.whl", run.wheel.name
    )
    passed = {"import", "version", "matmul", "numpy", "self-contained", "openmp", "extension"}
    assert {name for name, status in run.checks.items() if status == "passed"} >= passed
    assert run.checks["cuda-tensor"] == run.checks["arch-list"] == "skipped"
    assert {check["wheel"] for check in run.body["checks"]} == {str(run.wheel)}
    assert "torch/lib/libgomp.so.1" in wheelkit.names(run.wheel)
    assert answer(run.wheel, shared_home, tmp_path / "site") == 42

    tree = tree_of(kiln, flags)
    seen = json.loads((tree / "pytorch" / "build" / "environment.json").read_text())
    more = {"API_TOKEN": "hunter2hunter2", "CCACHE_STATSLOG": str(tree / "ccache-stats.log")}
    assert seen == kiln("plan", *flags).target["env"] | more
    provenance = wheelkit.text(run.wheel, "torchkiln.json")
    assert json.loads(provenance)["commit"] == standins.git(standin.path, "rev-parse", "v1.13.1^0")
    assert json.loads(provenance)["toolchain"]["gcc"]
    assert "/" not in provenance
    assert "hunter2" not in provenance + (tree / "compile.log").read_text()

    again = kiln("build", *flags)
    assert (again.body["artifacts"], again.checks) == (run.body["artifacts"], run.checks)
    assert not re.search("^(compile|repack|smoke):", again.stderr, re.MULTILINE)
    # A pass without an emulator does not stand for one with it.
    monkeypatch.setattr("torchkiln.smoke.without_avx.find_qemu", lambda: "false")
    assert "smoke: running the checks" in kiln("build", *flags).ok.stderr
    relabelled = kiln(
        "build", *flags[:-4], *flags[-2:], "--label", "acme.2", "--jobs", "1", "--no-smoke"
    )
    assert "compile:" not in relabelled.ok.stderr
    assert set(relabelled.checks.values()) == {"skipped"}
    assert "wheel-unverified" in relabelled.ids("warning")


def test_a_patch_costs_only_what_it_touches_and_leaves_no_trace(
    kiln, flags, standin, tmp_path, shared_home
):
    flags += ["--no-smoke"]
    plain = kiln("build", *flags).wheel.read_bytes()
    tree = tree_of(kiln, flags)

    patched = kiln("build", *flags, "--patch", standin.patch(tmp_path / "a.patch", ANSWER_43))
    assert compiled(tree) == ["Answer"]
    assert answer(patched.wheel, shared_home, tmp_path / "a") == 43

    added = {
        "torch/extra.py": "x = 1\n",
        "c10/core/Extra.h": "\n",
        "aten/Extra.cpp": "int extra;\n",
    }
    added["third_party/gloo/third_party/inner/inner.h"] = ("2", "4")
    patched = kiln("build", *flags, "--patch", standin.patch(tmp_path / "b.patch", added))
    assert compiled(tree) == ["Answer", "Extra"]
    assert answer(patched.wheel, shared_home, tmp_path / "b") == 44
    assert {"torch/extra.py", "torch/include/c10/core/Extra.h"} < set(wheelkit.names(patched.wheel))

    shutil.rmtree(shared_home / "stages")
    assert kiln("build", *flags).wheel.read_bytes() == plain


def test_pythons_share_a_tree(kiln, flags, tmp_path, shared_home):
    run = kiln("build", *flags, "--python", "3.10", "--no-smoke").ok
    assert compiled(tree_of(kiln, flags)) == ["Module"]
    for artifact, python in zip(run.body["artifacts"], ["3.9", "3.10"], strict=True):
        wheel = Path(artifact["path"])
        assert answer(wheel, shared_home, tmp_path / python, python) == 42
        assert len([name for name in wheelkit.names(wheel) if name.startswith("torch/_C")]) == 1


def test_stops_after_configure_when_a_feature_is_off(kiln, flags, standin, tmp_path):
    patch = standin.patch(
        tmp_path / "a.patch", {"CMakeLists.txt": ("import numpy", "import absent")}
    )
    for _ in range(2):
        run = kiln("build", *flags, "--patch", patch)
        assert (run.code, run.ids()) == (1, ["feature-off"])
        assert "--env USE_NUMPY=0" in run.said("feature-off")
    assert not list(tree_of(kiln, flags).rglob("libtorch_cpu.so"))
    assert not (tmp_path / "dist").exists()


def test_a_compile_error_is_quoted(kiln, flags, standin, tmp_path):
    patch = standin.patch(tmp_path / "a.patch", {"aten/Answer.cpp": ("GLOO_ANSWER", "undeclared")})
    run = kiln("build", *flags, "--patch", patch)
    assert run.code == 1
    assert re.search(r"Answer.cpp:3:\d+: error: .undeclared", run.said("compile-failed"))
    assert "Traceback" not in run.said("compile-failed")

    # The log now has both runs, and the earlier error is history.
    patch = standin.patch(tmp_path / "b.patch", {"aten/Answer.cpp": "#include <absent.h>\n"})
    run = kiln("build", *flags, "--patch", patch)
    assert (run.code, run.ids()) == (1, ["dependency-missing"])
    log, line = re.search(r"See (.*), at line (\d+)", run.said("dependency-missing")).groups()
    assert "fatal error: absent.h" in Path(log).read_text().split("\n")[int(line) - 1]


def starved(standin, path, fits):
    """A patch after which the compiler is killed at one file, unless at most `fits` jobs run."""
    option = 'add_compile_options("SHELL:-wrapper sh,${CMAKE_SOURCE_DIR}/starve.sh")'
    script = f'case "$*" in *Answer.cpp*) [ $MAX_JOBS -le {fits} ] || kill -9 $$; esac; exec "$@"'
    cmake = ("add_library(c10 ", f"{option}\nadd_library(c10 ")
    return standin.patch(path, {"starve.sh": script, "CMakeLists.txt": cmake})


def test_a_compile_killed_for_memory_goes_on_with_fewer_jobs(kiln, flags, standin, tmp_path):
    run = kiln("compile", *flags, "--jobs", "2", "--patch", starved(standin, tmp_path / "a", 0))
    assert (run.code, run.ids()) == (1, ["compile-killed"])
    assert "only one job" in run.said("compile-killed")

    run = kiln("compile", *flags, "--jobs", "9", "--patch", starved(standin, tmp_path / "b", 2)).ok
    said = run.said("compile-retried")
    assert re.findall(r"with (\d) jobs, and goes on with (\d)", said) == [("9", "4"), ("4", "2")]
    assert "Killed signal terminated program" in said
    tree = tree_of(kiln, flags)
    assert len(re.findall(r"Building .*DeviceType", (tree / "compile.log").read_text())) == 1
    assert kiln("diagnose", "--log", tree / "compile.log").ids("info") == ["log-clean"]


def test_a_configure_that_left_no_build_files_is_not_trusted(kiln, flags, standin, tmp_path):
    lose = 'if os.path.exists(os.environ["FULL"]):\n    os.remove("build/build.ninja")\n'
    ninja = 'subprocess.check_call(["ninja"'
    flags += ["--patch", standin.patch(tmp_path / "a.patch", {"setup.py": (ninja, lose + ninja)})]
    flags += [f"--env=FULL={tmp_path}/full"]
    (tmp_path / "full").touch()
    assert kiln("compile", *flags).code == 1
    (tmp_path / "full").unlink()
    assert kiln("compile", *flags).code == 0


def test_a_wheel_that_fails_a_check_is_not_delivered(kiln, flags, standin, tmp_path):
    patch = standin.patch(tmp_path / "a.patch", {"aten/Matmul.cpp": ("c[cell] = 0", "c[cell] = 1")})
    run = kiln("build", *flags, "--patch", patch)
    assert (run.code, run.checks["matmul"], run.checks["import"]) == (1, "failed", "passed")
    assert run.body["artifacts"] == []
    assert not (tmp_path / "dist").exists()
    assert Path(run.said("wheel-not-delivered").splitlines()[1]).exists()


def test_a_broken_toolchain_is_refused(kiln, flags):
    assert "--no-such" in kiln("build", *flags, "--env", "CXXFLAGS=--no-such").refused(
        "toolchain-broken"
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_carries_on_after_being_stopped(kiln, own_standin, tmp_path, how):
    started, gate = tmp_path / "started", tmp_path / "gate"
    script = f"""echo $$ > {started}.new; mv {started}.new {started}
        until [ -e {gate} ]; do sleep 0.1; done"""
    pause = "add_custom_target(pause ALL sh ../pause.sh DEPENDS torch_python)\ninstall(FILES"
    changes = {"pause.sh": script, "CMakeLists.txt": ("install(FILES", pause)}
    commit = standins.commit(own_standin.path, changes)
    flags = ["--source", own_standin.url, "--commit", "main", *CPU, "--no-smoke"]
    child = subprocess.Popen([BIN / "torchkiln", "build", *flags])
    while not started.exists():
        assert child.poll() is None
        time.sleep(0.1)
    waiting = psutil.Process(int(started.read_text()))
    if how == signal.SIGKILL:
        # So that it is the next run that ends the compile.
        for each in psutil.Process(child.pid).children():
            if "torchkiln.support.watchdog" in each.cmdline():
                each.kill()
    child.send_signal(how)

    assert child.wait() == (-how if how == signal.SIGKILL else 130)
    assert not (tmp_path / "dist").exists()
    if how != signal.SIGKILL:
        assert not waiting.is_running() or waiting.status() == psutil.STATUS_ZOMBIE
    else:
        waiting.suspend()  # So that it is the next run that ends it, and not the gate.
    tree = tree_of(kiln, flags)
    standins.commit(own_standin.path, {"docs/moved.rst": "The branch has moved.\n"})
    gate.touch()

    run = kiln("build", *flags)
    assert f"g{commit[:7]}" in run.wheel.name
    assert "commit-pinned" in run.ids("warning")
    assert compiled(tree) == []
    assert not waiting.is_running() or waiting.status() == psutil.STATUS_ZOMBIE
    assert commit[:7] not in kiln("plan", *flags).target["version"]


def test_the_nox_session_builds_from_where_the_user_stands(standin, tmp_path):
    standin.patch(tmp_path / "my fix.patch", ANSWER_43)
    argv = [BIN / "nox", "-f", PROJECT / "noxfile.py", "-s", "wheel-3.9-cpu", "--", *standin.flags]
    done = subprocess.run(
        [*argv, "--patch", "my fix.patch"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    (wheel,) = (tmp_path / "dist").iterdir()
    assert f"pip install dist/{wheel.name} 'numpy<2'" in done.stdout
    assert "my fix.patch" in done.stdout
    assert len(done.stderr.splitlines()) < 30


@pytest.mark.needs("nvcc")
def test_a_cuda_build_holds_its_kernels_and_its_runtime(kiln, tmp_path):
    cuda = re.search(r"release (\d+\.\d)", subprocess.getoutput("nvcc --version"))[1]
    standin = standins.generate(
        tmp_path / "upstream", {"11": "1.13.1", "12": "2.6.0"}.get(cuda[:2], "2.11.0")
    )
    flags = [*standin.flags, "--python", "3.11", "--cuda", cuda, "--arch", "7.5 8.0+PTX"]
    nccl = wheelkit.library(tmp_path / "nccl" / "libnccl.so.2.19.3", "int nccl;")
    flags += ["--env", "USE_SYSTEM_NCCL=1", "--env", f"NCCL_LIB_DIR={nccl.parent}"]
    run = kiln("build", *flags, "--env", "USE_CUDNN=0")

    assert run.checks["arch-list"] == run.checks["self-contained"] == "passed", run.stderr
    assert run.checks["library-names"] == "passed"
    assert any(name.startswith("torch/lib/libcudart.so.") for name in wheelkit.names(run.wheel))
    if Path("/dev/nvidiactl").exists():
        assert run.checks["cuda-tensor"] == "passed"
    else:
        assert run.checks["cuda-tensor"] == "skipped"
        strict = kiln("smoke", "--wheel", run.wheel, "--arch", "8.6", "--require-gpu")
        assert (strict.code, strict.checks["cuda-tensor"], strict.checks["arch-list"]) == (
            1,
            "failed",
            "failed",
        )
        assert "lacks sm_86" in strict.said("check-failed")
    from_pip = kiln("build", *flags, "--env", "USE_CUDNN=0", "--cuda-libs", "pip", "--no-smoke")
    assert f"nvidia-nccl-cu{cuda[:2]}==2.19.*;" in wheelkit.text(from_pip.wheel, "METADATA")
    assert "cuDNN" in kiln("build", *flags, "--env", "USE_CUDNN=1").said("feature-off")


def test_a_changed_library_is_bundled_anew(kiln, flags, tmp_path):
    helper = wheelkit.library(tmp_path / "lib" / "libhelper.so.1", 'char *v = "first";')
    flags += ["--no-smoke", "--env", f"LDFLAGS=-Wl,--no-as-needed,-rpath,{helper.parent} {helper}"]
    assert "licence-missing" in kiln("build", *flags).ok.ids("warning")
    standins.write(helper.parent, {"LICENSE": "text"})
    assert "licence-missing" not in kiln("build", *flags).ok.ids("warning")
    wheelkit.library(helper, 'char *v = "second";')
    site = wheelkit.unpack(kiln("build", *flags).wheel, tmp_path / "site")
    assert b"second" in (site / "torch" / "lib" / helper.name).read_bytes()


def test_a_pin_does_not_hold_on_to_a_broken_commit(kiln, own_standin):
    standins.commit(own_standin.path, {"setup.py": ("import json", "raise SystemExit(3)")})
    local, remote = (["--source", source, *CPU] for source in (own_standin.path, own_standin.url))
    assert kiln("compile", *local).code == kiln("compile", *remote).code == 1
    fix = standins.commit(own_standin.path, {"setup.py": ("raise SystemExit(3)", "import json")})
    assert fix[:7] in kiln("plan", *local).target["version"]
    assert f"--commit {fix}" in kiln("plan", *remote).said("commit-pinned")
    assert kiln("build", *remote, "--commit", fix, "--no-smoke").ok
    assert fix[:7] in kiln("plan", *remote).target["version"]
