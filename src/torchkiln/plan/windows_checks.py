"""The part of preflight that asks what a Windows PC must have installed."""

import re
from collections.abc import Iterator

from torchkiln.catalog import build
from torchkiln.catalog import windows as catalog
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import minor
from torchkiln.plan import era, foreign, windows
from torchkiln.plan.needs import by_distance
from torchkiln.plan.version import base_version
from torchkiln.plan.windows import TOOLSET


def windows_checks(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    if refusals := list(_toolset(config, facts, plan.target.cuda)):
        yield from refusals
        return
    missing = list(_missing(config, facts, plan, recipe))
    if foreign.is_foreign(config, facts):
        yield info("installers-needed", "The PC that compiles this needs:", "", missing)
        return
    if missing:
        yield error(
            "installers-missing",
            f"This PC lacks {len(missing)} of the installs that {plan.target.name} needs.",
            "Install them in this order, and run the command again." + _at_hand(facts),
            missing,
        )
    yield from _paths(facts, recipe)


def _toolset(config: Config, facts: Facts, cuda: str) -> Iterator[Finding]:
    asked, accepted = config.build.env.get(TOOLSET), windows.accepted(config, facts, cuda)
    advised = windows.to_install(config, facts, cuda)
    if not advised:
        later = next(each for each in by_distance(cuda) if windows.to_install(config, facts, each))
        message = f"CUDA {cuda} takes only MSVC{accepted}, and torchkiln needs Visual Studio 2017."
        yield error("compiler-unsupported", message, f"Use --cuda {later}.")
    elif asked is not None and not re.fullmatch(r"14\.\d\d(\.\d+)?", asked):
        message = f"{TOOLSET}={asked} is no version of an MSVC toolset."
        yield error("env-misspelt", message, f"Write it as {advised.version}, or leave it out.")
    elif asked and minor(asked) not in accepted:
        message = f"CUDA {cuda} accepts MSVC{accepted}, and {TOOLSET} asks for {asked}."
        yield error("compiler-too-new", message, f"Leave that out, or make it {advised.version}.")


def _missing(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[str]:
    """In the order of their install: CUDA's installer looks for Visual Studio."""
    cuda, toolkit = plan.target.cuda, recipe.toolkit
    if not recipe.toolset:
        wanted = recipe.settings[TOOLSET]
        known = {each.version: each.installer for each in catalog.toolsets()}
        source = known.get(wanted, "the Visual Studio Installer, under Individual components")
        yield f"MSVC toolset {wanted}: {source}, and a Windows SDK"
    if not plan.target.has_cuda:
        return
    if not toolkit:
        yield f"CUDA Toolkit {cuda}: NVIDIA's installer; --cuda-home names an unusual folder"
    is_named = any(name.startswith("CUDNN_") for name in config.build.env)
    if "USE_CUDNN" in recipe.features and not (toolkit.has_cudnn if toolkit else is_named):
        yield (
            f"cuDNN{era.cudnn_range(config, facts, plan.arch)} for CUDA {cuda}: NVIDIA's archive, "
            "unpacked into the toolkit's folder; --env USE_CUDNN=0 does without"
        )
    if not build.has("nvtx-headers", base_version(config, facts)) and not facts.machine.nvtx:
        yield "NVTX: the part Nsight NVTX or Nsight Compute of a CUDA installer before 12"


def _at_hand(facts: Facts) -> str:
    toolsets = [minor(each.version) for each in facts.machine.toolsets]
    found = [f"MSVC {each}" for each in dict.fromkeys(toolsets)]
    found += [f"CUDA {minor(each.version)}" for each in facts.machine.toolkits]
    return f" It has {', '.join(found)}." if found else ""


def _paths(facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    # Turning on long paths does not help: the compiler itself has the limit.
    excess = len(str(recipe.tree.source)) - catalog.longest_checkout()
    if excess > 0:
        yield warning(
            "path-too-long",
            f"The workspace {facts.workspace.root} is about {excess} characters too deep: MSVC "
            "may not reach the longest paths of PyTorch's build.",
            "Set TORCHKILN_HOME to a short folder, such as C:\\kiln.",
        )
