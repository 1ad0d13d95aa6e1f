"""The builder, the compiler and the variables of a package's compile: torch's, and a few more."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from torchkiln.builders import pythons
from torchkiln.builders.base import Recipe
from torchkiln.extend.base import Base
from torchkiln.extend.origin import Origin
from torchkiln.facts.builders import with_builders
from torchkiln.model.arch import parse_list
from torchkiln.model.config import Config
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Finding
from torchkiln.model.target import CPU
from torchkiln.model.workspace import ccache_program
from torchkiln.routes.base import Plan
from torchkiln.routes.table import FROM_SOURCE
from torchkiln.source.git import carried
from torchkiln.support.errors import refusal

# In a package's tree, while it is compiled: torch and its requirements.
TORCH_SITE = "site"
_ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


@dataclass(frozen=True)
class Tools:
    config: Config
    # How torch would be compiled with the package's variables. Only its tools are used.
    plan: Plan
    route: FROM_SOURCE
    # conda-forge's packages that it links, and the name of their prefix in the folder of tools.
    libraries: tuple[str, ...]
    prefix: str

    @property
    def recipe(self) -> Recipe:
        return self.route.recipe

    @property
    def library_folders(self) -> list[Path]:
        home = _inside(self.recipe.workspace.tools / self.prefix, self.recipe)
        return [Path(home, "bin" if _is_windows(self.recipe) else "lib")] if self.libraries else []

    def checks(self, will_build: bool) -> Iterator[Finding]:
        return self.route.tool_checks(self.config, self.plan, will_build)


def choose_tools(origin: Origin, base: Base, wants_gpu: bool) -> Tools:
    config, project, companion = (
        _config(origin, base, wants_gpu),
        origin.project,
        origin.package.companion,
    )
    of_torch = base.facts.source
    tree = replace(
        of_torch.tree,
        has_setup_command=project.has_setup_command,
        build_requires=project.build_requires,
        can_use_mkl=False,
    )
    # Not by commit: the tree is emptied for another, and the compiler cache then serves.
    location = carried.source_name(origin.facts.source.url)
    owner = fingerprint(origin.package.name, location, base.base_version, base.target.python)
    facts = replace(base.facts, source=replace(of_torch, tree=tree), shared_tree=owner, pin=None)
    facts = with_builders(config, facts)
    route = FROM_SOURCE.choose(config, facts, base.target)
    libraries = companion.libraries if companion else ()
    prefix = f"libraries-{fingerprint(libraries, route.recipe.seen.tools)}"
    env = route.recipe.runtime_env | _paths(origin, route.recipe, prefix)
    route = replace(route, recipe=replace(route.recipe, runtime_env=env))
    plan = Plan(
        base.target,
        route,
        base.base_version,
        base.version,
        None,
        base.packing,
        config.test,
        facts,
        route.reasons,
    )
    return Tools(config, plan, route, libraries, prefix)


def _config(origin: Origin, base: Base, wants_gpu: bool) -> Config:
    companion, release = origin.package.companion, origin.facts.source.release
    # Without FORCE_CUDA, most setup.py files compile for a GPU only if they see one.
    env = {"FORCE_CUDA": "1"} if wants_gpu else {"FORCE_CUDA": "0", "CUDA_VISIBLE_DEVICES": "-1"}
    if companion:
        env |= companion.variables(base.target if wants_gpu else replace(base.target, cuda=CPU))
    if companion and origin.version:
        env["BUILD_VERSION"] = origin.version
    elif release:
        # The tree has no tags from which setuptools-scm could tell.
        env["SETUPTOOLS_SCM_PRETEND_VERSION"] = release
    # torch's BLAS would bring MKL's gigabyte along, and its USE_CUDA says nothing of the package.
    inherited = {n: v for n, v in base.config.build.env.items() if n not in ("BLAS", "USE_CUDA")}
    env |= inherited | origin.asked.env
    config = base.config
    if _ARCH_LIST in env:
        try:
            config = config.changed("build", arch=parse_list(env.pop(_ARCH_LIST)), gpus=())
        except ValueError as problem:
            message = f"{_ARCH_LIST} in its `env`: {problem}."
            raise refusal("config-invalid", message, "Correct that value.") from None
    return config.changed("build", env=env).changed("wheel", cuda_libs="bundle")


def _paths(origin: Origin, recipe: Recipe, prefix: str) -> dict[str, str]:
    seen, env, companion = recipe.seen, recipe.env, origin.package.companion
    separator = ";" if _is_windows(recipe) else ":"
    # The build's own packages come first: torch's requirements may hold a newer setuptools.
    own = seen.environment / pythons.packages_of(Path(), recipe.target.python).as_posix()
    paths = {"PYTHONPATH": [own, seen.tree / TORCH_SITE, env.get("PYTHONPATH")]}
    if companion and companion.include_variable and companion.library_variable:
        home = _inside(seen.tools / prefix, recipe)
        programs, _, others = env["PATH"].partition(separator)
        paths["PATH"] = [programs, home / "bin", others]
        for name, part in [
            (companion.include_variable, "include"),
            (companion.library_variable, "lib"),
        ]:
            paths[name] = [env.get(name), home / part]
    variables = {name: separator.join(map(str, filter(None, each))) for name, each in paths.items()}
    if "LDSHARED" in env and "CXX" in env:
        # Since 72.2 setuptools links C++ with this, and its default searches Python's libraries.
        variables["LDCXXSHARED"] = f"{env['CXX']} -pthread -shared"
    if "CUDACXX" in env and not _is_windows(recipe):
        variables["PYTORCH_NVCC"] = f"{seen.tools / ccache_program(False)} {env['CUDACXX']}"
    return variables


def _is_windows(recipe: Recipe) -> bool:
    return recipe.target.system == "windows"


def _inside(prefix: PurePath, recipe: Recipe) -> PurePath:
    """The folder of a conda prefix that has bin, include and lib."""
    return prefix / "Library" if _is_windows(recipe) else prefix
