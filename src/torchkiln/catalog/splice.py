"""How the official libraries were compiled, and which files they can be made of."""

import fnmatch
import re
from functools import cache
from typing import Literal

from torchkiln.catalog.rows import Row, applying, load, matches

Kind = Literal[
    "sources",
    "c-sources",
    "headers",
    "device-code",
    "third-party",
    "generator-inputs",
    "never-built",
    "only-with-cuda",
]
BASELINE = "DEFAULT"


@cache
def _pattern(kind: Kind) -> re.Pattern[str]:
    """One for all, since every file of a tree is asked about."""
    return re.compile("|".join(map(fnmatch.translate, load("splice")[kind])))


def is_among(kind: Kind, path: str) -> bool:
    return bool(_pattern(kind).match(path))


def is_cpp(path: str) -> bool:
    return is_among("sources", path) or is_among("headers", path)


def most_files() -> int:
    return int(load("splice")["most-files"])


def sleef() -> str:
    return str(load("splice")["sleef"])


def triplet_with_own_glibc(gcc: str) -> str | None:
    rows: dict[str, str] = load("splice")["with-own-glibc"]
    return rows.get(gcc)


def include_folders() -> list[str]:
    return list(load("splice")["include-folders"])


def never_defined() -> set[str]:
    return set(load("splice")["never-defined"])


def signs() -> dict[str, tuple[str, str]]:
    """For each macro, a library and a part of a name that it has only with that macro."""
    return {macro: (row["library"], row["name"]) for macro, row in load("splice")["signs"].items()}


def libraries() -> list[str]:
    """Each comes after those that it needs."""
    return list(load("splice")["libraries"])


def libraries_for(path: str) -> list[str]:
    rows: dict[str, Row] = load("splice")["libraries"]
    return [name for name, row in rows.items() if matches(path, row["paths"])]


def uses_python(library: str) -> bool:
    return bool(load("splice")["libraries"][library].get("python"))


def binding_lists() -> tuple[list[str], str]:
    """The files of a tree that list the bindings' sources, and a pattern for those lists."""
    row = load("splice")["bindings"]
    return row["files"], row["lists"]


def cuda_header_wheels(torch: str, cuda: str) -> list[str]:
    rows = applying(load("splice")["cuda-headers"], torch, cuda)
    major = cuda.partition(".")[0]
    return [each.format(cuda=cuda, major=major) for row in rows for each in row["wheels"]]


def variants() -> list[str]:
    return list(dict.fromkeys(r["variant"] for r in load("splice")["flags"] if "variant" in r))


def flags(torch: str, cuda: str, library: str, variant: str | None) -> list[str]:
    words = [
        word
        for row in applying(load("splice")["flags"], torch, cuda)
        if library in row.get("libraries", [library]) and row.get("variant", variant) == variant
        for word in row["flags"].split()
    ]
    if variant:
        words += [f"-DCPU_CAPABILITY={variant}", f"-DCPU_CAPABILITY_{variant}"]
    return words
