"""The MSVC toolsets of this PC, and the variables that make one work."""

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from torchkiln.model.facts import Toolset
from torchkiln.model.target import numbers
from torchkiln.support import process
from torchkiln.support.errors import refusal

_VSWHERE = "Microsoft Visual Studio/Installer/vswhere.exe"
_SEARCH_PATHS = ("PATH", "INCLUDE", "LIB")
# `set` would print them in the console's code page, which may lack letters of a path.
_SAVE_VARIABLES = "import json, os; json.dump(dict(os.environ), open('variables.json', 'w'))"


def toolsets() -> tuple[Toolset, ...]:
    vswhere = Path(os.environ.get("PROGRAMFILES(X86)", ""), _VSWHERE)
    lines: list[str] = []
    # Without -products, the Build Tools are left out.
    argv = [str(vswhere), "-products", "*", "-prerelease", "-format", "json", "-utf8"]
    if not process.run(argv, on_line=lines.append).ok:
        return ()
    found = [
        Toolset(folder.name, numbers(studio["installationVersion"])[0], home)
        for studio in json.loads("".join(lines))
        for home in [Path(studio["installationPath"])]
        for folder in sorted(home.glob("VC/Tools/MSVC/*"))
        # The name goes into a line for cmd.
        if re.fullmatch(r"[\d.]+", folder.name)
    ]
    # One that was uninstalled leaves its folder behind.
    return tuple(each for each in found if each.compiler.exists())


def activated(toolset: Toolset, env: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """`env` over what vcvarsall sets. In a search path, its folders come first."""
    script = toolset.home / "VC/Auxiliary/Build/vcvarsall.bat"
    # cmd expands a variable once, so nothing in these paths is read as a command.
    paths = {"KILN_VCVARS": str(script), "KILN_PYTHON": sys.executable}
    command = f'"%KILN_VCVARS%" x64 -vcvars_ver={toolset.version}'
    command += f' && "%KILN_PYTHON%" -I -c "{_SAVE_VARIABLES}"'
    start = process.system_env() | paths | {"VSCMD_SKIP_SENDTELEMETRY": "1"}
    outcome = process.run(process.in_shell(command), cwd=scratch, env=start)
    found = json.loads((scratch / "variables.json").read_text()) if outcome.ok else {}
    # After most of its errors it goes on, with another toolset or none.
    if found.get("VCTOOLSVERSION") != toolset.version:
        raise refusal(
            "toolchain-broken",
            f"{script} did not activate MSVC {toolset.version}.",
            "Repair that Visual Studio in its installer, and see that it has a Windows SDK.",
            outcome.tail[-15:],
        )
    joined = {
        name: ";".join(filter(None, [env.get(name), found.get(name)])) for name in _SEARCH_PATHS
    }
    return {name: text for name, text in found.items() if name not in paths} | dict(env) | joined
