"""What each Mach-O file's install names and search path become, and the wheel's tag."""

import posixpath
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from torchkiln.catalog import libraries
from torchkiln.formats import macho, macho_edit
from torchkiln.formats.content import Content, File
from torchkiln.formats.macho import MachO
from torchkiln.model.results import Finding, info, warning
from torchkiln.packages.loaders import folder_of, relative_path
from torchkiln.packages.package import Package
from torchkiln.packages.wheel import PackageWheel
from torchkiln.repack.binaries import Binary, Closure
from torchkiln.support.errors import refusal


def with_one_openmp(closure: Closure, package: Package) -> Closure:
    """A second runtime ends the process with OMP Error #15. LLVM's and Intel's have one interface,
    and also answer to GNU's."""
    runtimes = sorted(
        (binary for binary in closure.binaries.values() if libraries.is_openmp(binary.name)),
        key=lambda each: (
            each.name.startswith("libgomp"),
            bool(each.bundled_from),
            not each.path.startswith(f"{package.library_folder}/"),
            not each.path.startswith(f"{package.module}/"),
            each.path,
        ),
    )
    replaced = {other.path: runtimes[0].path for other in runtimes[1:]}
    kept = {path: each for path, each in closure.binaries.items() if path not in replaced}
    return Closure(kept, closure.excluded, replaced, closure.from_torch)


@contextmanager
def relinked(binary: Binary, closure: Closure, folders: Collection[str]) -> Iterator[Content]:
    """`folders` are those of the archive: a search path may lead nowhere else."""
    image = binary.linked
    assert isinstance(image, MachO)
    commands = _commands(binary, image, closure, folders)
    if commands == image.commands and not image.lacks_signature:
        yield binary.content
        return
    with TemporaryDirectory(prefix="torchkiln-") as folder:
        # The signature holds the file's name.
        path = Path(folder, binary.name)
        try:
            macho_edit.write(image, binary.content, commands, path)
        except macho_edit.HeaderFull:
            raise refusal(
                "header-too-small",
                f"{binary.path} has no room for the paths that lead to the wheel's libraries.",
                "Link it again with -Wl,-headerpad_max_install_names.",
            ) from None
        yield File(path)


def _commands(
    binary: Binary, image: MachO, closure: Closure, folders: Collection[str]
) -> tuple[macho.Command, ...]:
    old = {folder_of(entry, binary.path): entry for entry in image.search_path}
    wanted = [folder for folder in old if folder and folder in folders and not binary.bundled_from]
    names, replacements = {}, {}
    if image.soname and not image.soname.startswith("@rpath/"):
        # An extension that is linked to it records this name.
        names[image.soname] = f"@rpath/{binary.name}"
    for needed, found in binary.links.items():
        library = closure.binaries.get(closure.replaced.get(found, found))
        if not library and (fallback := libraries.macos_fallback(needed)):
            names[needed] = fallback
        if not library or folder_of(needed, binary.path) == library.path:
            continue
        wanted.append(posixpath.dirname(library.path) or ".")
        if needed != f"@rpath/{library.name}" or found in closure.replaced:
            names[needed] = f"@rpath/{library.name}"
        if found in closure.replaced and isinstance(library.linked, MachO):
            replacements[needed] = library.linked
    search_path = [
        old.get(folder) or relative_path("@loader_path", folder, binary.path)
        for folder in dict.fromkeys(wanted)
    ]
    return macho_edit.relinked(image, names, search_path, replacements)


def _oldest_systems(closure: Closure) -> dict[str, tuple[int, int]]:
    """For each binary that says so, the oldest macOS that it was built for."""
    return {
        path: binary.linked.oldest_macos
        for path, binary in sorted(closure.binaries.items())
        if isinstance(binary.linked, MachO) and binary.linked.oldest_macos
    }


def platform_tag(closure: Closure, wheel: PackageWheel) -> str:
    needs = _oldest_systems(closure).values()
    return macho.tag_for(max(needs), wheel.target.cpu) if needs else wheel.platform_tag


def findings(closure: Closure, wheel: PackageWheel, tag: str) -> Iterator[Finding]:
    if closure.replaced:
        message = "A process can hold only one OpenMP runtime, so the wheel keeps one."
        lines = [f"{kept} replaces {path}" for path, kept in closure.replaced.items()]
        yield info("openmp-merged", message, evidence=lines)
    promised = macho.macos_of(wheel.platform_tag) or (0, 0)
    if newer := {path: os for path, os in _oldest_systems(closure).items() if os > promised}:
        yield warning(
            "platform-tag-raised",
            f"The wheel was tagged {wheel.platform_tag}, but its binaries are built for a newer "
            f"macOS, so it is now tagged {tag}.",
            "Use it on that macOS or a newer one. Only a compile (--route compile) can serve "
            "older systems, with a lower MACOSX_DEPLOYMENT_TARGET.",
            [f"{path} needs macOS {major}.{minor}" for path, (major, minor) in newer.items()],
        )
