"""Why a compile's plan has what it has, in words."""

from torchkiln.catalog import build as catalog
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.target import Target
from torchkiln.packages.torch import build_env, limits
from torchkiln.packages.torch.requirements import floor_first
from torchkiln.packages.torch.version import base_version

_COMPILERS = {"linux": "gcc", "windows": "msvc", "macos": "clang"}


def of_compile(config: Config, facts: Facts, target: Target) -> dict[str, str]:
    version, tree, machine = base_version(config, facts), facts.source.tree, facts.machine
    known = dict.fromkeys([*tree.limits, *limits.of_tree(config, facts, target.cuda).certain.all])
    tools = ["python", "cmake", "c++", _COMPILERS[target.system]]
    tools += ["cuda", "cudnn"] if target.has_cuda else []
    ranges = {tool: ",".join(each.range for each in known if each.tool == tool) for tool in tools}
    abi = "C++11" if build_env.has_cxx11_abi(config, facts, target) else "pre-C++11"
    abi += ": that of the official wheel" if config.build.cxx11_abi is None else ": as asked"
    per_job = catalog.job_memory(version, target.cuda) / 2**30
    return {
        "limits": " ".join(tool + floor_first(text) for tool, text in ranges.items() if text)
        or "none known",
        "abi": abi if target.system == "linux" else "the system's own: there is only one",
        "command": "the tree builds with setuptools"
        if tree.has_setup_command
        else "the tree has a build backend, and its setup.py is a stub",
        "packages": "the catalog's pins for this version, and the tree's"
        if tree.build_requires
        else "the catalog's pins for this version",
        "jobs": "as asked"
        if config.build.jobs
        else f"{machine.cores} cores, and {machine.memory / 2**30:.0f} GiB at {per_job:g} a job",
    }
