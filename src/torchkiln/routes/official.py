"""The official wheel, for the routes that start from it."""

import shutil
from collections.abc import Sequence
from functools import cached_property

from packaging.requirements import Requirement

from torchkiln.catalog import cuda, releases
from torchkiln.catalog.libraries import is_nvidia_package
from torchkiln.model.patch import Patch
from torchkiln.model.results import Finding, info
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.repack.closure import Search
from torchkiln.repack.library_folders import folders_at
from torchkiln.repack.scan_cache import ScanCache
from torchkiln.routes import provenance
from torchkiln.routes.base import Plan
from torchkiln.routes.parsing import require_parsing
from torchkiln.routes.work import RepackInput
from torchkiln.source.patches.overlay import patch_wheel
from torchkiln.support import events, files
from torchkiln.support.errors import refusal

_UNPACKED_PER_PACKED = 1.8
# A Python, and what torch requires.
_OTHER_GIGABYTES = 0.2
_OTHER_GIGABYTES_ON_DISK = 0.8


class OfficialBase:
    def __init__(self, plan: Plan, will_smoke: bool) -> None:
        facts = plan.facts
        assert facts.source.release
        self._facts = facts
        self._plan = plan
        self._release = facts.source.release
        self._will_smoke = will_smoke
        self._downloads = Downloads(facts.workspace.downloads)

    @cached_property
    def wheel(self) -> TorchWheel:
        self._announce()
        return self._base_wheel()

    def patched(self, patches: Sequence[Patch]) -> tuple[dict[str, bytes | None], list[Finding]]:
        """The new contents of its Python files, or None for those to be deleted."""
        wheel = self.wheel
        with files.scratch(self._facts.workspace.scratch) as scratch:
            overlay, findings = patch_wheel(wheel, patches, scratch)
            require_parsing(
                overlay, self._plan.target.python, scratch / "files", self._facts.workspace
            )
        return overlay, findings

    def to_repack(self, overlay: dict[str, bytes | None]) -> RepackInput:
        wheels = []
        if self._plan.packing.cuda_libs == "bundle":
            wheels = self._downloads.nvidia(self.wheel.requires, self._plan.target)
        # Nothing of this machine's may get in.
        folders = [each for path in wheels for each in folders_at(path)]
        scan_cache = ScanCache.of(self.wheel.path, self._facts.workspace)
        search = Search(folders, linked_in=None, scan_cache=scan_cache)
        record = provenance.of_plan(self._plan)
        record["binaries_commit"] = self.wheel.stated("git_version")
        return RepackInput(self.wheel, search, record, overlay=overlay)

    def _base_wheel(self) -> TorchWheel:
        if self._facts.base_wheel:
            return TorchWheel(self._facts.base_wheel.path)
        target = self._plan.target
        wheel = TorchWheel(self._downloads.official(self._release, target))
        if wheel.target != target:
            files.remove(wheel.path.parent)
            raise refusal(
                "base-wheel-mismatch",
                f"pip's torch {self._release} is for {wheel.target.name}, not {target.name}.",
                f"Give the official {target.variant} wheel with --base-wheel.",
            )
        return wheel

    def _announce(self) -> None:
        """Says what will be downloaded and how much disk it takes, before anything is."""
        target, mode = self._plan.target, self._plan.packing.cuda_libs
        torch = releases.wheel_gigabytes(self._release, target)
        pins = cuda.nvidia_wheels(self._release, target.cuda) if target.system == "linux" else None
        uses_nvidia = mode == "bundle" or (mode == "pip" and self._will_smoke)
        nvidia = pins.gigabytes if pins and uses_nvidia else 0
        base = self._facts.base_wheel
        if base and not any(
            is_nvidia_package(each.name) for each in TorchWheel(base.path).requires
        ):
            return
        has_torch = bool(base) or self._downloads.has_official(self._release, target)
        has_nvidia = not pins or self._downloads.has_nvidia(map(Requirement, pins.requires), target)
        download = (0 if has_torch else torch) + (0 if has_nvidia else nvidia)
        if has_torch and not (download and mode == "bundle"):
            return
        disk = download + torch + _OTHER_GIGABYTES_ON_DISK
        if mode == "bundle":
            disk += nvidia
        if self._will_smoke:
            disk += (torch + nvidia) * _UNPACKED_PER_PACKED
        home = self._facts.workspace.root
        free = shutil.disk_usage(home).free / 1e9
        needs = (
            f"This downloads about {download + _OTHER_GIGABYTES:.1f} GB, once, and needs about "
            f"{disk:.0f} GB of disk in {home}, where {free:.0f} GB are free."
        )
        if free < disk:
            raise refusal("disk-too-small", needs, "Free some space, or move TORCHKILN_HOME.")
        events.report(info("download-size", needs))
