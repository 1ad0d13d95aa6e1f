"""The command lines that install a published wheel, also over another version."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torchkiln.model.versions import exact_pin
from torchkiln.packages.torch.package import TORCH
from torchkiln.release.publish.candidates import Candidate


@dataclass(frozen=True)
class Install:
    variant: str
    version: str
    pip: str
    uv: str


def install_lines(wheels: Sequence[Candidate], out: Path) -> list[Install]:
    """A torch and its packages share one line, so that no other torch can get in."""
    lines, in_a_set = [], list[Candidate]()
    for wheel in sorted(wheels, key=lambda wheel: wheel.project != TORCH.name):
        if wheel in in_a_set:
            continue
        versions = {TORCH.name: wheel.torch} if wheel.torch else {}
        versions[wheel.project] = wheel.version
        variants = [wheel.torch_variant, wheel.variant]
        if wheel.project == TORCH.name:
            own = [
                w for w in wheels if (w.torch, w.torch_variant) == (wheel.version, wheel.variant)
            ]
            variants += [each.variant for each in own]
            versions |= dict(sorted((each.project, each.version) for each in own))
            in_a_set += own
        indexes = [out / each for each in dict.fromkeys(variants) if (out / each).is_dir()]
        lines.append(_install(wheel, versions, indexes))
    return list(dict.fromkeys(lines))


def _install(wheel: Candidate, versions: Mapping[str, Version], indexes: Sequence[Path]) -> Install:
    pins = [exact_pin(project, version) for project, version in versions.items()]
    # An extra index, since its requirements still come from the user's own.
    words = [word for each in indexes for word in ("--extra-index-url", f"{each.as_uri()}/")] + pins
    pip, uv = ["pip", "install"], ["uv", "pip", "install"]
    if wheel.has_build_tag:
        # What is installed may have the very same version, and would satisfy the pin.
        pip += ["--force-reinstall"]
        uv += ["--reinstall-package", wheel.project]
    return Install(
        wheel.variant, str(wheel.version), shlex.join(pip + words), shlex.join(uv + words)
    )
