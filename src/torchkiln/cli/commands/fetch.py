"""`fetch`: all that a build needs, in one folder."""

import shlex
import sys

from torchkiln.cli import given
from torchkiln.cli.console import size
from torchkiln.model.target import minor
from torchkiln.workflows import fetching, settings
from torchkiln.workflows.result import Result


def run(flags: given.Flags, result: Result) -> None:
    out, config = given.out(flags), given.config(flags)
    manifest = fetching.fetch(config, settings.workspace(), out, result).manifest
    total = sum((out / name).stat().st_size for name in manifest.sha256)
    result.outputs["folder"] = str(out)
    result.details["serves"] = list(manifest.builds)
    install = ["pip", "install", "--no-index", "--find-links", str(out / "torchkiln"), "torchkiln"]
    result.tables = [
        [("holds", f"{len(manifest.sha256)} files, {size(total)}")],
        [("serves", build) for build in manifest.builds],
        [
            ("offline", f"under Python {minor(sys.version)}: {shlex.join(install)}"),
            ("then", f"build with the same flags, and --offline {shlex.quote(str(out))}"),
        ],
    ]
