"""What a tree of this era wants of any builder: its command, variables and packages."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config, is_on
from torchkiln.model.facts import Facts
from torchkiln.model.target import Target
from torchkiln.plan.version import base_version

_SETUP_COMMAND = ("setup.py", "bdist_wheel", "-d")
_BUILD_COMMAND = ("-m", "build", "--wheel", "--no-isolation", "--outdir")


def gcc_range(config: Config, facts: Facts, cuda: str) -> tuple[int, int]:
    """The oldest and the newest gcc major that suit both the tree and this toolkit, or "cpu".
    Where none does, the first is above the second."""
    oldest, newest = catalog.gcc(base_version(config, facts))
    toolkit = cuda_catalog.toolkits().get(cuda)
    return oldest, min(newest, toolkit.max_gcc) if toolkit else newest


def choose_settings(
    config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...], tools: dict[str, str]
) -> dict[str, str]:
    version = base_version(config, facts)
    asked_abi = config.build.cxx11_abi
    cxx11_abi = catalog.has_cxx11_abi(version) if asked_abi is None else asked_abi
    settings = catalog.variables(version, target.cuda)
    settings |= {"PYTORCH_BUILD_VERSION": version, "_GLIBCXX_USE_CXX11_ABI": str(int(cxx11_abi))}
    if facts.source.tree.can_use_mkl and target.cpu == "x86_64":
        settings["BLAS"] = "MKL"
    if target.has_cuda:
        settings |= {"TORCH_CUDA_ARCH_LIST": ";".join(map(str, archs)), "USE_CUDNN": "1"}
    settings |= tools | config.build.env
    if not cxx11_abi:
        # Older trees record the old ABI without telling the compiler, whose default is the new.
        flags = ["-D_GLIBCXX_USE_CXX11_ABI=0", settings.get("CXXFLAGS")]
        settings["CXXFLAGS"] = " ".join(filter(None, flags))
    return settings


def planned_features(settings: dict[str, str], target: Target) -> dict[str, str]:
    planned = {
        ("USE_NUMPY", "NumPy"): is_on(settings.get("USE_NUMPY", "1")),
        ("USE_CUDA", "CUDA"): target.has_cuda,
        ("USE_CUDNN", "cuDNN"): target.has_cuda and is_on(settings["USE_CUDNN"]),
        ("USE_MKL", "MKL"): settings.get("BLAS") == "MKL",
    }
    return dict(feature for feature, is_planned in planned.items() if is_planned)


def choose_command(facts: Facts) -> tuple[str, ...]:
    return _SETUP_COMMAND if facts.source.tree.has_setup_command else _BUILD_COMMAND


def choose_requires(
    config: Config, facts: Facts, target: Target, with_mkl: bool
) -> tuple[str, ...]:
    version, tree = base_version(config, facts), facts.source.tree
    wanted = [*tree.build_requires, *catalog.requires(version, target.cuda)]
    wanted += catalog.mkl_requires(version) if with_mkl else []
    wanted += [] if tree.has_setup_command else ["build"]
    return _merged(wanted, target)


def _merged(requirements: Iterable[str], target: Target) -> tuple[str, ...]:
    """One requirement per package: the pip of an old Python refuses two."""
    ranges: dict[str, SpecifierSet] = {}
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate(target.markers):
            name = canonicalize_name(requirement.name)
            ranges[name] = ranges.get(name, SpecifierSet()) & requirement.specifier
    return tuple(f"{name}{ranges[name]}" for name in sorted(ranges))


def choose_jobs(config: Config, facts: Facts, target: Target) -> int:
    if config.build.jobs:
        return config.build.jobs
    machine, version = facts.machine, base_version(config, facts)
    return max(1, min(machine.cores, machine.memory // catalog.job_memory(version, target.cuda)))
