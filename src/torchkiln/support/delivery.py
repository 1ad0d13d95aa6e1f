"""Where results go, and after which checks."""

import os
from dataclasses import dataclass
from pathlib import Path

from torchkiln.model.results import Finding, error, warning
from torchkiln.support import events, files
from torchkiln.support.errors import refusal


@dataclass(frozen=True)
class Delivery:
    out: Path
    smoke: bool = True
    require_gpu: bool = False

    def require_possible(self) -> None:
        require_writable(self.out)
        if self.require_gpu and not self.smoke:
            message = "--require-gpu asks for a check that --no-smoke leaves out."
            raise refusal("flags-conflict", message, "Give only one of them.")


def require_writable(out: Path, flag: str = "--out") -> None:
    existing = files.nearest_existing(out)
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        message = f"Nothing can be written to {out}: {existing} is no folder of yours."
        raise refusal("out-unusable", message, f"Name another folder with {flag}.")


def deliver(wheel: Path, out: Path) -> Path:
    if (earlier := out / wheel.name).is_file() and not earlier.samefile(wheel):
        note_replacement(earlier, files.sha256(wheel))
    return files.deliver(wheel, out)


def not_delivered(wheel: Path) -> Finding:
    return error(
        "wheel-not-delivered",
        f"The wheel failed its checks, and stays in the workspace: {wheel}",
        "Fix what failed and build again, or take it as it is with --no-smoke.",
        [str(wheel)],
    )


def unverified(wheel: Path, task: str) -> Finding:
    fix = f"Run {task}, on a machine that it is for."
    return warning("wheel-unverified", f"{wheel.name} was not smoke-tested.", fix)


def note_replacement(path: Path, new_sha256: str) -> None:
    """Call this just before a result is written to `path`."""
    if path.is_file() and (old_sha256 := files.sha256(path)) != new_sha256:
        events.report(
            warning(
                "output-replaced",
                f"{path} is replaced by a file with the same name and other contents.",
                "pip keeps an installed wheel of the same version: pass it --force-reinstall "
                "--no-deps. To keep both next time, give another --label.",
                [f"was sha256 {old_sha256}", f"now sha256 {new_sha256}"],
            )
        )
