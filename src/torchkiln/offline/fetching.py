"""Fills an offline folder, and tells whether one will serve a build."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchkiln.builders import wheelhouse
from torchkiln.builders.wheelhouse import Supply
from torchkiln.model.config import AUTO, Config
from torchkiln.model.facts import Machine
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import minor, numbers
from torchkiln.model.workspace import Workspace
from torchkiln.offline.own_wheel import own_wheel
from torchkiln.offline.supplies import TargetSupplies
from torchkiln.packages.wheel import reading_wheels
from torchkiln.routes.base import Plan
from torchkiln.source.git import carried
from torchkiln.support import events, files, offline, offline_items
from torchkiln.support.errors import Refusal


@dataclass(frozen=True)
class _Empty(Workspace):
    """A workspace with nothing installed, which shares the user's cache of conda-forge."""

    users: Workspace

    @property
    def conda_cache(self) -> Path:
        return self.users.conda_cache


@reading_wheels()
def fill(folder: offline.Folder, plans: Sequence[Plan], more: Sequence[Supply] = ()) -> None:
    workspace, machine = plans[0].facts.workspace, plans[0].facts.machine
    if mismatch := _other_platform(folder, machine):
        raise Refusal(mismatch)
    manifest = folder.manifest
    manifest.platform = machine.platform
    manifest.glibc = max(manifest.glibc, machine.glibc, key=numbers)
    with files.scratch(workspace.scratch) as scratch:
        empty = _Empty(scratch, workspace)
        for plan in plans:
            supplies = TargetSupplies(folder, plan)
            with events.concerning(plan.target.name):
                supplies.get_source()
                _gather(folder, [*supplies.to_build(), *supplies.to_smoke()], empty)
                supplies.gather_smoke_image(empty)
            if (build := _build_of(plan)) not in manifest.builds:
                manifest.builds.append(build)
        _gather(folder, more, empty)
        _gather_torchkiln(folder, empty)
    folder.save()
    # What another build's fetch left may be damaged too.
    folder.require_intact()


def _gather(folder: offline.Folder, supplies: Sequence[Supply], empty: Workspace) -> None:
    for supply in supplies:
        supply.gather(empty)
        folder.record(supply.item, folder.find(supply.item) or offline.Entry())


def as_fetched(config: Config, folder: offline.Folder) -> Config:
    """`auto` takes the builder that the folder has, whichever others this machine offers."""
    builders = {build.builder for build in folder.manifest.builds if build.builder}
    if config.build.builder != AUTO or config.build.image or len(builders) != 1:
        return config
    return config.changed("build", builder=builders.pop())


@reading_wheels()
def check_folder(folder: offline.Folder, plans: Sequence[Plan], will_smoke: bool) -> list[Finding]:
    """All that it lacks is named at once."""
    machine = plans[0].facts.machine
    if mismatch := _other_platform(folder, machine):
        return [mismatch]
    lacking: list[str] = []
    findings: list[Finding] = []
    for plan in plans:
        supplies = TargetSupplies(folder, plan)
        wanted = list(supplies.to_build())
        try:
            supplies.get_source()
        except Refusal as problem:
            for finding in problem.findings:
                if finding.id == "offline-incomplete":
                    lacking += finding.evidence
                else:
                    findings.append(finding)
        else:
            if will_smoke:
                wanted += supplies.to_smoke()
        lacking += [each.item.description for each in wanted if not folder.find(each.item)]
    if lacking:
        findings.insert(0, folder.lacks(lacking))
    return [*findings, *_newer_glibc(folder, machine)]


def _newer_glibc(folder: offline.Folder, machine: Machine) -> Iterator[Finding]:
    if numbers(machine.glibc) < numbers(folder.manifest.glibc):
        yield warning(
            "offline-other-system",
            f"The offline folder was fetched on a system with glibc {folder.manifest.glibc}, and "
            f"this one has {machine.glibc}: some of its packages may not run here.",
            "If one does not, fetch on a system like this one, or in a container of it.",
        )


def _other_platform(folder: offline.Folder, machine: Machine) -> Finding | None:
    theirs, ours = folder.manifest.platform, machine.platform
    if theirs in ("", ours):
        return None
    message = f"The offline folder {folder.root} was fetched on {theirs}, and this is {ours}."
    fix = "Fetch into a new folder, on the platform that is to build."
    return error("offline-other-system", message, fix)


def _build_of(plan: Plan) -> offline.Build:
    return offline.Build(
        source=carried.source_name(plan.facts.source.url),
        ref=plan.facts.source.ref,
        target=plan.target.name,
        route=plan.route.name,
        builder=plan.route.tooling.builder,
    )


def _gather_torchkiln(folder: offline.Folder, empty: Workspace) -> None:
    item = offline_items.torchkiln(minor(sys.version))
    wheel = own_wheel(empty.root)
    is_current = folder.manifest.sha256.get(f"torchkiln/{wheel.name}") == files.sha256(wheel)
    if not (is_current and folder.find(item)):
        python = Path(sys.executable)
        wheelhouse.gather(
            folder, item, lambda wheels: wheelhouse.run_pip(python, [wheel], wheels), "torchkiln"
        )
