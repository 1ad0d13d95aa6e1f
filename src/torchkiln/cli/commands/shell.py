"""`shell`: the build's tree, tools and variables, by hand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchkiln.support.errors import refusal
from torchkiln.workflows import build, settings
from torchkiln.workflows.result import Result


def run(flags: Mapping[str, Any], result: Result) -> None:
    if "json" in flags:
        raise refusal("usage", "A shell's output is no JSON.", "Leave --json out.")
    build.open_shell(settings.load_config(flags, Path.cwd()), settings.workspace(), result)
