"""Gets wheels through pip, since only pip reads the user's pip configuration."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchkiln.catalog import libraries, releases
from torchkiln.formats.content import FormatError
from torchkiln.formats.wheel import Wheel
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.target import Target
from torchkiln.support import events, offline, offline_items, process, store
from torchkiln.support.errors import Refusal, refusal
from torchkiln.support.offline_items import Item

_PROGRESS = re.compile(r"Progress (\d+) of (\d+)")
_NO_SUCH_WHEEL = "No matching distribution"
_TRUNCATED = re.compile(r"incomplete|not enough bytes|DO NOT MATCH THE HASHES|is invalid", re.I)
_RESUMES = 10
_NEWEST_GLIBC = 39
_NEWEST_MACOS = 27


class Downloads:
    """The store of downloaded wheels: each is fetched once, and verified."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has_official(self, release: str, target: Target) -> bool:
        return _is_stored(self._official_folder(release, target))

    def official(self, release: str, target: Target) -> Path:
        return self.official_of("torch", release, target, releases.is_on_pypi(release, target))

    def official_of(self, name: str, release: str, target: Target, is_on_pypi: bool) -> Path:
        labelled = f"{name}==={release}+{target.variant}"
        # With === pip cannot take another variant's wheel for the plain version.
        attempts = [[f"{name}==={release}"]] if is_on_pypi else []
        attempts += [[labelled], [labelled, "--index-url", releases.index(target.variant)]]
        folder = self._official_folder(release, target, name)
        item = offline_items.official_wheel(release, target.name, target.platform, name)
        return self._get(item, folder, attempts, target)

    def has_nvidia(self, requirements: Iterable[Requirement], target: Target) -> bool:
        wanted = _nvidia_among(requirements, target, [""])
        return all(_is_stored(self._wheel_folder(each, target)) for each in wanted)

    def nvidia(self, requirements: Iterable[Requirement], target: Target) -> list[Path]:
        """NVIDIA's wheels among `requirements`, and those that they require in turn."""
        queue = _nvidia_among(requirements, target, [""])
        wheels: dict[str, Path] = {}
        for requirement in queue:
            name = canonicalize_name(requirement.name)
            if name not in wheels:
                wheels[name] = self.wheel(requirement, target)
            queue += [
                needed
                for needed in _nvidia_among(
                    Wheel(wheels[name]).requires, target, requirement.extras
                )
                if canonicalize_name(needed.name) not in wheels
            ]
        return list(wheels.values())

    def wheel(self, requirement: Requirement, target: Target) -> Path:
        """One that is the same for every Python, without those that it requires."""
        pin = f"{canonicalize_name(requirement.name)}{requirement.specifier}"
        item = offline_items.wheel(pin, target.platform)
        return self._get(item, self._wheel_folder(requirement, target), [[pin]], target)

    def _official_folder(self, release: str, target: Target, name: str = "torch") -> Path:
        return self._folder / f"{name}-{release}-{target.name}-{target.platform}"

    def _wheel_folder(self, requirement: Requirement, target: Target) -> Path:
        key = fingerprint(str(requirement.specifier), target.platform)
        return self._folder / f"{canonicalize_name(requirement.name)}-{key}"

    def _get(
        self, item: Item, folder: Path, attempts: Sequence[Sequence[str]], target: Target
    ) -> Path:
        def download() -> store.Stored:
            evidence: list[str] = []
            for args in attempts:
                outcome = _pip_download(args, target, folder)
                if outcome.ok:
                    return store.Stored(_verified_wheel(folder, args[0]))
                evidence += [line for line in outcome.tail if _is_informative(line)][-6:]
                if _NO_SUCH_WHEEL not in outcome.text:
                    break
            raise _unavailable(attempts[0][0], target, evidence)

        return offline.download(item, folder, download)


def _is_stored(folder: Path) -> bool:
    return bool(offline.being_read() or store.find(folder))


def _nvidia_among(
    requirements: Iterable[Requirement], target: Target, extras: Iterable[str]
) -> list[Requirement]:
    environments = [target.markers | {"extra": extra} for extra in ["", *extras]]
    return [
        requirement
        for requirement in requirements
        if libraries.is_nvidia_package(requirement.name)
        and (not requirement.marker or any(map(requirement.marker.evaluate, environments)))
    ]


def _pip_download(args: Sequence[str], target: Target, folder: Path) -> process.Outcome:
    label = args[0].replace("===", "==")
    events.step("download", label)

    def show(line: str) -> None:
        if progress := _PROGRESS.fullmatch(line):
            events.progress(label, int(progress[1]), int(progress[2]), "bytes")

    argv = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
    argv += ["--disable-pip-version-check", "--no-input", "--no-cache-dir", "--progress-bar=raw"]
    argv += [
        f"--resume-retries={_RESUMES}",
        f"--dest={folder}",
        f"--python-version={target.python}",
    ]
    argv += [f"--platform={tag}" for tag in _platform_tags(target)]
    # pip's own temporary files then go with the folder, also after a kill.
    return process.run([*argv, *args], env=os.environ | {"TMPDIR": str(folder)}, on_line=show)


def _platform_tags(target: Target) -> list[str]:
    if target.system == "windows":
        return ["win_amd64"]
    # To a macOS tag, pip adds those of all older systems.
    systems = ["linux", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, _NEWEST_GLIBC + 1))]
    systems = [f"macosx_{_NEWEST_MACOS}_0"] if target.system == "macos" else systems
    return [f"{system}_{target.cpu}" for system in systems]


def _verified_wheel(folder: Path, requirement: str) -> Path:
    path = next(folder.glob("*.whl"))
    # pip has checked the index's hash, but PyTorch's index does not always give one.
    try:
        wheel = Wheel(path)
        for member in wheel.members.values():
            wheel.verify(member)
    except FormatError as problem:
        path.unlink()
        raise _damaged(requirement, [str(problem)]) from None
    return path


def _is_informative(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("Progress", "WARNING: Location"))


def _damaged(requirement: str, evidence: list[str]) -> Refusal:
    return refusal(
        "download-damaged",
        f"The download of {requirement.replace('===', '==')} was cut short or damaged.",
        "Run the command again. If it keeps failing, check your proxy or mirror.",
        evidence,
    )


def _unavailable(requirement: str, target: Target, evidence: list[str]) -> Refusal:
    if any(map(_TRUNCATED.search, evidence)):
        return _damaged(requirement, evidence)
    return refusal(
        "download-failed",
        f"pip could not get {requirement.replace('===', '==')} for {target.name} on "
        f"{target.platform}.",
        "Check the network and your pip configuration. A copy of the official torch wheel can be "
        "given with --base-wheel, and --route compile needs none.",
        evidence,
    )
