"""What can be known to go wrong before any compile. Every problem is reported, not the first."""

from collections.abc import Iterator

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import releases
from torchkiln.model import arch
from torchkiln.model.config import Config, is_on
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Container, Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import CPU, minor, numbers
from torchkiln.plan import host
from torchkiln.plan.version import base_version


def preflight(config: Config, facts: Facts, plan: Plan) -> Iterator[Finding]:
    if not plan.target.platform.startswith("linux-"):
        yield error(
            "not-supported",
            f"This release of torchkiln makes Linux wheels only, not {plan.target.platform}.",
            "Use --platform linux-x86_64 or linux-aarch64.",
        )
        return
    if config.build.builder == "conda":
        message = "This release of torchkiln has no conda builder."
        yield error("not-supported", message, "Use --builder docker or host.")
    if config.build.builder == "host" and config.build.image:
        yield error("flags-conflict", "The host builder uses no image.", "Give only one of them.")
    yield from _driver(config, plan)
    if plan.recipe:
        yield from _request(config, facts, plan)
        yield from _era(config, facts, plan)
        yield from _toolkit(config, facts, plan, plan.recipe)
        if plan.recipe.container:
            yield from _container(plan, plan.recipe.container)
        else:
            yield from _compiler(config, facts, plan.recipe)
    else:
        yield from _base_wheel(facts, plan)


def _driver(config: Config, plan: Plan) -> Iterator[Finding]:
    driver, toolkits = config.wheel.driver, cuda_catalog.toolkits()

    def runs(cuda: str) -> bool:
        # "470" stands for the whole branch.
        return (
            not driver or numbers(driver) >= numbers(toolkits[cuda].driver)[: len(numbers(driver))]
        )

    if plan.target.cuda in toolkits and not runs(plan.target.cuda):
        usable = list(filter(runs, toolkits))
        yield error(
            "driver-too-old",
            f"CUDA {plan.target.cuda} needs driver {toolkits[plan.target.cuda].driver}, and the "
            f"config holds the wheel to {driver}.",
            f"Use --cuda {usable[-1] if usable else CPU}, or raise `driver`.",
        )


def _request(config: Config, facts: Facts, plan: Plan) -> Iterator[Finding]:
    build, target = config.build, plan.target
    if target.platform != facts.machine.platform:
        yield error(
            "platform-foreign",
            f"A {facts.machine.platform} machine cannot compile for {target.platform}.",
            f"Run the build on {target.platform}.",
        )
    if config.wheel.cuda_libs == "static":
        yield error(
            "not-supported",
            "This release of torchkiln cannot link CUDA statically.",
            "Use --cuda-libs bundle, which is as self-contained.",
        )
    pins = cuda_catalog.nvidia_wheels(base_version(config, facts), target.cuda)
    if config.wheel.cuda_libs == "pip" and target.has_cuda and not pins:
        yield error(
            "cuda-wheels-unknown",
            f"The catalog has no nvidia-* wheels for CUDA {target.cuda}.",
            "Use --cuda-libs bundle or system.",
        )
    if "USE_CUDA" in build.env and is_on(build.env["USE_CUDA"]) != target.has_cuda:
        yield error(
            "env-contradiction",
            f"USE_CUDA={build.env['USE_CUDA']} contradicts the target {target.name}.",
            "Leave USE_CUDA out: --cuda decides it.",
        )
    if facts.base_wheel:
        yield warning("base-wheel-unused", "The base wheel is not used: this target is compiled.")


def _era(config: Config, facts: Facts, plan: Plan) -> Iterator[Finding]:
    series, target = releases.series_of(base_version(config, facts)), plan.target
    if target.python not in series.pythons:
        yield warning(
            "python-untried",
            f"PyTorch {series.minor} was not released for Python {target.python}, and may not "
            "compile for it.",
            f"Its own are {', '.join(series.pythons)}.",
        )
    majors = {numbers(cuda)[0] for cuda in series.cudas}
    if target.has_cuda and numbers(target.cuda)[0] not in majors:
        yield warning(
            "cuda-untried",
            f"PyTorch {series.minor} was not released for CUDA {numbers(target.cuda)[0]}, and may "
            "not compile with it.",
            f"Its own are {', '.join(series.cudas)}.",
        )


def _toolkit(config: Config, facts: Facts, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    cuda, toolkit, toolkits = plan.target.cuda, recipe.toolkit, cuda_catalog.toolkits()
    if cuda == CPU:
        return
    if not toolkit and not recipe.container:
        place = f"in {config.build.cuda_home}" if config.build.cuda_home else "on this machine"
        yield error(
            "cuda-toolkit-missing",
            f"There is no CUDA {cuda} toolkit with nvcc {place}.",
            f"Start Docker, install CUDA {cuda} and name it with --cuda-home, or use --cuda cpu.",
            [f"CUDA {minor(other.version)} is in {other.home}" for other in facts.machine.toolkits],
        )
    if toolkit and toolkit.codes:
        lacking = [a for a in plan.arch if f"sm_{a.major}{a.minor}" not in toolkit.codes]
    else:
        lacking = [a for a in plan.arch if cuda in toolkits and not toolkits[cuda].covers(a)]
    if lacking:
        able = [name for name, other in toolkits.items() if all(map(other.covers, plan.arch))]
        yield error(
            "arch-not-in-toolkit",
            f"CUDA {cuda} cannot compile for {arch.spell(lacking)}.",
            f"CUDA {able[0]} to {able[-1]} have all of these: pick one with --cuda."
            if able and cuda not in able
            else "No toolkit has all of these: check them, or build one wheel for the old cards "
            "and one for the new.",
        )
    if toolkit and not toolkit.has_cudnn and "USE_CUDNN" not in config.build.env:
        yield warning(
            "feature-unavailable",
            "cuDNN was not found, so this wheel will lack it, unlike the official one.",
            f"Install cuDNN in {toolkit.home}, or name it with --env CUDNN_INCLUDE_DIR=... and "
            "--env CUDNN_LIB_DIR=...",
        )
    if (toolkit or recipe.container) and "MAGMA_HOME" not in config.build.env:
        yield info(
            "feature-unavailable",
            "MAGMA is not supplied, unlike in the official wheel. Some GPU solvers need it.",
            "Name a copy with --env MAGMA_HOME=...",
        )


def _container(plan: Plan, container: Container) -> Iterator[Finding]:
    """The rest is checked in the image, before the compile."""
    if not container.bases:
        message = f"The catalog has no image for CUDA {plan.target.cuda}."
        yield error("image-unavailable", message, "Name one with --image, or use --builder host.")
    if numbers(plan.target.python) < (3,):
        message = "The docker builder has no Python 2."
        yield error("not-supported", message, "Use --builder host.")


def _compiler(config: Config, facts: Facts, recipe: Recipe) -> Iterator[Finding]:
    compiler, toolkit = recipe.compiler, recipe.toolkit
    if not compiler:
        named = config.build.env.get("CXX")
        yield error(
            "compiler-missing",
            f"The compiler {named} does not run." if named else "No C++ compiler was found.",
            "Install g++, or name one with --env CC=... --env CXX=...",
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
            "Compile on a machine or in a container that old, or raise `glibc`.",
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
