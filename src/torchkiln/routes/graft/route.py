"""What the graft route decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.arch import Arch, merge
from torchkiln.model.config import Config
from torchkiln.model.facts import BaseWheel, Facts
from torchkiln.model.results import Finding, error
from torchkiln.model.target import Target
from torchkiln.packages.torch.needs import needs_of
from torchkiln.packages.torch.version import base_version
from torchkiln.routes.base import CudaContents, Plan, Route
from torchkiln.routes.graft import obstacles

if TYPE_CHECKING:
    from torchkiln.routes.work import Supplies, Work
    from torchkiln.support.offline import Folder


@dataclass(frozen=True)
class GraftRoute(Route):
    name = "graft"
    needs_clone = False
    needs_builder = False
    may_refuse_late = True
    default_reason = "the patches change only Python files that ship, tests and docs"
    summary_note = "nothing was compiled; --route compile does (in nox: -- --route compile)"
    refusal_id = "graft-impossible"

    arch: tuple[Arch, ...]
    reasons: dict[str, str]
    # None if the official wheel is downloaded.
    base_wheel: BaseWheel | None

    @classmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        return obstacles.obstacle(config, facts, target, needs_of(config, facts).asked)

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

    def try_patches(self, plan: Plan) -> tuple[Finding, ...]:
        from torchkiln.routes.graft.early import try_patches

        return try_patches(plan)

    def start(self, plan: Plan, will_smoke: bool) -> "Work":
        from torchkiln.routes.graft.work import GraftWork

        return GraftWork(plan, will_smoke)

    def supplies(self, plan: Plan, folder: "Folder") -> "Supplies":
        from torchkiln.routes.graft.supplies import GraftSupplies

        return GraftSupplies(plan)
