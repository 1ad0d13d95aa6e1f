"""Whether the Python files that are put onto a wheel parse under that wheel's Python."""

from collections.abc import Mapping
from pathlib import Path

from torchkiln.builders import pythons
from torchkiln.model.workspace import Workspace
from torchkiln.support import bounds, events, process
from torchkiln.support.errors import refusal

# Runs under the target's Python, which may be 2.7. It prints the files that do not parse.
_PARSE = """
import sys
for name in sys.argv[1:]:
    try:
        compile(open(name, "rb").read(), name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as problem:
        print("%s: line %s: %s" % (name, getattr(problem, "lineno", 1), problem.args[0]))
"""


def require_parsing(
    overlay: Mapping[str, bytes | None], version: str, folder: Path, workspace: Workspace
) -> None:
    contents = {path: content for path, content in overlay.items() if content}
    for path in [path for path in contents if len(contents[path]) > bounds.PARSED_PYTHON.most]:
        events.step("patch", f"{path} is over {bounds.PARSED_PYTHON}, so its syntax is not checked")
        del contents[path]
    if not contents:
        return
    for path, content in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    python = pythons.runner(version, workspace)
    outcome = process.run([python, "-E", "-S", "-Wignore", "-c", _PARSE, *contents], cwd=folder)
    if not outcome.ok:
        raise refusal(
            "python-unavailable",
            f"Python {version} stopped while it checked the syntax of the patched files.",
            "Check the free memory, and run the same command again.",
            outcome.tail[-1:],
        )
    if outcome.tail:
        raise refusal(
            "patch-breaks-syntax",
            f"With the patches, a file does not parse under Python {version}: {outcome.text}",
            f"Change the patch so that it uses only what Python {version} has.",
            outcome.tail,
        )
