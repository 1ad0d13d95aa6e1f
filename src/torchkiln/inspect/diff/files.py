"""Differences in two wheels' files, and which of them the patches and the label account for."""

import re
from collections.abc import Collection, Iterator

from torchkiln.inspect.diff.difference import Difference, Effect
from torchkiln.inspect.linking import abridged
from torchkiln.inspect.scan import File
from torchkiln.inspect.sizes import PYTHON, own_libraries, part_of
from torchkiln.inspect.wheel import Inspection
from torchkiln.packages.package import Package

# The parts of a path that carry the version or the Python.
_VARYING = re.compile(r"^[^/]+(?=\.(dist-info|data)/)|\.(cpython-|cp)\d+[^./]*(?=\.(so|pyd)$)")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".yaml", ".cmake", "CMakeLists.txt")


def counterparts(
    ours: Inspection, theirs: Inspection
) -> Iterator[tuple[str, File | None, File | None]]:
    """Each path in either wheel, with its file in ours and in theirs."""
    here, there = ({_VARYING.sub("", path): path for path in each.files} for each in (ours, theirs))
    for key, path in sorted((there | here).items()):
        yield path, ours.files.get(here.get(key, "")), theirs.files.get(there.get(key, ""))


def file_differences(ours: Inspection, theirs: Inspection) -> Iterator[Difference]:
    package, patched = ours.package, _patched(ours, theirs)
    groups: dict[tuple[Effect, str, str], list[str]] = {}
    for path, mine, other in counterparts(ours, theirs):
        file = mine or other
        assert file
        is_compared_as_library = file.binary and not file.binary.is_own
        if (mine and other and mine.sha256 == other.sha256) or is_compared_as_library:
            continue
        change = "changed" if mine and other else "only here" if mine else "only there"
        is_lost = not mine and ours.release == theirs.release
        effect, why = (
            _spliced(path, ours, theirs)
            or _explained(path, mine, other, patched, package)
            or _unexplained(path, file, package, is_lost)
        )
        groups.setdefault((effect, f"{change}, {part_of(path, file, package)}", why), []).append(
            path
        )
    for (effect, kind, why), paths in sorted(groups.items()):
        yield Difference("files", effect, f"{kind}: {abridged(paths)}", why, tuple(paths))


def _patched(ours: Inspection, theirs: Inspection) -> set[str]:
    """The source files of those patches that only one of the wheels has."""
    here, there = (each.provenance.get("patches", []) for each in (ours, theirs))
    unshared = [patch for patch in [*here, *there] if (patch in here) != (patch in there)]
    return {path for patch in unshared for path in patch.get("files", [])}


def _spliced(path: str, ours: Inspection, theirs: Inspection) -> tuple[Effect, str] | None:
    """Such a library keeps the official one's build ID, though its code has changed."""
    here, there = (each.provenance.get("spliced", {}).get(path) for each in (ours, theirs))
    if here == there or path not in ours.files.keys() & theirs.files.keys():
        return None
    return "expected", "a patch is spliced into it, and the provenance lists the functions"


def _explained(
    path: str, mine: File | None, other: File | None, patched: Collection[str], package: Package
) -> tuple[Effect, str] | None:
    if path == package.version_file or path.partition("/")[0].endswith(".dist-info"):
        return "expected", "the label, and the provenance"
    # Headers and packaged sources are installed below a folder of their own.
    sources = [source.removeprefix(package.source_prefix) for source in patched if "/" in source]
    installed = [f"/{source}" for source in sources]
    if path in patched or path.endswith(tuple(installed)):
        return "expected", "a patch touches it"
    if not (mine and mine.binary and other and other.binary):
        return None
    if mine.binary.build_id and mine.binary.build_id == other.binary.build_id:
        return "expected", "the same build ID, so it was only edited after linking, as repack does"
    if any(source.endswith(_COMPILED) for source in patched):
        return "expected", "compiled with a patch to the C++ sources"
    return "differs", "compiled separately"


def _unexplained(path: str, file: File, package: Package, is_lost: bool) -> tuple[Effect, str]:
    part = part_of(path, file, package)
    is_code = part in (own_libraries(package), PYTHON) and not path.endswith((".pyi", ".pyc"))
    if is_lost and is_code:
        return "breaks", "no recorded patch removes it, and what loads it fails"
    return "differs", "no recorded patch touches it"
