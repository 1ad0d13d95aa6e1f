"""Runs the `sh` blocks of the tutorial and the guides, as written. Give this file to pytest.

It downloads 3 GB. `console` blocks cost hours or need the reader's own files, and are not run.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import isolated, shared_home  # noqa: F401
from standin import GIT_ENV, git, trees, write

from torchkiln.catalog.rows import load

PROJECT = Path(__file__).resolve().parents[2]
PAGES = [PROJECT / "docs" / "tutorial.md", *sorted((PROJECT / "docs" / "guides").iterdir())]
RUNNABLE = {page.stem: text for page in PAGES if "```sh" in (text := page.read_text())}
PATCH = "--- /dev/null\n+++ b/torch/ours.py\n@@ -0,0 +1 @@\n+x = 1\n"
# What each must have printed.
SHOWS = {
    "cxx": "Built target gradient",
    "offline-machine": r"2\.0\.0\+cu117\.k\w+ (True|False)",
    "old-card": "MSVC toolset 14.11",
    "old-commit": r"torch-1\.0\.0a0\+cpu\S+-cp37-",
    "team": r"pip install .* torch==2\.0\.0\+cu117\.acme\.1",
    "tutorial": r"tensor\(\[0\.333333]\)",
}


@pytest.mark.usefixtures("shared_home")
@pytest.mark.parametrize("name", RUNNABLE)
def test_a_guide(name, tmp_path, monkeypatch):
    write(folder := tmp_path / "user", {"my.patch": PATCH})
    shutil.copytree(PROJECT / "tests" / "real" / "libtorch", folder / "app")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("TORCHKILN_BUILDERS")
    for variable, value in GIT_ENV.items():
        monkeypatch.setenv(variable, value)
    if name == "old-commit":
        old = trees.of_2018(tmp_path / "upstream")
        git(old.path, "tag", "8619230")
        # git takes PyTorch's site for the stand-in's folder.
        site, repository = load("releases")["upstream"].rsplit("/", 1)
        (old.root / repository).symlink_to(old.path)
        write(tmp_path, {"git": f'[url "{old.root.as_uri()}"]\ninsteadOf = {site}\n'})
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "git"))
    said, page = "", RUNNABLE[name]
    for kind, text in re.findall(r"```(sh|toml)\n(.*?)```", page, re.DOTALL):
        if kind == "toml":
            # One that does not start with its file's name is only an illustration.
            if text.startswith("# "):
                write(folder, {text.split()[1]: text})
            continue
        done = subprocess.run(
            ["bash", "-exc", f"exec 2>&1\n{text}"], cwd=folder, capture_output=True, check=False
        )
        print(done.stdout.decode())
        assert done.returncode == 0
        said += done.stdout.decode()
    assert re.search(SHOWS[name], said)
