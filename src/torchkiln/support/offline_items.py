"""What an offline folder can hold. Its manifest has the keys, so those must never change. The
descriptions are for messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Item:
    key: str
    description: str = field(compare=False)


def key(kind: str, *parts: str | None) -> str:
    return "|".join([kind, *(part or "" for part in parts)])


def source(location: str, ref: str) -> Item:
    return Item(key("source", location, ref), f"{location} at {ref}")


def submodule(path: str, commit: str) -> Item:
    return Item(key("submodule", path, commit), f"the submodule {path} at {commit}")


def pick(ref: str) -> Item:
    return Item(key("pick", ref), f"the pick {ref}")


def python(version: str) -> Item:
    return Item(key("python", version), f"Python {version}")


def container_python(version: str) -> Item:
    return Item(key("container-python", version), f"Python {version} for containers")


def pip(python: str) -> Item:
    return Item(key("pip", python), f"pip for Python {python}")


def ccache() -> Item:
    return Item(key("ccache"), "ccache")


def torchkiln(python: str) -> Item:
    return Item(key("torchkiln", python), f"torchkiln and its dependencies for Python {python}")


def conda_packages(
    specs: Sequence[str], glibc: str | None, cuda: str | None, subdir: str | None
) -> Item:
    listed = ", ".join(specs)
    limits = {"glibc": glibc, "CUDA": cuda, "the platform": subdir}
    suffix = "".join(f", for {name} {value}" for name, value in limits.items() if value)
    return Item(key("conda", listed, glibc, cuda, subdir), f"conda-forge's {listed}{suffix}")


def toolchain(variant: str, specs: Sequence[str], cuda_source: str | None, has_cudnn: bool) -> Item:
    listed = ", ".join(specs)
    description = f"the toolchain for {variant}: {listed}"
    if cuda_source:
        description += f", CUDA from {cuda_source}"
    if has_cudnn:
        description += ", NVIDIA's cuDNN"
    cudnn = "cuDNN" if has_cudnn else None
    return Item(key("toolchain", variant, listed, cuda_source, cudnn), description)


def image(name: str) -> Item:
    return Item(key("image", name), f"the image {name}")


def builder_image(base: str, packages: Sequence[str]) -> Item:
    description = f"the builder's image on {base}"
    if packages:
        description += f" with {', '.join(packages)}"
    return Item(key("builder-image", base, *packages), description)


def build_packages(python: str, image: str | None, requires: Sequence[str]) -> Item:
    listed, place = " ".join(requires), f" in {image}" if image else ""
    description = f"the build's packages for Python {python}{place}: {listed}"
    return Item(key("build-packages", python, image, listed), description)


def smoke_packages(
    route: str, version: str, target: str, with_nvidia_wheels: bool, requires: Sequence[str]
) -> Item:
    listed, cuda_libs = " ".join(requires), "pip" if with_nvidia_wheels else None
    description = f"the smoke test's packages for torch {version} ({target}, {route})"
    if with_nvidia_wheels:
        description += " with --cuda-libs pip"
    if requires:
        description += f": {listed}"
    return Item(key("smoke-packages", route, version, target, cuda_libs, listed), description)


def official_wheel(release: str, target: str, platform: str, name: str = "torch") -> Item:
    description = f"the official {name} {release} for {target} on {platform}"
    kind = "official-wheel" if name == "torch" else f"official-{name}"
    return Item(key(kind, release, target, platform), description)


def package_requires(name: str, ref: str, torch: str, target: str) -> Item:
    description = f"what {name} requires beside torch {torch} ({target})"
    return Item(key("package-requires", name, ref, torch, target), description)


def nvidia_wheels(release: str, target: str, platform: str) -> Item:
    """All that an official wheel requires."""
    description = f"NVIDIA's wheels for {official_wheel(release, target, platform).description}"
    return Item(key("nvidia-wheels", release, target, platform), description)


def wheel(requirement: str, platform: str) -> Item:
    return Item(key("wheel", requirement, platform), f"{requirement} for {platform}")


def file(name: str) -> Item:
    return Item(key("file", name), name)
