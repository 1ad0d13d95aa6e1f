"""What the graft route decides."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchkiln.catalog import graft
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding
from torchkiln.model.target import Target
from torchkiln.routes.base import Plan
from torchkiln.routes.official_route import OfficialRoute

if TYPE_CHECKING:
    from torchkiln.routes.work import Supplies, Work
    from torchkiln.support.offline import Folder


@dataclass(frozen=True)
class GraftRoute(OfficialRoute):
    name = "graft"
    needs_clone = False
    default_reason = "the patches change only Python files that ship, tests and docs"
    summary_note = "nothing was compiled; --route compile does (in nox: -- --route compile)"
    refusal_id = "graft-impossible"

    @classmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        """When in doubt, the patches cannot go onto the official binaries."""
        if not facts.patches:
            return "there are no patches to graft"
        for patch in facts.patches:
            for path in patch.paths:
                verdict = graft.judge(path)
                if verdict.action == "compile":
                    return f"{path} {verdict.why}"
        return cls.lacks_wheel(config, facts, target)

    def try_patches(self, plan: Plan) -> tuple[Finding, ...]:
        from torchkiln.routes.graft.early import try_patches

        return try_patches(plan)

    def start(self, plan: Plan, will_smoke: bool) -> "Work":
        from torchkiln.routes.graft.work import GraftWork

        return GraftWork(plan, will_smoke)

    def supplies(self, plan: Plan, folder: "Folder") -> "Supplies":
        from torchkiln.routes.graft.supplies import GraftSupplies

        return GraftSupplies(plan)
