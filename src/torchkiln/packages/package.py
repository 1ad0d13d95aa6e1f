"""What repack, inspect and validate must know of a distribution, beyond what its wheel says."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchkiln.catalog import libraries
from torchkiln.catalog.libraries import Feature, is_named
from torchkiln.catalog.rows import matches
from torchkiln.model.target import Target

# Where auditwheel, delvewheel and delocate put the libraries that they bundle.
_BUNDLE_FOLDERS = (".libs", ".dylibs")
FFMPEG = (
    "libavcodec*",
    "libavdevice*",
    "libavfilter*",
    "libavformat*",
    "libavutil*",
    "libswresample*",
    "libswscale*",
)


@dataclass(frozen=True)
class Companion:
    """How a package that is released with each torch is found, built and tried."""

    upstream: str
    # Any one of these files shows that a source tree is this package's.
    marks: tuple[str, ...]
    # The names at the top of its tree that a patch is likely to touch.
    top_level: tuple[str, ...]
    # The probe's checks, after `import`.
    checks: tuple[str, ...]
    # The first release with compiled code, and the first with GPU code.
    compiled_from: str
    gpu_code_from: str
    # What any release may require besides torch. `fetch` must know before there is a wheel.
    requires: tuple[str, ...] = ()
    # Limits that a version needs and does not state.
    unstated_requires: Callable[[str], Sequence[str]] = lambda version: ()
    # The start of a Python file's path in a version's source, which its wheel drops.
    python_folder: Callable[[str], str] = lambda version: ""

    # For its build: variables, conda-forge's libraries, and the variables that name their folders.
    variables: Callable[[Target], dict[str, str]] = lambda target: {}
    libraries: tuple[str, ...] = ()
    include_variable: str | None = None
    library_variable: str | None = None
    # The CMake files of a CUDA torch demand a toolkit, even of a build that has no use for one.
    uses_cmake: bool = False
    # What the official wheel can do and a compiled one cannot, by the version and the names of the
    # libraries that it links.
    lacks: Callable[[str, Target, Sequence[str]], str | None] = lambda version, target, linked: None


@dataclass(frozen=True)
class Package:
    """The defaults are those of a distribution of which nothing is known."""

    name: str
    # Where repack puts the libraries that it bundles.
    library_folder: str
    # Whether importing it adds that folder to the DLL search path of Windows.
    adds_dll_folder: bool = False
    # What users import. Without it, the top-level modules of the wheel.
    module: str | None = None
    # A Python file with `__version__`, `git_version` and `cuda`.
    version_file: str | None = None
    # Failing that, one that only repeats the version, and that old releases lack.
    version_copy: str | None = None

    # The names of its own shared libraries. Without them, all that lie in no bundle folder.
    own_libraries: tuple[str, ...] = ()
    # The paths of programs and tests, which importing it does not load.
    programs: tuple[str, ...] = ()
    # Libraries of the system that it uses if they are there, and does without if not.
    optional_libraries: tuple[str, ...] = ()
    # The start of a source file's path that is dropped when the file is installed.
    source_prefix: str = ""

    # Files that record the build: its C++ ABI flag, and the ending of the one with nvcc's flags.
    cmake_config: str | None = None
    cuda_config: str | None = None
    # The binaries whose symbols show the C++ ABI, if not all of its own do.
    abi_library: str | None = None
    # What a build may or may not have, by version and CUDA version.
    features: Callable[[str, str], Sequence[Feature]] = lambda version, cuda: ()

    # The nvidia-* wheels of a release, by version and CUDA version. With this, repack manages
    # such requirements; without, it leaves them as they are.
    nvidia_pins: Callable[[str, str], Sequence[str]] | None = None
    # What the official wheels of a version require, and a build from source leaves out.
    official_requires: Callable[[str, Target], Sequence[str]] = lambda version, target: ()
    # The NumPy that a version works with.
    numpy: Callable[[str], str] = lambda version: "numpy"
    has_official_wheel: Callable[[str, Target], bool] = lambda version, target: False
    # Whether smoke has checks for it. Otherwise validate installs and imports it.
    has_smoke_checks: bool = False
    companion: Companion | None = None

    def is_own(self, path: str) -> bool:
        """Whether a binary in its wheel was built from its source, and not bundled."""
        folder, name = posixpath.split(path)
        if self.is_program(path) or is_named(name, self.own_libraries):
            return True
        if libraries.is_nvidia(name):
            return False
        if self.own_libraries:
            return not is_named(name, ["lib*", "*.dll"])
        return not folder.endswith(_BUNDLE_FOLDERS)

    def is_program(self, path: str) -> bool:
        return matches(path, self.programs)


def generic(name: str) -> Package:
    return Package(name, library_folder=f"{name.replace('-', '_')}.libs")
