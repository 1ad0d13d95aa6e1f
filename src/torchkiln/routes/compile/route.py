"""What the compile route decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from torchkiln.builders.base import Recipe
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import jetson
from torchkiln.catalog.build import Rewrite, rewrites
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding
from torchkiln.model.target import Target
from torchkiln.packages.torch import limits
from torchkiln.packages.torch.needs import needs_of
from torchkiln.packages.torch.submodules import unread_by
from torchkiln.packages.torch.version import base_version
from torchkiln.routes.base import CudaContents, Drawbacks, Fallback, Plan, Route, Tooling
from torchkiln.routes.compile import reasons
from torchkiln.routes.compile.builder_choice import choose_builder
from torchkiln.routes.compile.checks.run import check_compile, check_tools
from torchkiln.routes.compile.checks.tree import other_cudnn
from torchkiln.routes.compile.recipe import choose_recipe

if TYPE_CHECKING:
    from torchkiln.routes.work import Supplies, Work
    from torchkiln.support.offline import Folder


@dataclass(frozen=True)
class CompileRoute(Route):
    name = "compile"
    needs_clone = True
    needs_builder = True
    may_refuse_late = False

    arch: tuple[Arch, ...]
    reasons: dict[str, str]
    recipe: Recipe
    has_fallback: bool
    skip_submodules: tuple[str, ...]
    unread: dict[str, str]
    # torchkiln's own changes to the source.
    rewrites: tuple[Rewrite, ...]
    # The address of a build farm, and the jobs that were asked for.
    farm: str | None
    jobs: int | None

    @classmethod
    def obstacle(cls, config: Config, facts: Facts, target: Target) -> str | None:
        return None

    @classmethod
    def drawbacks(cls, config: Config, facts: Facts, target: Target) -> Drawbacks:
        needs, archs = needs_of(config, facts), _archs(config, facts, target)[0]
        builder = choose_builder(config, facts, target, archs).builder
        return Drawbacks(
            is_slow=True,
            is_absent=not builder.has_toolkit(config, facts, target),
            lacks_compiler=builder.lacks_compiler(config, facts, target),
            lacks_code=bool(needs.asked) and archs != needs.asked,
        )

    @classmethod
    def choose(cls, config: Config, facts: Facts, target: Target) -> Self:
        archs, arch_reason = _archs(config, facts, target)
        choice = choose_builder(config, facts, target, archs)
        why = {"arch": arch_reason, "builder": choice.reason}
        why |= reasons.of_compile(config, facts, target)
        if changes := rewrites(base_version(config, facts)):
            why["changes"] = "; ".join(change.why for change in changes)
        recipe = choose_recipe(choice.builder, config, facts, target, archs)
        return cls(
            archs,
            why,
            recipe,
            choice.has_fallback,
            config.source.skip_submodules,
            unread_by(facts.source, target.platform, recipe.settings),
            tuple(changes),
            config.cache.farm,
            config.build.jobs,
        )

    @property
    def contents(self) -> object:
        builder, settings = self.recipe.builder, self.recipe.settings
        return [builder.name, builder.tools, settings, self.skip_submodules, *builder.extras]

    @property
    def tooling(self) -> Tooling:
        recipe, builder = self.recipe, self.recipe.builder
        return Tooling(
            builder.name, builder.tools, recipe.settings, recipe.env, recipe.build_requires
        )

    @property
    def choices(self) -> dict[str, str]:
        recipe = self.recipe
        tools = [f"{name} {version}" for name, version in recipe.builder.tools.items()]
        choices = {
            "limits": "",
            "builder": ", ".join([recipe.builder.name, *tools]),
            "abi": "",
            "jobs": recipe.env["MAX_JOBS"],
            "command": f"python {' '.join(recipe.command)} dist",
            "packages": " ".join(recipe.build_requires),
        }
        if self.rewrites:
            choices["changes"] = ", ".join(change.path for change in self.rewrites)
        return choices

    @property
    def trees(self) -> tuple[Path, ...]:
        return (self.recipe.tree.root,)

    def cuda_contents(self, config: Config, plan: Plan) -> CudaContents:
        builder, libraries = self.recipe.builder, {}
        if builder.local_toolkit and "USE_CUDNN" in self.recipe.features:
            libraries = {"cudnn": builder.local_toolkit.cudnn_version}
        return CudaContents(self.arch, libraries, other_cudnn(config, plan), builder.cuda_origin)

    def checks(self, config: Config, plan: Plan, will_build: bool) -> Iterator[Finding]:
        return check_compile(config, plan, self.recipe, will_build)

    def tool_checks(self, config: Config, plan: Plan, will_build: bool) -> Iterator[Finding]:
        return check_tools(config, plan, self.recipe, will_build)

    def try_patches(self, plan: Plan) -> tuple[Finding, ...]:
        if not plan.facts.patches:
            return ()
        from torchkiln.routes.compile.early import try_patches

        return try_patches(plan, self)

    def get_tools(self, plan: Plan) -> Fallback | None:
        from torchkiln.routes.compile.early import get_tools

        return get_tools(plan, self) if self.has_fallback else None

    def start(self, plan: Plan, will_smoke: bool) -> "Work":
        from torchkiln.routes.compile.work import CompileWork

        return CompileWork(plan)

    def supplies(self, plan: Plan, folder: "Folder") -> "Supplies":
        from torchkiln.routes.compile.supplies import CompileSupplies

        return CompileSupplies(plan, self, folder)


def _archs(config: Config, facts: Facts, target: Target) -> tuple[tuple[Arch, ...], str]:
    if not target.has_cuda:
        return (), "the target is cpu"
    needs, allowed = needs_of(config, facts), limits.of_tree(config, facts)
    if needs.asked:
        archs = needs.archs(target.cuda, allowed)
        if archs == needs.asked:
            return archs, "as asked"
        return archs, "the newest of this build that the cards run natively"
    if board := jetson.jetpack(facts.machine.l4t):
        if own := tuple(chip for chip in board.arch if chip in facts.machine.gpus):
            return own, "that of this board"
        return board.arch, f"the boards of JetPack {board.name}"
    official = cuda_catalog.official_arch(base_version(config, facts), target.cuda, target.platform)
    taken = tuple(arch for arch in official if not allowed.broken_by(arch))
    if taken and taken != official:
        return taken, "those of the official wheel that this tree can be built for"
    return official, "those of the official wheel"
