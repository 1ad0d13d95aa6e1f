"""The graft route: Python-only patches go onto the official binaries."""

from pathlib import Path

from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Compile
from torchkiln.routes.base import Plan
from torchkiln.routes.official import OfficialBase
from torchkiln.routes.work import RepackInput
from torchkiln.support import events


class GraftWork:
    cost: Compile | None = None

    def __init__(self, plan: Plan, will_smoke: bool) -> None:
        self._patches = plan.facts.patches
        self._base = OfficialBase(plan, will_smoke)
        self._overlay: dict[str, bytes | None] = {}

    def prepare(self) -> str:
        self._overlay, findings = self._base.patched(self._patches)
        events.report(*findings)
        return fingerprint(self._base.wheel.identity, [patch.key for patch in self._patches])

    def run(self) -> RepackInput:
        return self._base.to_repack(self._overlay)

    def library_folders(self) -> list[Path]:
        return []
