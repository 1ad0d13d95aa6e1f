"""The part of preflight that holds the Python, the toolkit and the compiler against the tree."""

from collections.abc import Iterator

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import releases
from torchkiln.model.arch import spell
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts, Limit
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import minor, numbers
from torchkiln.plan import era
from torchkiln.plan.limits import Limits, of_tree
from torchkiln.plan.needs import Needs, commit_flag, nearest_request, other_releases
from torchkiln.plan.version import base_version
from torchkiln.plan.windows import TOOLSET

# For each tool: its name, and the ids for a limit that is certain and for one that is not.
_TOOLS = {
    "python": ("Python", "python-unsupported", "python-untried"),
    "cuda": ("CUDA", "cuda-unsupported", "cuda-untried"),
    "cudnn": ("cuDNN", "cudnn-unsupported", "cudnn-unsupported"),
    "gcc": ("gcc", "compiler-unsupported", "compiler-unsupported"),
    "clang": ("Apple clang", "compiler-unsupported", "compiler-unsupported"),
    "msvc": ("MSVC", "compiler-unsupported", "compiler-unsupported"),
}


def tree_checks(
    config: Config, facts: Facts, plan: Plan, recipe: Recipe, needs: Needs
) -> Iterator[Finding]:
    version, limits = base_version(config, facts), of_tree(config, facts)
    yield from _python(version, limits, plan.target.python)
    if plan.target.system == "linux":
        yield from _gcc(config, facts, limits, plan, recipe)
    else:
        yield from _system_compiler(version, limits, recipe)
    if plan.target.has_cuda:
        yield from _cuda(version, limits, plan, needs)
    cudnn = recipe.toolkit and "USE_CUDNN" in recipe.features and recipe.toolkit.cudnn_version
    if cudnn and (limit := limits.broken("cudnn", cudnn)):
        yield _broken(version, limit, cudnn, other_cudnn(config, facts, plan))


def other_cudnn(config: Config, facts: Facts, plan: Plan) -> str:
    return (
        f"Name a cuDNN{era.cudnn_range(config, facts, plan.arch)} with --env CUDNN_INCLUDE_DIR=... "
        "and --env CUDNN_LIB_DIR=..., or do without: --env USE_CUDNN=0"
    )


def _broken(version: str, limit: Limit, value: str, fix: str) -> Finding:
    name, refusing_id, warning_id = _TOOLS[limit.tool]
    verb = "needs" if limit.is_certain else "may need"
    message = f"PyTorch {version} {verb} {name}{limit.range}, and this build has {value}"
    message += f": {limit.why}." if limit.why else "."
    if limit.is_certain:
        return error(refusing_id, message, fix, [f"source: {limit.source}"])
    return warning(warning_id, message, fix, [f"source: {limit.source}"])


def _python(version: str, limits: Limits, python: str) -> Iterator[Finding]:
    series, limit = releases.series_of(version), limits.broken("python", python)
    own = [each for each in series.pythons if not limits.broken("python", each)]
    if not own and limit:
        own = [minor(limit.range.lstrip(">="))]
    older = [each for each in own if numbers(each) < numbers(python)]
    ways = [f"--python {each}" for each in older[-1:] or own[:1]]
    ways += [commit_flag(each) for each in other_releases(version) if python in each.pythons][:1]
    fix = f"Use {', or '.join(ways)}."
    if limit:
        yield _broken(version, limit, python, fix)
    elif python not in series.pythons and not releases.is_newer_than_catalog(version):
        yield warning(
            "python-untried",
            f"PyTorch {series.minor} was not released for Python {python}, and may not compile "
            "for it.",
            fix,
        )


def _cuda(version: str, limits: Limits, plan: Plan, needs: Needs) -> Iterator[Finding]:
    cuda = plan.target.cuda
    if limit := limits.broken("cuda", cuda):
        yield _broken(version, limit, cuda, nearest_request(needs, limits, version, cuda))
    unreadable = {arch: limit for arch in plan.arch if (limit := limits.broken_by(arch))}
    if unreadable:
        limit = max(unreadable.values(), key=lambda each: each.is_certain)
        yield (error if limit.is_certain else warning)(
            "arch-not-in-tree",
            f"PyTorch {version} {'cannot' if limit.is_certain else 'may not'} be built for "
            f"{spell(unreadable)}: {limit.why or 'its CMake files do not know that architecture'}.",
            nearest_request(needs, limits, version, cuda),
            [f"source: {limit.source}"],
        )


def _system_compiler(version: str, limits: Limits, recipe: Recipe) -> Iterator[Finding]:
    toolset, clang = recipe.settings.get(TOOLSET, ""), recipe.compiler
    if numbers(toolset) and (limit := limits.broken("msvc", minor(toolset))):
        fix = f"Use a toolset of that time, with a --cuda that accepts it; --env {TOOLSET} chooses."
        yield _broken(version, limit, toolset, fix)
    if clang and not clang.is_gcc and (limit := limits.broken("clang", clang.version)):
        fix = "Choose an older Xcode with xcode-select, or expect to need patches."
        yield _broken(version, limit, clang.version, fix)


def _gcc(
    config: Config, facts: Facts, limits: Limits, plan: Plan, recipe: Recipe
) -> Iterator[Finding]:
    compiler, cuda = recipe.compiler, plan.target.cuda
    if not compiler or not compiler.is_gcc:
        return
    newest = era.gcc_range(config, facts, cuda)[1]
    fix = f"Use --builder conda, or install g++-{newest} and pass --env CXX=g++-{newest}."
    toolkit = cuda_catalog.toolkits().get(cuda)
    if limit := limits.broken("gcc", compiler.version):
        yield _broken(base_version(config, facts), limit, compiler.version, fix)
    if toolkit and numbers(compiler.version)[0] < toolkit.min_gcc:
        message = (
            f"CUDA {cuda} needs gcc {toolkit.min_gcc}, and {compiler.cxx} is {compiler.version}."
        )
        yield error("compiler-unsupported", message, fix)
