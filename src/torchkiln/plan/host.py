"""Picks a toolchain from what this machine has."""

from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.config import Config
from torchkiln.model.facts import Compiler, Machine, Toolkit
from torchkiln.model.target import minor, numbers


def find_toolkit(config: Config, machine: Machine, cuda: str) -> Toolkit | None:
    for toolkit in machine.toolkits:
        if minor(toolkit.version) == cuda and config.build.cuda_home in (None, toolkit.home):
            return toolkit
    return None


def max_gcc(toolkit: Toolkit) -> int | None:
    known = cuda_catalog.toolkits().get(minor(toolkit.version))
    return toolkit.max_gcc or (known.max_gcc if known else None)


def suits(compiler: Compiler, toolkit: Toolkit | None) -> bool:
    limit = max_gcc(toolkit) if toolkit and compiler.is_gcc else None
    return limit is None or numbers(compiler.version)[0] <= limit


def find_compiler(
    machine: Machine, toolkit: Toolkit | None, of_era: tuple[int, int]
) -> Compiler | None:
    """The first that nvcc accepts, of the tree's time if there is one. Failing that the default,
    for preflight to complain of."""

    def drawbacks(compiler: Compiler) -> tuple[bool, bool]:
        is_of_era = not compiler.is_gcc or of_era[0] <= numbers(compiler.version)[0] <= of_era[1]
        is_accepted = suits(compiler, toolkit)
        return not is_accepted, is_accepted and not is_of_era

    return min(machine.compilers, key=drawbacks, default=None)


def toolkit_at(home: object, ending: str = "") -> dict[str, str]:
    # setup.py, PyTorch's FindCUDA and CMake itself each read another, and else take any toolkit.
    homes = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_TOOLKIT_ROOT_DIR"), str(home))
    return homes | {"CUDACXX": f"{home}/bin/nvcc{ending}"}
