"""A package's official wheel, with Python-only patches put onto it."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torchkiln.builders.wheelhouse import Supply
from torchkiln.catalog import releases
from torchkiln.extend.plan import PackagePlan
from torchkiln.extend.work import Raw
from torchkiln.inspect.wheel import inspect_wheel
from torchkiln.model.arch import spell, unserved
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.target import numbers
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import PackageWheel
from torchkiln.repack.closure import Search
from torchkiln.routes import provenance
from torchkiln.routes.parsing import require_parsing
from torchkiln.source.patches.overlay import patch_wheel
from torchkiln.support import events, files, offline_items
from torchkiln.support.errors import Refusal, refusal
from torchkiln.support.offline import Folder


class OfficialWork:
    def __init__(self, plan: PackagePlan) -> None:
        source, companion = plan.origin.facts.source, plan.origin.package.companion
        assert source.release and companion
        self._plan = plan
        self._facts = plan.origin.facts
        self._release = source.release
        self._python_folder = companion.python_folder(source.release)
        self._overlay: dict[str, bytes | None] = {}
        self._to_compile = (
            f'To compile it instead, set url = "{source.url}" and commit = "{source.ref}" for it '
            "under [[packages]]."
        )

    def get_source(self) -> None:
        self._wheel = self._download()
        if not self._facts.patches:
            return
        # The patches name its files as they lie in the source.
        in_source, folder = copy.copy(self._wheel), self._python_folder
        in_source.members = {folder + name: each for name, each in self._wheel.members.items()}
        workspace = self._facts.workspace
        with files.scratch(workspace.scratch) as scratch:
            overlay, findings = patch_wheel(in_source, self._facts.patches, scratch)
            require_parsing(overlay, self._plan.base.target.python, scratch / "files", workspace)
        self._overlay = {path.removeprefix(folder): text for path, text in overlay.items()}
        events.report(*findings)

    def prepare(self) -> None:
        """The catalog knows torch's official wheel, and only takes this one to be like it."""
        wheel, target = self._wheel, self._plan.base.target
        codes = inspect_wheel(wheel).gpu_code.own
        if codes and not target.has_cuda:
            problem = "is for CUDA"
        elif wheel.target.has_cuda and numbers(wheel.target.cuda)[:1] != numbers(target.cuda)[:1]:
            problem = f"is for CUDA {wheel.target.cuda}"
        elif self._plan.has_kernels and not codes:
            problem = "has no GPU code"
        elif lacking := unserved(self._plan.arch, codes):
            problem = f"has no code for {spell(lacking)}"
        else:
            return
        message = f"{wheel.path.name} {problem}, and the target is {target.name}."
        raise refusal("package-incompatible", message, self._to_compile)

    def key(self, torch: TorchWheel) -> str:
        return fingerprint(self._wheel.identity, [patch.key for patch in self._facts.patches])

    def run(self, torch: TorchWheel) -> Raw:
        commit = self._wheel.stated("git_version")
        record = provenance.of_source(self._facts, None) | {
            "commit": commit,
            "binaries_commit": commit,
        }
        # Nothing of this machine's may get in.
        return Raw(self._wheel, Search(linked_in=None, torch=torch), record, self._overlay)

    def library_folders(self) -> list[Path]:
        return []

    def supplies(self, folder: Folder) -> Iterator[Supply]:
        target, name = self._plan.base.target, self._plan.name
        item = offline_items.official_wheel(self._release, target.name, target.platform, name)
        yield Supply(item, lambda _: self._download())

    def requires(self) -> list[str]:
        return list(map(str, self._wheel.requires))

    def _download(self) -> PackageWheel:
        base, downloads = self._plan.base, Downloads(self._facts.workspace.downloads)
        # Without GPU code, one wheel serves every variant.
        is_on_pypi = releases.is_on_pypi(base.base_version, base.target)
        is_on_pypi = is_on_pypi or not self._plan.origin.has_kernels
        try:
            path = downloads.official_of(self._plan.name, self._release, base.target, is_on_pypi)
        except Refusal as problem:
            # The advice that comes with a failed download is for torch.
            fix = f"Check the network and your pip configuration. {self._to_compile}"
            found = (
                replace(f, fix=fix) if f.id == "download-failed" else f for f in problem.findings
            )
            raise Refusal(*found) from None
        return PackageWheel(path)
