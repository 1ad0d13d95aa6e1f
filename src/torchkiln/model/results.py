"""What a task hands back: findings, checks and artifacts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

Severity = Literal["error", "warning", "info"]
Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Finding:
    """One thing that the user should know. An id may be retired, never reused."""

    id: str
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    target: str | None = None


def finding_of(row: Mapping[str, Any]) -> Finding:
    """One that was stored as JSON."""
    return replace(Finding(**row), evidence=tuple(row["evidence"]))


def error(id: str, message: str, fix: str, evidence: Iterable[str] = ()) -> Finding:
    return Finding(id, "error", message, tuple(evidence), fix)


def warning(id: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    return Finding(id, "warning", message, tuple(evidence), fix)


def info(id: str, message: str, fix: str = "", evidence: Iterable[str] = ()) -> Finding:
    return Finding(id, "info", message, tuple(evidence), fix)


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


@dataclass(frozen=True)
class Check:
    id: str
    status: Status
    reason: str
    target: str | None
    wheel: str


@dataclass(frozen=True)
class Artifact:
    path: Path
    kind: Literal["wheel", "libtorch"]
    target: str
    platform: str
    version: str
    sha256: str
    # The distribution's name.
    package: str = "torch"


@dataclass(frozen=True)
class Hits:
    """What the compiler cache did for one language. `remote` counts among `hits`."""

    hits: int
    remote: int
    misses: int


@dataclass(frozen=True)
class Compile:
    """What one target's build command took in this run."""

    target: str
    seconds: float
    cpp: Hits
    cuda: Hits
    # Compiler runs on the farm's workers. nvcc makes several of each file.
    on_farm: int
