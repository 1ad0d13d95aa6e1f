"""torchkiln itself under Wine: a Windows Python from conda-forge, and Windows wheels."""

import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from torchkiln.builders import conda_forge
from torchkiln.model.workspace import Workspace

PROJECT = Path(__file__).resolve().parent.parent
MINGW = "x86_64-w64-mingw32-gcc"
# Wine 8 lacks this DLL of Windows 10, and everything that is written in Rust imports it.
_RANDOM = """
unsigned char __stdcall SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) {
    return SystemFunction036(to, size);
}
"""


def seen(path):
    """A path of this machine, as Windows programs spell it."""
    return "Z:" + str(path).replace("/", "\\")


@dataclass(frozen=True)
class Wine:
    root: Path

    @property
    def drive(self):
        return self.root / "prefix" / "drive_c"

    @property
    def env(self):
        inherited = {name: text for name, text in os.environ.items() if name != "DISPLAY"}
        return inherited | {
            "WINEPREFIX": str(self.root / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "WINEPATH": "C:\\python\\Library\\bin",
            "PYTHONPATH": seen(PROJECT / "src"),
            "PYTHONPYCACHEPREFIX": "C:\\pycache",
            "TORCHKILN_HOME": "C:\\kiln",
        }

    def start(self, *args, env=None, **options):
        argv = ["wine", "C:\\python\\python.exe", *map(str, args)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, env=self.env | (env or {}), **pipes, **options)

    def python(self, *args, **options):
        with self.start(*args, **options) as child:
            out, errors = (text.decode("utf-8", "replace") for text in child.communicate())
        return subprocess.CompletedProcess(args, child.returncode, out, errors)

    def stop(self):
        """Ends the programs of this prefix alone."""
        subprocess.run(["wineserver", "-k"], env=self.env, check=False)


def set_up(root):
    wine = Wine(root)
    if (root / "ready").exists():
        return wine
    root.mkdir(parents=True, exist_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wine", "wineboot", "--init"], env=wine.env, check=True, **quiet)
    shim = wine.drive / "windows" / "system32" / "bcryptprimitives.dll"
    if not shim.exists():
        argv = [MINGW, "-shared", "-xc", "-", "-o", shim, "-ladvapi32"]
        subprocess.run(argv, input=_RANDOM.encode(), check=True)
    version = "{}.{}".format(*sys.version_info)
    specs = [f"python {version}.*"]
    conda_forge.install(specs, wine.drive / "python", Workspace(root), subdir="win-64")
    site = wine.drive / "python" / "Lib" / "site-packages"
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    argv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", f"--target={site}"]
    argv += ["--python-platform=windows", f"--python-version={version}", "--only-binary=:all:"]
    subprocess.run([*argv, "--system-certs", *project["dependencies"]], check=True)
    (site / "torchkiln-0.dist-info").mkdir()
    about = f"Name: torchkiln\nVersion: {metadata.version('torchkiln')}\n"
    (site / "torchkiln-0.dist-info" / "METADATA").write_text(about)
    (root / "ready").touch()
    return wine
