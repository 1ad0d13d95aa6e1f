"""Turns a raw or an official wheel into the one that is delivered."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from torchkiln.catalog import libraries
from torchkiln.formats.content import File
from torchkiln.formats.wheel import render_record
from torchkiln.formats.zip_writer import ZipWriter
from torchkiln.model.packing import Packing
from torchkiln.model.results import Artifact, Finding, info, warning
from torchkiln.model.target import CPU, Target
from torchkiln.model.versions import default_label, labelled
from torchkiln.packages.loaders import loader_for, naming
from torchkiln.packages.wheel import PROVENANCE_FILE, PackageWheel, cuda_in
from torchkiln.repack import linux, macos, metadata, provenance, runtime, static
from torchkiln.repack.binaries import Closure
from torchkiln.repack.closure import Search, find_closure
from torchkiln.repack.contents import licence_files, licence_findings, write_contents
from torchkiln.support import files
from torchkiln.support.delivery import note_replacement
from torchkiln.support.errors import refusal

_REWRITTEN = re.compile(r"RECORD(\.jws|\.p7s)?")


@dataclass(frozen=True)
class Stamp:
    """What the new wheel is called, and what it says of how it was built."""

    # Without a version it follows from the wheel's own and `label`, or a hash of the contents.
    version: str | None = None
    label: str | None = None
    build_tag: str | None = None
    # For `git_version` in the version file.
    commit: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    # The versions of NVIDIA's libraries that its compile linked, by the name of their wheel.
    linked: Mapping[str, str] = field(default_factory=dict)
    # Of what was linked statically.
    licences: Mapping[str, bytes] = field(default_factory=dict)
    # All of its requirements, if they are not to follow from the wheel's own.
    requires: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Repacked:
    artifact: Artifact
    findings: list[Finding]
    # The files and folders of this machine that its contents depend on.
    inputs: tuple[Path, ...]


def repack_wheel(
    wheel: PackageWheel,
    search: Search,
    packing: Packing,
    stamp: Stamp,
    folder: Path,
    overlay: Mapping[str, bytes | None],
) -> Repacked:
    """`overlay` gives new contents for some files, or None for those to be deleted."""
    target, version_file = wheel.target, wheel.version_file
    # What carries the version is written last, since the version may depend on the rest.
    versioned = (f"{wheel.dist_info}/", wheel.dist_info.removesuffix("dist-info") + "data/")
    members = [member for name, member in wheel.members.items() if not name.startswith(versioned)]
    closure = find_closure(wheel, members, search, packing, wheel.requires)
    if packing.cuda_libs == "static":
        static.require_linked_in(wheel, closure)
    if not wheel.package.version_file:
        target = _target_by_version(wheel, closure, stamp)
    platforms = _platform_tags(wheel, closure, packing)
    requires = metadata.requirements(wheel, packing, bool(closure.nvidia_left_out), stamp.linked)
    unchanged = [m for m in members if m.name != version_file and m.name not in overlay]
    with files.Draft(folder) as draft, ZipWriter(draft.file) as writer:
        bundled = write_contents(writer, unchanged, closure, target, packing, str)
        for name, content in sorted(overlay.items()):
            if content is not None:
                writer.add_bytes(name, content)
        contents = [
            wheel.identity,
            [each.sha256 for each in bundled],
            packing.cuda_libs,
            packing.exclude,
        ]
        version = stamp.version or _version(wheel, stamp.label or default_label(contents))
        stem = f"{wheel.dist_info.partition('-')[0]}-{version}"
        if version_file:
            stamped = metadata.stamped_version_file(wheel.text(version_file), version, stamp.commit)
            writer.add_bytes(version_file, _encoded(stamped))

        sbom = f"{wheel.dist_info}/{provenance.SBOM_FILE}"
        earlier_sbom = wheel.text(sbom) if sbom in wheel.members else None
        texts = {
            "METADATA": metadata.stamped_metadata(wheel, version, list(stamp.requires or requires)),
            "WHEEL": metadata.stamped_wheel_file(wheel, platforms, stamp.build_tag),
            PROVENANCE_FILE: provenance.render(_provenance(wheel, stamp, packing, closure)),
            provenance.SBOM_FILE: provenance.render_sbom(
                wheel.name, version, bundled, earlier_sbom
            ),
        }
        fresh = {name: _encoded(text) for name, text in texts.items()}
        licences = {**licence_files(bundled), **stamp.licences}
        fresh |= {f"licenses/{name}": text for name, text in licences.items()}
        _write_versioned(writer, wheel, versioned, stem, fresh)
        sha256 = writer.finish()
        parts = [tag.interpreter for tag in wheel.tags], [tag.abi for tag in wheel.tags], platforms
        tags = [".".join(sorted(set(part))) for part in parts]
        name = "-".join(filter(None, [stem, stamp.build_tag, *tags])) + ".whl"
        note_replacement(folder / name, sha256)
        path = draft.publish(name)
    project = canonicalize_name(wheel.name)
    artifact = Artifact(path, "wheel", target.name, target.platform, version, sha256, project)
    findings = [*_findings(wheel, closure, packing, platforms), *licence_findings(bundled)]
    findings += macos.findings(closure, wheel, platforms[0])
    return Repacked(artifact, findings, _inputs(closure, bundled))


def _target_by_version(wheel: PackageWheel, closure: Closure, stamp: Stamp) -> Target:
    """Without a version file, only the version says which CUDA a wheel is for."""
    cuda = (cuda_in(Version(stamp.version)) or CPU) if stamp.version else wheel.target.cuda
    if cuda == CPU and (users := _cuda_users(wheel, closure)):
        raise refusal(
            "variant-unknown",
            f"{wheel.path.name} uses CUDA, and its version does not say which.",
            f"Name it in the version, as in --wheel-version {wheel.version.public}+cu124.acme.1.",
            users,
        )
    return replace(wheel.target, cuda=cuda)


def _cuda_users(wheel: PackageWheel, closure: Closure) -> list[str]:
    users = []
    for path, binary in sorted(closure.binaries.items()):
        if binary.linked and wheel.package.is_own(path):
            with naming(path), binary.content.reader() as read:
                has_kernels = any(loader_for(wheel.target).gpu_code(read, binary.linked))
            if has_kernels or any(map(libraries.is_nvidia, binary.linked.needed)):
                users.append(path)
    return users


def _platform_tags(wheel: PackageWheel, closure: Closure, packing: Packing) -> tuple[str, ...]:
    if wheel.target.system == "linux":
        return linux.platform_tags(closure, wheel.target, packing)
    if wheel.target.system == "macos":
        return (macos.platform_tag(closure, wheel),)
    return (wheel.platform_tag,)


def _inputs(closure: Closure, bundled: list[provenance.Bundled]) -> tuple[Path, ...]:
    paths = []
    for library in bundled:
        if isinstance(content := closure.binaries[library.path].content, File):
            paths.append(content.path)
            if not library.owner.licences:
                # A folder changes when the licence that was missing is put into it.
                paths.append(content.path.resolve().parent)
    return tuple(paths)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _version(wheel: PackageWheel, label: str) -> str:
    commit = re.findall(r"(?:^|\.)(?:git|g)([0-9a-f]{7})(?:\.|$)", wheel.version.local or "")
    label = ".".join([*(f"g{short}" for short in commit[:1]), label])
    return labelled(wheel.version.public, wheel.target.variant, label)


def _write_versioned(
    writer: ZipWriter,
    wheel: PackageWheel,
    folders: tuple[str, ...],
    stem: str,
    fresh: dict[str, bytes],
) -> None:
    for name, member in sorted(wheel.members.items()):
        if not name.startswith(folders):
            continue
        wheel.verify(member)
        folder, _, rest = name.partition("/")
        is_replaced = folder == wheel.dist_info and (rest in fresh or _REWRITTEN.fullmatch(rest))
        if not is_replaced:
            writer.add(f"{stem}.{folder.rpartition('.')[2]}/{rest}", member, member.is_executable)
    for name, content in fresh.items():
        writer.add_bytes(f"{stem}.dist-info/{name}", content)
    record = f"{stem}.dist-info/RECORD"
    writer.add_bytes(record, render_record(writer.entries, record))


def _provenance(
    wheel: PackageWheel, stamp: Stamp, packing: Packing, closure: Closure
) -> dict[str, Any]:
    return {
        "commit": wheel.stated("git_version"),
        **wheel.provenance,
        **stamp.provenance,
        "cuda_libs": packing.cuda_libs,
        "left_to_system": sorted(closure.excluded),
        **({"from_torch": sorted(closure.from_torch)} if closure.from_torch else {}),
    }


def _findings(
    wheel: PackageWheel, closure: Closure, packing: Packing, platforms: tuple[str, ...]
) -> list[Finding]:
    findings = []
    if packing.cuda_libs == "system" and closure.nvidia_left_out:
        findings.append(
            warning(
                "cuda-libs-left-out",
                "The wheel runs only where the loader finds these NVIDIA libraries.",
                "Use --cuda-libs bundle for a wheel that needs only the driver.",
                sorted(closure.nvidia_left_out),
            )
        )
    own = [
        b.name for b in closure.binaries.values() if b.bundled_from and b.name in runtime.LIBRARIES
    ]
    if own:
        findings.append(
            warning(
                "runtime-bundled",
                f"Systems with glibc {packing.glibc} have too old a C++ runtime, so the wheel "
                "brings its own. A process can load only one.",
                f"On such systems, import {wheel.name} before other packages that use C++.",
                own,
            )
        )
    if closure.excluded:
        message = "These libraries are left to the machine that runs the wheel."
        findings.append(info("library-left-out", message, evidence=sorted(closure.excluded)))
    if platforms[0].startswith("linux"):
        findings.append(
            warning(
                "platform-tag-plain",
                f"No manylinux policy has all its symbols, so it is tagged {platforms[0]}.",
                "Build with an older compiler, or on an older system.",
            )
        )
    return findings
