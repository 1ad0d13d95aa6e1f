"""publish: all of a folder's wheels go into the index, or none does."""

from dataclasses import dataclass
from pathlib import Path

from torchkiln.model.results import Finding
from torchkiln.packages.wheel import reading_wheels
from torchkiln.release.publish import index
from torchkiln.release.publish.candidates import Candidate, read_candidate, reasons_to_refuse
from torchkiln.release.publish.install import Install, install_lines
from torchkiln.support import bounds, events, files
from torchkiln.support.delivery import require_writable
from torchkiln.support.errors import Refusal, refusal


@dataclass(frozen=True)
class Published:
    path: Path
    sha256: str
    is_new: bool


def publish(folder: Path, report: Path, out: Path) -> tuple[list[Published], list[Install]]:
    require_writable(out)
    wheels, problems = _candidates(folder)
    problems += [finding for wheel in wheels for finding in reasons_to_refuse(wheel, report)]
    if problems:
        raise Refusal(*problems, *_conflicts(wheels, out))
    with files.locked(out / ".torchkiln"):
        if conflicts := _conflicts(wheels, out):
            raise Refusal(*conflicts)
        events.step("publish", f"to {out}")
        published = [
            Published(index.destination_of(wheel, out), wheel.sha256, index.add(wheel, out))
            for wheel in wheels
        ]
        for project in sorted({wheel.path.parent for wheel in published}):
            events.report(*index.write_pages(project))
    return published, install_lines(wheels, out)


def _candidates(folder: Path) -> tuple[list[Candidate], list[Finding]]:
    if not (paths := sorted(folder.glob("*.whl"))):
        message = f"There is no wheel in {folder}."
        raise refusal("wheel-missing", message, "Name the folder that has them with --wheels.")
    bounds.WHEELS.check(len(paths), folder)
    wheels: list[Candidate] = []
    problems: list[Finding] = []
    for path in paths:
        events.step("check", path.name)
        try:
            with reading_wheels():
                wheels.append(read_candidate(path))
        except Refusal as problem:
            problems += problem.findings
    return wheels, problems


def _conflicts(wheels: list[Candidate], out: Path) -> list[Finding]:
    return [finding for wheel in wheels if (finding := index.conflict(wheel, wheels, out))]
