"""Finds the commit, reads the patches and looks at the machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from re import fullmatch

from packaging.version import Version

from torchkiln.builders import machine
from torchkiln.catalog import releases
from torchkiln.model.config import Config
from torchkiln.model.facts import BaseWheel, Facts, Patch, Source
from torchkiln.model.results import Finding, warning
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import reading_wheels
from torchkiln.routes.table import ROUTES
from torchkiln.source import tree
from torchkiln.source.git import carried, origin, snapshot
from torchkiln.source.git.mirror import HEAD, Mirror
from torchkiln.source.git.repository import Repository
from torchkiln.source.patches.pick_lookup import Change, look_up
from torchkiln.source.patches.picks import with_picks
from torchkiln.source.patches.read import read_patches
from torchkiln.support import events, files, offline
from torchkiln.support.errors import Refusal, refusal
from torchkiln.workspace import pins
from torchkiln.workspace.disk import disk


def resolve(config: Config, workspace: Workspace, must_clone: bool) -> Facts:
    settings = config.source
    if not settings.commit and not settings.url:
        raise refusal(
            "commit-missing",
            "Nothing says what to build.",
            "Pass --commit, as in --commit v2.0.0, or --source, or a --config that has one.",
        )
    folder = offline.being_read()
    # Offline, a plan must be the very one that the build will follow.
    is_carried = folder and folder.find(carried.item_of(releases.upstream(), settings.commit or ""))
    needs_clone = must_clone or settings.url or settings.picks or is_carried
    release = None if needs_clone else releases.release_at(settings.commit or "")
    # What is quick to refuse comes before a clone that may take minutes.
    base_wheel = _base_wheel(config.build.base_wheel)
    patches = _patches(config, workspace, releases.top_level())
    source = _from_catalog(config, release) if release else _from_clone(config, workspace)
    route = ROUTES.get(config.build.route)
    if route and route.checks_release and snapshot.holds(source.mirror):
        source = _taken_for_release(config, source, base_wheel)
    if source.mirror and patches:
        top_level = tree.top_level(Repository(source.mirror), source.commit)
        patches = _patches(config, workspace, top_level)
    if settings.picks:
        patches = with_picks(
            patches, _changes(settings.picks, source, workspace), source, workspace
        )
    replacements = sorted(settings.replace_submodules.items())
    return Facts(
        source=source,
        patches=patches,
        substitutes=tuple(origin.substitute(p, to, workspace) for p, to in replacements),
        base_wheel=base_wheel,
        machine=machine.survey(config.build.cuda_home, config.build.env),
        workspace=workspace,
        disk=disk(workspace),
    )


def for_settings(config: Config, facts: Facts) -> Facts:
    """For a part of the matrix whose [build] is its own."""
    found = machine.survey(config.build.cuda_home, config.build.env)
    return replace(facts, base_wheel=_base_wheel(config.build.base_wheel), machine=found)


def _taken_for_release(config: Config, source: Source, base_wheel: BaseWheel | None) -> Source:
    """Its version.txt says 1.13.0a0 also where the release is 1.13.1."""
    stated = base_wheel.version if base_wheel else config.wheel.version or source.tree.version
    return replace(source, release=Version(stated).base_version, is_taken_for_release=True)


def _from_catalog(config: Config, release: str) -> Source:
    facts = tree.tree_of_release(release)
    commit = releases.commits()[release]
    return Source(
        releases.upstream(), config.source.commit or HEAD, commit, facts, release, True, None
    )


def _from_clone(config: Config, workspace: Workspace) -> Source:
    url, ref = config.source.url or releases.upstream(), config.source.commit or HEAD
    found = origin.fetch(url, ref, workspace, config.source.dirty)
    pinned = pins.pinned(config, workspace, found.commit)
    if (
        pinned != found.commit
        and not config.source.dirty
        and not offline.being_filled()
        and origin.has_history(url)
        and Repository(found.repository).find(f"{pinned}^0")
    ):
        events.report(
            warning(
                "commit-pinned",
                f"{ref} has moved on, but an unfinished build of it continues at {pinned[:12]}.",
                f"To build the new commit instead, pass --commit {found.commit}.",
            )
        )
        found = replace(found, commit=pinned)
    git = Repository(found.repository)
    tags = git("tag", "--points-at", found.commit).split()
    tagged = [tag[1:] for tag in tags if fullmatch(r"v\d+\.\d+\.\d+", tag)]
    known = releases.release_at(found.commit)
    release = ref[1:] if ref[1:] in tagged else known or next(iter(tagged), None)
    # Upstream's own tags override the catalog; anyone else's prove nothing.
    is_official = bool(release) and (release == known or url == releases.upstream())
    facts = tree.read_tree(git, found.commit)
    return Source(url, ref, found.commit, facts, release, is_official, found.repository)


def _patches(config: Config, workspace: Workspace, top_level: list[str]) -> tuple[Patch, ...]:
    if not config.source.patches:
        return ()
    with files.scratch(workspace.scratch) as scratch:
        return read_patches(config.source.patches, Repository(scratch).prepare(), top_level)


def _changes(picks: Sequence[str], source: Source, workspace: Workspace) -> list[Change]:
    urls = dict.fromkeys(filter(origin.has_history, [source.url, releases.upstream()]))
    mirrors = [Mirror(workspace.mirrors, url) for url in urls]
    changes: list[Change] = []
    problems: list[Finding] = []
    for pick in picks:
        try:
            changes.append(look_up(pick, mirrors))
        except Refusal as problem:
            problems += problem.findings
    if problems:
        raise Refusal(*problems)
    return changes


def _base_wheel(path: Path | None) -> BaseWheel | None:
    if not path:
        return None
    with reading_wheels():
        wheel = TorchWheel(path)
        if wheel.provenance.get("route"):
            raise refusal(
                "base-wheel-mismatch",
                f"{path.name} was built by torchkiln, and is not the official wheel.",
                "Give the official wheel as the base, and all the patches at once.",
            )
        return BaseWheel(path, str(wheel.version), wheel.target, wheel.identity)
