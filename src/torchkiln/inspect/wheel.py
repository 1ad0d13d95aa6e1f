"""All that can be known of a wheel without installing it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchkiln.catalog import cuda, libraries
from torchkiln.inspect import consistency, linking, segments, sizes
from torchkiln.inspect.gpu import GpuCode, read_gpu_code
from torchkiln.inspect.scan import NEW_ABI_SYMBOL, Binary, File, scan
from torchkiln.model.results import Finding, warning
from torchkiln.model.target import Target
from torchkiln.packages.package import Package
from torchkiln.packages.wheel import PackageWheel

ABI_NAMES = {True: "C++11", False: "pre-C++11", None: "unknown"}


@dataclass(frozen=True)
class Inspection:
    """None stands for what the wheel does not tell."""

    path: Path
    package: Package
    version: str
    commit: str | None
    target: Target
    cxx11_abi: bool | None
    # The oldest that it runs on.
    glibc: str | None
    macos: str | None
    driver: str | None
    requires: tuple[str, ...]
    # What pip installs with it on its platform: each project's name, and its versions.
    installs: Mapping[str, str]
    features: Mapping[str, bool | None]
    libraries: tuple[linking.Library, ...]
    # `gpu_code.support(gpus.chips(name))` judges a card.
    gpu_code: GpuCode
    sizes: tuple[sizes.Size, ...]
    # An error among them means that the wheel is not fit to distribute.
    findings: tuple[Finding, ...]
    files: Mapping[str, File] = field(repr=False)
    # Empty unless torchkiln made the wheel.
    provenance: Mapping[str, Any] = field(repr=False)

    @property
    def release(self) -> str:
        return Version(self.version).base_version


def inspect_wheel(wheel: PackageWheel) -> Inspection:
    """One pass over the wheel, which reports nothing. Call it inside `reading_wheels`."""
    package, target = wheel.package, wheel.target
    known = package.features(wheel.version.public, target.cuda)
    files = scan(wheel, known)
    binaries = [file.binary for file in files.values() if file.binary]
    features = {feature.name: _has(feature, target, files) for feature in known}
    present = [name for name, has in features.items() if has]
    found = linking.read_libraries(wheel, binaries, present)
    is_linux = target.system == "linux"
    glibc = linking.oldest_glibc(target.cpu, binaries) if binaries and is_linux else None
    gpu_code = read_gpu_code(wheel, binaries)
    # The catalog has the numbers of Linux drivers.
    toolkit = cuda.toolkits().get(target.cuda) if is_linux else None
    return Inspection(
        path=wheel.path,
        package=package,
        version=str(wheel.version),
        commit=wheel.stated("git_version"),
        target=target,
        cxx11_abi=_cxx11_abi(wheel, binaries) if is_linux else None,
        glibc=glibc,
        macos=linking.oldest_macos(binaries),
        driver=toolkit.driver if toolkit else None,
        requires=tuple(map(str, wheel.requires)),
        installs={
            canonicalize_name(each.name): str(each.specifier) for each in wheel.active_requirements
        },
        features=features,
        libraries=found,
        gpu_code=gpu_code,
        sizes=sizes.sizes_of(files, package),
        findings=(
            *consistency.record_findings(wheel, files),
            *consistency.version_findings(wheel),
            *consistency.tag_findings(wheel, files, glibc),
            *linking.linking_findings(found, binaries, package),
            *segments.findings(wheel, binaries, glibc),
            *_gpu_code_findings(wheel, gpu_code),
        ),
        files=files,
        provenance=wheel.provenance,
    )


def _has(feature: libraries.Feature, target: Target, files: Mapping[str, File]) -> bool | None:
    if feature.needs_cuda and not target.has_cuda:
        return False
    relevant = [file for path, file in files.items() if path.endswith(feature.files)]
    return any(file.marks & set(feature.marks) for file in relevant) if relevant else None


def _cxx11_abi(wheel: PackageWheel, binaries: Sequence[Binary]) -> bool | None:
    package = wheel.package
    config = package.cmake_config
    cmake = wheel.text(config) if config and config in wheel.members else ""
    if flag := re.search(r"_GLIBCXX_USE_CXX11_ABI=([01])", cmake):
        return flag[1] == "1"
    if not package.abi_library:
        # Without such symbols it may have the old ABI, or no C++ at all.
        return True if any(NEW_ABI_SYMBOL in binary.symbols for binary in binaries) else None
    bindings = [binary for binary in binaries if binary.name == package.abi_library]
    return NEW_ABI_SYMBOL in bindings[0].symbols if bindings else None


def _gpu_code_findings(wheel: PackageWheel, gpu_code: GpuCode) -> Iterator[Finding]:
    target = wheel.target
    if target.has_cuda and not gpu_code.own and not wheel.has_no_kernels:
        message = f"The wheel says CUDA {target.cuda}, but its own binaries hold no GPU code."
        yield warning("gpu-code-missing", message, "Build it again with --arch or --gpu.")
