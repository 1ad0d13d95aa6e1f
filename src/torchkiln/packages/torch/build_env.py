"""What PyTorch's build needs from any builder, by version: command, variables and packages."""

from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import jetson, switches
from torchkiln.catalog.limits import library_floors
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts, Tree
from torchkiln.model.target import Target, numbers
from torchkiln.model.values import is_on
from torchkiln.packages.torch import limits
from torchkiln.packages.torch.requirements import choose_packages, floor_first
from torchkiln.packages.torch.version import base_version

_SETUP_COMMAND = ("setup.py", "bdist_wheel", "-d")
_BUILD_COMMAND = ("-m", "build", "--wheel", "--no-isolation", "--outdir")
# Older trees record the old ABI without telling the compiler, whose default is the new.
_OLD_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0"


def gcc_range(config: Config, facts: Facts, cuda: str) -> tuple[int, int]:
    """The oldest and the newest gcc major that suit both the tree and this toolkit, or "cpu".
    Where none does, the first is above the second."""
    allowed = limits.of_tree(config, facts, cuda)
    floors = [each.range for each in allowed.of("gcc") if ">=" in each.range]
    oldest = max((numbers(floor.removeprefix(">="))[0] for floor in floors), default=0)
    ceilings = [each.range for each in allowed.certain.of("gcc") if each.range.startswith("<")]
    newest = max(oldest, catalog.period_gcc(base_version(config, facts)))
    newest = min([newest, *(int(ceiling.removeprefix("<")) - 1 for ceiling in ceilings)])
    if toolkit := cuda_catalog.toolkits().get(cuda):
        return max(oldest, toolkit.min_gcc), min(newest, toolkit.max_gcc)
    return oldest, newest


def cudnn_range(config: Config, facts: Facts, archs: tuple[Arch, ...]) -> str:
    """A specifier for the cuDNN that the tree takes and that is known to run on all of `archs`."""
    bounds = [limit.range for limit in limits.of_tree(config, facts).certain.of("cudnn")]
    for floor in library_floors("cudnn"):
        if floor.is_certain and any(arch < floor.oldest for arch in archs):
            bounds.append(f"<{floor.since}")
    return floor_first(",".join(bounds))


def has_cxx11_abi(config: Config, facts: Facts, target: Target) -> bool:
    asked = config.build.cxx11_abi
    official = catalog.has_cxx11_abi(base_version(config, facts), target.cuda, target.platform)
    return official if asked is None else asked


def choose_settings(
    config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...], tools: dict[str, str]
) -> dict[str, str]:
    version, tree = base_version(config, facts), facts.source.tree
    cxx11_abi, is_linux = has_cxx11_abi(config, facts, target), target.system == "linux"
    settings = catalog.variables(version, target.cuda, target.platform)
    settings["PYTORCH_BUILD_VERSION"] = version
    if is_linux:
        settings["_GLIBCXX_USE_CXX11_ABI"] = str(int(cxx11_abi))
    if tree.can_use_mkl:
        settings["BLAS"] = catalog.blas(version, target.platform)
    if target.has_cuda:
        settings |= {"TORCH_CUDA_ARCH_LIST": ";".join(map(str, archs)), "USE_CUDNN": "1"}
    if target.has_cuda and config.wheel.cuda_libs == "static":
        settings |= catalog.static_variables(version, target.cuda)
    if facts.machine.l4t:
        settings |= jetson.variables()
    settings |= tools | config.build.env
    if tree.reads_no_prefix:
        settings |= _meant_by_no_prefix(config.build.env)
    if target.system == "macos":
        # Or the wheel would be tagged for the macOS that its Python was built for.
        oldest = settings["MACOSX_DEPLOYMENT_TARGET"]
        settings["_PYTHON_HOST_PLATFORM"] = f"macosx-{oldest}-{target.cpu}"
    if tree.needs_no_prefix:
        settings = _in_old_spelling(settings, tree)
    for flags in catalog.flags(version, target.platform):
        are_on = [is_on(settings.get(switch, "1")) for switch in flags.switches]
        is_needed = any(are_on) or not are_on
        if is_needed and not (flags.is_for_gcc and "clang" in settings.get("CXX", "")):
            _prepend(settings, flags.variable, flags.words)
    if is_linux and not cxx11_abi:
        _prepend(settings, "CXXFLAGS", _OLD_ABI)
        if not catalog.has("cxxflags", version):
            _prepend(settings, "CFLAGS", _OLD_ABI)
    return settings


def _prepend(settings: dict[str, str], name: str, words: str) -> None:
    settings[name] = f"{words} {settings.get(name, '')}".strip()


def _meant_by_no_prefix(env: dict[str, str]) -> dict[str, str]:
    """To the trees that know it, the user's NO_CUDNN=1 overrides our USE_CUDNN=1."""
    negations = catalog.negations().items()
    return {name: str(int(not is_on(env[no]))) for name, no in negations if no in env}


def _in_old_spelling(settings: dict[str, str], tree: Tree) -> dict[str, str]:
    off = {name for name, value in settings.items() if not is_on(value)}
    old = {n: v for n, v in settings.items() if not (n in off and n in catalog.on_when_set())}
    old |= {no: "1" for name, no in catalog.negations().items() if name in off}
    if tree.has_build_script:
        options = [f"-D{name}={old[name]}" for name in catalog.unforwarded() if name in old]
        _prepend(old, "EXTRA_CAFFE2_CMAKE_FLAGS", " ".join(options))
    return old


def planned_features(settings: dict[str, str], target: Target) -> dict[str, str]:
    planned = {"USE_NUMPY": "1"} | settings | {"USE_CUDA": str(int(target.has_cuda))}
    if not target.has_cuda:
        planned |= dict.fromkeys(("USE_CUDNN", "USE_NCCL", "USE_MAGMA"), "0")
    features = switches.features().items()
    mkl = {"USE_MKL": "MKL"} if settings.get("BLAS") == "MKL" else {}
    return {switch: name for switch, name in features if is_on(planned.get(switch, "0"))} | mkl


def choose_command(facts: Facts) -> tuple[str, ...]:
    return _SETUP_COMMAND if facts.source.tree.has_setup_command else _BUILD_COMMAND


def choose_requires(
    config: Config, facts: Facts, target: Target, with_mkl: bool
) -> tuple[str, ...]:
    return choose_packages(facts.source.tree, base_version(config, facts), target, with_mkl)


def choose_jobs(config: Config, facts: Facts, target: Target) -> int:
    return config.build.jobs or jobs_that_fit(config, facts, target)


def jobs_that_fit(config: Config, facts: Facts, target: Target) -> int:
    machine, version = facts.machine, base_version(config, facts)
    return max(1, min(machine.cores, machine.memory // catalog.job_memory(version, target.cuda)))
