"""What the conda builder decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torchkiln.builders import local
from torchkiln.builders.base import Builder, CudaOrigin, Recipe, Setup
from torchkiln.builders.conda import toolchain
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts, Toolkit
from torchkiln.model.results import Finding, error
from torchkiln.model.target import Target
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch import build_env

if TYPE_CHECKING:
    from torchkiln.builders.runner import Runner
    from torchkiln.builders.wheelhouse import Supply
    from torchkiln.support.offline import Folder


@dataclass(frozen=True)
class CondaBuilder(Builder):
    name = "conda"

    toolchain: toolchain.Toolchain
    # Only where neither conda-forge nor NVIDIA has the target's CUDA, or --cuda-home names one.
    toolkit: Toolkit | None

    @classmethod
    def examine(cls, workspace: Workspace) -> Finding | None:
        from torchkiln.builders.conda.runner import examine

        return examine(workspace)

    @classmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        if cls.name in facts.builders_down:
            return "conda-forge does not answer"
        return toolchain.obstacle(config, facts, target)

    @classmethod
    def has_toolkit(cls, config: Config, facts: Facts, target: Target) -> bool:
        return not cls.obstacle(config, facts, target)

    @classmethod
    def choose(cls, config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...]) -> Setup:
        toolkit = toolchain.local_toolkit(config, facts, target)
        tools = {"USE_CUDNN": str(int(toolkit.has_cudnn))} if toolkit else {}
        settings = build_env.choose_settings(config, facts, target, archs, tools)
        chosen, more = toolchain.choose(config, facts, target, settings)
        # The workspace's paths are no settings: they would get into the wheel's version.
        paths = toolchain.variables(chosen, target)
        return Setup(
            cls(chosen, toolkit),
            settings | {name: text for name, text in more.items() if name not in config.build.env},
            tree_key=[chosen.specs, target.cuda, chosen.cuda_source, toolkit and toolkit.version],
            paths=facts.machine.network_env | paths,
            programs=local.search_path(paths, facts.machine),
            flags=toolchain.flags(chosen, target, facts.source.tree),
        )

    @property
    def tools(self) -> dict[str, str]:
        tools = {"gcc": str(self.toolchain.gcc), "glibc": self.toolchain.glibc}
        if source := self.toolchain.cuda_source:
            tools["cuda"] = f"from {source}"
        if self.toolkit:
            tools["nvcc"] = self.toolkit.version
        return tools

    @property
    def local_toolkit(self) -> Toolkit | None:
        return self.toolkit

    @property
    def cuda_origin(self) -> CudaOrigin:
        return "for servers" if self.toolchain.cuda_source == "conda-forge" else "this machine"

    @property
    def has_cusparselt_on_request(self) -> bool:
        return self.toolchain.cuda_source == "conda-forge"

    def checks(self, config: Config, facts: Facts, recipe: Recipe) -> Iterator[Finding]:
        target = recipe.target
        if why := self.obstacle(config, facts, target):
            yield error(
                "toolchain-unavailable",
                f"The conda builder cannot serve {target.name}: {why}.",
                "Change that, or use --builder docker or host.",
            )
        elif target.has_cuda:
            yield from local.toolkit_checks(config, facts, target, self.toolkit)

    def runner(self, recipe: Recipe) -> "Runner":
        from torchkiln.builders.conda.runner import CondaRunner

        return CondaRunner(recipe, self.toolchain)

    def supplies(self, recipe: Recipe, folder: "Folder") -> Iterator["Supply"]:
        from torchkiln.builders.conda.runner import supplies

        return supplies(recipe, self.toolchain, folder)
