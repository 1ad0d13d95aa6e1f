"""The changed lines of the Python files that differ between two wheels."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from torchkiln.packages.wheel import PackageWheel
from torchkiln.support import bounds


def changed_lines(ours: Path, theirs: Path, paths: list[str]) -> Iterator[str]:
    """A unified diff from their files to ours."""
    old, new = PackageWheel(theirs), PackageWheel(ours)
    for path in sorted(path for path in paths if path.endswith((".py", ".pyi"))):
        sizes = [wheel.members[path].size for wheel in (old, new) if path in wheel.members]
        if max(sizes) > bounds.PARSED_PYTHON.most:
            yield f"Files a/{path} and b/{path} differ"
            continue
        before, after = (_lines(wheel, path) for wheel in (old, new))
        yield from difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")


def _lines(wheel: PackageWheel, path: str) -> list[str]:
    content = wheel.members[path].read() if path in wheel.members else b""
    return [line.decode(errors="replace") for line in content.splitlines()]
