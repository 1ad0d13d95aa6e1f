"""Which wheels may be published: those that passed validation, under a version that sorts."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version
from pydantic_core import from_json

from torchkiln.formats.content import FormatError
from torchkiln.model.results import Finding, error
from torchkiln.model.versions import build_tag
from torchkiln.packages.wheel import PackageWheel
from torchkiln.support import bounds, files

_VERDICT_SCHEMA = 1


@dataclass(frozen=True)
class Candidate:
    path: Path
    sha256: str
    project: str
    version: Version
    # A build tag tells wheels of one version apart.
    has_build_tag: bool
    variant: str
    metadata: bytes
    # The version of the torch that it was built for, if torchkiln did that.
    torch: Version | None = None

    @property
    def torch_variant(self) -> str:
        """A package for the CPU may be built for a CUDA torch."""
        stated = ((self.torch and self.torch.local) or "").partition(".")[0]
        return stated if re.fullmatch(r"cu\d+", stated) else self.variant


def read_candidate(path: Path) -> Candidate:
    """Call it inside `reading_wheels`."""
    wheel = PackageWheel(path)
    if not (name := wheel.file_name):
        raise FormatError(f"{path.name} is not named as a wheel must be")
    metadata = wheel.text(f"{wheel.dist_info}/METADATA").encode(errors="surrogateescape")
    variant, sha256 = wheel.target.variant, files.sha256(path)
    built_for = wheel.provenance.get("torch")
    torch = Version(built_for["version"]) if built_for else None
    return Candidate(
        path, sha256, name.name, name.version, bool(name.build), variant, metadata, torch
    )


def reasons_to_refuse(wheel: Candidate, report: Path) -> list[Finding]:
    found = []
    if not (wheel.has_build_tag or build_tag(wheel.version.local)):
        found.append(
            error(
                "label-not-numbered",
                f"The label of {wheel.path.name} does not end in a number, so pip could not tell "
                "whether the next wheel is newer.",
                "Take it out of the folder. To release it, build it with a label such as "
                "--label acme.1, which costs no compile.",
            )
        )
    verdict = report / "verdicts" / f"{wheel.sha256}.json"
    if reason := _why_not_passed(wheel, verdict):
        found.append(
            error(
                "wheel-not-validated",
                f"{wheel.path.name} {reason}.",
                "Run validate on it and fix what fails. If its reports went elsewhere, name that "
                "folder with --report.",
                [str(verdict)],
            )
        )
    return found


def _why_not_passed(wheel: Candidate, path: Path) -> str | None:
    if not path.is_file():
        return "has not been validated, or has changed since"
    try:
        verdict = dict(from_json(bounds.RECORD.fitting(path).read_bytes()))
    except (ValueError, TypeError):
        verdict = {}
    if (verdict.get("schema"), verdict.get("sha256")) != (_VERDICT_SCHEMA, wheel.sha256):
        return "has a verdict that is damaged, or from a newer torchkiln"
    # pip believes the tags in the name, so they are part of what was validated.
    if verdict.get("wheel") != wheel.path.name:
        return f"was validated under another name, {verdict.get('wheel')}"
    return None if verdict.get("ok") is True else "failed validation"
