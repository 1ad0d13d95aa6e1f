"""A new project. Its files come from the installed package."""

import json
import os
from importlib import metadata
from pathlib import Path

from torchkiln.model.config import MatrixConfig
from torchkiln.model.results import warning
from torchkiln.support import events, files
from torchkiln.support.delivery import require_writable

PACKAGE = Path(__file__).parent.parent
# A wheel has copies of these, by pyproject.toml. An editable install reads the checkout's own.
PACKED = PACKAGE / "project"
CHECKOUT = PACKAGE.parent.parent
_CONFIG, _REQUIREMENTS = "configs/default.toml", "requirements.txt"
_WORKFLOW = "examples/github-actions.yml"
_EXAMPLE_COMMIT = "v2.0.0"
_FILES = ("tasks.py", "noxfile.py", _CONFIG, _WORKFLOW, f"patches/{_EXAMPLE_COMMIT}/*")
_OUR_OWN = b"\n\n# The rest is for work on torchkiln itself"
_IGNORED = b"__pycache__/\n/.venv/\n/.nox/\n/checkout/\n/dist/\n"


def templates() -> dict[str, bytes]:
    root = PACKED if PACKED.is_dir() else CHECKOUT
    paths = [path for pattern in _FILES for path in sorted(root.glob(pattern))]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def init(folder: Path, commit: str | None, matrix: MatrixConfig) -> dict[str, bool]:
    """Says of each file whether it is new. One that is there is left alone."""
    requirement = _requirement()
    contents = _contents(folder, commit) | {_REQUIREMENTS: f"{requirement}\n".encode()}
    targets = _matrix_table(matrix)
    contents[_CONFIG] += targets.encode()
    is_new = {name: not os.path.lexists(folder / name) for name in contents}
    wanted = [name for name in contents if is_new[name]]
    for name in wanted:
        require_writable((folder / name).parent, "`cd`")
    for name in wanted:
        with files.Draft((folder / name).parent) as draft:
            draft.file.write(contents[name])
            draft.publish(Path(name).name)
    if commit and not _names(folder, commit):
        message = f"{_CONFIG} is there already, so --commit {commit} is not written to it."
        events.report(warning("init-config-kept", message, "Change its `commit` yourself."))
    if targets and not is_new[_CONFIG]:
        message = f"{_CONFIG} is there already, so --python and --cuda are not written to it."
        events.report(warning("init-config-kept", message, "Change its [matrix] yourself."))
    if is_new[_REQUIREMENTS] and "file://" in requirement:
        message = f"{_REQUIREMENTS} takes torchkiln from a path that only this machine has."
        fix = "For colleagues and CI, change it to torchkiln @ git+URL, or to your index's version."
        events.report(warning("init-local-install", message, fix, [requirement]))
    return is_new


def _contents(folder: Path, commit: str | None) -> dict[str, bytes]:
    contents = {name: text.partition(_OUR_OWN)[0] for name, text in templates().items()}
    contents[".github/workflows/wheels.yml"] = contents.pop(_WORKFLOW)
    if commit:
        example, asked = (_quoted(ref).encode() for ref in (_EXAMPLE_COMMIT, commit))
        contents[_CONFIG] = contents[_CONFIG].replace(example, asked)
    # The example patch fits no other commit.
    if (folder / _CONFIG).is_file():
        has_example = _names(folder, _EXAMPLE_COMMIT)
    else:
        has_example = commit in (None, _EXAMPLE_COMMIT)
    if not has_example:
        contents = {name: text for name, text in contents.items() if "patches/" not in name}
    return contents | {".gitignore": _IGNORED}


def _matrix_table(matrix: MatrixConfig) -> str:
    axes = {"python": matrix.python, "cuda": matrix.cuda}
    lines = [f"{name} = {json.dumps(values)}\n" for name, values in axes.items() if values]
    return "".join(["\n[matrix]\n", *lines]) if lines else ""


def _names(folder: Path, commit: str) -> bool:
    config = folder / _CONFIG
    return config.is_file() and _quoted(commit) in files.read_text(config)


def _quoted(text: str) -> str:
    """A string of JSON is also one of TOML."""
    return json.dumps(text, ensure_ascii=False)


def _requirement() -> str:
    """This very torchkiln, from where it was installed: an index may have another of that name."""
    installed = metadata.distribution("torchkiln")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"torchkiln @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"torchkiln @ {origin['url']}" if origin else f"torchkiln=={installed.version}"
