"""What a wheel says of itself, read with the knowledge of its package."""

import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import from_json

from torchkiln.formats.content import FormatError
from torchkiln.formats.wheel import Wheel
from torchkiln.model.arch import Arch
from torchkiln.model.target import CPU, Target, minor, numbers
from torchkiln.packages.package import Package
from torchkiln.packages.table import PACKAGES, package_for
from torchkiln.support.errors import refusal

PROVENANCE_FILE = "torchkiln.json"
# In the target of a wheel that is not bound to one.
ANY_PYTHON, ANY_PLATFORM = "3", "any"
_PLATFORMS = {
    r".*linux.*_x86_64": "linux-x86_64",
    r".*linux.*_aarch64": "linux-aarch64",
    r"win_amd64": "windows-x86_64",
    r"macosx_.*_arm64": "macos-arm64",
    r"macosx_.*_x86_64": "macos-x86_64",
    r"any": ANY_PLATFORM,
}
# A top-level module: a file, or a folder with an __init__.
_MODULE = re.compile(r"([A-Za-z_]\w*)(/__init__)?(\.py|(\.[\w-]+)?\.(so|pyd))")


class _Patch(BaseModel):
    sha256: Annotated[str, Field(pattern="^[0-9a-f]*$")] = ""
    files: list[str] = []


class _Torch(BaseModel):
    version: Annotated[str, AfterValidator(Version)]
    commit: str | None
    cxx11_abi: bool | None


class _Provenance(BaseModel):
    """The shape of the keys that are read back."""

    release: str | None = None
    compiled_as: Annotated[str, AfterValidator(Version)] | None = None
    patches: list[_Patch] = []
    replaced_submodules: dict[str, Any] = {}
    subjects: dict[str, str] = {}
    flags: dict[str, str] = {}
    left_to_system: list[str] = []
    # Of a package that was built for a torch.
    torch: _Torch | None = None
    from_torch: list[str] = []
    arch: list[Annotated[str, AfterValidator(Arch.parse)]] = []
    spliced: dict[str, dict[str, Any]] = {}


@contextmanager
def reading_wheels() -> Iterator[None]:
    """Turns damage that shows at any point of a stream into a refusal."""
    try:
        yield
    except FormatError as problem:
        raise refusal(
            "wheel-unreadable",
            f"{problem}.",
            "Download or build that file again; a transfer may have been cut short.",
        ) from None


def is_torch(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) == "torch"


def platform_of(tag: str) -> str | None:
    return next((name for each, name in _PLATFORMS.items() if re.fullmatch(each, tag)), None)


def cuda_in(version: Version) -> str | None:
    """The variant that a version such as 2.0.0+cu117.acme.1 names: 11.7, or cpu."""
    variant = (version.local or "").partition(".")[0]
    if found := re.fullmatch(r"cu(\d+)(\d)", variant):
        return f"{found[1]}.{found[2]}"
    return CPU if variant == CPU else None


class PackageWheel(Wheel):
    """Use it inside `reading_wheels`."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise refusal("wheel-missing", f"There is no file {path}.", "Give a .whl file's path.")
        super().__init__(path)
        self.name = self.metadata.get("name", "")
        self.package = package = package_for(self.name, self.members)
        if package.version_file and package.version_file not in self.members:
            message = f"{path.name} is no {package.name} wheel: it has no {package.version_file}."
            raise refusal("wheel-not-torch", message, f"Give a {package.name} wheel.")
        try:
            self.version = Version(self.metadata.get("version", ""))
            # pip is given the name, and must not take it for an option.
            canonicalize_name(self.name, validate=True)
        except ValueError as problem:
            raise FormatError(f"the METADATA of {path.name} is wrong: {problem}") from None
        if self.stated("hip") or self.stated("xpu"):
            message = f"{path.name} is for ROCm or XPU, and torchkiln knows only CUDA and the CPU."
            raise refusal("not-supported", message, "Give a CUDA or a CPU wheel.")

    @property
    def version_file(self) -> str | None:
        path = self.package.version_file or self.package.version_copy
        return path if path in self.members else None

    def stated(self, name: str) -> str | None:
        """A text value of its version file, if the package has one."""
        if not self.version_file:
            return None
        pattern = rf"""^{name}\b[^=\n]*= *['"]([^'"]+)['"]"""
        found = re.search(pattern, self.text(self.version_file), re.MULTILINE)
        return found[1] if found else None

    @property
    def platform_tag(self) -> str:
        if self.tag.platform.startswith("macosx") and self.file_name:
            # The WHEEL file of official wheels for Apple silicon says x86_64.
            return min(tag.platform for tag in self.file_name.tags)
        return self.tag.platform

    @cached_property
    def target(self) -> Target:
        python, platform = self._python, platform_of(self.platform_tag)
        # A package that smoke knows is always compiled, for one Python and one platform.
        is_portable = python == ANY_PYTHON or platform == ANY_PLATFORM
        if not python or not platform or (is_portable and self.package.has_smoke_checks):
            raise FormatError(
                f"{self.path.name} is tagged {self.tag}, which torchkiln does not support for "
                f"{self.package.name}"
            )
        stated = self.stated("cuda") if self.package.version_file else self._cuda_by_version
        return Target(python, minor(stated or "") or CPU, platform)

    @property
    def _cuda_by_version(self) -> str | None:
        """On PyPI a version has no local part, and only its copy names the variant."""
        local = re.search(r"\+cu\d+", self.stated("__version__") or "")
        return cuda_in(self.version) or (cuda_in(Version(f"0{local[0]}")) if local else None)

    @property
    def _python(self) -> str | None:
        """For the stable ABI, the oldest that it runs on."""
        if found := re.fullmatch(r"cp(\d)(\d+)", self.tag.interpreter):
            return f"{found[1]}.{found[2]}"
        return ANY_PYTHON if any(tag.interpreter.startswith("py3") for tag in self.tags) else None

    @property
    def python_to_run(self) -> str:
        own = "{}.{}".format(*sys.version_info)
        return own if self.target.python == ANY_PYTHON else self.target.python

    def runs_on(self, platform: str) -> bool:
        return self.target.platform in (platform, ANY_PLATFORM)

    def serves(self, target: Target) -> bool:
        return target.cuda == self.target.cuda and self.installs_on(target)

    def installs_on(self, target: Target) -> bool:
        own = self.target
        is_forward_compatible = own.python == ANY_PYTHON or self.tag.abi == "abi3"
        is_newer = numbers(target.python) > numbers(own.python)
        has_python = target.python == own.python or (is_forward_compatible and is_newer)
        return has_python and self.runs_on(target.platform)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Empty unless torchkiln made the wheel."""
        name = f"{self.dist_info}/{PROVENANCE_FILE}"
        try:
            fields = dict(from_json(self.text(name))) if name in self.members else {}
            _Provenance.model_validate(fields)
        except (ValueError, TypeError) as problem:
            raise FormatError(f"{name} in {self.path.name} is damaged: {problem}") from None
        return fields

    @property
    def numpy(self) -> str:
        """The NumPy to install beside it."""
        return self.package.numpy(self.provenance.get("compiled_as") or self.version.public)

    @property
    def modules(self) -> list[str]:
        """What its users import."""
        if self.package.module:
            return [self.package.module]
        found = {module[1] for module in map(_MODULE.fullmatch, self.members) if module}
        # Failing those, namespace packages.
        folders = {path.partition("/")[0] for path in self.members if path.endswith(".py")}
        return sorted(found or filter(str.isidentifier, folders))

    @property
    def required_packages(self) -> list[Package]:
        """The known packages among its requirements, such as torch for an extension."""
        names = {canonicalize_name(each.name) for each in self.active_requirements}
        return [package for name, package in PACKAGES.items() if name in names]

    @property
    def torch_pins(self) -> list[Requirement]:
        return [each for each in self.active_requirements if is_torch(each)]

    @property
    def commit(self) -> str | None:
        return self.provenance.get("commit") or self.stated("git_version")

    @property
    def keeps_official_binaries(self) -> bool:
        """Whether torchkiln made it from an official wheel, and did not compile it."""
        return "binaries_commit" in self.provenance

    @property
    def has_no_kernels(self) -> bool:
        """Whether it was built for a CUDA torch, and was not meant to have GPU code."""
        return self.provenance.get("gpu_code") is False

    @cached_property
    def active_requirements(self) -> list[Requirement]:
        """Those that pip installs with the wheel on its platform, when no extra is asked for."""
        is_portable = self.target.platform == ANY_PLATFORM
        markers = {"extra": ""} if is_portable else self.target.markers
        try:
            return [r for r in self.requires if not r.marker or r.marker.evaluate(markers)]
        except (UndefinedComparison, UndefinedEnvironmentName) as problem:
            raise FormatError(f"{self.path.name} has a bad requirement: {problem}") from None

    def library_folder_for(self, user: str) -> str:
        """Where a library must be bundled for the file `user` to load it."""
        if self.target.system == "windows" and not self.package.adds_dll_folder:
            return posixpath.dirname(user)
        return self.package.library_folder

    def can_load(self, user: str, library: str) -> bool:
        """Whether one of its files can be made to load another from where that lies."""
        if self.target.system != "windows":
            return True
        # A DLL has no search path. A wheel that delvewheel repaired adds its .libs folder.
        folder = posixpath.dirname(library)
        searched = posixpath.dirname(user), self.library_folder_for(user)
        return folder in searched or folder.endswith(".libs")
