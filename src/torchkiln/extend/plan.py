"""Decides how each package is made for each torch, and finds what would doom that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from torchkiln.catalog import cuda, graft
from torchkiln.catalog import packages as catalog
from torchkiln.extend.base import Base
from torchkiln.extend.origin import Origin, about, find_origin, name_of, naming
from torchkiln.extend.tools import Tools, choose_tools
from torchkiln.model.arch import Arch, spell, unserved
from torchkiln.model.config import PackageConfig
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, minor
from torchkiln.model.values import is_on
from torchkiln.model.versions import default_label, labelled
from torchkiln.packages.wheel import is_torch
from torchkiln.routes.table import FROM_SOURCE
from torchkiln.support import offline
from torchkiln.support.errors import Refusal

OFFICIAL = "official"
_SHORT_HASH = 7


@dataclass(frozen=True)
class PackagePlan:
    base: Base
    origin: Origin
    # None if the official wheel is taken.
    tools: Tools | None
    reason: str
    # Whether a wheel without GPU code is a failure.
    has_kernels: bool

    @property
    def name(self) -> str:
        return self.origin.package.name

    @property
    def route(self) -> str:
        return FROM_SOURCE.name if self.tools else OFFICIAL

    @property
    def arch(self) -> tuple[Arch, ...]:
        """What it must have code for."""
        if not self.has_kernels:
            return ()
        return self.tools.route.arch if self.tools else self.base.cards

    @property
    def version(self) -> str | None:
        """None if only its build will tell."""
        return self.origin.version and self.version_of(self.origin.version)

    def version_of(self, public: str) -> str:
        facts, base = self.origin.facts, self.base
        source = facts.source
        contents = [
            source.release if source.official else source.commit,
            [(patch.sha256, patch.options) for patch in facts.patches],
            base.version,
            base.packing.key,
            self.tools and self.tools.route.contents,
        ]
        label = base.config.wheel.label or default_label(contents)
        if self.origin.package.companion and not source.release:
            label = f"g{source.commit[:_SHORT_HASH]}.{label}"
        return labelled(public, base.target.variant, label)


@dataclass(frozen=True)
class Planned:
    plans: tuple[PackagePlan, ...]
    findings: tuple[Finding, ...]


def plan_packages(bases: Sequence[Base], will_build: bool) -> Planned:
    """The bases are one torch for several targets. Every problem is reported."""
    plans: list[PackagePlan] = []
    findings: list[Finding] = []
    for asked in bases[0].config.packages:
        try:
            with about(name_of(asked)):
                own = _plans_of(asked, bases, will_build)
        except Refusal as problem:
            findings += problem.findings
            continue
        name = own[0].name
        if any(plan.name == name for plan in plans):
            findings.append(error("config-invalid", f"{name} is asked for twice.", "Keep one."))
            continue
        plans += own
        findings += dict.fromkeys(f for plan in own for f in _mismatches(plan.origin, plan.base))
        for plan in own:
            found = _checks(plan, will_build)
            findings += [replace(naming(name, f), target=plan.base.target.name) for f in found]
    return Planned(tuple(plans), tuple(findings))


def _plans_of(asked: PackageConfig, bases: Sequence[Base], will_build: bool) -> list[PackagePlan]:
    origin = find_origin(asked, bases[0], must_clone=False)
    is_compiled = any(_obstacle(origin, base) for base in bases)
    # Offline, a plan must be the very one that the build will follow.
    if is_compiled and not origin.facts.source.mirror and (will_build or offline.being_read()):
        origin = find_origin(asked, bases[0], must_clone=True)
    return [_decide(origin, base) for base in bases]


def _decide(origin: Origin, base: Base) -> PackagePlan:
    wants_gpu = base.target.has_cuda and _is_forced(origin, base)
    obstacle = _obstacle(origin, base)
    tools = choose_tools(origin, base, wants_gpu) if obstacle else None
    reason = "it has no compiled code" if origin.is_pure else "torch has the official interface"
    return PackagePlan(base, origin, tools, obstacle or reason, wants_gpu and origin.has_kernels)


def _is_forced(origin: Origin, base: Base) -> bool:
    return is_on((base.config.build.env | origin.asked.env).get("FORCE_CUDA", "1"))


def _obstacle(origin: Origin, base: Base) -> str | None:
    """Why the official wheel will not do. When in doubt, it does not."""
    source, target, name = origin.facts.source, base.target, origin.package.name
    if origin.asked.url:
        return "its source was given"
    if not source.release:
        return f"{source.ref} is not a release"
    for path in (path for patch in origin.facts.patches for path in patch.paths):
        if (verdict := graft.judge(path)).action == "compile":
            return f"{path} {verdict.why}"
    if origin.is_pure:
        return None
    if base.config.build.route == FROM_SOURCE.name:
        return "a compile was asked for"
    if env := base.config.build.env | origin.asked.env:
        return f"the variable {min(env)} changes the binaries"
    if base.differs or not base.release:
        return base.differs or "torch is not one of PyTorch's releases"
    if source.release != catalog.pairs(name).get(base.release):
        return f"the official {source.release} is not for torch {base.release}"
    if not catalog.have_official_wheels(base.release, target):
        return f"there is no official wheel for {target.name} on {target.platform}"
    if base.facts.machine.l4t and target.has_cuda:
        return "the official CUDA wheels for Arm are for servers, not for a Jetson"
    official = cuda.official_arch(base.release, target.cuda, target.platform)
    lacking = unserved(base.cards, [code for arch in official for code in arch.codes])
    if lacking and origin.has_kernels:
        return f"the official wheel has no code for {spell(lacking)}"
    return None


def _mismatches(origin: Origin, base: Base) -> Iterator[Finding]:
    name, own, torch = origin.package.name, origin.version, base.base_version
    markers = base.target.markers | {"extra": ""}
    stated = [
        each
        for each in map(Requirement, origin.project.requires)
        if is_torch(each) and (not each.marker or each.marker.evaluate(markers))
    ]
    # Any, since setup.py may choose between them.
    if stated and not any(admits(each, torch) for each in stated):
        yield error(
            "package-incompatible",
            f"{name} requires {stated[0]}, and this is torch {torch}.",
            "Name another `commit` of it under [[packages]], or lift that limit with a patch.",
        )
    paired = catalog.release_for(name, torch)
    if not (own and paired and (origin.asked.url or origin.asked.commit)):
        return
    # The version of a commit is that of the next release, and its code may be nearer to the last.
    fitting = [paired] if base.release else [paired, catalog.release_before(name, torch) or paired]
    if minor(own) not in map(minor, fitting):
        is_certain = base.release or origin.facts.source.release
        yield (error if is_certain else warning)(
            "package-incompatible",
            f"{name} {own} does not go with torch {torch}, whose own is {paired}.",
            f'Leave out its `url` and `commit`, or set commit = "v{paired}" under [[packages]].',
        )


def admits(requirement: Requirement, torch: str) -> bool:
    """A commit counts as the release that it leads to."""
    versions = torch, Version(torch).base_version
    return any(requirement.specifier.contains(each, prereleases=True) for each in versions)


def _checks(plan: PackagePlan, will_build: bool) -> Iterator[Finding]:
    base, companion = plan.base, plan.origin.package.companion
    if not plan.tools:
        return
    yield from plan.tools.checks(will_build)
    if companion and companion.uses_cmake and base.target.cuda == CPU != base.torch_cuda:
        yield error(
            "package-incompatible",
            f"{plan.name} is built with CMake, and a CUDA torch then demands its toolkit.",
            'Leave out --cuda cpu. To leave out the GPU code, set FORCE_CUDA = "0" in its `env`.',
        )
    if base.target.has_cuda and not plan.has_kernels and not plan.origin.is_pure:
        is_asked = not _is_forced(plan.origin, base)
        why = "FORCE_CUDA is off" if is_asked else "its source has no .cu file"
        yield warning(
            "package-without-gpu-code",
            f"{plan.name} will have no GPU code, though the target is {base.target.name}: {why}.",
            "If it should have some, check its `url`, `commit` and `env`.",
        )
