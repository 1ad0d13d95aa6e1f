"""Finds a package's source: the commit that goes with torch, or the one that was named."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from packaging.version import Version

from torchkiln.catalog import packages as catalog
from torchkiln.catalog import releases
from torchkiln.extend.base import Base
from torchkiln.extend.project import Project, read_project
from torchkiln.model.config import PackageConfig
from torchkiln.model.facts import Facts, Patch, Source, Tree
from torchkiln.model.results import Finding
from torchkiln.model.target import numbers
from torchkiln.packages.package import Companion, Package
from torchkiln.packages.table import COMPANIONS, package_for
from torchkiln.source import tree
from torchkiln.source.assemble import Until, assemble
from torchkiln.source.git import carried, origin, snapshot
from torchkiln.source.git.mirror import HEAD, Mirror
from torchkiln.source.git.repository import Repository
from torchkiln.source.patches.read import read_patches
from torchkiln.support import files
from torchkiln.support.errors import KilnError, refusal

_RELEASE_TAG = re.compile(r"v?(\d+\.\d+\.\d+)")
# A Source has one, which says nothing here: a package's is its Project.
_NO_TREE = Tree("0", has_setup_command=True, can_use_mkl=False)
_FLAG_OF_TORCH = re.compile(r"--(commit|source|patch|dirty|wheel-version)\b|-submodules")


@dataclass(frozen=True)
class Origin:
    asked: PackageConfig
    package: Package
    # With the package's source and patches in place of torch's. The commit is empty until it is
    # cloned.
    facts: Facts
    project: Project
    # Why it is this commit.
    reason: str

    @property
    def version(self) -> str | None:
        """None if only its build will tell."""
        if self.package.companion:
            return self.facts.source.release or self.project.version
        return None

    @property
    def is_pure(self) -> bool:
        """Whether it is known to have no compiled code."""
        companion, version = self.package.companion, self.version
        return bool(companion and version and numbers(version) < numbers(companion.compiled_from))

    @property
    def has_kernels(self) -> bool:
        if (companion := self.package.companion) and self.version:
            return numbers(self.version) >= numbers(companion.gpu_code_from)
        return self.project.has_kernels


def name_of(asked: PackageConfig) -> str:
    """Until its source has been read."""
    last = re.split(r"[/\\:]", carried.source_name(asked.url or ""))[-1]
    return asked.name or re.sub(r"(\.tar)?\.(tar|t?[gbx]z2?|zip)$", "", last)


@contextmanager
def about(name: str) -> Iterator[None]:
    """The code for sources and patches speaks of torch's."""
    try:
        yield
    except KilnError as problem:
        raise type(problem)(*(naming(name, each) for each in problem.findings)) from None


def naming(name: str, finding: Finding) -> Finding:
    fix = finding.fix
    if finding.id == "source-dirty":
        fix = "Commit them, or give a copy of the folder without its .git."
    elif _FLAG_OF_TORCH.search(fix) and not finding.id.startswith("package-"):
        fix += " For a package, set `url`, `commit` or `patches` under [[packages]] instead."
    message = finding.message if name in finding.message.split() else f"{name}: {finding.message}"
    return replace(finding, message=message, fix=fix)


def find_origin(asked: PackageConfig, base: Base, must_clone: bool) -> Origin:
    """A release of torchvision or torchaudio is cloned only if that is asked for."""
    workspace = base.facts.workspace
    if asked.url:
        url, ref, date, reason = asked.url, asked.commit or HEAD, None, "as asked"
    else:
        assert asked.name
        companion = COMPANIONS[asked.name]
        url, (ref, date, reason) = companion.upstream, _ref_for(asked, companion, base)
        if (tag := _RELEASE_TAG.fullmatch(ref)) and not (date or must_clone):
            source = Source(url, ref, "", _NO_TREE, tag[1], True, None)
            facts = _with(base, source, _patches(asked, base, list(companion.top_level)))
            return Origin(asked, package_for(asked.name), facts, Project(), reason)
    found = _as_of(date, url, ref, base) if date else origin.fetch(url, ref, workspace)
    git = Repository(found.repository)
    tags = filter(
        None, map(_RELEASE_TAG.fullmatch, git("tag", "--points-at", found.commit).split())
    )
    release = next((tag[1] for tag in sorted(tags, key=lambda tag: tag[0] != ref)), None)
    is_official = bool(release) and not asked.url
    ref = found.commit[:12] if date and not release else ref
    source = Source(url, ref, found.commit, _NO_TREE, release, is_official, found.repository)
    facts = _with(base, source, _patches(asked, base, tree.top_level(git, found.commit)))
    # A patch may bring the build file, or change the version.
    patched = assemble(facts, (), Until.PATCH)
    project = read_project(Repository(workspace.assembly), patched)
    package = _package(asked, project)
    if snapshot.holds(found.repository) and _is_paired(package, project, base):
        release = catalog.release_for(package.name, base.base_version)
        facts = replace(facts, source=replace(source, release=release))
    return Origin(asked, package, facts, project, reason)


def _ref_for(asked: PackageConfig, companion: Companion, base: Base) -> tuple[str, str | None, str]:
    """The ref; a date, if its history is to be followed back to that; and the reason."""
    name, torch = asked.name or "", base.base_version
    if asked.commit:
        return asked.commit, None, "as asked"
    paired = catalog.release_for(name, torch)
    is_pure = paired and numbers(paired) < numbers(companion.compiled_from)
    if paired and (base.release or is_pure):
        return f"v{paired}", None, f"the release that goes with torch {torch}"
    if base.date and (paired or releases.is_newer_than_catalog(torch)):
        # A release's history holds the main branch of the months before it. Starting there, a
        # recent commit on an old torch does not get a package that is years too new.
        start = f"v{paired}" if paired else HEAD
        return start, base.date, f"its last commit up to torch's, of {base.date[:10]}"
    if paired:
        return f"v{paired}", None, f"the last release for torch {torch}, whose date is not known"
    known = list(catalog.pairs(name))
    raise refusal(
        "package-incompatible",
        f"The catalog has no {name} for torch {torch}: it has those for {known[0]} to {known[-1]}.",
        "Name one as `commit` under [[packages]], or leave the package out.",
    )


def _as_of(date: str, url: str, ref: str, base: Base) -> origin.Origin:
    mirrors = base.facts.workspace.mirrors

    def look_up() -> carried.BundledCommit:
        mirror = Mirror(mirrors, url)
        last = mirror.git(
            "rev-list", "-1", "--first-parent", f"--before={date}", mirror.resolve(ref)
        )
        if not last:
            message = f"{url} has no commit as old as torch's, of {date[:10]}."
            raise refusal(
                "package-incompatible", message, "Name one as `commit` under [[packages]]."
            )
        return carried.BundledCommit(mirror.path, (last,))

    held = carried.carry(carried.item_of(url, f"{ref} as of {date}"), mirrors, look_up)
    return origin.Origin(held.repository, *held.commits)


def _with(base: Base, source: Source, patches: tuple[Patch, ...]) -> Facts:
    return replace(base.facts, source=source, patches=patches, substitutes=())


def _patches(asked: PackageConfig, base: Base, top_level: list[str]) -> tuple[Patch, ...]:
    if not asked.patches:
        return ()
    with files.scratch(base.facts.workspace.scratch) as scratch:
        return read_patches(asked.patches, Repository(scratch).prepare(), top_level)


def _package(asked: PackageConfig, project: Project) -> Package:
    name = project.name or name_of(asked)
    if name == "torch":
        raise refusal("package-unbuildable", "This is torch itself.", "Give it as --source.")
    if asked.name and asked.name != name and (project.name or asked.name in COMPANIONS):
        message = f"The source is that of {project.name or 'another package'}."
        raise refusal("package-unbuildable", message, "Correct its `name` or its `url`.")
    return package_for(asked.name or name)


def _is_paired(package: Package, project: Project, base: Base) -> bool:
    """The archive of a release has a version.txt such as 0.14.1a0, and no tag to say more."""
    paired = catalog.release_for(package.name, base.base_version)
    return bool(
        base.release and project.version and Version(project.version).base_version == paired
    )
