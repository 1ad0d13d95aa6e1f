"""Flags, configs, exit codes and the console."""

import os
import pty
import re
import sys
import time
from contextlib import suppress

import pytest
from standin import write

from torchkiln.cli.execute import conclude
from torchkiln.cli.report import short_path
from torchkiln.cli.specs import TASKS
from torchkiln.model.results import Finding

CONFIG = """\
[source]
commit = "v2.0.0"
patches = []
[matrix]
python = ["3.9", "3.10"]
cuda = "cpu"
[build]
env = { USE_OPENCV = "0", USE_FFMPEG = false }
[wheel]
label = "Acme-1"
"""


@pytest.mark.needs("c++")
def test_flags_lie_over_the_config(kiln, tmp_path):
    write(tmp_path, {"configs/acme.toml": CONFIG})
    targets = kiln("plan", "--config", "acme").ok.body["targets"]
    assert [(each["name"], each["version"]) for each in targets] == [
        ("3.9-cpu", "2.0.0+cpu.acme.1"),
        ("3.10-cpu", "2.0.0+cpu.acme.1"),
    ]
    run = kiln(
        "plan",
        "--config",
        "acme",
        "--python",
        "3.8",
        "--env",
        "USE_OPENCV=1",
        "--env",
        "MAX_JOBS=7",
    )
    (target,) = run.ok.body["targets"]
    assert [target["env"][name] for name in ("USE_OPENCV", "USE_FFMPEG", "MAX_JOBS")] == [
        "1",
        "0",
        "7",
    ]


@pytest.mark.parametrize(
    ("old", "new", "id", "words"),
    [
        ("commit =", "comit =", "config-unknown-key", "Did you mean commit"),
        ("patches = []", 'label = "a"', "config-unknown-key", "belongs under [wheel]"),
        ("[wheel]", "[wheels]", "config-unknown-key", "Did you mean wheel"),
        ('"cpu"', "[]", "config-invalid", "the list is empty"),
        ('"Acme-1"', '"a b"', "config-invalid", "[wheel] label"),
        (
            "patches = []",
            'replace-submodules = { a = { uri = "x", url = "x" } }',
            "config-unknown-key",
            "url",
        ),
    ],
)
def test_a_bad_config_says_where_and_why(kiln, tmp_path, old, new, id, words):
    write(tmp_path, {"a.toml": CONFIG.replace(old, new)})
    assert words in kiln("build", "--config", "a.toml").refused(id)


@pytest.mark.parametrize(
    ("flags", "id"),
    [
        (["--label="], "config-invalid"),
        (["--jobs", "many"], "config-invalid"),
        (["--jobs", "0"], "config-invalid"),
        (["--cuda", "eleven"], "config-invalid"),
        (["--arch", "volta!"], "config-invalid"),
        (["--env", "NAME"], "config-invalid"),
        (["--env", "NAME="], "config-invalid"),
        (["--wheel-version", "2.0.0-acme"], "config-invalid"),
        (["--config", "absent"], "config-missing"),
        (["--jobs", "2", "--env", "MAX_JOBS=3"], "env-contradiction"),
        (["--arch", "7.0", "--env", "TORCH_CUDA_ARCH_LIST=8.0"], "env-contradiction"),
        (["--gpu", "V100", "--env", "TORCH_CUDA_ARCH_LIST=8.0"], "env-contradiction"),
        (["--cuda", "cpu", "--env", "USE_CUDA=1"], "env-contradiction"),
        (["--require-gpu", "--no-smoke"], "flags-conflict"),
        (["--out", "/dev/null/dist"], "out-unusable"),
        (["--patch", "~nobody-here/a.patch"], "patch-missing"),
        (["--cuda", "cpu", "--offline", "bundle"], "offline-incomplete"),
        (["--comit", "main"], "usage"),
    ],
)
@pytest.mark.needs("c++")
def test_bad_flags_are_refused(kiln, flags, id):
    for task in ("plan", "build"):
        kiln(task, "--commit", "v2.0.0", *flags).refused(id)


def test_nothing_to_build_is_refused(kiln):
    kiln("build").refused("commit-missing")


def test_progress_is_a_bar_in_a_terminal_and_lines_elsewhere(monkeypatch, capsys):
    from torchkiln import api
    from torchkiln.cli import console

    def compile_for_ten_minutes():
        listener = console.Console()
        for minute in range(11):
            monkeypatch.setattr(console, "monotonic", lambda now=minute * 60: now)
            listener(api.Progress("compile", minute * 10, 300))
        listener.close()

    compile_for_ten_minutes()
    assert capsys.readouterr().err.splitlines()[-1] == "compile: 100/300, about 20 min left"
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patched:
        patched.setattr(sys, "stderr", stderr)
        compile_for_ten_minutes()
    shown = b""
    with suppress(OSError):  # How Linux says that the terminal has closed.
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    os.close(screen)
    assert re.search("━.*100/300, about 20 min left", shown.decode())


def test_a_silent_step_says_that_it_goes_on(monkeypatch, capsys):
    from torchkiln import api
    from torchkiln.cli import console

    monkeypatch.setattr(console, "_SILENT_SECONDS", 0.01)
    listener, said = console.Console(), ""
    listener(api.Step("image", "installing"))
    with listener.breaking_silence():
        for _ in range(1000):
            if "image: still working" in (said := said + capsys.readouterr().err):
                break
            time.sleep(0.01)
    assert "image: still working" in said


def test_a_note_that_holds_for_every_wheel_is_said_only_by_plan(capsys):
    for task, severity, is_said in [
        ("plan", "info", True),
        ("build", "info", False),
        ("build", "warning", True),
    ]:
        finding = Finding("version-pins", severity, "A pin fails.")
        conclude(TASKS[task], {}, lambda console, finding=finding: console(finding))
        assert ("A pin fails." in capsys.readouterr().err) == is_said


def test_a_path_is_shown_from_the_current_folder(tmp_path):
    assert short_path(tmp_path / "dist" / "a.whl") == "dist/a.whl"
    for path in (tmp_path / "-r", tmp_path.parent / "a.whl", tmp_path):
        assert short_path(path) == str(path)
