"""What can be known to go wrong before any compile. Every problem is reported, not the first."""

from collections.abc import Iterator

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import releases
from torchkiln.model import arch
from torchkiln.model.config import Config, is_on
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import CPU, numbers
from torchkiln.plan.builder_checks import builder_checks
from torchkiln.plan.version import base_version


def preflight(config: Config, facts: Facts, plan: Plan) -> Iterator[Finding]:
    if not plan.target.platform.startswith("linux-"):
        yield error(
            "not-supported",
            f"This release of torchkiln makes Linux wheels only, not {plan.target.platform}.",
            "Use --platform linux-x86_64 or linux-aarch64.",
        )
        return
    yield from _driver(config, plan)
    if plan.recipe:
        yield from _request(config, facts, plan)
        yield from _era(config, facts, plan)
        yield from _toolkit(config, facts, plan, plan.recipe)
        yield from builder_checks(config, facts, plan, plan.recipe)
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
