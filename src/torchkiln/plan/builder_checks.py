"""The part of preflight that asks whether the chosen builder can serve the target."""

from collections.abc import Iterator

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Container, Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import minor, numbers
from torchkiln.model.values import is_on
from torchkiln.plan import conda, host
from torchkiln.plan.container import wanted_image


def builder_checks(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    if config.build.image and not recipe.container:
        message = f"The {recipe.builder} builder uses no image."
        yield error("flags-conflict", message, "Give only one of them.")
    if config.build.builder == "auto" and (why := facts.ruled_out.get((recipe.builder, None))):
        message = f"No builder is left: {recipe.reason}; not {recipe.builder}, since {why}."
        yield error("toolchain-unavailable", message, "Name one with --builder.")
        return
    if recipe.conda and (why := conda.obstacle(config, facts, plan.target)):
        yield error(
            "toolchain-unavailable",
            f"The conda builder cannot serve {plan.target.name}: {why}.",
            "Change that, or use --builder docker or host.",
        )
        return
    if plan.target.has_cuda:
        yield from _toolkit(config, facts, plan, recipe)
    if recipe.container:
        yield from _container(config, plan, recipe.container)
    elif not recipe.conda and plan.target.system != "windows":
        yield from _compiler(config, facts, recipe)


def _toolkit(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    cuda, toolkit = plan.target.cuda, recipe.toolkit
    if plan.target.system == "windows":
        toolkit = None  # What it lacks is listed with the other installers.
    elif not toolkit and recipe.builder == "host":
        place = f"in {config.build.cuda_home}" if config.build.cuda_home else "on this machine"
        yield error(
            "cuda-toolkit-missing",
            f"There is no CUDA {cuda} toolkit with nvcc {place}.",
            f"Install CUDA {cuda} and name it with --cuda-home, or use another --cuda."
            + " Or use --builder conda or docker." * (config.build.builder == "host"),
            [f"CUDA {minor(other.version)} is in {other.home}" for other in facts.machine.toolkits]
            + [f"the builder is host: {recipe.reason}"],
        )
        return
    if toolkit and not toolkit.has_cudnn and "USE_CUDNN" not in config.build.env:
        yield warning(
            "feature-unavailable",
            "cuDNN was not found, so this wheel will lack it, unlike the official one.",
            f"Install cuDNN in {toolkit.home}, or name it with --env CUDNN_INCLUDE_DIR=... and "
            "--env CUDNN_LIB_DIR=...",
        )
    if "MAGMA_HOME" not in recipe.env and is_on(recipe.env.get("USE_MAGMA", "1")):
        yield info(
            "feature-unavailable",
            "MAGMA is not supplied, unlike in the official wheel. Some GPU solvers need it.",
            "Name a copy with --env MAGMA_HOME=...",
        )


def _container(config: Config, plan: Plan, container: Container) -> Iterator[Finding]:
    """The rest is checked in the image, before the compile."""
    if not container.bases:
        message = f"The catalog has no {wanted_image(config, plan.target)}."
        yield error("image-unavailable", message, "Name one with --image, or leave out --builder.")
    if numbers(plan.target.python) < (3,):
        message = "The docker builder has no Python 2."
        yield error("not-supported", message, "Use --builder conda or host.")


def _compiler(config: Config, facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    compiler, toolkit = recipe.compiler, recipe.toolkit
    if not compiler:
        named = config.build.env.get("CXX")
        yield error(
            "compiler-missing",
            f"The compiler {named} does not run." if named else "No C++ compiler was found.",
            "Install Apple's command line tools: xcode-select --install"
            if facts.machine.macos
            else "Use --builder conda, install g++, or name one with --env CC=... --env CXX=...",
        )
    elif toolkit and not host.suits(compiler, toolkit):
        limit = host.max_gcc(toolkit)
        yield error(
            "compiler-too-new",
            f"CUDA {minor(toolkit.version)} accepts gcc up to {limit}, and {compiler.cxx} is "
            f"{compiler.version}.",
            f"Install g++-{limit}; it is found by that name unless --env CXX names another.",
        )
    glibc = config.wheel.glibc
    if glibc and numbers(facts.machine.glibc) > numbers(glibc):
        yield error(
            "glibc-too-new",
            f"A wheel compiled on this machine may need its glibc {facts.machine.glibc}, and the "
            f"config holds it to {glibc}.",
            "Use --builder conda, which goes back to glibc 2.17, or raise `glibc`.",
        )
