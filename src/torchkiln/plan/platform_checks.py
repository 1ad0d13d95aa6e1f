"""The part of preflight that holds the request against the platform itself."""

import re
from collections.abc import Iterator

from torchkiln.catalog import build as catalog
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, info
from torchkiln.model.target import Target, numbers
from torchkiln.model.values import is_on
from torchkiln.plan.version import base_version

_DEPLOYMENT_TARGET = "MACOSX_DEPLOYMENT_TARGET"


def impossible_cuda(facts: Facts, target: Target) -> Finding | None:
    if target.system != "macos" or not target.has_cuda:
        return None
    mac, running = catalog.mac(), facts.machine.macos
    if target.cpu != "x86_64":
        why = "Apple silicon has no CUDA"
    elif numbers(target.cuda) > numbers(mac.last_cuda):
        why = f"NVIDIA's last toolkit for the Mac was {mac.last_cuda}"
    elif running and numbers(running)[:2] > numbers(mac.last_with_cuda):
        why = f"NVIDIA's driver ends with macOS {mac.last_with_cuda}, and this is {running}"
    else:
        return None
    message = f"There is no CUDA {target.cuda} for {target.platform}: {why}."
    return error("cuda-on-macos", message, "Use --cuda cpu, without --gpu and --arch.")


def platform_checks(config: Config, facts: Facts, plan: Plan) -> Iterator[Finding]:
    """For Windows and macOS."""
    target, recipe = plan.target, plan.recipe
    for setting in _only_for_linux(config, plan):
        message = f"{setting} is for Linux, and the target is {target.platform}."
        yield error("flags-conflict", message, "Leave it out.")
    if not recipe:
        return
    if target.system == "macos":
        yield from _mac(base_version(config, facts), target, recipe)
    has_official = catalog.has("distributed-everywhere", base_version(config, facts))
    if has_official and "USE_DISTRIBUTED" not in config.build.env:
        yield info(
            "feature-unavailable",
            "torch.distributed is left out, unlike in the official wheel: it needs libuv here.",
            "Install libuv, and pass --env USE_DISTRIBUTED=1 --env libuv_ROOT=...",
        )


def _only_for_linux(config: Config, plan: Plan) -> list[str]:
    build, cuda_libs = config.build, plan.packing.cuda_libs
    settings = {
        f"--builder {build.builder}": plan.recipe and build.builder not in ("auto", "host"),
        f"--cuda-libs {cuda_libs}": plan.target.has_cuda and cuda_libs in ("pip", "static"),
        "The config's cxx11-abi": build.cxx11_abi is not None,
        "The config's glibc": config.wheel.glibc,
        "USE_NCCL": is_on(build.env.get("USE_NCCL", "0")),
    }
    return [name for name, is_set in settings.items() if is_set]


def _mac(version: str, target: Target, recipe: Recipe) -> Iterator[Finding]:
    oldest, asked = catalog.mac().oldest[target.cpu], recipe.settings[_DEPLOYMENT_TARGET]
    if not re.fullmatch(r"\d+(\.\d+){0,2}", asked) or (*numbers(asked), 0) < numbers(oldest.macos):
        message = f"{_DEPLOYMENT_TARGET}={asked} is no macOS that {target.cpu} runs."
        yield error("env-contradiction", message, f"Make it {oldest.macos} or newer.")
    if numbers(version) < numbers(oldest.pytorch):
        message = f"PyTorch {version} predates {target.platform}."
        fix = f"Use --commit v{oldest.pytorch}.0 or later, or --platform macos-x86_64."
        yield error("not-supported", message, fix)
    if numbers(target.python) < numbers(oldest.python):
        message = f"Python {target.python} predates {target.platform}."
        yield error("python-unsupported", message, f"Use --python {oldest.python} or later.")
