"""What can be known to go wrong before any compile. Every problem is reported, not the first."""

from collections.abc import Iterator

from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.plan import foreign
from torchkiln.plan.builder_checks import builder_checks
from torchkiln.plan.env_checks import env_checks
from torchkiln.plan.gpu_checks import GpuChecks
from torchkiln.plan.machine_checks import machine_checks, swap_checks
from torchkiln.plan.needs import Needs
from torchkiln.plan.path_checks import path_checks
from torchkiln.plan.platform_checks import impossible_cuda, platform_checks
from torchkiln.plan.tree_checks import tree_checks
from torchkiln.plan.version import base_version
from torchkiln.plan.windows_checks import windows_checks


def preflight(
    config: Config, facts: Facts, plan: Plan, needs: Needs, will_build: bool
) -> Iterator[Finding]:
    if refusal := impossible_cuda(facts, plan.target):
        yield refusal
        return
    if plan.target.system != "linux":
        yield from platform_checks(config, facts, plan)
    if plan.target.has_cuda:
        yield from GpuChecks(config, facts, plan, needs).run()
    if recipe := plan.recipe:
        yield from _request(config, facts, plan, recipe)
        yield from tree_checks(config, facts, plan, recipe, needs)
        yield from env_checks(config, facts, plan.target)
        if is_foreign := foreign.is_foreign(config, facts):
            yield foreign.cannot_compile(facts, plan.target, will_build)
        else:
            yield from machine_checks(config, facts, plan, recipe)
            yield from path_checks(facts, recipe)
        if facts.machine.l4t:
            yield from swap_checks(facts, is_foreign)
        if plan.target.system == "windows":
            yield from windows_checks(config, facts, plan, recipe)
        if not (is_foreign and recipe.builder == "host"):
            yield from builder_checks(config, facts, plan, recipe)
    else:
        yield from _base_wheel(facts, plan)


def _request(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    target, version = plan.target, base_version(config, facts)
    if "USE_MKL" in recipe.features and target.cpu != "x86_64":
        message = f"MKL exists only for x86_64, and the target is {target.cpu}."
        fix = f"Use --env BLAS={catalog.blas(version, target.platform)}."
        yield error("library-wrong-cpu", message, fix)
    cuda_libs = plan.packing.cuda_libs if target.has_cuda else None
    if cuda_libs == "pip" and not cuda_catalog.nvidia_wheels(version, target.cuda):
        yield error(
            "cuda-wheels-unknown",
            f"The catalog has no nvidia-* wheels for CUDA {target.cuda}.",
            "Use --cuda-libs bundle or system.",
        )
    if cuda_libs == "static":
        yield from _static(version, plan, recipe)
    if facts.base_wheel:
        yield warning("base-wheel-unused", "The base wheel is not used: this target is compiled.")


def _static(version: str, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    fix = "Use --cuda-libs bundle, which is as self-contained."
    if not catalog.has("static-cuda", version):
        message = f"PyTorch {version} has no way to link CUDA statically."
        yield error("static-limited", message, fix)
    elif not catalog.has("wholly-static-cuda", version):
        message = f"PyTorch {version} can link only some of CUDA's libraries statically."
        yield warning("static-limited", message, fix)
    elif "USE_CUDNN" in recipe.features and "USE_STATIC_CUDNN" not in recipe.settings:
        yield info(
            "static-limited",
            f"cuDNN stays a shared library, as in the official builds for CUDA {plan.target.cuda}.",
            "If yours has libcudnn_static.a, pass --env USE_STATIC_CUDNN=1.",
        )


def _base_wheel(facts: Facts, plan: Plan) -> Iterator[Finding]:
    base, release = facts.base_wheel, facts.source.release
    if base and (base.version.partition("+")[0], base.target) != (release, plan.target):
        yield error(
            "base-wheel-mismatch",
            f"{base.path.name} is torch {base.version} for {base.target.name} on "
            f"{base.target.platform}, and the build is {release} for {plan.target.name} on "
            f"{plan.target.platform}.",
            "Give the wheel of that version, Python and variant, or change --commit, --python and "
            "--cuda to match it.",
        )
