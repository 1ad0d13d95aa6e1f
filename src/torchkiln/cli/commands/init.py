"""`init`: makes the current folder a project."""

from pathlib import Path

from torchkiln.cli import given
from torchkiln.workflows import project
from torchkiln.workflows.result import Result


def run(flags: given.Flags, result: Result) -> None:
    is_new = project.init(Path.cwd())
    result.details = {"created": [name for name in is_new if is_new[name]]}
    result.tables = [
        [("created" if new else "left alone", name) for name, new in is_new.items()],
        [("next", "`invoke plan` shows what a build would do, and `nox -l` lists the wheels")],
    ]
