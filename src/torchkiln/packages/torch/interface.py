"""What of torch gets into the packages that are compiled against it."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchkiln.catalog import graft
from torchkiln.catalog.rows import matches
from torchkiln.model.fingerprint import fingerprint
from torchkiln.packages.wheel import PackageWheel

# A change to these stays inside torch's libraries. Headers and generated code reach a package.
_IMPLEMENTATION = ("*.c", "*.cc", "*.cpp", "*.cu", "*.mm")


def headers_of(torch: PackageWheel) -> str:
    """Their fingerprint."""
    members = sorted(torch.members.items())
    return fingerprint([(n, m.info.CRC) for n, m in members if n.startswith("torch/include/")])


def change_by(patched: Iterable[str], replaced: Iterable[str]) -> str | None:
    """Why binaries for the official torch may not fit one with these files and submodules."""
    for path in patched:
        if graft.judge(path).action == "compile" and not matches(path, _IMPLEMENTATION):
            return f"a patch to torch changes {path}, which may change its binary interface"
    return next((f"torch's submodule {path} is replaced" for path in replaced), None)


def recorded_change(provenance: Mapping[str, Any]) -> str | None:
    patched = [path for patch in provenance.get("patches", []) for path in patch.get("files", [])]
    return change_by(patched, provenance.get("replaced_submodules", ()))
