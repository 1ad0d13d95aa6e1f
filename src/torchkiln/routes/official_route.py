"""What the routes that keep the official binaries decide alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from torchkiln.catalog import build, jetson, releases
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.arch import Arch, merge
from torchkiln.model.config import Config
from torchkiln.model.facts import BaseWheel, Facts
from torchkiln.model.results import Finding, error
from torchkiln.model.target import Target
from torchkiln.packages.torch.needs import needs_of
from torchkiln.packages.torch.version import base_version
from torchkiln.routes.base import CudaContents, Plan, Route


@dataclass(frozen=True)
class OfficialRoute(Route):
    needs_builder = False
    may_refuse_late = True

    arch: tuple[Arch, ...]
    reasons: dict[str, str]
    # None if the official wheel is downloaded.
    base_wheel: BaseWheel | None

    @classmethod
    def lacks_wheel(cls, config: Config, facts: Facts, target: Target) -> str | None:
        """Why no official wheel is what the target asks for."""
        source = facts.source
        if not source.release:
            return f"{source.ref} is not a release"
        if not source.official and not source.is_taken_for_release:
            return f"the source's commit is not the one that PyTorch released as {source.release}"
        if not facts.base_wheel and not releases.has_official_wheel(source.release, target):
            wheel = f"{source.release} wheel for {target.name} on {target.platform}"
            return f"there is no official {wheel}"
        if facts.machine.l4t and target.has_cuda and jetson.has_own_libraries(target.cuda):
            return "the official CUDA wheels for Arm are for servers, not for a Jetson"
        archs = needs_of(config, facts).asked
        return _changed_binaries(config, source.release, target) or _missing_code(
            source.release, target, archs
        )

    @classmethod
    def choose(cls, config: Config, facts: Facts, target: Target) -> Self:
        archs = cuda_catalog.official_arch(
            base_version(config, facts), target.cuda, target.platform
        )
        why = "those of the official wheel"
        if archs and facts.base_wheel:
            # The catalog knows the official wheel, not this file: claim only what smoke will check.
            cards = needs_of(config, facts).asked
            archs = merge([max(a for a in archs if a.runs_natively_on(card)) for card in cards])
            why = "what the base wheel must have, at least"
        return cls(archs, {"arch": why}, facts.base_wheel)

    @property
    def contents(self) -> object:
        return self.base_wheel and self.base_wheel.identity

    def cuda_contents(self, config: Config, plan: Plan) -> CudaContents:
        version, target = plan.base_version, plan.target
        return CudaContents(
            cuda_catalog.official_arch(version, target.cuda, target.platform),
            cuda_catalog.pinned_libraries(version, target.cuda),
            "Use --route compile --cuda-libs bundle, with an older one.",
        )

    def checks(self, config: Config, plan: Plan, will_build: bool) -> Iterator[Finding]:
        base, release = self.base_wheel, plan.facts.source.release
        if base and (base.release, base.target) != (release, plan.target):
            yield error(
                "base-wheel-mismatch",
                f"{base.path.name} is torch {base.version} for {base.target.name} on "
                f"{base.target.platform}, and the build is {release} for {plan.target.name} on "
                f"{plan.target.platform}.",
                "Give the wheel of that version, Python and variant, or change --commit, --python, "
                "--cuda and --platform to match it.",
            )


def _changed_binaries(config: Config, release: str, target: Target) -> str | None:
    if config.build.env:
        return f"the variable {min(config.build.env)} changes the binaries"
    if config.build.cxx11_abi not in (
        None,
        build.has_cxx11_abi(release, target.cuda, target.platform),
    ):
        return "the official wheel has the other C++ ABI"
    if config.wheel.cuda_libs == "static":
        return "linking CUDA statically changes the binaries"
    if config.source.replace_submodules:
        return f"the submodule {min(config.source.replace_submodules)} is replaced"
    return None


def _missing_code(release: str, target: Target, archs: tuple[Arch, ...]) -> str | None:
    official = cuda_catalog.official_arch(release, target.cuda, target.platform)
    for arch in archs if target.has_cuda else ():
        if arch.ptx or arch.suffix:
            if arch not in official:
                return f"the official wheel has no code for {arch}"
        elif not any(code.runs_natively_on(arch) for code in official):
            return f"the official wheel has no native code for {arch}"
    return None
