"""What the splice route decides before it has seen any object code."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from torchkiln.catalog import graft, splice
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, info
from torchkiln.model.target import Target
from torchkiln.routes.base import Plan
from torchkiln.routes.official_route import OfficialRoute

if TYPE_CHECKING:
    from torchkiln.routes.work import Supplies, Work
    from torchkiln.support.offline import Folder

_PLATFORM = "linux-x86_64"
# What the compiler takes for one of PyTorch's largest files.
_MEMORY_OF_A_JOB = 3 << 30


@dataclass(frozen=True)
class SpliceRoute(OfficialRoute):
    name = "splice"
    needs_clone = True
    is_automatic = False
    checks_release = True
    default_reason = "a splice was asked for; only the object code can tell whether it is safe"
    summary_note = "only the C++ that the patches change was compiled; the rest is official"
    refusal_id = "splice-impossible"

    jobs: int = 1

    @classmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        if target.platform != _PLATFORM or facts.is_foreign(target):
            return f"a splice is made on {_PLATFORM}, and only for that"
        paths = [path for patch in facts.patches for path in patch.paths]
        compiled = [path for path in paths if graft.judge(path).action == "compile"]
        for path in compiled:
            if splice.is_among("device-code", path):
                return f"{path} is device code"
            if splice.is_among("generator-inputs", path):
                return f"{path} is read by the code generators"
            if splice.is_among("third-party", path):
                return f"{path} belongs to another project"
            if not splice.is_cpp(path):
                return f"{path} is neither C++ nor a Python file that only ships"
            if splice.is_among("sources", path) and splice.is_among("only-with-cuda", path):
                return f"{path} needs the CUDA toolkit"
        if not compiled:
            return "the patches change no C++"
        return cls.lacks_wheel(config, facts, target)

    @classmethod
    def offer(cls, config: Config, facts: Facts, target: Target) -> Finding | None:
        if cls.obstacle(config, facts, target):
            return None
        return info(
            "splice-possible",
            "These patches could probably be spliced into the official wheel, in minutes.",
            "Try --route splice. It refuses what it cannot prove safe.",
        )

    @classmethod
    def choose(cls, config: Config, facts: Facts, target: Target) -> Self:
        most = min(facts.machine.cores, facts.machine.memory // _MEMORY_OF_A_JOB)
        return replace(
            super().choose(config, facts, target), jobs=config.build.jobs or max(most, 1)
        )

    @property
    def contents(self) -> object:
        return [self.name, super().contents]

    def try_patches(self, plan: Plan) -> tuple[Finding, ...]:
        from torchkiln.routes.splice.early import misfits

        return misfits(plan.facts)

    def start(self, plan: Plan, will_smoke: bool) -> "Work":
        from torchkiln.routes.splice.work import SpliceWork

        return SpliceWork(plan, self.jobs, will_smoke)

    def supplies(self, plan: Plan, folder: "Folder") -> "Supplies":
        from torchkiln.routes.splice.early import not_offline

        raise not_offline()
