"""publish: validated wheels into a static index, and the lines that install them."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchkiln.model.config import users_path
from torchkiln.support.errors import refusal
from torchkiln.workflows import publishing
from torchkiln.workflows.result import Result


def run(flags: Mapping[str, Any], result: Result) -> None:
    if "out" not in flags:
        raise refusal("usage", "publish needs a folder for the index.", "Name it with --out DIR.")
    here = Path.cwd()
    wheels, out = users_path(flags.get("wheels", "dist"), here), users_path(flags["out"], here)
    report = users_path(flags["report"], here) if "report" in flags else wheels / "report"
    published, installs = publishing.publish(wheels, report, out)
    result.details["published"] = list(map(asdict, published))
    result.details["install"] = list(map(asdict, installs))
    result.tables.append(
        [("published" if each.is_new else "was there", str(each.path)) for each in published]
    )
    result.tables += [[("install", each.pip), ("or", each.uv)] for each in installs]
    result.tables.append(
        [("to share", f"serve {out} with any web server, and put its URL for {out.as_uri()}")]
    )
