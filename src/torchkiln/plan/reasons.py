"""Why the era gave a plan what it has, in words."""

from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import jetson, releases
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.target import Target
from torchkiln.plan import era, limits
from torchkiln.plan.packages import floor_first
from torchkiln.plan.version import base_version

_COMPILERS = {"linux": "gcc", "windows": "msvc", "macos": "clang"}


def of_target(config: Config, facts: Facts) -> dict[str, str]:
    version, wheel = base_version(config, facts), config.wheel
    origin = "the catalog" if facts.source.tree.switches is None else "the tree"
    label = "the label" if wheel.label else "a hash of all that changes the contents"
    release = "the release" if facts.source.release else "the tree's version and commit"
    return {
        "era": f"PyTorch {version} by {origin}, with the defaults of "
        + releases.series_of(version).minor,
        "version": "as asked" if wheel.version else f"{release}, the variant and {label}",
    }


def of_compile(config: Config, facts: Facts, target: Target) -> dict[str, str]:
    version, tree, machine = base_version(config, facts), facts.source.tree, facts.machine
    known = dict.fromkeys([*tree.limits, *limits.of_tree(config, facts).certain.all])
    tools = ["python", "cmake", "c++", _COMPILERS[target.system]]
    tools += ["cuda", "cudnn"] if target.has_cuda else []
    ranges = {tool: ",".join(each.range for each in known if each.tool == tool) for tool in tools}
    abi = "C++11" if era.has_cxx11_abi(config, facts) else "pre-C++11"
    abi += ": that of the official wheel" if config.build.cxx11_abi is None else ": as asked"
    per_job = catalog.job_memory(version, target.cuda) / 2**30
    return {
        "limits": " ".join(tool + floor_first(text) for tool, text in ranges.items() if text)
        or "none known",
        "abi": abi if target.system == "linux" else "the system's own: there is only one",
        "command": "the tree builds with setuptools"
        if tree.has_setup_command
        else "the tree has a build backend, and its setup.py is a stub",
        "packages": "the catalog's pins for the era"
        + ", and the tree's" * bool(tree.build_requires),
        "jobs": "as asked"
        if config.build.jobs
        else f"{machine.cores} cores, and {machine.memory / 2**30:.0f} GiB at {per_job:g} a job",
    }


def of_driver(facts: Facts, target: Target, cards: tuple[Arch, ...]) -> str | None:
    cuda = target.cuda
    toolkit = cuda_catalog.toolkits().get(cuda)
    if not toolkit:
        return None
    if board := jetson.jetpack(facts.machine.l4t):
        return f"that of JetPack {board.name}"
    last = cuda_catalog.last_driver(cards[0]) if cards else None
    return f"{toolkit.driver_on(target.system)} or newer, for CUDA {cuda}" + (
        f"; the last branch for compute {cards[0].major}.{cards[0].minor} is {last}" if last else ""
    )
